"""The findings of `needless-work` on .tflite files, with times that are made up."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from support.command import noise
from support.findings import needless
from support.spellings import Formula


def detector(folder, threshold, name="NON_MAX_SUPPRESSION_V5", scoring="LOGISTIC"):
    f = Formula()
    boxes, scores = f.input((9, 4)), f.add("FULLY_CONNECTED", [f.input((9, 2)), noise(1, 2)], (9, 1))
    scores = f.add("RESHAPE", [f(scoring, scores), [9]], (9,))
    outputs = [f.value((3,), "int32"), f.value((3,)), f.value((), "int32")]
    f.several(name, [boxes, scores, 3, *map(f.number, (0.5, threshold, 0.0))], outputs)
    return f.save(folder / "m.tflite", *outputs)


@pytest.mark.parametrize(
    ("threshold", "scoring", "quoted"),
    [
        (1e-8, "LOGISTIC", "has score_threshold=1e-08"),
        (-np.inf, "LOGISTIC", "has no score_threshold"),
        (0.3, "LOGISTIC", None),
        (-1.0, "NEG", None),
        (-20.0, "NEG", "has score_threshold=-20"),
    ],
)
def test_a_score_threshold_is_judged_as_a_probability_or_a_logit(tmp_path, threshold, scoring, quoted):
    found = needless(detector(tmp_path, threshold, scoring=scoring), NON_MAX_SUPPRESSION_V5=0.6).findings
    assert [(quoted in each.message, each.fixable) for each in found] == [(True, False)] * bool(quoted)


def test_suppression_that_costs_little_or_is_not_measured_is_a_note(tmp_path):
    path = detector(tmp_path, 0.0)
    for diagnosis in (needless(path), needless(path, NON_MAX_SUPPRESSION_V5=0.03)):
        assert (len(diagnosis.findings), len(diagnosis.notes)) == (0, 1)


@pytest.mark.parametrize(
    ("options", "is_low"),
    [({"nms_score_threshold": 1e-8}, True), ({"nms_score_threshold": 0.3}, False), (7, False)],
)
def test_the_detection_post_process_op(tmp_path, options, is_low):
    f, name = Formula(), "TFLite_Detection_PostProcess"
    inputs, y = [f.input((1, 9, 4)), f.input((1, 9, 3)), f.stored(noise(9, 4))], f.value((1, 3, 4))
    f.tree.operatorCodes.append(schema.OperatorCodeT(32, name, 1, 32))
    stored = list(flexbuffers.Dumps(options))
    f.tree.subgraphs[0].operators.append(
        schema.OperatorT(0, [x.ref for x in inputs], [y.ref], customOptions=stored)
    )
    found = needless(f.save(tmp_path / "m.tflite", y), **{name: 0.5}).findings
    assert ["nms_score_threshold=1e-08" in each.message for each in found] == [True] * is_low


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_one_layer_on_many_slices(tmp_path, is_recurrent):
    f = Formula()
    x, weights, rows = f.input((1, 12, 4)), f.stored(noise(4, 4)), []
    for at in range(12):
        bounds = [0, at, 0], [0, at + 1, 0], [1, 1, 1]
        row = f.add("STRIDED_SLICE", [x, *bounds], (1, 4), begin_mask=5, end_mask=5, shrink_axis_mask=2)
        row = f("ADD", row, rows[-1]) if is_recurrent and rows else row
        rows.append(f.add("FULLY_CONNECTED", [row, weights], (1, 4)))
    path = f.save(tmp_path / "m.tflite", f.add("PACK", rows, (1, 12, 4), axis=1))
    found = needless(path, FULLY_CONNECTED=0.3, STRIDED_SLICE=0.5).findings
    expected = [] if is_recurrent else [(True, True, pytest.approx(0.8))]
    assert [("TimeDistributed" in each.message, each.fixable, each.share) for each in found] == expected


@pytest.mark.parametrize(("share", "findings"), [(0.4, 1), (0.1, 0)])
def test_ops_that_fix_removes_are_a_finding_if_they_take_time(tmp_path, share, findings):
    f = Formula()
    x = f.input((1, 8))
    diagnosis = needless(f.save(tmp_path / "m.tflite", f("ADD", f("TANH", x), f("TANH", x))), TANH=share)
    assert [each.fixable for each in (*diagnosis.findings, *diagnosis.notes)] == [True] * findings
