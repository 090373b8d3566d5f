import pytest

from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Kind, Op, Tensor
from slowpath.results.logs import LoggedRun, Reading, TypeTime
from slowpath.rules.litert import flex_ops
from slowpath.rules.ops import debug_ops
from slowpath.rules.rule import Evidence


def evidence(*ops):
    made = [
        Op(
            f"op_{at}",
            kind,
            Kind.OTHER,
            (0, at),
            dtype,
            [Tensor("x", dtype, (1,))],
            [],
            custom=kind[:4] == "Flex",
        )
        for at, (kind, dtype) in enumerate(ops)
    ]
    return Evidence(Graph("default", {}, {}, made), "litert", Shapes())


@pytest.mark.parametrize(
    ("kind", "dtype", "advice"),
    [
        ("FlexConv2D", "float16", "mixed_float16"),
        ("FlexTensorListSetItem", "float16", "batch_size=1"),
        ("FlexPrintV2", "string", "check or print"),
        ("FlexMatMul", "float64", "no float64"),
        ("FlexStringLower", "string", "strings"),
        ("FlexErf", "float32", "no built-in kernel"),
    ],
)
def test_each_cause_has_its_advice(kind, dtype, advice):
    [finding] = flex_ops.detect(evidence(("ADD", "float32"), (kind, dtype))).findings
    _, cause = finding.message.splitlines()
    assert finding.ops == ("op_1",) and kind in cause and advice in cause


def test_built_in_ops_are_not_reported():
    assert not flex_ops.detect(evidence(("ADD", "float16"))).findings


def test_a_flex_check_is_explained_as_a_debug_op():
    [note] = debug_ops.detect(evidence(("FlexErf", "float32"), ("FlexCheckNumerics", "float32"))).notes
    assert note.ops == ("op_1",) and not note.fixable


@pytest.mark.parametrize(("share", "findings"), [(0.4, 1), (0.02, 0)])
def test_a_log_is_judged_by_the_time(share, findings):
    run = LoggedRun(
        kind="benchmark", tool="benchmark_model", types=(TypeTime("TfLiteFlexDelegate", 2, 1, share),)
    )
    found = flex_ops.detect(Evidence(Graph.empty(), "litert", Shapes(), log=Reading((), (run,))))
    assert (len(found.findings), len(found.notes)) == (findings, 1 - findings)
