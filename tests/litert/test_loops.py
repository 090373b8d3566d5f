"""Restructured WHILE loops against the untouched ones."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support.command import noise
from support.litert import op_types
from support.loops import Design, LoopNet, answers
from support.passes import apply_pass

from slowpath.formats.litert import flatbuffer
from slowpath.formats.recognise import read_model
from slowpath.passes.recurrent.blocks import ScanWriter
from slowpath.passes.recurrent.rewrite import restructure_loops, spans_for
from slowpath.passes.recurrent.scan import scan_of
from slowpath.results.errors import Refusal

TWISTS = (
    *("scales its input", "keeps its rank", "tells the time", "reads backwards"),
    *("looks back", "has spare rows", "writes to the front", "starts late"),
)


def random_design(random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    outputs = random.permutation(["sequence", "sequence", "last", "state", "counter", "input"])[: pick(2, 3)]
    return Design(
        steps=pick(1, 2, 3, 7, 16, 33, 100, 270),
        batch=pick(1, 1, 3),
        features=pick(1, 5, 16),
        units=pick(1, 8, 19),
        is_dynamic=pick(False, True),
        cell=pick("lstm", "rnn"),
        weights=pick("float32", "float16", "int8", "inputs"),
        write=pick("concat", "cast", "update"),
        returns=tuple(dict.fromkeys([*outputs, pick("sequence", "last", "state")])),
        is_masked=pick(False, True),
        twist=pick("", pick(*TWISTS[:5])),
    )


def restructured(path):
    after = path.with_name("after.tflite")
    return apply_pass(restructure_loops(read_model(path).graph()), path, after) and after


def only_scan(model):
    [loop] = [op for op in model.ops if op.type == "WHILE"]
    return scan_of(loop)


def assert_same(design, before, after):
    """A fixed length reads only the start of a longer input."""
    lengths = [design.steps, design.steps, design.steps + 5, *([64, 1, 31, 65] * design.is_dynamic)]
    inputs = [noise(steps, design.batch, design.features, seed=at) for at, steps in enumerate(lengths)]
    inputs.insert(1, np.where(inputs[0] > 2.5, np.float32("nan"), inputs[0]))
    for xnnpack in (True, False):
        for old, new in zip(*(answers(each, inputs, xnnpack) for each in (before, after)), strict=True):
            allowed = 0.03 if design.weights == "int8" else 1e-4
            np.testing.assert_allclose(new, old, rtol=allowed, atol=allowed, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_loop_answers_as_before(tmp_path, seed):
    design = random_design(np.random.default_rng(seed))
    before = LoopNet(design).save(tmp_path / "before.tflite")
    if not (after := restructured(before)):
        assert design.twist == "reads backwards"
        return
    assert_same(design, before, after)
    old, new = read_model(before), read_model(after)
    assert new.needed_release <= old.needed_release and not new.has_state
    assert restructure_loops(old.graph()).requantizes == (design.weights == "int8")
    if design.twist != "looks back":
        assert not {"DYNAMIC_UPDATE_SLICE", "SLICE"} & set(op_types(after))


@pytest.mark.parametrize("spans", [(2,), (5,), (64,), (6, 3), (12, 4, 2)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_any_blocks_answer_as_before(tmp_path, spans, is_dynamic):
    design = Design(25, 2, is_dynamic=is_dynamic, is_masked=True, returns=("sequence", "state", "counter"))
    model = read_model(LoopNet(design).save(tmp_path / "before.tflite"))
    after = model.with_loops_edited(
        tmp_path / "after.tflite", lambda graph: ScanWriter(graph, only_scan(model)).replace_loop(spans)
    )
    assert op_types(after.path).count("WHILE") == len(spans) + 1
    assert_same(design, model.path, after.path)


@pytest.mark.parametrize("twist", TWISTS[4:7])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_what_is_not_one_row_for_each_step_is_carried_whole(tmp_path, twist, is_dynamic):
    design = Design(40, is_dynamic=is_dynamic, twist=twist)
    before = LoopNet(design).save(tmp_path / "before.tflite")
    assert not only_scan(read_model(before)).writes
    assert_same(design, before, restructured(before))


@pytest.mark.parametrize("twist", ["stops early", "skips steps", "starts late", "is random"])
def test_a_loop_that_is_not_understood_stays(tmp_path, twist):
    before = LoopNet(Design(twist=twist)).save(tmp_path / "before.tflite")
    assert not restructure_loops(read_model(before).graph()).ops and not restructured(before)


@pytest.mark.parametrize("steps", [1, 20, 500])
def test_an_input_that_did_not_fit_still_fails(tmp_path, steps):
    before = LoopNet(Design(steps, 2)).save(tmp_path / "before.tflite")
    after = restructured(before)
    for shape in [(steps - 1, 2, 5), (steps, 4, 5), (steps, 2, 10), (steps, 2, 4)][steps == 1 :]:
        for path in (before, after):
            with pytest.raises(RuntimeError):
                answers(path, [noise(*shape)])


def test_a_step_is_one_call_of_xnnpack_with_fixed_shapes(tmp_path):
    after = restructured(LoopNet(Design(2000, units=64, cell="rnn")).save(tmp_path / "before.tflite"))
    model = read_model(after)
    body = [op for op in model.ops if op.type == "WHILE"][-1].attributes["body"]
    assert sum(op.is_heavy for op in body.ops) == 1
    assert all(op.output.fixed_shape is not None for op in model.ops)
    assert max(op.output.shape[0] for op in body.ops if op.type == "CONCATENATION") <= 65
    assert not restructure_loops(model.graph()).ops


def test_a_single_step_is_written_out_and_leaves_nothing_behind(tmp_path):
    before = LoopNet(Design(1, features=64, units=64)).save(tmp_path / "before.tflite")
    after = restructured(before)
    interpreter = Interpreter(model_path=str(after))
    interpreter.allocate_tensors()
    assert [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE") == 1
    tree = flatbuffer.parse(after)
    assert len(tree.subgraphs) == 1 and "WHILE" not in map(flatbuffer.op_type, tree.operatorCodes)
    assert after.stat().st_size < before.stat().st_size


def test_other_subgraphs_keep_their_numbers(tmp_path):
    design, path = Design(1), tmp_path / "before.tflite"
    net = LoopNet(design)
    net.save(path)
    with net.subgraph({"y": [(2,)]}) as (given, outputs):
        outputs.append(net.add("NEG", (2,), given["y"]))
    ports = [schema.TensorMapT("y", 0)], [schema.TensorMapT("z", 1)]
    main = [schema.TensorMapT("x", 0)], [schema.TensorMapT("rows", net.tree.subgraphs[0].outputs[0])]
    net.tree.signatureDefs = [
        schema.SignatureDefT(*main, "main", 0),
        schema.SignatureDefT(*ports, "other", 3),
    ]
    flatbuffer.write(net.tree, path)
    after = restructured(path)
    assert_same(design, path, after)
    other = Interpreter(model_path=str(after)).get_signature_runner("other")
    assert other(y=np.float32([1, 2]))["z"].tolist() == [-1, -2]


def test_control_dependencies_are_not_broken(tmp_path):
    net, path = LoopNet(Design()), tmp_path / "before.tflite"
    net.tree.metadata = [schema.MetadataT("model_control_dependencies", 0)]
    with pytest.raises(Refusal, match="model_control_dependencies"):
        restructured(net.save(path))


def test_blocks_are_smaller_for_larger_rows(tmp_path):
    def spans(**changes):
        path = LoopNet(replace(Design(1000, cell="rnn"), **changes)).save(tmp_path / "before.tflite")
        return spans_for(only_scan(read_model(path)))

    assert spans(batch=64, units=64)[-1] < spans()[-1]
    assert spans(steps=10) == () and spans(steps=2) is None and len(spans(is_dynamic=True)) == 1
