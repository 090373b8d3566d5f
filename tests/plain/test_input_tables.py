"""CSV and TSV files as inputs."""

import pytest

from slowpath import SlowpathError
from slowpath.graph.view import Graph, Tensor
from slowpath.measure.inputs.files import read_inputs
from slowpath.results import limits

THREE = {"x": ("float32", (None, 3))}


def read(tmp_path, content, inputs=THREE):
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    graph = Graph("", {name: Tensor(name, *each) for name, each in inputs.items()}, {}, [])
    return read_inputs(tmp_path / "data.csv", graph)


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,-3\n4,5.25,6\n",
        "a,b,c\n1.5,2,-3\n4,5.25,6",
        "x,y,z\n1.5,2,-3\n4,5.25,6",
        "\ufeffa,b,c\r\n1.5,2,-3\r\n4,5.25,6\r\n\r\n,,\r\n",
        "a\tb\tc\n1.5\t2\t-3\n4\t5.25\t6\n".encode("utf-16"),
        "größe;b;c\n1,5;2;-3\n4;5,25;6\n".encode("cp1252"),
        "1,5;2,0;-3,0\n4,0;5,25;6,0\n",
        ",a,b,c\n0,1.5,2,-3\n1,4,5.25,6\n",
        ",0,1,2\n0,1.5,2,-3\n1,4,5.25,6\n",
        "0,1,2\n1.5,2,-3\n4,5.25,6\n",
        "id,a,b,c,label\n7,1.5,2,-3,0\n8,4,5.25,6,1\n",
        "1.5,2,-3,cat\n4,5.25,6,dog\n",
        'Readings\n\n"a", "b", "c",\n1.5, 2, -3,\n4, 5.25, 6,\n',
        "# a b c\n1.5e+00 2.0e+00 -3.0e+00\n4.0e+00 5.25e+00 6.0e+00\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content):
    given = read(tmp_path, content)
    assert (given.calls[0]["x"].tolist(), given.rows) == ([[1.5, 2, -3], [4, 5.25, 6]], 2)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b,c\n1,2,3\n\n4,,6\n", r"row 4, column 2 \(b\): an empty cell is not a number"),
        ("1,NA,3\n4,5,6\n", "row 1, column 2: 'NA' is not a number"),
        ("1,2,3\n4,5,6\n7,8,9,10\n", "4 columns in row 3, and 3 in most"),
        ('"1,234",2,3\n4,5,6\n', "row 1, column 1: '1,234' has a comma"),
        ("a,b,c,d\n1,2,3,4\n", r"4 columns \(a, b, c and d\)\. The model takes x float32 \[\?,3\]"),
        ("a,b,label\n1,2,3\n", "3 columns"),
        ("a,b,c\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, content, words):
    with pytest.raises(SlowpathError, match=words):
        read(tmp_path, content)


def test_columns_go_to_inputs_by_name(tmp_path):
    inputs = {"age": ("float32", (None, 1)), "ids": ("int64", (None, 2)), "text": ("string", (None,))}
    given = read(
        tmp_path, f'Text,ids_0,ids_1,note,age\n"é, then\nmore",{2**60 + 1},2,-,30\n007,3,4,-,40\n', inputs
    )
    assert {name: each.tolist() for name, each in given.calls[0].items()} == {
        "age": [[30], [40]],
        "ids": [[2**60 + 1, 2], [3, 4]],
        "text": ["é, then\nmore".encode(), b"007"],
    }
    assert "Not used: column note." in given.caveats
    with pytest.raises(SlowpathError, match=r"no header\. The model takes age"):
        read(tmp_path, "a,1,2,30\n", inputs)


@pytest.mark.parametrize(
    "content", ["good, I think\nbad\nso so\n", 'review,label\n"good, I think",1\nbad,0\nso so,1']
)
def test_text_for_a_string_input(tmp_path, content):
    given = read(tmp_path, content, {"x": ("string", (None,))})
    assert given.calls[0]["x"].tolist() == [b"good, I think", b"bad", b"so so"]


def test_a_row_fills_an_input_of_any_rank(tmp_path):
    given = read(tmp_path, "1,2,3,4\n5,6,7,8\n", {"x": ("int32", (1, 2, 2))})
    assert [each["x"].tolist() for each in given.calls] == [[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]]
    with pytest.raises(SlowpathError, match=r"column 2: '2\.5' does not fit int32"):
        read(tmp_path, "1,2.5,3,4\n", {"x": ("int32", (1, 2, 2))})


def test_a_long_table_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLED_CELLS", 300)
    given = read(tmp_path, "".join(f"{number},7,7\n" for number in range(1000)))
    assert {row for each in given.calls for row in each["x"][:, 0]} == set(range(0, 1000, 10))
    assert given.rows == 1000
