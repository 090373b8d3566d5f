"""GATHER_ND with an index for each value, as exporters write it, against the untouched op."""

import numpy as np
import pytest
from support.litert import op_types
from support.single_ops import pick
from support.spellings import Formula, lowered, release

from slowpath.formats.recognise import read_model


def data(random, shape, dtype="float32"):
    return random.integers(0, 100, shape).astype(dtype)


def spread(f, random, x, shape):
    if pick(random, False, True):
        return f.add("BROADCAST_TO", [x, shape], f.value(shape, x.dtype))
    times = [size // old for size, old in zip(shape, x.shape, strict=True)]
    return f.add("TILE", [x, times], f.value(shape, x.dtype))


def gathered(f, random, x, columns):
    shape, dtype = columns[0].shape, columns[0].dtype
    way = pick(random, "PACK", shape, (int(np.prod(shape)),))
    if way == "PACK":
        indices = f.add("PACK", columns, f.value((*shape, len(columns)), dtype), axis=len(shape))
    else:
        parts = [f.add("RESHAPE", [each, (*way, 1)], f.value((*way, 1), dtype)) for each in columns]
        indices = f.add("CONCATENATION", parts, f.value((*way, len(columns)), dtype), axis=-1)
    return f.add("GATHER_ND", [x, indices], indices.shape[:-1])


def gathers(path):
    return [op for op in read_model(path).graph().ops if op.type == "GATHER_ND"]


@pytest.mark.parametrize("seed", range(20))
def test_indices_that_all_channels_share_gather_rows(tmp_path, seed):
    """As torch.gather, along any axis, with the channels on any other."""
    random = np.random.default_rng(seed)
    f, dtype = Formula(pick(random, "float32", "int8", "uint8")), pick(random, "int32", "int64")
    sizes = tuple(map(int, random.integers(3, 7, random.integers(2, 5))))
    axis, channels = random.permutation(len(sizes))[:2]
    shape = (*sizes[:axis], 5, *sizes[axis + 1 :])
    narrow = (*shape[:channels], 1, *shape[channels + 1 :])
    x, picks = f.input(sizes), spread(f, random, f.input(narrow, dtype), shape)
    wraps = pick(random, False, True)
    if wraps:
        length, zero = (f.stored(np.array(each, dtype)) for each in (sizes[axis], 0))
        picks = f("SELECT", f("LESS", picks, zero), f("ADD", picks, length), picks)
    columns = [picks if at == axis else f.stored(each) for at, each in enumerate(np.indices(shape, dtype))]
    path = f.save(tmp_path / "m.tflite", gathered(f, random, x, columns))

    valid = random.integers(-sizes[axis] * wraps, sizes[axis], narrow).astype(dtype)
    inputs = [[data(random, np.add(sizes, more), f.dtype), valid] for more in (0, 2, -1)]
    inputs += [[inputs[0][0], np.full_like(valid, each)] for each in (sizes[axis], -sizes[axis] - 1)]
    after = lowered(path, inputs)
    assert gathers(after)[0].output.shape == (np.prod(narrow), sizes[channels])
    assert release(after) <= release(path)
    assert not {"TILE", "BROADCAST_TO"} & {*op_types(after)}


@pytest.mark.parametrize("seed", range(4))
def test_a_sample_works_out_its_coordinates_and_weights_once(tmp_path, seed):
    random, f, shape = np.random.default_rng(seed), Formula(), (2, 4, 7)
    x, at = f.input((2, 4, 9)), spread(f, random, f.input((2, 1, 7)), shape)
    is_inside, corners = f("GREATER_EQUAL", at, 0.0), []
    counts = [f.stored(each) for each in np.indices(shape, "int32")[:2]]
    for step in (0.0, 1.0):
        corner = f("ADD", f("FLOOR", at), step)
        picks = f("SELECT_V2", is_inside, f("CAST", corner, dtype="int32"), 0)
        weights = f("SELECT_V2", is_inside, f("SUB", 1.0, f("ABS", f("SUB", at, corner))), 0.0)
        indices = f.add("PACK", [*counts, picks], f.value((*shape, 3), "int32"), axis=3)
        corners.append(f("MUL", f.add("GATHER_ND", [x, indices], shape), weights))
    inputs = [data(random, x.shape), random.uniform(-2, 7, (2, 1, 7)).astype("float32")]
    after = lowered(f.save(tmp_path / "m.tflite", f("ADD", *corners)), [inputs])
    ops = read_model(after).graph().ops
    assert {op.output.shape for op in ops if op.type in ("SELECT_V2", "FLOOR", "GREATER_EQUAL")} == {(14, 1)}
    assert op_types(after).count("TRANSPOSE") == 3  # the corners share that of the data


@pytest.mark.parametrize("seed", range(20))
def test_stored_indices_become_slices_and_gathers(tmp_path, seed):
    random = np.random.default_rng(seed)
    f = Formula(pick(random, "float32", "int8"))
    sizes = tuple(map(int, random.integers(3, 7, random.integers(2, 5))))
    indexed = sizes[: max(2, len(sizes) - random.integers(2))]
    lists = [
        pick(random, range(n), range(1, n), random.integers(0, n, 4), np.repeat(range(n), 2)) for n in indexed
    ]
    indices = np.stack(np.meshgrid(*lists, indexing="ij"), -1).astype("int32")
    indices = pick(random, indices, indices.reshape(-1, len(lists)))
    y = f.add("GATHER_ND", [f.input(sizes), indices], (*indices.shape[:-1], *sizes[len(lists) :]))
    path, inputs = (
        f.save(tmp_path / "m.tflite", y),
        [[data(random, np.add(sizes, n), f.dtype)] for n in (0, 2, -1)],
    )
    lowered(path, inputs, form=1)
    assert not gathers(lowered(path, inputs))


@pytest.mark.parametrize("fault", ["an index for each channel", "channels out of order", "out of range"])
def test_indices_without_that_structure_stay(tmp_path, fault):
    random, f, shape = np.random.default_rng(0), Formula(), (4, 5)
    x, picks = f.input((3 if fault == "out of range" else 4, 6)), f.input((1, 5), "int32")
    picks = spread(f, random, picks, shape)
    picks = f("ADD", picks, np.arange(4)[:, None]) if fault == "an index for each channel" else picks
    counts = np.indices(shape, "int32")[0][[1, 0, 2, 3] if fault == "channels out of order" else slice(None)]
    assert (
        lowered(f.save(tmp_path / "m.tflite", gathered(f, random, x, [f.stored(counts), picks])), []) is None
    )
