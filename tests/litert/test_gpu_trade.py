"""No rewrite loses a phone's GPU unannounced. The times are made up."""

import copy
import json
from dataclasses import replace

import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import noise
from support.formulas import formula, judged
from support.litert import op_types, upsampler
from support.passes import written_by
from support.steps import offer_steps
from support.timer import inject

import slowpath
from slowpath.engine.gpu_use import lost_gpu
from slowpath.engine.policy import FIX_FOR_TARGET
from slowpath.engine.trial import Status
from slowpath.formats.litert import flatbuffer
from slowpath.formats.recognise import read_model

SHAPE = (1, 16, 16, 8)
QUICK = {"budget": 20, "threads": 1}


def plain(op, x):
    return op("TANH", x)


def by_its_shape(op, x):
    """No delegate takes it."""
    sizes = op("SHAPE", x, shape=(4,), dtype="int32", options=schema.ShapeOptionsT(schema.TensorType.INT32))
    return op("RESHAPE", x, sizes)


def transposed(op, x):
    """OpenGL has no shader for it."""
    return op("TRANSPOSE", x, [0, 1, 2, 3])


def convolved(op, x):
    options = schema.Conv2DOptionsT(schema.Padding.SAME, 1, 1)
    return op("CONV_2D", x, noise(8, 3, 3, 8), noise(8), options=options)


def refused(op, x):
    return op("LOG_SOFTMAX", x)


def chained(path, *steps):
    def compute(op, x):
        for step in steps:
            x = step(op, x)
        return x

    return formula(path, compute, SHAPE)


def loss(folder, before, after):
    models = (read_model(chained(folder / f"{at}.tflite", *each)) for at, each in enumerate((before, after)))
    return " ".join(each.message for each in lost_gpu(*models))


def test_the_message_says_from_what_to_what_and_why(tmp_path):
    message = loss(tmp_path, [plain], [plain, by_its_shape])
    assert message.startswith("the GPU delegate then takes") and "in place of the whole model" in message
    assert "SHAPE" in message


def test_a_loss_on_the_older_delegate_alone_counts(tmp_path):
    assert "on OpenGL then takes nothing" in loss(tmp_path, [plain], [plain, transposed])


def test_what_was_lost_already_is_no_trade(tmp_path):
    assert not loss(tmp_path, [plain, transposed], [transposed, plain, transposed])


def test_a_split_model_loses_only_by_noticeable_work(tmp_path):
    before = [convolved, plain, convolved, plain, refused]
    assert not loss(tmp_path, before, [*before, refused])
    assert "of the work" in loss(tmp_path, before, [convolved, plain, refused, convolved, plain])


def test_less_work_for_the_gpu_is_no_loss(tmp_path):
    assert not loss(tmp_path, [plain] * 4 + [refused], [plain, refused])


def test_every_signature_counts(tmp_path):
    def two_signatures(name, *steps):
        tree, other = (flatbuffer.parse(chained(tmp_path / f"{name}{at}", *steps)) for at in range(2))
        first = copy.deepcopy(other.subgraphs[0])
        first.operators, first.outputs = first.operators[:1], list(first.operators[0].outputs)
        tree.subgraphs.insert(0, first)
        tree.signatureDefs = [
            schema.SignatureDefT(
                [schema.TensorMapT("x", each.inputs[0])], [schema.TensorMapT("y", each.outputs[0])], key, at
            )
            for at, (key, each) in enumerate(zip(("first", "second"), tree.subgraphs, strict=True))
        ]
        flatbuffer.write(tree, tmp_path / f"{name}.tflite")
        return read_model(tmp_path / f"{name}.tflite")

    [trade] = lost_gpu(two_signatures("a", plain), two_signatures("b", plain, refused))
    assert trade.message.startswith("of second, ") and "first" not in trade.message


def test_it_needs_allow_and_portable_forbids_it(tmp_path):
    pair = chained(tmp_path / "a.tflite", plain), chained(tmp_path / "b.tflite", plain, by_its_shape)
    policy = replace(FIX_FOR_TARGET, rule="inefficient-op")
    offered = judged(*pair, policy)
    assert offered.status is Status.NOT_ALLOWED and "--allow inefficient-op" in offered.reason
    allowed = judged(*pair, policy, allow=["inefficient-op"])
    assert [each.kind for each in allowed.kept.tradeoffs] == ["gpu-delegate"]
    assert "--portable forbids" in judged(*pair, portable=True).reason


def test_tune_lists_it_once_and_later_steps_do_not_make_it_again(tmp_path, monkeypatch):
    def step(name, *steps):
        return written_by(name, lambda model, path: read_model(chained(path, *steps)))

    offer_steps(
        monkeypatch, [step("first", plain, transposed), step("second", plain, transposed, transposed)]
    )
    inject(monkeypatch, lambda before, after, _: len(after.model.ops) / len(before.model.ops))
    model = chained(tmp_path / "m.tflite", plain)
    report = slowpath.tune(model, tmp_path / "tuned", **QUICK)
    assert [each.kind for each in report.tradeoffs] == ["gpu-delegate"]
    assert ["GPU delegate" in each.reason for each in report.rewrites] == [True, False]
    stored = json.loads((tmp_path / "tuned/settings.json").read_text())["tradeoffs"]
    assert [each["kind"] for each in stored] == ["gpu-delegate"]
    assert not slowpath.tune(model, tmp_path / "portable", portable=True, **QUICK).tradeoffs


@pytest.mark.parametrize(
    ("lead", "allow", "trades"),
    [(2.0, [], []), (1.05, ["slow-transposed-conv"], []), (2.0, ["slow-transposed-conv"], ["gpu-delegate"])],
)
def test_a_form_that_loses_it_has_to_be_allowed_and_clearly_faster(
    tmp_path, monkeypatch, lead, allow, trades
):
    def speed(runner):
        types = {op.type for op in runner.model.ops}
        return 2.0 * lead if "SHAPE" in types else 2.0 if "CONV_2D" in types else 1.0

    offer_steps(monkeypatch, [])
    inject(monkeypatch, lambda before, after, _: speed(after) / speed(before))
    model = upsampler(tmp_path / "m.tflite", (1, 64, 1, 8), (32, 9, 1, 8))
    report = slowpath.fix(model, output=tmp_path / "out.tflite", allow=allow, **QUICK)
    assert [each.kind for each in report.tradeoffs] == trades
    assert "CONV_2D" in op_types(tmp_path / "out.tflite")


def test_sizes_are_stored_where_the_original_follows_no_others(tmp_path, monkeypatch):
    offer_steps(monkeypatch, [])
    inject(monkeypatch, lambda *_: 2.0)
    model = upsampler(tmp_path / "m.tflite", (1, 8, 8, 8), (4, 3, 3, 8), (4, 4))  # XNNPACK refuses it
    report = slowpath.fix(model, output=tmp_path / "out.tflite", **QUICK)
    assert not report.tradeoffs and "TRANSPOSE_CONV" not in op_types(tmp_path / "out.tflite")
