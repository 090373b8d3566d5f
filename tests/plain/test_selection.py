import gzip
import struct

import numpy as np
import pytest
from support.command import noise

from slowpath.formats.tensorflow.protos import message
from slowpath.graph.view import Graph, Tensor
from slowpath.measure.inputs.files import read_inputs, rebatched
from slowpath.results.errors import SlowpathError
from slowpath.worker.selection import by_need


@pytest.mark.parametrize("total", [1, 2, 3, 9, 50])
def test_every_row_comes_once_and_the_first_first(total):
    order = by_need([noise(total, 5)], total, 1000)
    assert order[0] == 0 and sorted(order) == list(range(total))


def test_the_extremes_come_early_and_the_rest_is_spread():
    rows = noise(10_000, 3) * [1000, 1, 1]
    rows[7001, 0], rows[1234, 0], rows[4321, 2], rows[9000] = 9e3, -9e3, 40, 0
    order = by_need([rows], len(rows), 64)
    assert {7001, 1234, 4321, 9000} <= set(order[:24])
    assert np.diff(sorted(order)).max() < 500


def test_smaller_batches_hold_every_row():
    graph = Graph("", {"x": Tensor("x", "float32", (None, 1))}, {}, [])
    calls = rebatched(graph, [{"x": np.arange(50.0)[:, None]}], 8)
    assert {each["x"].shape for each in calls} == {(8, 1)}
    assert {value for each in calls for value in each["x"].ravel()} == set(range(50))


def framed(records):
    return b"".join(struct.pack("<QI", len(each), 0) + each + bytes(4) for each in records)


def taking(dtype, *shape):
    return Graph("", {"x": Tensor("x", dtype, shape)}, {}, [])


def example(values):
    record = message("Example")()
    record.features.feature["x" if values else "other"].float_list.value.extend(values)
    return record.SerializeToString()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_record_file_that_is_cut_off_serves_if_its_first_batch_is_whole(tmp_path, pack):
    records = [np.random.default_rng(seed).bytes(1000) for seed in range(100)]
    whole, path = pack(framed(records)), tmp_path / "data"
    path.write_bytes(whole[: int(len(whole) * 0.705)])
    given = read_inputs(path, taking("string", None))
    assert given.rows == 70
    assert {record for each in given.calls for record in each["x"]} == set(records[:70])
    path.write_bytes(whole[: int(len(whole) * 0.205)])
    with pytest.raises(SlowpathError, match="not a whole"):
        read_inputs(path, taking("string", None))


@pytest.mark.parametrize(("batch", "used"), [(None, 64), (5, 65), (1, 68)])
def test_records_unlike_the_first_are_left_out_and_no_row_counts_twice(tmp_path, batch, used):
    rows = [[number] * 3 for number in range(70)]
    rows[40], rows[50] = [40] * 7, []
    (tmp_path / "data").write_bytes(framed(map(example, rows)))
    given = read_inputs(tmp_path / "data", taking("float32", batch, 3))
    seen = [row for each in given.calls for row in each["x"][:, 0]]
    assert (given.rows, len(seen), len(set(seen) - {40, 50})) == (70, used, used)


def test_a_long_record_file_is_read_to_its_end(tmp_path):
    records = [b"%d" % number for number in range(20_000)]
    (tmp_path / "data").write_bytes(framed(records))
    given = read_inputs(tmp_path / "data", taking("string", None))
    assert given.rows == 20_000 and given.calls[0]["x"].tolist() == records[:32]
    assert max(int(record) for each in given.calls for record in each["x"]) > 19_900
