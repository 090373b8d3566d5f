"""The lowerings of ops that only move values, against the untouched op in the real interpreter."""

import numpy as np
import pytest
from support.passes import apply_pass
from support.single_ops import Ops, outputs_of, outside_xnnpack, pick

from slowpath.formats.recognise import read_model
from slowpath.passes.lowering import moves
from slowpath.passes.lowering.fixed_axes import fixed_axes
from slowpath.passes.pattern import pattern_pass

SEEDS = 14


def lowering_of(path):
    return pattern_pass("moves", read_model(path).graph(), *moves.PATTERNS)


def image(random, channels=(1, 2, 3)):
    return (pick(random, 1, 1, 2), *map(int, random.integers(46, 60, 2)), pick(random, *channels))


def changed(shape, axis, size):
    return tuple(size if at == axis % len(shape) else each for at, each in enumerate(shape))


def mirror_pad(random, net):
    shape = pick(random, image(random), image(random)[1:], (2, 1100))
    pads = [[min(pick(random, 0, 0, 1, 2, 4, 7, 12, 60), size - 1) for _ in "ab"] for size in shape]
    grown = [size + sum(pad) for size, pad in zip(shape, pads, strict=True)]
    amounts = np.array(pads, pick(random, np.int32, np.int64))
    return [net.add("MIRROR_PAD", [net.input(shape), amounts], grown, mode=pick(random, 0, 1))]


def nearest(random, net):
    """After a resize that fixes its input's size, or before a skip connection."""
    batch, height, width, channels = image(random, (1, 3, 8))
    x, size = net.input((batch, height, width, channels)), (height // 2, width // 2)
    factors = pick(random, (2, 2), (3, 2), (5, 6), (2, 1), (1, 1), (1.7, 2.4), (2.5, 0.6))
    wanted = [int(each * factor) for each, factor in zip(size, factors, strict=True)]
    has_skip = pick(random, False, True)
    if has_skip:
        x = net.input((batch, *size, channels))
    else:
        x = net.add("RESIZE_BILINEAR", [x, size], (batch, *size, channels))
        x = net.add("RESHAPE", [x, (-1, *size, channels)], x.shape)
    option = pick(random, {}, {"half_pixel_centers": True}, {"align_corners": True})
    y = net.add("RESIZE_NEAREST_NEIGHBOR", [x, wanted], (batch, *wanted, channels), **option)
    skip = [net.input(y.shape)] if has_skip else []
    return [net.add("CONCATENATION", [y, *skip], (batch, *wanted, 2 * channels), axis=3) if skip else y]


def pack(random, net):
    shape, count, axis = image(random)[: pick(random, 3, 4)], pick(random, 2, 3, 7), pick(random, 3, -1)
    parts = [net.input(shape) for _ in range(count - 1)]
    packed = np.stack([np.empty(shape)] * count, axis).shape
    return [net.add("PACK", [*parts, parts[0]], packed, axis=axis)]


def unpack(random, net):
    shape, axis = pick(random, image(random, (2, 5)), (1100, 4), (1, 600, 4, 2)), pick(random, -1, -1, -2)
    parts = np.moveaxis(np.empty(shape), axis, 0)
    return net.several("UNPACK", [net.input(shape)], [each.shape for each in parts], axis=axis)


def concatenation(random, net):
    shape, lengths = image(random), random.integers(1, 4, pick(random, 6, 9)).tolist()
    parts = [net.input(changed(shape, 3, each)) for each in lengths]
    return [net.add("CONCATENATION", parts, changed(shape, 3, sum(lengths)), axis=pick(random, 3, -1))]


def split(random, net):
    shape, axis = image(random, (6, 12)), pick(random, 3, -1)
    return net.several("SPLIT", [axis, net.input(shape)], [changed(shape, 3, shape[3] // 6)] * 6)


def split_v(random, net):
    lengths = random.integers(1, 5, pick(random, 2, 3, 5)).tolist()
    shape = image(random, [sum(lengths)])
    operands = [net.input(shape), [pick(random, -1, lengths[0]), *lengths[1:]], pick(random, 3, -1)]
    return net.several("SPLIT_V", operands, [changed(shape, 3, n) for n in lengths], num_splits=len(lengths))


def gather(random, net):
    shape, axis = image(random, (2, 4)), pick(random, 3, -1, 2)
    indices = random.integers(0, shape[axis], pick(random, (), shape[axis], 9)).astype(np.int32)
    taken = np.take(np.empty(shape), np.asarray(indices), axis).shape
    return [net.add("GATHER", [net.input(shape), np.asarray(indices)], taken, axis=axis)]


def strided_slice(random, net):
    shape = pick(random, image(random, (2, 4)), (1, 3, 40, 50), (1200, 4))
    whole, others = slice(None), (slice(1, 40), slice(None, -1), slice(1, None, 2), slice(None, None, -1), -1)
    index = [whole if size < 3 else pick(random, whole, whole, whole, *others) for size in shape[:-1]]
    index.append(pick(random, 0, -1, 1, *others))
    items = [slice(each, each + 1) if isinstance(each, int) else each for each in index]
    bounds = zip(*((each.start or 0, each.stop or 0, each.step or 1) for each in items), strict=True)
    flags = {
        "begin_mask": [each.start is None for each in items],
        "end_mask": [each.stop is None for each in items],
        "shrink_axis_mask": [isinstance(each, int) for each in index],
    }
    masks = {name: sum(flag << at for at, flag in enumerate(each)) for name, each in flags.items()}
    return [
        net.add("STRIDED_SLICE", [net.input(shape), *bounds], np.empty(shape)[tuple(index)].shape, **masks)
    ]


def tile(random, net):
    shape, times = image(random), [*(pick(random, 1, 1, 2) for _ in "abc"), pick(random, 2, 5, 19)]
    return [net.add("TILE", [net.input(shape), times], np.multiply(shape, times).tolist())]


def broadcast(random, net):
    wanted = (2, *image(random, (3, 21)))[pick(random, 0, 1) :]
    shape = [pick(random, 1, size) for size in wanted[pick(random, 0, 1, 2) :]]
    return [net.add("BROADCAST_TO", [net.input(shape), wanted], wanted)]


def many_dimensions(random, net):
    shape = (1, *random.permutation([1, 2, 3, 4, 5, 18]).tolist())
    x = net.add("RESHAPE", [net.input((1, 2160)), (-1, *shape[1:])], shape)
    if net.dtype != "float32" or pick(random, True, False):
        order = pick(random, (0, 1, 2, 5, 6, 3, 4), (3, 4, 0, 1, 2, 6, 5), (0, 6, 5, 1, 2, 3, 4))
        return [net.add("TRANSPOSE", [x, order], [shape[at] for at in order])]
    other = pick(random, [], [x], [np.float32(random.normal(size=shape))])
    return [net.add(pick(random, "MUL", "SUB") if other else "NEG", [x, *other], shape)]


def feeds_for(random, inputs, axis=0, size=None):
    def feed(value):
        shape = (
            changed(value.shape, axis, size(value.shape[axis % len(value.shape)])) if size else value.shape
        )
        if value.dtype != "float32":
            return random.integers(0, 256, shape).astype(value.dtype)
        values = random.standard_normal(shape).astype(np.float32)
        values.flat[:: max(values.size // 3, 1)] = pick(random, np.nan, np.inf, -np.inf)
        return values

    return [*map(feed, inputs)]


HOLD_SIZES = (nearest, broadcast)
SLOW_OPS = {"MIRROR_PAD", "RESIZE_NEAREST_NEIGHBOR", "TILE", "BROADCAST_TO"}


@pytest.mark.parametrize(
    "design",
    [
        *(mirror_pad, nearest, pack, unpack, concatenation, split, split_v, gather, strided_slice, tile),
        *(broadcast, many_dimensions),
    ],
)
def test_every_form_gives_the_same_bits_at_any_size_or_an_error(tmp_path, design):
    before, after, matched = tmp_path / "before.tflite", tmp_path / "after.tflite", 0
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        net = Ops(pick(random, "float32", "float32", "int8", "uint8"))
        step = lowering_of(net.save(before, *design(random, net)))
        matched += bool(step.matches)
        for form in range(max((len(each.lowerings) for each in step.matches), default=0)):
            apply_pass(step, before, after, form=form)
            left = {op.type for op in outside_xnnpack(after)}
            assert not left & SLOW_OPS & {each.op.type for each in step.matches}
            other_size = pick(random, lambda n: 2 * n, lambda n: n + 1, lambda n: n // 8 + 2)
            for axis, size in ((0, None), (0, lambda n: 3 * n), (random.integers(1, 4), other_size)):
                feeds = feeds_for(random, net.inputs, axis, size)
                for xnnpack in (True, False):
                    expected, actual = (outputs_of(each, feeds, xnnpack) for each in (before, after))
                    assert expected or size, seed
                    if actual is None and design in HOLD_SIZES and (axis or design is broadcast) and size:
                        continue
                    assert (expected is None) == (actual is None), (seed, axis, xnnpack)
                    for new, old in zip(actual or (), expected or (), strict=True):
                        # The built-in arithmetic turns an infinity into the largest float.
                        sides = map(np.nan_to_num, (new, old)) if design is many_dimensions else (new, old)
                        np.testing.assert_array_equal(*sides, f"seed {seed}", strict=True)
    assert matched >= 3


def padded(net, shape, pads, **named):
    grown = [size and size + sum(pad) for size, pad in zip(shape, pads, strict=True)]
    return net.add("MIRROR_PAD", [net.input(shape), pads], net.value(grown, **named))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("shape", [(1, 32, 32, 4), (None, None, None, 4)])
def test_a_narrow_mirror_pad_is_delegated_whole_in_old_ops(tmp_path, dtype, shape):
    net, after = Ops(dtype), tmp_path / "after.tflite"
    pads = [(0, 0), (4, 4), (1, 2), (0, 0)]
    before = net.save(tmp_path / "before.tflite", padded(net, shape, pads))
    apply_pass(lowering_of(before), before, after)
    assert read_model(after).needed_release <= (1, 14, 0)
    assert None in shape or not outside_xnnpack(after)
    [x] = feeds_for(np.random.default_rng(0), [net.value((2, 9, 5, 4))])
    np.testing.assert_array_equal(outputs_of(after, [x])[0], np.pad(x, pads, "reflect"))


@pytest.mark.parametrize("pad", [(1, 1), (0, 3), (6, 2), (1, 8), (12, 0), (0, 12)])
@pytest.mark.parametrize("form", [0, 1])
def test_an_input_shorter_than_its_margin_stays_an_error(tmp_path, pad, form):
    net, after = Ops(), tmp_path / "after.tflite"
    before = net.save(tmp_path / "before.tflite", padded(net, (64, 64), [(0, 0), pad]))
    apply_pass(lowering_of(before), before, after, form=form)
    for length in range(1, max(pad) + 2):
        for xnnpack in (True, False):
            answer = outputs_of(after, [np.ones((2, length), np.float32)], xnnpack)
            assert (answer is None) == (length <= max(pad))


def upsampled(net, channels=3, x=None):
    x = x or net.input((1, 32, 32, channels))
    return net.add("RESIZE_NEAREST_NEIGHBOR", [x, (64, 64)], (1, 64, 64, channels))


LEFT_ALONE = {
    "a small op": lambda net: padded(net, (8, 8), [(1, 1), (1, 1)]),
    "a pad that rescales": lambda net: padded(net, (64, 64), [(1, 1), (1, 1)], scale=0.2),
    "a computed margin": lambda net: net.add(
        "MIRROR_PAD", [net.input((64, 64)), net.input((2, 2), "int32")], (66, 66)
    ),
    "a resize that takes any image": upsampled,
    "a resize that meets only another": lambda net: net.add(
        "ADD", [upsampled(net), upsampled(net)], (1, 64, 64, 3)
    ),
    "long runs": lambda net: net.add("PACK", [net.input((64, 256))] * 2, (64, 2, 256), axis=1),
    "a few rows of many": lambda net: net.add("GATHER", [net.input((64, 256)), [1, 2]], (64, 2), axis=1),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_is_left_alone(tmp_path, case):
    net = Ops("int8")
    assert not lowering_of(net.save(tmp_path / "model.tflite", LEFT_ALONE[case](net))).matches


def test_the_sizes_that_no_caller_can_change(tmp_path):
    net = Ops()
    x = net.input((1, 32, 32, 3))
    y = net.add("ADD", [upsampled(net, x=x), np.ones((1, 1, 1, 3), np.float32)], (1, 64, 64, 3))
    z = net.add("MUL", [x, np.ones((1, 1, 1, 1), np.float32)], x.shape)
    turned = net.add("TRANSPOSE", [y, (3, 0, 1, 2)], (3, 1, 64, 64))
    graph = read_model(net.save(tmp_path / "model.tflite", y, z, turned)).graph()
    assert [*map(fixed_axes, graph.outputs.values())] == [{1, 2, 3}, set(), {0, 2, 3}]
