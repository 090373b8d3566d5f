"""Constants that stay in the file while a graph is cast, and that TensorFlow maps while it is verified."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise, relative_error
from support.tensorflow_models import call, call_frozen, freeze, save, spec, v1

import slowpath
from slowpath.backends.tensorflow import casts
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow import bulk, proto_files
from slowpath.formats.tensorflow.proto_files import read_proto

KERNELS = [noise(200, 200, seed=seed) / 14 for seed in range(3)]


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(proto_files, "PARSED_WHOLE_BELOW", 0)
    monkeypatch.setattr(casts, "MAPPED_FROM_BYTES", 0)
    monkeypatch.setattr(bulk, "BLOCK", 4096)


def layers(x, dtype, captured=None):
    first = tf.constant(tf.as_dtype(dtype).as_numpy_dtype(KERNELS[0]))
    last = tf.constant(KERNELS[2]) if captured is None else captured
    return tf.matmul(tf.cast(tf.cast(x, dtype) @ first, "float32") @ KERNELS[1], last, name="y")


def frozen(path, dtype):
    return freeze(lambda: layers(v1.placeholder("float32", (2, 200), "x"), dtype), path)


def test_a_graph_read_in_pieces_is_the_graph(tmp_path):
    path = frozen(tmp_path / "m.pb", "float16")
    assert read_proto("GraphDef", path, as_text=False, hollow=True).ByteSize() < 2000
    whole = read_proto("GraphDef", path, as_text=False)
    assert whole == type(whole).FromString(path.read_bytes())
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(slowpath.SlowpathError, match="cut off"):
        read_model(path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_constants_are_widened_on_their_way_to_the_file(tmp_path, widen, dtype):
    rounded = tf.as_dtype(dtype).as_numpy_dtype(KERNELS[0]).astype(np.float32)
    actual = call_frozen(widen(frozen(tmp_path / "m.pb", dtype)), noise(2, 200))
    assert relative_error(noise(2, 200) @ rounded @ KERNELS[1] @ KERNELS[2], actual) < 1e-5


def test_a_mapped_graph_answers_as_the_file_does(tmp_path):
    model = read_model(frozen(tmp_path / "m.pb", "float16"))
    model.maps_constants = True
    model.source(tmp_path / "runnable")
    assert (tmp_path / "runnable").stat().st_size < 2000
    expected, actual = (call_frozen(path, noise(2, 200)) for path in (model.path, tmp_path / "runnable"))
    assert relative_error(expected, actual) < 2e-3


def test_a_saved_model_verified_with_mapped_constants_is_written_whole(tmp_path):
    captured = tf.constant(KERNELS[2])
    path = save(lambda x: layers(x, "float16", captured), spec(2, 200), tmp_path / "m")
    report = slowpath.cast(path, output=tmp_path / "out", runs=2)
    assert report.outputs.verdict == "equal"
    assert any("mapped from files" in caveat for caveat in report.caveats)
    assert relative_error(call(path, noise(2, 200)), call(tmp_path / "out", noise(2, 200))) < 2e-3
