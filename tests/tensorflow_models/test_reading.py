import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from support.command import noise
from support.tensorflow_models import freeze, save, spec, v1

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.graph.cost import cost_of
from slowpath.graph.dataflow import index_bound
from slowpath.graph.shapes import Shapes
from slowpath.measure.inputs.files import read_inputs


@pytest.fixture(scope="module")
def half_model(tmp_path_factory):
    weights = tf.constant(noise(4, 4), "float16")
    return save(
        lambda x: tf.cast(x, "float16") @ weights,
        spec(None, 4),
        tmp_path_factory.mktemp("half") / "m",
        w=weights,
    )


def test_a_static_check_does_not_import_tensorflow(half_model):
    script = (
        f"import slowpath, sys; report = slowpath.check({str(half_model)!r}, static=True);"
        "print(report.findings[0].rule, report.findings[0].basis, 'tensorflow' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["half-precision-on-cpu", "predicted", "False"]


def test_without_tensorflow_the_message_says_what_to_install(half_model):
    script = "import sys; sys.modules['tensorflow'] = None; from slowpath.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "check", half_model], capture_output=True, text=True)
    assert done.returncode == 2
    assert "slowpath[tensorflow]" in done.stderr


def test_only_what_the_signature_reaches_counts(tmp_path):
    unused = tf.function(lambda x: tf.cast(x, "float16") * 2, input_signature=[spec(2)])
    report = slowpath.check(save(tf.tanh, spec(2), tmp_path / "m", unused=unused), static=True)
    assert report.findings + report.notes == []


def test_the_proto_file_and_a_folder_of_versions_are_the_model_too(half_model, tmp_path):
    for version in ("9", "10"):
        shutil.copytree(half_model, tmp_path / version)
    assert read_model(tmp_path).path == read_model(tmp_path / "10/saved_model.pb").path == tmp_path / "10"


@pytest.mark.parametrize("keep", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_saved_model_is_refused(half_model, tmp_path, keep):
    content = (half_model / "saved_model.pb").read_bytes()
    (tmp_path / "saved_model.pb").write_bytes(content[: int(keep * len(content))])
    with pytest.raises(slowpath.SlowpathError, match=r"cut off|empty"):
        slowpath.check(tmp_path, static=True)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_text_graph_as_editors_save_it(tmp_path, encoding, newline):
    binary = freeze(lambda: tf.tanh(v1.placeholder("float32", (2,), "x"), "y"), tmp_path / "m.pb")
    text = text_format.MessageToString(v1.GraphDef.FromString(binary.read_bytes()))
    (tmp_path / "graph.txt").write_text(text, encoding, newline=newline)
    assert slowpath.check(tmp_path / "graph.txt", static=True).op_counts == {"Tanh": 1}


def test_a_graph_with_variables_is_not_frozen(tmp_path):
    path = freeze(lambda: v1.placeholder("float32", (2,)) * v1.Variable([1.0, 2.0]), tmp_path / "m.pb")
    with pytest.raises(slowpath.SlowpathError, match="not frozen"):
        read_model(path)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_id_is_bounded_by_its_table_through_calls_and_casts(tmp_path, dtype):
    model = keras.Sequential([keras.Input((5,), dtype=dtype), keras.layers.Embedding(17, 4)])
    model.export(str(tmp_path / "m"))
    [ids] = read_model(tmp_path / "m").graph().inputs.values()
    assert index_bound(ids) == 17


@pytest.mark.parametrize(
    ("function", "multiplies"),
    [
        (lambda x: tf.nn.conv2d(x, noise(3, 3, 4, 5), 2, "SAME"), 2 * 3 * 3 * 5 * 36),
        (lambda x: tf.nn.depthwise_conv2d(x, noise(3, 3, 4, 2), [1] * 4, "VALID"), 2 * 4 * 4 * 8 * 9),
        (lambda x: tf.matmul(x, x, transpose_b=True), 2 * 6 * 6 * 6 * 4),
        (lambda x: tf.einsum("...hwc,wcd->...hd", x, noise(6, 4, 7)), 2 * 6 * 7 * 24),
    ],
)
def test_flops(tmp_path, function, multiplies):
    [op] = read_model(save(function, spec(2, 6, 6, 4), tmp_path / "m")).graph().heavy_ops
    assert cost_of(op, Shapes()).flops == 2 * multiplies


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_tfrecords_feed_features_by_name_or_whole_records(half_model, tmp_path, compression):
    rows, records = noise(3, 4), []
    with tf.io.TFRecordWriter(str(tmp_path / "data"), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(row)
            records.append(example.SerializeToString())
            writer.write(records[-1])
    [feeds] = read_inputs(tmp_path / "data", read_model(half_model).graph()).calls
    np.testing.assert_array_equal(feeds["x"], rows, strict=True)
    parser = save(tf.strings.length, spec(None, dtype="string"), tmp_path / "m")
    assert read_inputs(tmp_path / "data", read_model(parser).graph()).calls[0]["x"].tolist() == records


def test_a_signature_with_heavy_ops_of_its_own_is_pointed_out(tmp_path):
    functions = {"serving_default": tf.tanh, "decode": lambda x: x @ x, "light": tf.abs}
    signatures = {
        name: tf.function(lambda x, f=each: f(x)).get_concrete_function(spec(2, 2))
        for name, each in functions.items()
    }
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    [caveat] = slowpath.check(tmp_path, static=True).caveats
    assert ("decode" in caveat, "light" in caveat) == (True, False)
