"""uint8 to int8, quantized ops through float, and how both are judged."""

from dataclasses import replace

import flatbuffers.flexbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support.command import digest, noise, relative_error
from support.litert import op_types, run
from support.passes import apply_pass
from support.quantized import Quantized
from support.timer import inject

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.passes.lowering import quantized
from slowpath.passes.precision import signed

LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"]
POOL = schema.Pool2DOptionsT(strideH=1, strideW=1, filterHeight=2, filterWidth=2)


def levels(shape, dtype, seed):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def steps_apart(before, after, x):
    return np.abs(run(before, x).astype(int) - run(after, x))


def rewritten(make, path):
    after = path.with_name("after.tflite")
    return after if apply_pass(make(read_model(path).graph()), path, after) else None


def outside_xnnpack(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    ops = interpreter._get_ops_details()
    delegated = {index for op in ops if op["op_name"] == "DELEGATE" for index in op["outputs"]}
    return interpreter.get_output_details()[0]["index"] not in delegated


@pytest.mark.parametrize("seed", range(16))
def test_a_uint8_layer_in_int8_is_exact_where_its_weights_fit_and_else_within_a_step(tmp_path, seed):
    random = np.random.default_rng(seed)
    net, zero = (
        Quantized("uint8", int(random.integers(3, 9))),
        int(random.integers(40, 215)) if seed > 3 else 128,
    )
    x = net.activation("x", 8, low=-random.uniform(0, 4))
    y = net.layer(LAYERS[seed % 4], x, 8 * int(random.integers(1, 3)), "y", zero=zero, low=-8, high=8)
    path = net.write(tmp_path / "before.tflite", [x], [y])
    after = rewritten(signed.to_int8, path)

    [layer] = read_model(after).graph().heavy_ops
    weights = layer.inputs[1]
    assert (
        weights.dtype == "int8" and not any(weights.quantization.zero_points) and weights.values.min() > -128
    )
    gaps = steps_apart(path, after, levels(net.shape(8), np.uint8, seed))
    assert gaps.max() <= 1 if seed < 4 else np.sqrt(np.mean(gaps**2)) < 1


@pytest.mark.parametrize("seed", range(12))
def test_uint8_ops_between_layers_become_int8_and_the_ends_stay(tmp_path, seed):
    random, net = np.random.default_rng(seed), Quantized("uint8", 5)
    x = net.activation("x", 4)
    first, second = (net.layer("CONV_2D", x, 4, name, zero=128, high=random.uniform(2, 6)) for name in "ab")
    kind, options, channels = [
        ("CONCATENATION", schema.ConcatenationOptionsT(3), 8),
        ("ADD", schema.AddOptionsT(), 4),
        ("MUL", schema.MulOptionsT(), 4),
    ][seed % 3]
    y = net.op(kind, [first, second], net.activation("y", channels, -20, 20), options)
    path = net.write(tmp_path / "before.tflite", [x], [net.pool(y, "pooled"), first])
    after = rewritten(signed.to_int8, path)

    old, new = (read_model(each).graph() for each in (path, after))
    for side in ("inputs", "outputs"):
        ports = [
            [(name, t.ref, t.dtype, t.quantization) for name, t in getattr(g, side).items()]
            for g in (old, new)
        ]
        assert ports[0] == ports[1]
    assert {op.dtype for op in new.ops if op.type != "QUANTIZE"} == {"int8"}
    assert sum(op.dtype == "uint8" for op in new.ops) == 2
    assert steps_apart(path, after, levels((2, 5, 5, 4), np.uint8, seed)).max() <= 1


def detector(path):
    net = Quantized("uint8", 4)
    x = net.activation("x", 8)
    heads = []
    for name, channels in (("boxes", 4), ("scores", 3)):
        y = net.layer("CONV_2D", x, channels, name, zero=128)
        heads.append(net.tensor(f"{name}_flat", (1, 16, channels), "uint8"))
        net.tensors[heads[-1]].quantization = net.tensors[y].quantization
        net.op("RESHAPE", [y, net.constant(np.int32([1, 16, channels]))], heads[-1])
    anchors = net.constant(levels((16, 4), np.uint8, 0) | 16, 1 / 255)
    outputs = [
        net.tensor(name, shape) for name, shape in zip("bcsn", [(1, 3, 4), (1, 3), (1, 3), (1,)], strict=True)
    ]
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5} | {
        f"{each}_scale": 10.0 for each in "xyhw"
    }
    net.tree.operatorCodes[0].version = 1  # as a uint8 convolution has
    net.tree.operatorCodes.append(schema.OperatorCodeT(32, "TFLite_Detection_PostProcess", 1, 32))
    custom = schema.OperatorT(len(net.tree.operatorCodes) - 1, [*heads, anchors], outputs)
    custom.customOptions = np.frombuffer(flatbuffers.flexbuffers.Dumps(options), np.uint8)
    net.tree.subgraphs[0].operators.append(custom)
    return net.write(path, [x], outputs)


def test_fix_needs_no_flag_for_uint8_and_states_the_runtime_that_it_then_needs(tmp_path, monkeypatch):
    inject(monkeypatch, lambda *_: 2.0)
    path, output = detector(tmp_path / "ssd.tflite"), tmp_path / "out.tflite"
    report = slowpath.fix(path, output=output, budget=20)

    assert "uint8-to-int8" in [each.name for each in report.rewrites if each.kept]
    assert [each.kind for each in report.tradeoffs] == ["runtime-version"]
    assert [(each.rule, each.fixable) for each in report.findings if "uint8" in each.rule] == [
        ("legacy-uint8", True)
    ]
    graph = read_model(output).graph()
    assert [each.dtype for each in graph.ops[-1].inputs] == ["uint8"] * 3
    assert {op.dtype for op in graph.heavy_ops} == {"int8"}
    x = levels((1, 4, 4, 8), np.uint8, 1)
    np.testing.assert_allclose(run(output, x), run(path, x), atol=0.02)


def test_a_colour_image_given_more_channels_is_no_resize_to_keep(tmp_path, monkeypatch):
    inject(monkeypatch, lambda *_: 2.0)
    net = Quantized("uint8", 8)
    x = net.activation("x", 3)
    path = net.write(tmp_path / "m.tflite", [x], [net.layer("CONV_2D", x, 8, "y", zero=100)])
    report = slowpath.fix(path, output=tmp_path / "out.tflite")
    assert "uint8-to-int8" in [each.name for each in report.rewrites if each.kept]
    assert "resizing" not in [each.kind for each in report.tradeoffs]


FLOAT_ONLY = [
    ("HARD_SWISH", 1, None),
    ("ABS", 1, None),
    ("RELU6", 1, None),
    ("GELU", 1, schema.GeluOptionsT()),
    ("AVERAGE_POOL_2D", 1, POOL),
    ("SQUARED_DIFFERENCE", 2, None),
    ("MAXIMUM", 2, None),
    ("PRELU", 2, None),
]


@pytest.mark.parametrize("seed", range(16))
def test_a_quantized_op_through_float_is_within_a_step_and_in_xnnpack(tmp_path, seed):
    random, (kind, arity, options) = np.random.default_rng(seed), FLOAT_ONLY[seed % len(FLOAT_ONLY)]
    net, span = Quantized("int8", int(random.integers(2, 9))), (-random.uniform(1, 6), random.uniform(1, 6))
    inputs = [net.activation("x", 6, *span), net.constant(levels(6, np.int8, seed), 1 / 64)][:arity]
    y = net.activation("y", 6, *(span if kind in ("AVERAGE_POOL_2D", "MAXIMUM") else (-2, 9)))
    if kind == "MAXIMUM":
        net.tensors[inputs[1]].quantization = net.tensors[y].quantization
    path = net.write(tmp_path / "before.tflite", inputs[:1], [net.op(kind, inputs, y, options, 1)])
    after = rewritten(quantized.through_float, path)

    assert op_types(after) == ["DEQUANTIZE", kind, "QUANTIZE"]
    assert outside_xnnpack(path) and not outside_xnnpack(after)
    assert steps_apart(path, after, levels((2, 7, 5, 6), np.int8, seed)).max() <= 1


def test_a_constant_of_one_value_is_not_broadcast_row_by_row(tmp_path):
    net = Quantized("int8", 4)
    x, mean = net.activation("x", 3), net.constant(np.full((1, 1, 1, 3), 5, np.int8), 1e-6)
    y = net.op("SUB", [x, mean], net.activation("y", 3), schema.SubOptionsT(), 2)
    path = net.write(tmp_path / "before.tflite", [x], [y])
    after = rewritten(quantized.through_float, path)
    assert read_model(after).graph().ops[1].inputs[1].shape == (1, 1, 1, 1)
    assert steps_apart(path, after, levels((1, 4, 4, 3), np.int8, 0)).max() == 0


def amplifier(path):
    """Deep enough that one rounding step at its start moves its outputs by more than 2%."""
    net = Quantized("int8", 12)
    x, y = net.enter(16)
    for at in range(6):
        y = net.layer("CONV_2D", y, 16, f"conv_{at}", low=-12, high=12)
        y = net.op("HARD_SWISH", [y], net.activation(f"swish_{at}", 16, -0.4, 12))
        if at == 4:  # whose ties round otherwise in float
            y = net.op("AVERAGE_POOL_2D", [y], net.activation("pool", 16, -0.4, 12), POOL, 2)
        y = net.op("ADD", [y, y], net.activation(f"twice_{at}", 16, -0.8, 16), schema.AddOptionsT(), 2)
    net.tree.operatorCodes[0].version = 3  # so that the file needs a recent runtime already
    return net.write(path, [x], [net.leave(y)])


def test_a_rewrite_within_the_runtimes_own_drift_is_kept_and_says_so(tmp_path, monkeypatch):
    inject(monkeypatch, lambda *_: 2.0)
    path, output = amplifier(tmp_path / "m.tflite"), tmp_path / "out.tflite"
    # The older GPU delegate lacks this file's version of QUANTIZE.
    report = slowpath.fix(path, output=output, budget=30, allow=["outside-xnnpack"])

    assert "quantized-ops-through-float" in [each.name for each in report.rewrites if each.kept]
    outputs = report.outputs
    assert outputs.verdict == "equal" and outputs.lossy and 0.02 < outputs.error <= outputs.tolerance
    assert "kernel sets differ" in outputs.reason and "within one quantization step" in outputs.reason
    x = noise(1, 12, 12, 16, seed=7)
    assert relative_error(run(path, x), run(output, x)) < 2 * relative_error(
        run(path, x), run(path, x, False)
    )

    strict = slowpath.fix(path, output=output, budget=30, tolerance=0.005, force=True)
    assert digest(output) == digest(path) and "past the tolerance of 0.005" in strict.rewrites[0].reason


@pytest.mark.parametrize(
    ("shift", "words"), [(2, "more than one quantization step"), (0, "kernel sets differ")]
)
def test_an_error_past_a_step_or_past_the_drift_is_rejected(tmp_path, monkeypatch, shift, words):
    """The second is wrong only within the model, where no op in isolation shows it."""

    def spoiled(op, graph):
        y = lower(op, graph)
        steps = shift if len(graph.ops) == 1 else 8
        moved = replace(y.quantization, zero_points=(y.quantization.zero_point + steps,))
        result = graph.emit("quantize", y.recipe.inputs, like=replace(y, quantization=moved))
        return graph.emit("maximum", [result, result], like=y)

    lower = quantized._lower
    monkeypatch.setattr(quantized, "_lower", spoiled)
    inject(monkeypatch, lambda *_: 2.0)
    path, output = amplifier(tmp_path / "m.tflite"), tmp_path / "out.tflite"
    report = slowpath.fix(path, output=output, budget=30)
    assert digest(output) == digest(path)
    assert any(words in each.reason and "different" in each.reason for each in report.rewrites)
