"""Cutting given data into calls, and what a wrong file's error says."""

import shutil

import numpy as np
import pytest

from slowpath import Options, SlowpathError
from slowpath.graph.view import Graph, Tensor
from slowpath.measure.inputs.workload import Request


def taking(stored=None, **shapes):
    inputs = {name: Tensor(name, "float32", shape, stored_shape=stored) for name, shape in shapes.items()}
    return Graph("", inputs, {}, [])


def read(tmp_path, graph, batch=None, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return Request.read(graph, Options(inputs=tmp_path / "data.npz", batch_size=batch))


def rows(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(
    ("stored", "batch", "size", "words"),
    [
        (None, None, 32, "--batch-size 70 makes a single call"),
        ((1, 2), None, 1, "the batch that the file stores"),
        ((1, 2), 8, 8, "calls of 8 rows"),
        (None, 70, 70, ""),
        (None, 100, 70, "70, not 100"),
    ],
)
def test_data_is_cut_into_calls_that_hold_every_row(tmp_path, stored, batch, size, words):
    request = read(tmp_path, taking(stored, x=(None, 2)), batch, x=rows(70, 2))
    assert {each["x"].shape for each in request.samples} == {(size, 2)}
    assert {value for each in request.samples for value in each["x"].ravel()} == set(range(140))
    assert request.rows == 70 and words in " ".join(request.caveats)
    np.testing.assert_array_equal(request.samples[0]["x"], rows(70, 2)[:size])  # as the labels are


@pytest.mark.parametrize(("batch", "width"), [(None, 40), (4, 3)])
def test_inputs_are_cut_in_step_and_the_others_stay_whole(tmp_path, batch, width):
    graph = taking(x=(batch, 1), length=(None,), scale=(width,), flag=())
    request = read(tmp_path, graph, 4, x=rows(40, 1), length=rows(40), scale=rows(width), flag=1)
    assert (len(request.samples), request.rows) == (10, 40)
    for each in request.samples:
        assert each["x"].ravel().tolist() == each["length"].tolist()
        assert (each["length"].shape, each["scale"].shape, each["flag"].shape) == ((4,), (width,), ())


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ({"x": (None,)}, {"x": (16000,)}),
        ({"x": (None, None, 3)}, {"x": (64, 64, 3)}),
        ({"x": None}, {"x": (64, 2)}),
        ({"x": (None, 4), "edges": (None, 2)}, {"x": (50, 4), "edges": (90, 2)}),
    ],
)
def test_an_axis_that_may_be_no_batch_is_not_cut_unasked(tmp_path, shapes, sizes):
    request = read(tmp_path, taking(**shapes), **{name: rows(*each) for name, each in sizes.items()})
    assert (len(request.samples), request.given_shapes) == (1, sizes)


def test_a_stack_of_calls_is_cut_anew_only_if_asked(tmp_path):
    for batch, size in ((None, 2), (6, 6)):
        request = read(tmp_path, taking(x=(None, 3)), batch, x=rows(6, 2, 3))
        assert (request.given_shapes, request.rows) == ({"x": (size, 3)}, 12)


def test_a_fixed_batch_takes_no_other(tmp_path):
    assert len(read(tmp_path, taking(x=(2, 3)), 2, x=rows(8, 3)).samples) == 4
    with pytest.raises(SlowpathError, match="fixed at 2"):
        read(tmp_path, taking(x=(2, 3)), 4, x=rows(8, 3))
    with pytest.raises(SlowpathError, match="fixed at 2"):
        Request.read(taking(x=(2, 3)), Options(batch_size=4))


def test_without_data_it_sets_the_generated_batch():
    graph = taking(x=(None, None), scale=(3,))
    request = Request.read(graph, Options(batch_size=5))
    assert request.shapes == {"x": (5, 128), "scale": (3,)} and "set to 128" in request.caveats[0]
    with pytest.raises(SlowpathError, match="batch of 2"):
        Request.read(graph, Options(batch_size=5, shape=(2, 9)))


def test_wrong_keys_are_listed_beside_the_inputs(tmp_path):
    words = r"holds arr_0 int64 \[4,2\] and arr_1 int64 \[4\]\. The model takes a float32 \[\?,2\] and b"
    with pytest.raises(SlowpathError, match=words):
        read(tmp_path, taking(a=(None, 2), b=(None,)), arr_0=rows(4, 2), arr_1=rows(4))


@pytest.mark.parametrize(("name", "words"), [("in/a.json", "start with '{"), ("all.zip", r"1 \.json file")])
def test_a_file_of_another_kind_says_what_is_taken(tmp_path, name, words):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.json").write_text('{"x": [[1, 2], [3, 4]]}')
    shutil.make_archive(tmp_path / "all", "zip", tmp_path / "in")
    with pytest.raises(SlowpathError, match=words) as error:
        Request.read(taking(x=(None, 2)), Options(inputs=tmp_path / name))
    assert ".csv" in error.value.next_step
