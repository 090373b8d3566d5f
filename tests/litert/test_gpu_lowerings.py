"""What the GPU delegate refuses or miscomputes, lowered, and run on the CPU and on the real accelerator."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.gpu import asked, on_accelerator
from support.single_ops import Ops, outputs_of

from slowpath.backends.registry import BACKENDS
from slowpath.formats.litert import emitter
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import Value
from slowpath.graph.view import Quantization
from slowpath.measure.pool import open_pool
from slowpath.passes.base import PassContext
from slowpath.passes.gpu.placement import predicted
from slowpath.passes.lowering.for_gpu import fixed_shapes, lower_for_gpu
from slowpath.passes.lowering.miscomputed import miscomputed
from slowpath.passes.lowering.state_order import with_state_at_the_ends
from slowpath.results.options import Options

RANDOM = np.random.default_rng(0)
INT32, INT64 = schema.TensorType.INT32, schema.TensorType.INT64


@pytest.fixture(scope="module")
def context():
    with open_pool(Options(threads=1), BACKENDS, "litert") as pool:
        yield PassContext(pool)


def by_the_table(graph, model):
    return predicted(graph)


def lowered(context, path):
    model = read_model(path)
    result = lower_for_gpu(model.graph(), by_the_table).run(model, context)
    return result and result.model.path


def types(path):
    return [op.type for op in read_model(path).graph().ops]


@dataclass
class Fed:
    values: np.ndarray


def weights(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def floats(*shape):
    return Fed(weights(*shape))


def below(limit, *shape, dtype="int32"):
    return Fed(RANDOM.integers(0, limit, shape).astype(dtype))


def flags(*shape):
    return below(2, *shape, dtype="bool")


def quantized(*shape):
    return below(100, *shape, dtype="int8")


def flat(ops, x):
    """The delegate takes no input or output of more than four dimensions."""
    return ops.add("RESHAPE", [x, [1, -1]], ops.value((1, prod(x.shape)), x.dtype)) if len(x.shape) > 4 else x


def one_op(path, name, operands, shapes, options):
    ops, feeds, inputs = Ops(), [], []
    for each in operands:
        if isinstance(each, Fed):
            shape, dtype = each.values.shape, each.values.dtype.name
            feeds.append(each.values.reshape(1, -1) if len(shape) > 4 else each.values)
            x = ops.input(feeds[-1].shape, dtype)
            each = ops.add("RESHAPE", [x, shape], ops.value(shape, dtype)) if len(shape) > 4 else x
        inputs.append(each)
    options = dict(options)
    dtype = options.pop("dtype", feeds[0].dtype.name)
    outputs = [ops.value(each, dtype) for each in (shapes if isinstance(shapes, list) else [shapes])]
    return ops.save(path, *(flat(ops, y) for y in ops.several(name, inputs, outputs, **options))), feeds


def is_close(found, expected, tolerance):
    """A tolerance past 1e-5 is for other kernels, which may round a quantized value the other way."""

    def one(y, right):
        steps = 1 if right.dtype == "int8" and tolerance > 1e-5 else 0
        return y.shape == right.shape and np.allclose(1.0 * y, 1.0 * right, tolerance, tolerance + steps)

    return found is not None and all(map(one, found, expected))


def check(context, path, feeds, is_whole=True):
    expected, after = outputs_of(path, feeds), lowered(context, path)
    assert after and expected
    assert is_close(outputs_of(after, feeds), expected, 1e-5)
    assert is_close(outputs_of(after, feeds, xnnpack=False), outputs_of(path, feeds, xnnpack=False), 1e-4)
    for at, values in enumerate(feeds):
        for other in (np.concatenate([values] * 2), values.T) if values.ndim else ():
            others = [*feeds[:at], other, *feeds[at + 1 :]]
            if (found := outputs_of(after, others)) and (right := outputs_of(path, others)):
                assert is_close(found, right, 1e-5)
    assert predicted(read_model(after).graph()).is_whole == is_whole
    assert asked(after).is_whole == is_whole
    assert is_close(on_accelerator(after, feeds), expected, 1e-4)
    return after


def slicing(x, shape, begin, end, steps=None, **masks):
    return "STRIDED_SLICE", [x, begin, end, steps or [1] * len(begin)], shape, masks


TO_FLOAT, TO_INDEX = {"dtype": "float32"}, {"dtype": "int32", "output_type": INT32}
ONE, ZERO = np.array(1, "float32"), np.array(0, "float32")
REFUSED = {
    "expand": ("EXPAND_DIMS", [floats(2, 5), -1], (2, 5, 1), {}),
    "squeeze": ("SQUEEZE", [quantized(2, 1, 5)], (2, 5), {}),
    "shrink": slicing(floats(2, 6, 5), (2, 5), [0, -2, 0], [2, 0, 5], shrink_axis_mask=2),
    "shrink to a scalar": slicing(floats(6), (), [3], [4], shrink_axis_mask=1),
    "shrink flags": slicing(flags(3, 5), (5,), [1], [2], shrink_axis_mask=1),
    "new axis": slicing(floats(4, 5), (2, 1, 5), [1, 0], [3, 0], new_axis_mask=2),
    "ellipsis": slicing(floats(1, 3, 4, 5), (1, 3, 4, 2), [0, 1], [0, 5], [1, 2], ellipsis_mask=1),
    "backwards": slicing(
        floats(1, 7, 6), (1, 3, 6), [0, -1, 0], [1, 0, 0], [1, -2, -1], begin_mask=4, end_mask=4
    ),
    "past the end": slicing(floats(2, 6, 5), (2, 5, 5), [0, 1, 0], [2, 99, 5]),
    "slice in 5": ("SLICE", [floats(2, 3, 4, 3, 5), [1, 0, 1, 0, 2], [1, 3, 2, -1, 3]], (1, 3, 2, 3, 3), {}),
    "split in 5": ("SPLIT", [2, floats(1, 3, 4, 3, 5)], [(1, 3, 2, 3, 5)] * 2, {}),
    "unpack in 5": ("UNPACK", [floats(3, 1, 2, 3, 5)], [(1, 2, 3, 5)] * 3, {"axis": 0}),
    "unpack numbers": ("UNPACK", [below(9999, 5, 2)], [(5,)] * 2, {"axis": 1}),
    "pack in 5": ("PACK", [floats(2, 3, 4, 5), floats(2, 3, 4, 5)], (2, 3, 4, 5, 2), {"axis": -1}),
    "join in 5": (
        "CONCATENATION",
        [floats(2, 3, 1, 2, 5), weights(2, 1, 1, 2, 5)],
        (2, 4, 1, 2, 5),
        {"axis": 1},
    ),
    "shuffle": ("TRANSPOSE", [floats(1, 3, 4, 2, 5), [0, 1, 2, 4, 3]], (1, 3, 4, 5, 2), {}),
    "transpose in 6": (
        "TRANSPOSE",
        [quantized(2, 3, 4, 2, 5, 3), [5, 3, 1, 4, 0, 2]],
        (3, 2, 3, 5, 2, 4),
        {},
    ),
    "negative axis": ("TRANSPOSE", [floats(2, 3), [-1, 0]], (3, 2), {}),
    "pad in 1": ("PAD", [floats(3), [[1, 2]]], (6,), {}),
    "pad in 2": ("PADV2", [floats(3, 5), [[1, 0], [0, 2]], ONE], (4, 7), {}),
    "pad in 5": (
        "PAD",
        [floats(2, 3, 2, 2, 3), [[1, 0], [0, 0], [1, 1], [0, 0], [0, 2]]],
        (3, 3, 4, 2, 5),
        {},
    ),
    "reflect in 2": ("MIRROR_PAD", [floats(3, 5), [[1, 2], [0, 3]]], (6, 8), {"mode": 0}),
    "symmetric": (
        "MIRROR_PAD",
        [floats(1, 4, 5, 3), [[0, 0], [2, 1], [1, 3], [0, 0]]],
        (1, 7, 9, 3),
        {"mode": 1},
    ),
    "wide symmetric": ("MIRROR_PAD", [floats(2, 13), [[0, 0], [11, 10]]], (2, 34), {"mode": 1}),
    "tile in 5": ("TILE", [floats(1, 2, 1, 3, 2), [2, 1, 3, 1, 2]], (2, 2, 3, 3, 4), {}),
    "tile flags": ("TILE", [flags(1, 3), [2, 2]], (2, 6), {}),
    "broadcast": ("BROADCAST_TO", [floats(3, 1), [2, 3, 5]], (2, 3, 5), {}),
    "fill": ("FILL", [[2, 5], floats()], (2, 5), {}),
    "to batch": ("SPACE_TO_BATCH_ND", [floats(2, 5, 6, 3), [2, 3], [[1, 0], [1, 2]]], (12, 3, 3, 3), {}),
    "to batch in 3": ("SPACE_TO_BATCH_ND", [quantized(1, 7, 3), [4], [[3, 2]]], (4, 3, 3), {}),
    "to space": ("BATCH_TO_SPACE_ND", [floats(12, 3, 3, 3), [2, 3], [[1, 0], [1, 2]]], (2, 5, 6, 3), {}),
    "add in 5": ("ADD", [floats(2, 3, 4, 2, 5), weights(4, 1, 5)], (2, 3, 4, 2, 5), {"activation": "RELU"}),
    "crossed in 5": ("SUB", [floats(2, 1, 4, 1, 5), floats(1, 3, 1, 2, 1)], (2, 3, 4, 2, 5), {}),
    "tanh in 5": ("TANH", [floats(2, 3, 4, 2, 5)], (2, 3, 4, 2, 5), {}),
    "computed scalar": ("DIV", [floats(3, 5), floats()], (3, 5), {}),
    "select": ("SELECT_V2", [flags(5), floats(2, 3, 5), floats(1, 3, 1)], (2, 3, 5), TO_FLOAT),
    "shared slope": ("PRELU", [floats(1, 3, 4, 5), weights(1)], (1, 3, 4, 5), {}),
    "slope by row": ("PRELU", [floats(2, 3, 5), weights(3, 1)], (2, 3, 5), {}),
    "slope in 5": ("PRELU", [floats(1, 2, 3, 2, 3), weights(3)], (1, 2, 3, 2, 3), {}),
    "one hot": ("ONE_HOT", [below(6, 2, 3), 5, ONE, ZERO], (2, 5, 3), {"axis": 1, **TO_FLOAT}),
    "one warm": (
        "ONE_HOT",
        [below(5, 2, 3), 5, np.array(0.5, "float32"), np.array(-1, "float32")],
        (2, 3, 5),
        {"axis": 2, **TO_FLOAT},
    ),
    "mean in 5": ("MEAN", [floats(2, 3, 4, 2, 5), [1, 2, 4]], (2, 1, 1, 2, 1), {"keep_dims": True}),
    "every other axis": ("REDUCE_MAX", [floats(2, 3, 4, 2, 5), [0, 2, -1]], (3, 2), {}),
    "softmax in 5": ("SOFTMAX", [floats(2, 3, 4, 2, 5)], (2, 3, 4, 2, 5), {"beta": 1.0}),
    "hot softmax": ("SOFTMAX", [floats(3, 5)], (3, 5), {"beta": 0.5}),
    "log softmax": ("LOG_SOFTMAX", [floats(3, 5)], (3, 5), {}),
    "l2": ("L2_NORMALIZATION", [floats(3, 5)], (3, 5), {}),
    "clamp": ("RELU_0_TO_1", [floats(3, 5)], (3, 5), {}),
    "three terms": ("ADD_N", [floats(3, 5), floats(3, 5), floats(3, 5)], (3, 5), {}),
    "arg min": ("ARG_MIN", [floats(2, 3, 5), -1], (2, 3), TO_INDEX),
    "embedding": ("GATHER", [weights(3000, 5), below(3000, 2, 7)], (2, 7, 5), {"axis": 0, **TO_FLOAT}),
    "one row": ("GATHER", [floats(2, 7, 5), 3], (2, 5), {"axis": 1}),
    "gather in 5": ("GATHER", [floats(2, 3, 7, 2, 5), [6, 0, 3]], (2, 3, 3, 2, 5), {"axis": 2}),
    "in batches": (
        "GATHER",
        [floats(2, 3, 7, 5), below(7, 2, 4)],
        (2, 3, 4, 5),
        {"axis": 2, "batch_dims": 1},
    ),
    "points": ("GATHER_ND", [quantized(70, 70, 3), below(70, 9, 2)], (9, 3), {}),
    "stored points": ("GATHER_ND", [floats(4, 5, 3), [[3, 1, 2], [0, 4, 0]]], (2,), {}),
    "update": ("DYNAMIC_UPDATE_SLICE", [floats(3, 6, 5), floats(1, 2, 5), [1, 9, 0]], (3, 6, 5), {}),
    "dense in 5": (
        "FULLY_CONNECTED",
        [floats(1, 2, 3, 2, 5), weights(3, 5)],
        (1, 2, 3, 2, 3),
        {"keep_num_dims": True},
    ),
    "shared heads": ("BATCH_MATMUL", [floats(1, 2, 3, 4), floats(1, 1, 5, 4)], (1, 2, 3, 5), {"adj_y": True}),
    "weights first": ("BATCH_MATMUL", [weights(3, 4), floats(2, 4, 5)], (2, 3, 5), {}),
    "product in 5": (
        "BATCH_MATMUL",
        [floats(2, 3, 2, 4, 3), floats(2, 1, 2, 4, 5)],
        (2, 3, 2, 3, 5),
        {"adj_x": True},
    ),
    "upsampling": (
        "TRANSPOSE_CONV",
        [[1, 6, 6, 2], weights(2, 3, 3, 4), floats(1, 3, 3, 4), weights(2)],
        (1, 6, 6, 2),
        {"strides": (2, 2), "padding": "SAME", "activation": "RELU"},
    ),
}
MISCOMPUTED = {
    "constant by row": ("SUB", [floats(3, 5), weights(3, 1)], (3, 5), {}),
    "constant by image": ("MUL", [weights(2, 1, 4, 1), floats(1, 3, 1, 5)], (2, 3, 4, 5), {}),
    "constant vector": ("ADD", [floats(5), weights(5)], (5,), {}),
    "larger constant": ("SUB", [floats(3, 5), weights(1, 3, 5)], (1, 3, 5), {}),
    "whole numbers": ("MUL", [below(99, 1, 1, 5, 3), [4, 2, 1]], (1, 1, 5, 3), {}),
    "two ranks": ("ADD", [quantized(1, 3, 4, 5), quantized(3, 4, 5)], (1, 3, 4, 5), {}),
    "short condition": ("SELECT_V2", [flags(3, 4), floats(2, 3, 4), ONE], (2, 3, 4), TO_FLOAT),
    "pad in 3": ("PAD", [floats(2, 3, 4), [[0, 0], [1, 1], [0, 0]]], (2, 5, 4), {}),
    "reflect in 3": ("MIRROR_PAD", [floats(2, 3, 4), [[0, 0], [1, 1], [0, 0]]], (2, 5, 4), {"mode": 0}),
    "arg max": ("ARG_MAX", [Fed(weights(1, 6, 6, 5) - 9), 3], (1, 6, 6), TO_INDEX),
    "reverse": ("REVERSE_V2", [floats(2, 3, 5), [2]], (2, 3, 5), {}),
    "running sum": ("CUMSUM", [floats(2, 3, 5), 1], (2, 3, 5), {"exclusive": True, "reverse": True}),
    "constant less numbers": ("SUB", [[[3, 4]], below(99, 1, 2)], (1, 2), {}),
    "constant below numbers": ("LESS", [[[-1, 200]], below(99, 1, 2)], (1, 2), {"dtype": "bool"}),
    "pad numbers": ("PAD", [below(99, 1, 2, 3, 3), [[0, 0], [1, 0], [0, 2], [0, 0]]], (1, 3, 5, 3), {}),
    "pad a batch": ("PAD", [floats(1, 2, 3, 3), [[2, 1], [0, 0], [0, 1], [0, 0]]], (4, 2, 4, 3), {}),
    "hot middle": ("ONE_HOT", [below(5, 2, 3, 2), 5, ONE, ZERO], (2, 3, 5, 2), {"axis": 2, **TO_FLOAT}),
    "odd upsampling": (
        "TRANSPOSE_CONV",
        [[1, 14, 7, 2], weights(2, 3, 5, 4), floats(1, 7, 4, 4), weights(2)],
        (1, 14, 7, 2),
        {"strides": (2, 2), "padding": "SAME"},
    ),
    "hot image": ("ONE_HOT", [below(5, 1, 6, 6), 5, ONE, ZERO], (1, 6, 6, 5), {"axis": -1, **TO_FLOAT}),
    "sum down": ("CUMSUM", [floats(3, 5), 0], (3, 5), {}),
    "sum along the last": ("CUMSUM", [floats(1, 3, 8), -1], (1, 3, 8), {}),
    "infinite pad": (
        "PADV2",
        [floats(1, 2, 3, 4), [[0, 0], [1, 1], [0, 1], [0, 0]], np.array(-np.inf, "float32")],
        (1, 4, 4, 4),
        {},
    ),
    "steep leak": ("LEAKY_RELU", [floats(3, 5)], (3, 5), {"alpha": 2.0}),
    "negative leak": ("LEAKY_RELU", [floats(3, 5)], (3, 5), {"alpha": -0.5}),
    "fourth power": ("POW", [floats(3, 5), 4 * ONE[None]], (3, 5), {}),
    "clamped numbers": ("SUB", [below(9, 3, 5), below(9, 3, 5)], (3, 5), {"activation": "RELU6"}),
    "large number": ("SUB", [Fed(np.full((3, 1), 2**24, "int32")), 2**24 + 1], (3, 1), {}),
    "join of one": ("CONCATENATION", [floats(1, 3, 5)], (1, 3, 5), {"axis": 1}),
    "multiplier on one tap": (
        "DEPTHWISE_CONV_2D",
        [floats(1, 4, 4, 3), weights(1, 1, 1, 6), weights(6)],
        (1, 2, 2, 6),
        {"strides": (2, 2), "padding": "SAME", "depth_multiplier": 2},
    ),
    "softmax in 1": ("SOFTMAX", [floats(5)], (5,), {"beta": 1.0}),
    "flattening dense": ("FULLY_CONNECTED", [floats(1, 3, 4, 2), weights(5, 24)], (1, 5), {}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_op_comes_onto_the_gpu(context, tmp_path, name):
    check(context, *one_op(tmp_path / "m.tflite", *REFUSED[name]))


@pytest.mark.parametrize("name", MISCOMPUTED)
def test_a_miscomputed_op_comes_out_right(context, tmp_path, name):
    path, feeds = one_op(tmp_path / "m.tflite", *MISCOMPUTED[name])
    check(context, path, feeds)
    assert not is_close(on_accelerator(path, feeds), outputs_of(path, feeds), 1e-4), "it is right as it is"


@pytest.mark.parametrize(("dtype", "order"), [("float32", (2, 1, 0)), ("int8", (2, 0))])
def test_parts_that_are_joined_again_or_unread_come_out_right(context, tmp_path, dtype, order):
    ops = Ops(dtype)
    parts = ops.several("SPLIT", [3, ops.input((1, 4, 4, 3))], [(1, 4, 4, 1)] * 3)
    y = ops.add("CONCATENATION", [parts[at] for at in order], (1, 4, 4, len(order)), axis=3)
    check(context, ops.save(tmp_path / "m.tflite", y), [below(99, 1, 4, 4, 3, dtype=dtype).values])


@pytest.mark.parametrize("is_gated", [False, True])
def test_two_parts_that_meet_come_out_right(context, tmp_path, is_gated):
    ops = Ops()
    first, second = ops.several("SPLIT", [1, ops.input((1, 8))], [(1, 4)] * 2)
    first = ops.add("LOGISTIC", [first], (1, 4)) if is_gated else first
    y = ops.add("MUL" if is_gated else "ADD", [first, second], (1, 4))
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(1, 8)])


IMAGE, BORDER = (1, 4, 4, 3), [[0, 0], [1, 1], [1, 1], [0, 0]]


def convolved(ops, x):
    return ops.add("CONV_2D", [x, weights(3, 1, 1, 3), weights(3)], x.shape, padding="VALID", strides=(1, 1))


def pooled(ops, name, x):
    window = {"filter_height": 2, "filter_width": 2, "strides": (2, 2), "padding": "VALID"}
    return ops.add(name, [ops.add("PAD", [x, BORDER], (1, 6, 6, 3))], (1, 3, 3, 3), **window)


NEIGHBOURS = {
    "an output, scaled": lambda ops, x: [y := convolved(ops, x), ops.add("MUL", [y, weights(3)], IMAGE)],
    "an output, convolved": lambda ops, x: [y := ops.add("ADD", [x, weights(3)], IMAGE), convolved(ops, y)],
    "padded maximum": lambda ops, x: [pooled(ops, "MAX_POOL_2D", x)],
    "padded average": lambda ops, x: [pooled(ops, "AVERAGE_POOL_2D", x)],
    "filled border": lambda ops, x: [convolved(ops, ops.add("PADV2", [x, BORDER, ONE], (1, 6, 6, 3)))],
    "divided by channel": lambda ops, x: [convolved(ops, ops.add("DIV", [x, weights(3) + 5], IMAGE))],
    "whole slice": lambda ops, x: [y := convolved(ops, x), ops.add("SLICE", [y, [0] * 4, IMAGE], IMAGE)],
    "unpacked parts": lambda ops, x: [
        ops.add("SUB", ops.several("UNPACK", [x], [(1, 4, 3)] * 4, axis=1)[:2], (1, 4, 3))
    ],
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_ops_that_go_wrong_together_come_out_right(context, tmp_path, name):
    ops, feeds = Ops(), [weights(*IMAGE)]
    path = ops.save(tmp_path / "m.tflite", *NEIGHBOURS[name](ops, ops.input(IMAGE)))
    check(context, path, feeds)
    assert not is_close(on_accelerator(path, feeds), outputs_of(path, feeds), 1e-4), "it is right as it is"


def test_zeros_around_a_relu_change_no_maximum(context, tmp_path):
    ops = Ops()
    y = pooled(ops, "MAX_POOL_2D", ops.add("RELU", [ops.input(IMAGE)], IMAGE))
    assert lowered(context, ops.save(tmp_path / "m.tflite", y)) is None


def test_a_stack_of_one_tensor_compiles(context, tmp_path):
    ops = Ops()
    y = ops.add("PACK", [ops.input((1, 5))] * 3, (1, 3, 5), axis=1)
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(1, 5)])


def test_an_invalid_shader_is_an_error(tmp_path):
    path, _ = one_op(tmp_path / "m.tflite", *MISCOMPUTED["clamped numbers"])
    assert "shader" in asked(path).error


def test_sizes_with_an_empty_part_are_folded(context, tmp_path):
    """As tf.signal.frame splits them."""
    ops = Ops()
    x = ops.input((1, 6))
    parts = [ops.value((size,), "int32") for size in (1, 1, 0)]
    sizes = ops.add("SHAPE", [x], ops.value((2,), "int32"))
    outer, _, inner = ops.several("SPLIT_V", [sizes, [1, 1, 0], 0], parts, num_splits=3)
    wanted = ops.add("CONCATENATION", [outer, [3, 2], inner], ops.value((3,), "int32"), axis=0)
    y = ops.add("RESHAPE", [x, wanted], (1, 3, 2))
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(1, 6)])


def test_the_largest_of_an_odd_number_come_out_right(context, tmp_path):
    ops = Ops()
    results = ops.several("TOPK_V2", [ops.input((1, 6, 7)), 3], [(1, 6, 3), ops.value((1, 6, 3), "int32")])
    check(context, ops.save(tmp_path / "m.tflite", *results), [weights(1, 6, 7) - 9])


def test_a_product_of_a_tensor_with_itself_compiles(context, tmp_path):
    ops = Ops()
    y = ops.add("BATCH_MATMUL", [ops.input((1, 3, 5))] * 2, (1, 3, 3), adj_y=True)
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(1, 3, 5)])


def test_a_stack_with_float16_comes_out_right(context, tmp_path):
    ops = Ops()
    other = ops.add("DEQUANTIZE", [weights(1, 4).astype("float16")], (1, 4))
    y = ops.add("PACK", [ops.input((1, 4)), other], (1, 2, 4), axis=1)
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(1, 4)])


@pytest.mark.parametrize("stored", [(), (1, 3, 3, 4)])
def test_choices_in_float16_come_out_right(context, tmp_path, stored):
    ops, shape, batched = Ops(), (1, 3, 3, 4), (None, 3, 3, 4)
    other = ops.add("DEQUANTIZE", [weights(*stored).astype("float16")], stored)
    y = ops.add("SELECT_V2", [flags(*shape).values, ops.input(batched), other], batched)
    check(context, ops.save(tmp_path / "m.tflite", y), [weights(*shape)])


def test_quantized_groups_come_out_right(context, tmp_path):
    ops, scale = Ops("int8"), Quantization((0.01,))
    kernel = Value((8, 1, 1, 4), "int8", scale)
    kernel = replace(kernel, ref=emitter.add_tensor(ops.tree.subgraphs[0], "kernel", kernel))
    emitter.store(ops.tree, ops.tree.subgraphs[0].tensors[kernel.ref], quantized(8, 1, 1, 4).values - 50)
    inputs = [ops.input((1, 3, 3, 8)), kernel, ops.stored([0] * 8, is_bias=True, scale=0.001, zero=0)]
    path = ops.save(
        tmp_path / "m.tflite", ops.add("CONV_2D", inputs, (1, 3, 3, 8), padding="SAME", strides=(1, 1))
    )
    assert miscomputed(read_model(path).graph().ops[0])
    check(context, path, [quantized(1, 3, 3, 8).values])


def test_positions_stay_exact_in_float16_and_wrong_ones_stay_errors(context, tmp_path):
    table = Fed(RANDOM.integers(0, 2000, (200, 200)).astype("float32"))
    path, feeds = one_op(tmp_path / "m.tflite", "GATHER_ND", [table, below(200, 9, 2)], (9,), {})
    after = lowered(context, path)
    for wrong in ([0, 200], [1, -1], [2**31 - 1, 0], [-(2**31), 5]):
        assert outputs_of(after, [feeds[0], np.array([wrong] * 9, "int32")]) is None
    assert is_close(on_accelerator(after, feeds, "float16"), outputs_of(path, feeds), 0)


def test_int64_is_narrowed_where_it_fits(context, tmp_path):
    ops = Ops()
    x, width = ops.input((2, 12)), np.array(4, "int64")
    best = ops.add("ARG_MAX", [x, np.array(1, "int64")], ops.value((2,), "int64"), output_type=INT64)
    row = ops.add("MUL", [best, width], ops.value((2,), "int64"))
    row = ops.add("SUB", [row, best], ops.value((2,), "int64"))
    path = ops.save(tmp_path / "m.tflite", ops.add("GATHER", [weights(40, 3), row], (2, 3), axis=0))
    assert "CAST" not in types(check(context, path, [weights(2, 12)]))


def test_int64_that_may_overflow_stays(context, tmp_path):
    ops = Ops()
    wide = ops.add("CAST", [ops.input((1, 4), "int32")], ops.value((1, 4), "int64"))
    square = ops.add("MUL", [wide, wide], ops.value((1, 4), "int64"))
    y = ops.add("EXPAND_DIMS", [ops.add("CAST", [square], (1, 4)), 0], (1, 1, 4))
    check(context, ops.save(tmp_path / "m.tflite", y), [np.full((1, 4), 2**20, "int32")], is_whole=False)


def test_int64_ids_are_narrowed_at_the_start(context, tmp_path):
    operands = [weights(9, 5), below(9, 1, 4, dtype="int64")]
    path, feeds = one_op(tmp_path / "m.tflite", "GATHER", operands, (1, 4, 5), {"axis": 0, **TO_FLOAT})
    after = check(context, path, feeds, is_whole=False)
    assert "GATHER" in [op.type for op in predicted(read_model(after).graph()).on_gpu]
    assert outputs_of(after, [feeds[0] + 2**32]) is None


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sparse_weights_become_dense(context, tmp_path, dtype):
    """In blocks of two columns, of which the rows have one, none and two."""
    ops, values = Ops(), weights(6).astype(dtype)
    sparse, kinds = ops.stored(values), schema.DimensionType
    vector = schema.SparseIndexVector.Int32Vector
    blocks = [vector, schema.Int32VectorT([0, 1, 1, 3]), vector, schema.Int32VectorT([1, 0, 1])]
    levels = [(kinds.DENSE, 3), (kinds.SPARSE_CSR, 0, *blocks), (kinds.DENSE, 2)]
    stored = ops.tree.subgraphs[0].tensors[sparse.ref]
    stored.shape = [3, 4]
    stored.sparsity = schema.SparsityParametersT(
        [0, 1, 2], [1], [schema.DimensionMetadataT(*at) for at in levels]
    )
    dense = ops.add("DENSIFY", [sparse], ops.value((3, 4), dtype))
    dense = ops.add("DEQUANTIZE", [dense], (3, 4)) if dtype == "float16" else dense
    path = ops.save(tmp_path / "m.tflite", ops.add("FULLY_CONNECTED", [ops.input((2, 4)), dense], (2, 3)))
    assert "DENSIFY" not in types(check(context, path, [weights(2, 4)]))


def test_a_version_is_lowered_to_what_the_op_needs(context, tmp_path):
    ops = Ops()
    y = ops.add("TANH", [ops.input((2, 4))], (2, 4))
    ops.tree.operatorCodes[0].version = 3
    assert types(check(context, ops.save(tmp_path / "m.tflite", y), [weights(2, 4)])) == ["TANH"]


def test_blocks_around_a_convolution_become_its_dilation(context, tmp_path):
    ops = Ops()
    x = ops.add("SPACE_TO_BATCH_ND", [ops.input((1, 6, 6, 3)), [2, 2], [[2, 2], [2, 2]]], (4, 5, 5, 3))
    x = ops.add(
        "CONV_2D", [x, weights(2, 3, 3, 3), weights(2)], (4, 3, 3, 2), padding="VALID", strides=(1, 1)
    )
    path = ops.save(
        tmp_path / "m.tflite", ops.add("BATCH_TO_SPACE_ND", [x, [2, 2], [[0, 0]] * 2], (1, 6, 6, 2))
    )
    assert types(check(context, path, [weights(1, 6, 6, 3)])) == ["CONV_2D"]


def with_computed_sizes(path, length):
    ops = Ops()
    x = ops.input((None, length, 4))
    sizes = ops.add("SHAPE", [x], ops.value((3,), "int32"))
    batch = ops.add("STRIDED_SLICE", [sizes, [0], [1], [1]], ops.value((), "int32"), shrink_axis_mask=1)
    wanted = ops.add("PACK", [batch, length * 4 if length else -1], ops.value((2,), "int32"), axis=0)
    return ops.save(
        path,
        ops.add(
            "TANH",
            [ops.add("RESHAPE", [x, wanted], (None, length and length * 4))],
            (None, length and length * 4),
        ),
    )


def test_a_dynamic_batch_stays_where_it_can(context, tmp_path):
    path = with_computed_sizes(tmp_path / "m.tflite", 3)
    after, three = check(context, path, [weights(1, 3, 4)]), [weights(3, 3, 4)]
    assert is_close(outputs_of(after, three), outputs_of(path, three), 0)
    assert outputs_of(after, [weights(1, 6, 4)]) is None


def test_fixed_shapes_are_true_and_held(context, tmp_path):
    model = read_model(with_computed_sizes(tmp_path / "m.tflite", None))
    assert lowered(context, model.path) is None
    step = fixed_shapes(model.graph(), dict.fromkeys(model.graph().inputs, (2, 6, 4)))
    result, feeds = step.run(model, context), [weights(2, 6, 4)]
    after = result.model.path
    assert step.ops and [each.kind for each in result.tradeoffs] == ["resizing"]
    assert [y.shape for y in result.model.graph().outputs.values()] == [(2, 24)]
    assert is_close(outputs_of(after, feeds), outputs_of(model.path, feeds), 0)
    assert all(outputs_of(after, [weights(*each)]) is None for each in [(4, 3, 4), (1, 6, 4), (2, 4, 6)])
    assert not fixed_shapes(result.model.graph(), {}).ops
    assert asked(after).is_whole
    assert is_close(on_accelerator(after, feeds), outputs_of(after, feeds), 1e-4)


def test_sizes_that_depend_on_values_are_not_fixed(context, tmp_path):
    ops = Ops()
    found = ops.add("WHERE", [ops.input((None,), "bool")], ops.value((1, 1), "int64"))
    count = ops.add("SHAPE", [found], ops.value((2,), "int32"))
    model = read_model(ops.save(tmp_path / "m.tflite", ops.add("CAST", [count], (2,))))
    after = fixed_shapes(model.graph(), dict.fromkeys(model.graph().inputs, (5,))).run(model, context).model
    for ones in (1, 4):
        assert outputs_of(after.path, [np.arange(5) < ones])[0].tolist() == [ones, 1]


def test_a_counted_loop_is_written_out(context, tmp_path):
    ops = Ops()
    x = ops.input((4, 1, 8))
    model = read_model(ops.save(tmp_path / "plain.tflite", ops.add("TANH", [ops.input((1, 8))], (1, 8))))
    [op], matrix = model.graph().ops, weights(8, 8)
    rows = next(each for each in model.graph().inputs.values() if each.ref[1] == x.ref)

    def as_a_loop(graph):
        def step(now):
            row = graph.emit("gather", [now["rows"], now["at"]], (1, 8), axis=0)
            y = graph.emit("fully_connected", [now["state"], graph.constant(matrix)])
            following = graph.emit("add", [now["at"], graph.integers(1)])
            return {"at": following, "state": graph.emit("tanh", [graph.emit("add", [y, row])])}

        def goes_on(now):
            return graph.emit("less", [now["at"], graph.integers(4)], like=Value((), "bool"))

        graph.retire(op)
        carried = {"at": graph.integers(0), "state": graph.read(op.inputs[0])}
        graph.redirect(op.output, graph.loop(carried, {"rows": graph.read(rows)}, goes_on, step)["state"])

    path = model.with_loops_edited(tmp_path / "m.tflite", as_a_loop).path
    assert "WHILE" not in types(check(context, path, [weights(4, 1, 8), weights(1, 8)]))


def with_state(path, names):
    """Each layer adds a variable to its input, and stores the result in it."""
    ops = Ops()
    x = ops.input((1, 4))
    for name in names:
        handle = ops.value((), "resource")
        options = schema.VarHandleOptionsT("", name)
        ops.op("VAR_HANDLE", [], handle.ref, options)
        x = ops.add("TANH", [ops.add("ADD", [x, ops.add("READ_VARIABLE", [handle], (1, 4))], (1, 4))], (1, 4))
        assign = emitter.new_operator(ops.tree, "ASSIGN_VARIABLE", 1, None, [handle.ref, x.ref], [])
        ops.tree.subgraphs[0].operators.append(assign)
    return read_model(ops.save(path, x))


def test_state_is_read_first_and_assigned_last(context, tmp_path):
    graph = with_state(tmp_path / "m.tflite", "abc").graph()
    assert len(predicted(graph).partitions) == 3
    assert len(predicted(replace(graph, ops=with_state_at_the_ends(graph.ops))).partitions) == 1
    again = with_state(tmp_path / "again.tflite", "aba").graph().ops
    assert with_state_at_the_ends(again) == again
