"""The load.py that `tune` writes for a .tflite."""

import copy
import runpy

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import noise
from support.litert import integers, run, upsampler
from support.loaders import from_threads, predict_for

import slowpath
from slowpath.engine.tournament.predict import predict_text
from slowpath.formats.litert import flatbuffer
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.graph.view import Quantization, Tensor

TABLE = noise(10, 4)


def with_a_second_signature(path):
    tree = flatbuffer.parse(path)
    tree.subgraphs.append(copy.deepcopy(graph := tree.subgraphs[0]))
    inputs, outputs = [schema.TensorMapT("x", graph.inputs[0])], [schema.TensorMapT("y", graph.outputs[0])]
    tree.signatureDefs = [schema.SignatureDefT(inputs, outputs, key, at) for at, key in enumerate("ab")]
    flatbuffer.write(tree, both := path.with_name("both.tflite"))
    return both


@pytest.mark.parametrize("signature", ["a", "b"], ids=["interpreter", "signature runner"])
def test_threads_get_their_own_answers(tmp_path, signature):
    model = upsampler(tmp_path / "m.tflite", shape=(None, 256, 1, 32))
    predict = predict_for(with_a_second_signature(model), tmp_path / "tuned", signature=signature)
    inputs = [noise(1 + seed % 3, 256, 1, 32, seed=seed) for seed in range(60)]
    for x, y in zip(inputs, from_threads(predict, [{"x": x} for x in inputs]), strict=True):
        np.testing.assert_allclose(y, run(model, x), atol=1e-4)


@pytest.fixture(scope="module")
def look_up(tmp_path_factory):
    folder, builder = tmp_path_factory.mktemp("look_up"), ModelBuilder()
    ids, scale = builder.tensor("ids", (None, 3), "int32"), builder.tensor("scale", (4,))
    rows = builder.tensor("rows", (None, 3, 4))
    builder.op("GATHER", [builder.constant(TABLE), ids], rows, schema.GatherOptionsT())
    zeros = builder.constant(np.zeros((3, 4), np.float32))  # so that no other length runs
    rows = builder.op("ADD", [rows, zeros], builder.tensor("sum", (None, 3, 4)), schema.AddOptionsT())
    y = builder.op("MUL", [rows, scale], builder.tensor("y", (None, 3, 4)), schema.MulOptionsT())
    return predict_for(builder.write(folder / "m.tflite", [ids, scale], [y]), folder / "tuned")


@pytest.mark.parametrize(
    "ids", [integers([1, 2, 9]), np.array([[1, 2, 9]], np.int64), [[1.0, 2.0, 9.0]], [1, 2, 9]], ids=repr
)
@pytest.mark.parametrize("scale", [np.full(4, 2.0), [2, 2, 2, 2], np.full(8, 2, ">f4")[::2]], ids=repr)
def test_values_are_converted(look_up, ids, scale):
    np.testing.assert_array_equal(look_up({"ids": ids, "scale": scale})["y"], 2 * TABLE[None, [1, 2, 9]])


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([[1, 2, 2**32 + 3]], "int64 values given do not fit in int32"),
        ([[1, 2, 0.5]], "do not fit"),
        ([[1, 2, np.nan]], "do not fit"),
        ([[1, 2, 3j]], "given complex128"),
        ([["1", "2", "3"]], "given str"),
        ([[1, 2, 3], [4]], ""),
        (None, "given object"),
        ([[1, 2]], "its shape is (1, 2)"),
        ([[[1, 2, 3]]], "its shape is (1, 1, 3)"),
    ],
    ids=repr,
)
def test_a_wrong_value_is_told_what_the_input_takes(look_up, ids, words):
    with pytest.raises(ValueError, match=r"Input 'ids' takes int32 of shape \(any, 3\), but") as error:
        look_up({"ids": ids, "scale": np.ones(4)})
    assert words in str(error.value)


@pytest.mark.parametrize("inputs", [{"ids": 1}, {"ids": 1, "scale": 1, "mask": 1}, np.ones(4)], ids=repr)
def test_wrong_names_are_told_the_right_ones(look_up, inputs):
    with pytest.raises(ValueError, match=r"the keys \['ids', 'scale'\]"):
        look_up(inputs)


def test_a_quantized_input_takes_real_amounts_or_levels(tmp_path):
    builder = ModelBuilder()
    x = builder.tensor("x", (1, 3), "int8", scale=0.5)
    builder.tree.subgraphs[0].tensors[x].quantization.zeroPoint = [10]
    y = builder.op("DEQUANTIZE", [x], builder.tensor("y", (1, 3)), version=2)
    predict = predict_for(builder.write(tmp_path / "m.tflite", [x], [y]), tmp_path / "tuned")
    assert predict([1.4, -3.0, 1000.0])["y"].tolist() == [[1.5, -3, 58.5]]
    assert predict([13, 4, 127])["y"].tolist() == [[1.5, -3, 58.5]]
    with pytest.raises(ValueError, match="do not fit in int8"):
        predict([13, 4, 200])


def test_strings_arrive_whole(tmp_path):
    builder = ModelBuilder()
    x, y = builder.tensor("x", (None,), "string"), builder.tensor("y", (None,), "string")
    builder.op("GATHER", [x, builder.constant(integers(0))], y, schema.GatherOptionsT())
    predict = predict_for(builder.write(tmp_path / "m.tflite", [x], [y]), tmp_path / "tuned")
    for given, sent in [(["né"], "né".encode()), (np.array(["a"]), b"a"), (b"wav\0\0", b"wav\0\0")]:
        assert predict({"x": given})["y"].tolist() == [sent]
    with pytest.raises(ValueError, match=r"takes string of shape \(any,\), but it was given int"):
        predict({"x": [1]})


def test_the_shapes_that_it_is_given_decide():
    inputs = {"free": Tensor("free", "float32", (1, 4)), "text": Tensor("text", "string", None)}
    inputs["level"] = Tensor("level", "uint8", (), quantization=Quantization((np.float32(0.5),)))
    names = {"np": np, "call_model": dict}
    exec(predict_text(inputs, {"free": (None, np.int64(4)), "text": None, "level": ()}, False), names)
    arrays = names["predict"]({"free": np.ones((7, 4)), "text": [["a"]], "level": 2.0})
    assert (arrays["free"].shape, arrays["text"].tolist(), arrays["level"].tolist()) == ((7, 4), [[b"a"]], 4)


def test_force_replaces_carried_assets_and_no_other_folder(tmp_path):
    model, folder = upsampler(tmp_path / "m.tflite", shape=(1, 8, 1, 32)), tmp_path / "tuned"
    predict_for(model, folder)
    (folder / "assets.extra").mkdir()
    predict_for(model, folder, force=True)
    assert "predict" in runpy.run_path(str(folder / "load.py")) and not (folder / "assets.extra").exists()
    (folder / "assets").mkdir()
    with pytest.raises(slowpath.SlowpathError, match="holds assets,"):
        predict_for(model, folder, force=True)
