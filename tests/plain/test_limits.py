"""Files past a limit are refused before the work, and damaged ones are read or refused."""

import json
import shutil
import tarfile
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st
from support import stored

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.proto_files import write_proto
from slowpath.measure.inputs.generate import generate
from slowpath.results import limits

check = partial(slowpath.check, static=True)


def refused(words):
    return pytest.raises(slowpath.SlowpathError, match=f"{words}.*slowpath's limit is")


@pytest.mark.parametrize(
    ("write", "size", "words"),
    [
        (stored.tflite, 33, "is 33 GB"),
        (stored.frozen, 3, "3 GB of graph"),
        (partial(stored.frozen, as_text=True), 1, "1 GB of text"),
    ],
)
def test_a_file_that_is_too_large(tmp_path, write, size, words):
    with write(tmp_path / "m.pb").open("r+b") as file:
        file.truncate(size * limits.GB)  # a hole, which takes no room
    with refused(words):
        check(tmp_path / "m.pb")


@pytest.mark.parametrize(("size", "words"), [(40, "unpacks to at least 40 GB"), (2, "times its size")])
@pytest.mark.parametrize("name", ["m.tar", "m.zip", "m.keras"])
def test_an_archive_that_promises_too_much(tmp_path, name, size, words):
    if name == "m.tar":
        member = tarfile.TarInfo("m.tflite")
        member.size = size * limits.GB
        (tmp_path / name).write_bytes(member.tobuf(tarfile.GNU_FORMAT))
    else:
        with zipfile.ZipFile(
            stored.keras_archive(tmp_path / name) if "keras" in name else tmp_path / name, "a"
        ) as archive:
            archive.writestr("large", b"")
            archive.getinfo("large").file_size = size * limits.GB
    with refused(words):
        check(tmp_path / name)


def test_an_archive_of_too_many_files_or_layers(tmp_path):
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for number in range(limits.MEMBERS.most + 1):
            archive.writestr(str(number), b"")
    with refused("20,001 files"):
        check(tmp_path / "many.zip")
    path = stored.tflite(tmp_path / "m.tflite")
    for number in range(limits.ARCHIVE_DEPTH.most + 1):
        with zipfile.ZipFile(tmp_path / f"{number}.zip", "w") as archive:
            archive.write(path, path.name)
        path = tmp_path / f"{number}.zip"
    with refused("nests archives 4 deep"):
        check(path)


@pytest.mark.parametrize("write", [stored.tflite, stored.frozen, stored.saved_model, stored.hdf5])
def test_too_many_nodes(tmp_path, monkeypatch, write):
    path = write(tmp_path / "m")
    monkeypatch.setattr(limits, "NODES", replace(limits.NODES, most=0))
    with refused(r"has \d nodes"):
        check(path)


def calling(path, callees):
    graph = stored.graph_def()
    for number, names in enumerate([*callees, []]):
        stored.add_function(graph, f"f{number}", names)
    write_proto(graph, path, as_text=False)
    return path


def test_calls_count_as_often_as_they_are_made(tmp_path):
    with refused("once its calls are inlined"):
        check(calling(tmp_path / "m.pb", [[f"f{number + 1}"] * 2 for number in range(40)]))
    assert check(calling(tmp_path / "m.pb", [["f0", "f0"]])).op_counts["PartitionedCall"] == 3


def nested_subgraphs(path, depth):
    builder = ModelBuilder()
    x = builder.tensor("x", [1])
    builder.op("CALL_ONCE", [], x, schema.CallOnceOptionsT(1))
    for number in range(1, depth + 1):
        options = schema.CallOnceOptionsT(number + 1)
        call = schema.OperatorT(0, [], [], schema.BuiltinOptions.CallOnceOptions, options)
        builder.tree.subgraphs.append(schema.SubGraphT(operators=[call] if number < depth else []))
    return builder.write(path, [], [x])


@pytest.mark.parametrize(
    "write",
    [
        lambda path, depth: calling(path, [[f"f{number}"] for number in range(1, depth)]),
        lambda path, depth: stored.keras_archive(path, stored.keras_config(depth)),
        nested_subgraphs,
    ],
    ids=["calls", "layers", "subgraphs"],
)
def test_nesting_is_read_to_the_limit_and_no_deeper(tmp_path, write):
    assert check(write(tmp_path / "deep", limits.NESTING.most)).op_counts
    with refused("at least 101 deep"):
        check(write(tmp_path / "deeper", limits.NESTING.most + 1))


def test_inputs_that_are_too_large_to_generate(tmp_path):
    graph = read_model(stored.tflite(tmp_path / "m")).graph()
    with refused("too large to generate"):
        generate(graph, {"x": (2**40, 2**40, 1, 2)}, seed=0)


class Planted:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    model, planted = stored.tflite(tmp_path / "m"), np.array([Planted(tmp_path / "made")])
    np.save(tmp_path / "x.npy", planted)
    np.savez(tmp_path / "x.npz", x=planted)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(slowpath.SlowpathError, match="plain arrays"):
            check(model, inputs=tmp_path / name)
    assert not (tmp_path / "made").exists()
    with pytest.raises(slowpath.SlowpathError, match="as pickles"):
        check(stored.keras_archive(tmp_path / "m.keras", weights="model.weights.npz"))


def packed(packing, folder):
    return Path(shutil.make_archive(folder / "m", packing, stored.saved_model(folder / "model")))


def inputs(save, name, folder):
    save(folder / name, np.ones((1, 8, 1, 2), np.float32))
    return folder / name


FILES = {
    "tflite": lambda folder: stored.tflite(folder / "m.tflite"),
    "graph": lambda folder: stored.frozen(folder / "m.pb"),
    "text graph": lambda folder: stored.frozen(folder / "m.pbtxt", as_text=True),
    "saved model": lambda folder: stored.saved_model(folder) / "saved_model.pb",
    "text saved model": lambda folder: stored.saved_model(folder, "saved_model.pbtxt") / "saved_model.pbtxt",
    "callable": lambda folder: stored.saved_model(folder, has_signature=False) / "saved_model.pb",
    "keras": lambda folder: stored.keras_archive(folder / "m.keras"),
    "h5": lambda folder: stored.hdf5(folder / "m.h5"),
    **{packing: partial(packed, packing) for packing in ("zip", "tar", "gztar")},
    "npy": partial(inputs, np.save, "x.npy"),
    "npz": partial(inputs, np.savez_compressed, "x.npz"),
}


def is_read_or_refused(path, **options):
    try:
        return check(path, **options).error is None
    except slowpath.SlowpathError as error:
        return bool(error.next_step)


@pytest.mark.parametrize("kind", FILES)
def test_a_cut_or_corrupted_file_is_read_or_refused(tmp_path, kind):
    path = FILES[kind](tmp_path)
    model, options = (stored.tflite(tmp_path / "m"), {"inputs": path}) if "np" in kind else (path, {})
    assert check(model, **options).op_counts
    whole = path.read_bytes()
    places = st.sampled_from([at for at in range(len(whole)) if any(whole[max(at - 2, 0) : at + 2])])

    @settings(max_examples=60)
    @given(st.dictionaries(places, st.integers(0, 255), max_size=3), st.none() | places)
    def holds(changes, end):
        path.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(whole[:end])))
        assert is_read_or_refused(model, **options)

    holds()


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("value", [None, -1, 0, 1.5, "x", [], [None], [[]], {}, {"class_name": 1}], ids=repr)
def test_a_keras_configuration_with_any_value_anywhere_is_read_or_refused(tmp_path, value):
    config = json.loads(stored.keras_config())
    for holder, key in list(places_in(config)):
        holder[key], original = value, holder[key]
        assert is_read_or_refused(stored.keras_archive(tmp_path / "m.keras", json.dumps(config)))
        holder[key] = original
