"""The table of XNNPACK's refusals against the real delegate, and what the finding makes of it."""

import numpy as np
import pytest
from support.single_ops import Ops, outside_xnnpack, pick

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.passes.xnnpack.refusals import NO_KERNEL, TYPES, certain_refusal, explain_refusal
from slowpath.rules.helpers.refused_ops import next_step

SEEDS = 80
SHAPE = (1, 6, 6, 4)
ACTIVATIONS = (None, None, "RELU", "RELU6", "TANH")
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC NEG RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1
ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE"""
BINARY = "ADD SUB MUL ADD SUB MUL DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE POW FLOOR_DIV"


def scale(random):
    return pick(random, 0.1, 0.1, 0.1, 0.01, 3e-5, 200)


def operand(random, net, values):
    """Stored, or now and then fed by the caller."""
    values = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
    is_fed = random.random() < 0.2 and values.dtype != np.int32
    return net.input(values.shape, values.dtype.name, zero=0) if is_fed else net.stored(values, zero=0)


def unary(random, net):
    name, shape = pick(random, *UNARY.split()), pick(random, SHAPE, SHAPE, (2,) * 6, (2,) * 7)
    output = net.value(shape, scale=1 / 256, zero=-128) if name == "LOGISTIC" else shape
    return net.add(name, [net.input(shape)], output)


def with_options(random, net):
    name, options = pick(
        random,
        *(("LEAKY_RELU", {"alpha": alpha}) for alpha in (0.0, 1e-3, 0.2, -2.0)),
        *(("SOFTMAX", {"beta": beta}) for beta in (1.0, 2.0)),
    )
    return net.add(name, [net.input(SHAPE, scale=scale(random))], SHAPE, **options)


def conversion(random, net):
    target = pick(random, "float32", "int8", "uint8", "int16")
    name = "DEQUANTIZE" if target == "float32" else "QUANTIZE"
    return net.add(name, [net.input(SHAPE, scale=scale(random))], net.value(SHAPE, target))


def binary(random, net):
    name, other = pick(random, *BINARY.split()), np.ones(4, net.dtype)
    fused = {"activation": pick(random, *ACTIVATIONS)} if len(name) == 3 and name != "POW" else {}
    x = net.input(SHAPE, scale=scale(random) if fused else 0.1)  # other kernels abort on extreme scales
    return net.add(name, [x, operand(random, net, other)], SHAPE, **fused)


def pool(random, net):
    name, stride, size = pick(random, "MAX_POOL_2D", "AVERAGE_POOL_2D"), *random.integers(1, 4, 2).tolist()
    options = {"strides": (stride, stride), "filter_height": size, "filter_width": 2, "padding": "SAME"}
    return net.add(name, [net.input(SHAPE)], (1, 6 // stride, 6 // stride, 4), **options)


def reduction(random, net):
    name = pick(random, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    axes, shape = pick(random, ([1, 2], (1, 4)), ([-1], SHAPE[:3]))
    return net.add(name, [net.input(SHAPE), axes], shape)


def move(random, net):
    x, count, wide = net.input(SHAPE), pick(random, 2, 3, 5, 6), pick(random, np.int32, np.int64)
    name, operands, outputs, options = pick(
        random,
        ("CONCATENATION", [x] * count, [(1, 6, 6, 4 * count)], {"axis": 3}),
        ("SPLIT", [1, x], [(1, 1, 6, 4)] * 6, {}),
        ("SPLIT", [3, x], [(1, 6, 6, 1)] * 4, {}),
        ("RESHAPE", [x, [-1]], [(144,)], {}),
        ("RESHAPE", [x, [-1, 4]], [(36, 4)], {}),
        ("EXPAND_DIMS", [x, 0], [(1, *SHAPE)], {}),
        ("PACK", [x, x], [(2, *SHAPE)], {}),
        ("UNPACK", [x], [SHAPE[:3]] * 4, {"axis": 3}),
        ("SPLIT_V", [x, [2, 2], 3], [(1, 6, 6, 2)] * 2, {"num_splits": 2}),
        ("TILE", [x, [2, 1, 1, 1]], [(2, 6, 6, 4)], {}),
        ("BROADCAST_TO", [x, [2, 6, 6, 4]], [(2, 6, 6, 4)], {}),
        ("GATHER", [x, [0]], [SHAPE], {}),
        ("REVERSE_V2", [x, [3]], [SHAPE], {}),
        ("PADV2", [x, [[0, 1]] * 4, np.zeros((), net.dtype)], [(2, 7, 7, 5)], {}),
        ("CAST", [x], [net.value(SHAPE, pick(random, "float32", "float16"))], {}),
        ("SQUEEZE", [x], [SHAPE[1:]], {}),
        ("TRANSPOSE", [x, [0, 2, 1, 3]], [SHAPE], {}),
        ("PAD", [x, np.ones((4, 2), wide)], [(3, 8, 8, 6)], {}),
        ("SLICE", [x, np.zeros(4, wide), np.array([1, 6, 6, pick(random, 4, -1)], wide)], [SHAPE], {}),
        ("STRIDED_SLICE", [x, [0] * 4, SHAPE, [1] * 4], [SHAPE], {"end_mask": 2}),
        ("STRIDED_SLICE", [x, [0] * 4, SHAPE, [1, 1, 1, 2]], [(1, 6, 6, 2)], {}),
        ("STRIDED_SLICE", [x, [0] * 4, SHAPE, [1] * 4], [SHAPE[1:]], {"shrink_axis_mask": 1}),
        ("STRIDED_SLICE", [x, [0], [1], [1]], [SHAPE], {}),
        ("RESIZE_BILINEAR", [x, [12, 12]], [(1, 12, 12, 4)], {}),
        ("RESIZE_NEAREST_NEIGHBOR", [x, [12, 12]], [(1, 12, 12, 4)], {}),
        ("SPACE_TO_DEPTH", [x], [(1, 3, 3, 16)], {"block_size": 2}),
        ("DEPTH_TO_SPACE", [x], [(1, 12, 12, 1)], {"block_size": 2}),
    )
    return net.several(name, operands, outputs, **options)[0]


def weights_and_bias(random, net, shape):
    dtype = pick(random, "float32", "int8") if net.dtype == "float32" else net.dtype
    bias = np.zeros(4, "float32" if net.dtype == "float32" else "int32")
    return operand(random, net, np.ones(shape, dtype)), net.stored(
        bias, scale=0.01, zero=0, is_bias=random.random() < 0.9
    )


def convolution(random, net):
    name, shape = pick(random, ("CONV_2D", (4, 3, 3, 4)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 4)))
    options = {"strides": (1, 1), "padding": "SAME", "activation": pick(random, *ACTIVATIONS)}
    return net.add(name, [net.input(SHAPE), *weights_and_bias(random, net, shape)], SHAPE, **options)


def transposed_convolution(random, net):
    (stride, size), padding = random.integers(1, 5, 2).tolist(), pick(random, "SAME", "VALID")
    length = 6 * stride if padding == "SAME" else 5 * stride + size
    shape, (kernel, _) = (1, length, length, 4), weights_and_bias(random, net, (4, size, size, 4))
    operands = [shape, kernel, net.input(SHAPE)]
    return net.add("TRANSPOSE_CONV", operands, shape, strides=(stride, stride), padding=padding)


def product(random, net):
    x, (weights, bias) = net.input((6, 4)), weights_and_bias(random, net, (4, 4))
    if pick(random, True, False):
        return net.add("BATCH_MATMUL", [x, pick(random, weights, net.input((4, 4)))], (6, 4))
    return net.add("FULLY_CONNECTED", [x, weights, bias], (6, 4), activation=pick(random, *ACTIVATIONS))


@pytest.mark.parametrize(
    "design",
    [
        unary,
        with_options,
        conversion,
        binary,
        pool,
        reduction,
        move,
        convolution,
        transposed_convolution,
        product,
    ],
)
def test_the_table_agrees_with_the_delegate(tmp_path, design):
    seen = set()
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        net = Ops(
            pick(
                random, "float32", "float32", "float32", "int8", "int8", "uint8", "int16", "int32", "float16"
            )
        )
        path = net.save(tmp_path / "model.tflite", design(random, net))
        try:
            is_refused = bool(outside_xnnpack(path))
        except (RuntimeError, ValueError):  # no kernel has this op in these types
            continue
        [op] = read_model(path).graph().ops
        assert bool(certain_refusal(op)) == is_refused, (seed, op.type, op.dtype, certain_refusal(op))
        assert next_step(op).endswith(".")
        seen.add(is_refused)
    assert seen == {True, False}


def test_an_op_that_the_table_allows_gets_no_invented_reason(tmp_path):
    net = Ops()
    [op] = read_model(net.save(tmp_path / "m.tflite", net.add("NEG", [net.input(SHAPE)], SHAPE))).graph().ops
    assert op.type in TYPES and "the file shows no reason" in explain_refusal(op)


def static_reports(tmp_path, net, *outputs):
    report = slowpath.check(net.save(tmp_path / "m.tflite", *outputs), static=True)
    return [each for each in (*report.findings, *report.notes) if each.rule == "outside-xnnpack"]


def test_a_prediction_names_what_fix_rewrites_and_nothing_trivial(tmp_path):
    net, shape = Ops(), (1, 64, 64, 8)
    y = net.add("NEG", [net.input(shape)], shape)
    squeezed, best = net.add("SQUEEZE", [y], shape[1:]), net.value(shape[:3], "int32")
    outputs = [squeezed, net.add("ARG_MAX", [y, 3], best, output_type=2)]
    assert not static_reports(tmp_path, net, *outputs)
    padded = net.add("MIRROR_PAD", [y, [(0, 0), (1, 1), (1, 1), (0, 0)]], (1, 66, 66, 8))
    [note] = static_reports(tmp_path, net, *outputs, padded)
    assert note.fixable and note.message.splitlines()[1:] == [f"MIRROR_PAD (1 op): {NO_KERNEL}."]


def test_any_step_of_the_rule_makes_it_fixable(tmp_path):
    net, shape = Ops("int8"), (1, 64, 64, 8)
    x = net.add("ADD", [net.input(shape)] * 2, shape)
    [note] = static_reports(tmp_path, net, net.add("HARD_SWISH", [x], shape))
    assert note.fixable and "it is in int8, and XNNPACK takes it only in float32" in note.message


def test_an_op_with_no_rewrite_is_told_what_to_do(tmp_path):
    net, shape = Ops(), (1, 128, 128, 21)
    best = net.add("ARG_MAX", [net.input(shape), 3], net.value(shape[:3], "int32"), output_type=2)
    report = slowpath.check(net.save(tmp_path / "m.tflite", best), runs=6)
    [finding] = [each for each in report.findings if each.rule == "outside-xnnpack"]
    assert not finding.fixable and "so search fewer values" in finding.message
