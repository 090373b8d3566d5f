import numpy as np
import pytest

from slowpath.cli.invoke import parse_shape
from slowpath.graph.view import Graph, Quantization, Tensor
from slowpath.measure.inputs.files import read_inputs
from slowpath.measure.inputs.generate import generate
from slowpath.measure.inputs.input_shapes import requested_shapes
from slowpath.results.errors import SlowpathError
from slowpath.worker.protocol import load_arrays, save_arrays


def taking(**inputs):
    return Graph("default", {name: Tensor(name, *each) for name, each in inputs.items()}, {}, [])


def test_a_mask_is_ones_then_zeros():
    graph = taking(attention_mask=("int32", (None, None)))
    [mask] = generate(graph, {"attention_mask": (16, 10)}, seed=0).values()
    assert mask[:, :5].all()
    assert not mask.all()
    assert (np.diff(mask) <= 0).all()


@pytest.mark.parametrize(
    ("flag", "parsed"),
    [
        ("8,128", ("", [8, 128])),
        ("ids=8x128", ("ids", [8, 128])),
        ("x:0=(1, 2)", ("x:0", [1, 2])),
        ("k=", ("k", [])),
    ],
)
def test_shapes_as_people_type_them(flag, parsed):
    assert parse_shape(flag) == parsed


@pytest.mark.parametrize("flag", ["8,-1", "a,b", "1.5", "8,,2"])
def test_what_is_no_shape_is_refused(flag):
    with pytest.raises(SlowpathError, match="not a shape"):
        parse_shape(flag)


def test_an_unnamed_shape_goes_to_every_input_that_it_fits():
    graph = taking(ids=("int32", (None, None)), mask=("int32", (None, None)), scale=("float32", ()))
    assert requested_shapes(graph, (8, 16)) == {"ids": (8, 16), "mask": (8, 16)}


@pytest.mark.parametrize(
    ("declared", "stored", "calls"),
    [
        ((None, 3), (5, 3), [(5, 3)]),
        ((None, 3), (3,), [(1, 3)]),
        ((2, 3), (5, 3), [(2, 3)] * 3),
        ((1, 3), (2, 1, 3), [(1, 3)] * 2),
    ],
)
def test_an_array_is_split_into_the_calls_that_it_holds(tmp_path, declared, stored, calls):
    np.save(tmp_path / "x.npy", np.ones(stored))
    given = read_inputs(tmp_path / "x.npy", taking(x=("float32", declared)))
    assert [each["x"].shape for each in given.calls] == calls


def test_real_values_are_quantized_for_a_quantized_input(tmp_path):
    graph = taking(x=("int8", (3,)))
    graph.inputs["x"].quantization = Quantization((0.5,), (-1,))
    np.save(tmp_path / "x.npy", [0.0, 1.0, 999.0])
    assert read_inputs(tmp_path / "x.npy", graph).calls[0]["x"].tolist() == [-1, 1, 127]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": np.ones(3)}, "no array for the input b"),
        ({"a": np.ones(4), "b": np.ones(3)}, r"takes \[3\]"),
        ({"a": np.full(3, 0.5), "b": np.ones(3)}, "cannot hold"),
        ({"a": np.array([{}, {}, {}]), "b": np.ones(3)}, "plain arrays"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(SlowpathError, match=words):
        read_inputs(tmp_path / "x.npz", taking(a=("int32", (3,)), b=("int32", (3,))))


def test_strings_cross_to_the_worker_with_their_trailing_zeros(tmp_path):
    save_arrays(str(tmp_path / "a"), {"many": np.array([[b"RIFF\0\0", b""]], dtype=object), "one": b"a\0"})
    loaded = load_arrays(str(tmp_path / "a"))
    assert (loaded["many"].tolist(), loaded["one"].tolist()) == ([[b"RIFF\0\0", b""]], b"a\0")
