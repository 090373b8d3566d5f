"""The table of the GPU accelerator's refusals, and the placement that follows, against the real one."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.gpu import asked, require_adapter
from support.gpu_cases import BUILDERS, one_op
from support.gpu_graphs import raw, several_ops
from support.single_ops import Ops

from slowpath.formats.litert.flatbuffer import TYPE_CODES
from slowpath.formats.recognise import read_model
from slowpath.passes.gpu.older import ONE_BATCH, older_limits
from slowpath.passes.gpu.placement import predicted
from slowpath.passes.gpu.refusals import NO_KERNEL, refusal
from slowpath.passes.gpu.table import table

CASES_AN_OP, GRAPHS = 8, 40
IMAGE = (1, 4, 4, 4)
# Whether the CPU's kernels take a file shows only in the error that the accelerator passes on.
INVALID = ("tflite/kernels/", "failed to prepare", "Didn't find op", "supported")


def placed(path):
    return predicted(read_model(path).graph())


def built(path, build):
    net = Ops()
    outputs = build(net)
    return net.save(path / "model.tflite", *(outputs if isinstance(outputs, list) else [outputs]))


def assert_agrees(placement, answer, case):
    assert bool(placement.rejection) == bool(answer.error), (case, placement.rejection, answer.error)
    if not answer.error:
        # It lists float16 weights with no reason, and some reasons go on over indented lines.
        named = {name for name, reasons in answer.reasons.items() if any(reasons) and name == name.strip()}
        assert {op.type for op in placement.refused} == named, (case, placement.refused, answer.reasons)
        assert placement.counts[:1] == answer.on_gpu[:1], case
        assert set(placement.counts) == set(answer.on_gpu), case


def test_the_cases_cover_the_table():
    left = {name for name in table() if name not in BUILDERS and name.isupper()}
    assert {name for name in left if not name.startswith("STABLEHLO")} == {"LSTM"}


@pytest.mark.parametrize("name", BUILDERS)
def test_each_op_is_taken_or_refused_as_the_table_says(name, tmp_path):
    require_adapter()
    checked = 0
    for seed in range(10 * CASES_AN_OP):
        path = one_op(name, seed, tmp_path / f"{seed}.tflite")
        placement = placed(path)
        # Crashes cost a new worker each, so they have a test of their own.
        if placement.rejection and not placement.rejection.is_about_shapes:
            continue
        if (
            (answer := asked(path)).error
            and not placement.rejection
            and any(map(answer.error.count, INVALID))
        ):
            continue
        if "shader is invalid" in (answer.error or ""):  # it takes these, so they count as miscomputed
            continue
        assert_agrees(placement, answer, seed)
        if (checked := checked + 1) == CASES_AN_OP:
            return
    pytest.fail("too few of its cases are valid")


def test_graphs_are_partitioned_as_the_runtime_does_it(tmp_path):
    verdicts = set()
    for seed in range(GRAPHS):
        path = several_ops(seed, tmp_path / f"{seed}.tflite")
        assert_agrees(placement := placed(path), asked(path), seed)
        verdicts.add((placement.is_whole, bool(placement.rejection), len(placement.counts) > 1))
    assert len(verdicts) >= 4


def marked(**fields):
    def build(net):
        x = net.input(IMAGE)
        vars(net.tree.subgraphs[0].tensors[x.ref]).update(fields)
        return net.add("RESHAPE", [x, list(IMAGE)], IMAGE)

    return build


def custom(name):
    def build(net):
        raw(net, "CUSTOM", [net.input(IMAGE)], [y := net.value(IMAGE)])
        net.tree.operatorCodes[-1].customCode = name
        return y

    return build


def composite(name):
    def build(net):
        main, inner = net.tree.subgraphs[0], schema.SubGraphT(tensors=[], operators=[])
        net.tree.subgraphs[0] = inner
        inner.inputs = [(x := net.value(IMAGE)).ref, (y := net.value(IMAGE)).ref]
        inner.outputs = [net.add("MUL", [x, y], IMAGE).ref]
        net.tree.subgraphs = [main, inner]
        raw(net, "STABLEHLO_COMPOSITE", [net.input(IMAGE), net.input(IMAGE)], [result := net.value(IMAGE)])
        main.operators[0].builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        main.operators[0].builtinOptions2 = schema.StableHLOCompositeOptionsT(name, 1, [0, 0, 1, 0, 0, 36, 1])
        return result

    return build


def gram_matrix(net):
    x = net.input((1, 3, 4))
    return net.add("BATCH_MATMUL", [x, x], (1, 3, 3), adj_y=True)


def valid_convolution(net, padded=False):
    free = (1, None, None, 4)
    x = net.add("RELU", [net.input(free)], free)
    x = net.add("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]], free) if padded else x
    weights = [np.ones((4, 3, 3, 4), "f"), np.ones(4, "f")]
    return net.add("CONV_2D", [x, *weights], free, strides=(1, 1), padding="VALID")


def of(name, *operands, output, dtype="float32", **options):
    """A tuple among the operands is the shape of an input."""

    def build(net):
        net.dtype = dtype
        inputs = [net.input(each) if isinstance(each, tuple) else each for each in operands]
        return net.add(name, inputs, output, **options)

    return build


REJECTED = {
    "variable tensors": marked(isVariable=True),
    "variant tensors": marked(type=TYPE_CODES["variant"]),
    "strings": lambda net: net.add("GATHER", [text(net, net.input((4,))), [0]], text(net, net.value((1,)))),
    "Flex": custom("FlexErf"),
    "custom ops": custom("Unheard"),
    "composite": composite("odml.swiglu"),
    "only at run time": lambda net: net.add(
        "WHERE", [net.input((4,), "bool")], net.value((None, 1), "int64")
    ),
    "too small": valid_convolution,
    "two of its inputs": gram_matrix,
    "in int16": of("MUL", (2, 4), np.ones((2, 4), np.int16), output=(2, 4), dtype="int16"),
    "negative axis": of("CUMSUM", IMAGE, -1, output=IMAGE),
    "computed bias": of("FULLY_CONNECTED", (1, 4), np.ones((2, 4), "f"), (2,), output=(1, 2)),
    "PRELU on a batch": of("PRELU", (2, 4, 4, 4), np.ones((4, 4, 4), "f"), output=(2, 4, 4, 4)),
    "condition": of("SELECT_V2", np.ones(4, bool), IMAGE, IMAGE, output=IMAGE),
    "empty tensor": of("ABS", (1, 0), output=(1, 0)),
    "fewer than 4": lambda net: net.several(
        "TOPK_V2", [net.input((1, 3)), 1], [(1, 1), net.value((1, 1), "int32")]
    ),
    "DEQUANTIZE": lambda net: net.add("DEQUANTIZE", [np.ones((2, 4), np.int8)], (2, 4)),
}


def text(net, value):
    net.tree.subgraphs[0].tensors[value.ref].type = TYPE_CODES["string"]
    return value


@pytest.mark.parametrize("words", REJECTED)
def test_whole_files_are_rejected(words, tmp_path):
    placement = placed(path := built(tmp_path, REJECTED[words]))
    assert words in placement.rejection.reason
    assert placement.rejection.ops
    assert (placement.on_gpu, placement.cpu_share) == ([], 1)
    assert asked(path).error


def to_a_scalar(net):
    return net.add("RESHAPE", [net.input((1, 1)), np.zeros(0, np.int32)], ())


@pytest.mark.parametrize("build", [lambda net: valid_convolution(net, True), to_a_scalar, composite("other")])
def test_files_that_only_look_like_those_are_not_rejected(build, tmp_path):
    placement = placed(path := built(tmp_path, build))
    assert not placement.rejection
    assert_agrees(placement, asked(path), build)


def test_another_signature_can_fail_the_file(tmp_path):
    good = read_model(built(tmp_path, of("RELU", IMAGE, output=IMAGE))).graph()
    (other := tmp_path / "other").mkdir()
    bad = read_model(built(other, REJECTED["only at run time"])).graph()
    assert predicted(good, [good]).is_whole
    assert "in the signature" in predicted(good, [bad]).rejection.reason


@pytest.mark.parametrize("name", BUILDERS)
def test_damaged_ops_raise_nothing(name, tmp_path):
    path = one_op(name, 0, tmp_path / "model.tflite")
    for damage in ({"inputs": []}, {"outputs": []}, {"options": {}}, {"ref": None}, {}):
        graph = read_model(path).graph()
        vars(graph.ops[-1]).update(damage)
        for tensor in () if damage else graph.ops[-1].inputs:
            tensor.shape = tensor.stored_shape = None
        placement = predicted(graph)
        assert 0 <= placement.cpu_share <= 1
        assert placement.crossing_bytes >= 0
        assert isinstance(older_limits(graph), list)


def test_what_crosses_is_counted(tmp_path):
    def build(net):
        x = net.add("LOG_SOFTMAX", [net.add("RELU", [net.input(IMAGE)], IMAGE)], IMAGE)
        return net.add("TANH", [net.add("ABS", [x], IMAGE)], IMAGE)

    placement = placed(built(tmp_path, build))
    assert [[op.type for op in each] for each in placement.partitions] == [["RELU"], ["ABS", "TANH"]]
    assert [refusal(op) for op in placement.on_cpu] == [None, NO_KERNEL]
    assert (placement.cpu_share, placement.crossing_bytes) == (0.5, 4 * 64)


GL, CL, BOTH = ("OpenGL",), ("OpenCL",), ("OpenCL", "OpenGL")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (of("RESHAPE", IMAGE, [1, 16, 4], output=(1, 16, 4)), []),
        (of("RESHAPE", IMAGE, [4, 4, 4], output=(4, 4, 4)), [(GL, ONE_BATCH, True)]),
        (of("RESHAPE", IMAGE, [64], output=(64,)), [(GL, ONE_BATCH, True)]),
        (of("ADD", IMAGE, np.ones(4, "f"), output=IMAGE), []),
        (of("ADD", (4, 4, 4), np.ones((4, 4), "f"), output=(4, 4, 4)), [(BOTH, "broadcasts", False)]),
        (of("ADD", IMAGE, IMAGE, output=IMAGE, dtype="int32"), [(BOTH, "int32", False)]),
        (of("TRANSPOSE", IMAGE, [0, 3, 1, 2], output=IMAGE), [(GL, "no shader", True)]),
        (of("FLOOR", IMAGE, output=IMAGE), [(CL, "no shader", True)]),
        (of("CEIL", IMAGE, output=IMAGE), [(BOTH, "no kernel", False)]),
        (of("RELU", (), output=()), [(BOTH, "scalar", True)]),
        (of("MEAN", IMAGE, [1, 2], output=(1, 4)), []),
        (of("MEAN", IMAGE, [3], output=(1, 4, 4)), [(GL, "MEAN", True)]),
        (of("BATCH_MATMUL", IMAGE, np.ones((4, 4), "f"), output=IMAGE), []),
        (
            of("BATCH_MATMUL", np.ones(IMAGE, "f"), IMAGE, output=IMAGE),
            [(BOTH, "constant left side", True), (GL, "no shader", True)],
        ),
        (of("LOG_SOFTMAX", IMAGE, output=IMAGE), []),
    ],
)
def test_the_older_delegate_is_stricter(build, expected, tmp_path):
    limits = older_limits(read_model(built(tmp_path, build)).graph())
    assert len(limits) == len(expected)
    for limit, (apis, words, fails_whole) in zip(limits, expected, strict=True):
        assert (limit.apis, limit.fails_whole) == (apis, fails_whole)
        assert words in limit.reason
