import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.command import noise
from support.layouts import RandomGraph, cancelled, transposed_elements
from support.litert import integers, op_types, run
from support.passes import apply_pass

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.graph.layout.plan import plan_layouts
from slowpath.passes.layout.cancel_transposes import cancel_transposes

RULE = "layout-transposes"
LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
NAMES = {"sigmoid": "LOGISTIC", "subtract": "SUB", "multiply": "MUL", "max": "REDUCE_MAX"}


class Net(ModelBuilder):
    """Works out each op's output tensor. With `scale`, the activations are int8."""

    def __init__(self, shape, scale=0):
        super().__init__()
        self.shapes, self.scale = {}, scale
        self.x = self.new(shape)

    def new(self, shape, dtype=None):
        dtype = dtype or ("int8" if self.scale else "float32")
        index = self.tensor(f"t{len(self.shapes)}", shape, dtype, self.scale if dtype == "int8" else 0)
        self.tree.subgraphs[0].tensors[index].hasRank, self.shapes[index] = True, shape
        return index

    def add(self, name, inputs, shape=None, options=None, dtype=None):
        inputs = [self.constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
        return self.op(
            name, inputs, self.new(self.shapes[inputs[0]] if shape is None else shape, dtype), options
        )

    def transpose(self, x, order):
        return self.add("TRANSPOSE", [x, integers(*order)], [self.shapes[x][axis] for axis in order])

    def convolve(self, x, seed=0):
        """On channels first, as a converter writes it."""
        x = self.transpose(x, LAST)
        width = self.shapes[x][-1]
        kernel = noise(width, 1, 1, width, seed=seed) / width**0.5
        if self.scale:
            weights = self.constant((kernel * 50).astype(np.int8), 0.02)
            bias = self.constant(np.zeros(width, np.int32), 0.02 * self.scale)
        else:
            weights, bias = self.constant(kernel), self.constant(noise(width))
        return self.transpose(
            self.convolution("CONV_2D", [x, weights, bias], self.new(self.shapes[x])), FIRST
        )

    def strided_slice(self, x, shape, index):
        index = list(index)
        at = index.index(...) if ... in index else len(index)
        index[at : at + 1] = [slice(None)] * (len(self.shapes[x]) - len(index) + (... in index))
        parts = [each if isinstance(each, slice) else slice(each, 0) for each in index]
        options = schema.StridedSliceOptionsT(
            beginMask=sum((each.start is None) << axis for axis, each in enumerate(parts)),
            endMask=sum((each.stop is None) << axis for axis, each in enumerate(parts)),
            shrinkAxisMask=sum((each == -1) << axis for axis, each in enumerate(index)),
        )
        bounds = np.array([(each.start or 0, 0, each.step or 1) for each in parts], np.int32).T
        return self.add("STRIDED_SLICE", [x, *bounds], shape, options)

    def step(self, step, inputs):
        shape, details = step.shapes[0], step.details
        name = NAMES.get(details.get("name"), details.get("name", step.kind).upper())
        match step.kind:
            case "transpose":
                return self.transpose(*inputs, details["order"])
            case "barrier":
                options = schema.FullyConnectedOptionsT(keepNumDims=True)
                return self.add("FULLY_CONNECTED", [*inputs, noise(shape[-1], shape[-1]) / 2], shape, options)
            case "weights" if details["stored"] == "half":
                return self.add("DEQUANTIZE", [np.array(details["values"], np.float16)], shape)
            case "weights" if not shape:
                return self.add("ABS", [details["values"]], ())
            case "weights":
                index = self.constant(details["values"])
                self.shapes[index] = shape
                return index
            case "reduce":
                options = schema.ReducerOptionsT(details["keep"])
                return self.add(name, [*inputs, integers(*details["axes"])], shape, options)
            case "pad":
                amounts = details["amounts"]
                if details["computed"]:
                    amounts = self.add("NEG", [-amounts], amounts.shape, dtype="int32")
                options = (
                    schema.MirrorPadOptionsT(schema.MirrorPadMode.SYMMETRIC) if details["mirror"] else None
                )
                return self.add("MIRROR_PAD" if options else name, [*inputs, amounts], shape, options)
            case "concat":
                return self.add("CONCATENATION", inputs, shape, schema.ConcatenationOptionsT(details["axis"]))
            case "split":
                operands = [*inputs, integers(*details["sizes"]), np.array(details["axis"], np.int32)]
                first = self.add("SPLIT_V", operands, shape, schema.SplitVOptionsT(len(step.shapes)))
                outputs = self.tree.subgraphs[0].operators[-1].outputs = [
                    first,
                    *map(self.new, step.shapes[1:]),
                ]
                return outputs
            case "slice":
                return self.add(name, [*inputs, integers(*details["begin"]), integers(*shape)], shape)
            case "strided_slice":
                return self.strided_slice(*inputs, shape, details["index"])
            case "softmax":
                return self.add(name, inputs, shape, schema.SoftmaxOptionsT(1.0))
            case "tile":
                return self.add(name, [*inputs, details["times"]], shape)
            case "reshape_like":
                options = schema.ShapeOptionsT(schema.TensorType.INT32)
                sizes = self.add("SHAPE", inputs[1:], [len(shape)], options, "int32")
                return self.add("RESHAPE", [inputs[0], sizes], shape)
        return self.add(name, inputs, shape)


def all_outputs(path, x, resolver=OpResolverType.AUTO):
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return {
        (each["name"], each["index"]): interpreter.get_tensor(each["index"])
        for each in interpreter.get_output_details()
    }


def test_random_graphs_keep_their_outputs_and_transpose_less(tmp_path):
    seeds, rewritten = range(80), 0
    for seed in seeds:
        graph = RandomGraph(seed)
        net = Net(graph.shapes[0])
        tensors = [net.x]
        for step in graph.steps:
            tensors += np.ravel(net.step(step, [tensors[at] for at in step.inputs])).tolist()
        path = net.write(tmp_path / f"{seed}.tflite", [net.x], [tensors[at] for at in graph.outputs])
        if not (fixed := cancelled(path, tmp_path / f"{seed}-fixed.tflite")):
            continue
        rewritten += 1
        assert transposed_elements(fixed) <= transposed_elements(path), seed
        x, plain = noise(*graph.shapes[0], seed=seed), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        expected = all_outputs(path, x, plain)
        for found in (all_outputs(fixed, x, plain), all_outputs(fixed, x)):
            assert list(found) == list(expected), seed
            for name, values in expected.items():
                np.testing.assert_allclose(
                    found[name], values, 1e-3, 1e-3, strict=True, err_msg=f"seed {seed}"
                )
    assert rewritten > 0.8 * len(seeds)


def residual_blocks(path, shape=(1, 16, 24, 24), blocks=3, scale=0):
    """Each with a gate from its channels' means, as in a squeeze-and-excitation block."""
    net = Net(shape, scale)
    x = net.x
    for seed in range(blocks):
        y = net.add("RELU6", [net.convolve(x, seed)])
        means = net.add("MEAN", [y, integers(2, 3)], [*shape[:2], 1, 1], schema.ReducerOptionsT(True))
        offsets = noise(shape[1], 1, 1, seed=seed)
        offsets = net.constant((offsets * 20).astype(np.int8), scale) if scale else offsets
        y = net.add(
            "MUL",
            [y, net.add("ADD", [means, offsets], None, schema.AddOptionsT())],
            None,
            schema.MulOptionsT(),
        )
        x = net.add("ADD", [x, net.convolve(y, seed)], None, schema.AddOptionsT())
    return net.write(path, [net.x], [x])


def test_free_sizes_stay_free_and_two_transposes_are_left(tmp_path):
    path = residual_blocks(tmp_path / "free.tflite", (None, 8, None, None))
    with zipfile.ZipFile(path, "a") as labels:
        labels.writestr("labels.txt", "cat")
    fixed = cancelled(path, tmp_path / "fixed.tflite")
    assert op_types(fixed).count("TRANSPOSE") == 2
    assert zipfile.ZipFile(fixed).read("labels.txt") == b"cat"
    for x in (noise(1, 8, 1, 6), noise(3, 8, 7, 5)):
        np.testing.assert_allclose(run(fixed, x), run(path, x), 1e-4, 1e-4)


@pytest.mark.parametrize("xnnpack", [True, False])
def test_a_quantized_model_gives_the_same_integers(tmp_path, xnnpack):
    path = residual_blocks(tmp_path / "int8.tflite", (2, 8, 7, 5), scale=0.05)
    fixed, x = cancelled(path, tmp_path / "fixed.tflite"), (noise(2, 8, 7, 5) * 20).astype(np.int8)
    assert op_types(fixed).count("TRANSPOSE") == 2
    assert len(np.unique(run(path, x, xnnpack))) > 20
    np.testing.assert_array_equal(run(fixed, x, xnnpack), run(path, x, xnnpack))


def test_transposes_cancel_across_quantize_and_dequantize(tmp_path):
    net = Net((1, 4, 5, 6))
    y = net.convolve(net.x)
    packed = net.op("QUANTIZE", [y], net.tensor("packed", (1, 4, 5, 6), "int8", 0.05))
    y = net.convolve(net.add("DEQUANTIZE", [packed], (1, 4, 5, 6)))
    path, x = net.write(tmp_path / "model.tflite", [net.x], [y]), noise(1, 4, 5, 6)
    fixed = cancelled(path, tmp_path / "fixed.tflite")
    assert op_types(fixed) == ["TRANSPOSE", "CONV_2D", "QUANTIZE", "DEQUANTIZE", "CONV_2D", "TRANSPOSE"]
    np.testing.assert_array_equal(run(fixed, x), run(path, x))


def test_an_output_that_is_the_input_again_keeps_its_own_tensor(tmp_path):
    net = Net((2, 3, 4, 5))
    y = net.transpose(net.transpose(net.x, LAST), FIRST)
    fixed = cancelled(net.write(tmp_path / "model.tflite", [net.x], [y]), tmp_path / "fixed.tflite")
    np.testing.assert_array_equal(run(fixed, noise(2, 3, 4, 5)), noise(2, 3, 4, 5))


def attention(path):
    net = Net((1, 64, 4, 16))

    def heads(order):
        options = schema.FullyConnectedOptionsT(keepNumDims=True)
        return net.transpose(net.add("FULLY_CONNECTED", [net.x, noise(16, 16)], None, options), order)

    queries, keys = net.add("MUL", [heads((0, 2, 1, 3)), noise(1)]), heads(LAST)
    scores = net.add("BATCH_MATMUL", [queries, keys], (1, 4, 64, 64), schema.BatchMatMulOptionsT())
    scores = net.add("SOFTMAX", [scores], None, schema.SoftmaxOptionsT(1.0))
    values = heads((0, 2, 1, 3))
    mixed = net.add("BATCH_MATMUL", [scores, values], (1, 4, 64, 16), schema.BatchMatMulOptionsT())
    return net.write(path, [net.x], [net.transpose(mixed, (0, 2, 1, 3))])


def softmax_over_rows(path):
    net = Net((1, 8, 6, 6))
    y = net.add("SOFTMAX", [net.convolve(net.x)], None, schema.SoftmaxOptionsT(1.0))
    return net.write(path, [net.x], [net.convolve(y)])


@pytest.mark.parametrize("build", [attention, softmax_over_rows])
def test_transposes_that_cannot_cancel_are_left_and_not_reported(tmp_path, build):
    path = build(tmp_path / "model.tflite")
    assert cancelled(path, tmp_path / "fixed.tflite") is None
    report = slowpath.check(path, static=True)
    assert RULE not in [each.rule for each in (*report.findings, *report.notes)]


def test_a_small_share_is_a_note(tmp_path):
    report = slowpath.check(residual_blocks(tmp_path / "wide.tflite", (1, 512, 4, 4)), static=True)
    assert RULE in [each.rule for each in report.notes]
    assert RULE not in [each.rule for each in report.findings]


def test_a_long_chain_needs_no_recursion(tmp_path):
    net = Net((1, 2, 3, 4))
    y = net.convolve(net.x)
    for _ in range(1500):
        y = net.add("TANH", [y])
    [plan] = plan_layouts(read_model(net.write(tmp_path / "long.tflite", [net.x], [net.convolve(y)])).graph())
    assert (len(plan.network.moved), len(plan.gone)) == (1500, 2)


def test_check_names_the_transposes_and_fix_removes_them(tmp_path):
    path, output = residual_blocks(tmp_path / "slow.tflite"), tmp_path / "fast.tflite"
    [finding] = [each for each in slowpath.check(path, static=True).findings if each.rule == RULE]
    ops = read_model(path).graph().by_name
    assert finding.fixable and {ops[name].type for name in finding.ops} == {"TRANSPOSE"}
    report = slowpath.fix(path, output=output, keep_slower=True, budget=2)
    assert [each.kept for each in report.rewrites if each.rule == RULE] == [True]
    assert report.outputs.verdict == "equal" and op_types(output).count("TRANSPOSE") == 2
    after = slowpath.check(output, static=True)
    assert RULE not in [each.rule for each in (*after.findings, *after.notes)]


def test_an_op_that_only_changes_its_axis_keeps_its_version(tmp_path):
    """The converter declares a 16-bit concatenation as version 2."""
    net = Net((1, 4, 5, 6))
    packed = net.op("QUANTIZE", [net.convolve(net.x)], net.tensor("packed", (1, 4, 5, 6), "int16", 0.01))
    joined = net.tensor("joined", (1, 8, 5, 6), "int16", 0.01)
    net.op("CONCATENATION", [packed, packed], joined, schema.ConcatenationOptionsT(1), version=2)
    y = net.convolve(net.add("DEQUANTIZE", [joined], (1, 8, 5, 6)))
    path, x = net.write(tmp_path / "model.tflite", [net.x], [y]), noise(1, 4, 5, 6)
    result = apply_pass(cancel_transposes("default"), path, tmp_path / "fixed.tflite")
    assert result.tradeoffs == ()
    np.testing.assert_array_equal(run(tmp_path / "fixed.tflite", x), run(path, x))
