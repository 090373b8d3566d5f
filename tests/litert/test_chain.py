"""`fix` with several passes, on the real runtime, with made-up times."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import digest, noise, relative_error
from support.litert import plain_convolution, run
from support.passes import written_by
from support.steps import offer_steps
from support.timer import inject

import slowpath
from slowpath.formats.litert import flatbuffer, weights
from slowpath.results.findings import Tradeoff


def gaining(ratio, name, edit=id):
    """The file's description carries its speed-up over the original."""

    def mark(tree):
        edit(tree)
        tree.description = str(float(tree.description or 1) * ratio)

    return written_by(name, lambda model, path: model.edited_copy(mark, path))


@pytest.fixture
def fix(tmp_path, monkeypatch):
    def speed_of(runner):
        return float(flatbuffer.parse(runner.model.path).description or 1)

    def with_steps(*passes, **options):
        offer_steps(monkeypatch, passes)
        inject(monkeypatch, lambda before, after, budget: speed_of(after) / speed_of(before))
        path, output = plain_convolution(tmp_path / "m.tflite"), tmp_path / "out.tflite"
        report, x = slowpath.fix(path, output=output, budget=20, **options), noise(1, 32, 32, 32)
        assert relative_error(run(path, x), run(output, x)) == 0
        assert (digest(path) == digest(output)) == (report.speedup is None)
        return report, {each.name: each for each in report.rewrites}

    return with_steps


def test_gains_too_small_alone_are_kept_together_and_a_loss_is_not(fix):
    report, found = fix(gaining(1.03, "a"), gaining(0.9, "loses"), gaining(1.03, "b"), gaining(1.03, "c"))
    assert [name for name in found if found[name].kept] == ["a", "b", "c"]
    assert report.speedup.ratio == pytest.approx(1.03**3) and report.outputs.verdict == "equal"
    assert found["a"].outputs.verdict == "equal" and "slower" in found["loses"].reason


def test_gains_that_do_not_add_up_leave_the_file_as_it_was(fix):
    report, found = fix(gaining(1.01, "a"), replace(gaining(1, "b"), only_removes_work=True))
    assert report.speedup is None and not any(each.kept for each in found.values())
    assert "With the other rewrites" in found["b"].reason and "the same speed" in found["b"].reason


def test_a_wrong_pass_and_a_faulty_one_are_left_out_and_the_later_ones_made_again(fix):
    faulty = written_by("faulty", lambda *_: [][0])
    report, found = fix(gaining(1.1, "a"), gaining(2, "wrong", weights.randomize), faulty, gaining(1.1, "b"))
    assert [(name, each.kept) for name, each in found.items()] == [
        ("a", True),
        ("wrong", False),
        ("faulty", False),
        ("b", True),
    ]
    assert found["wrong"].outputs.verdict == "different" and "IndexError" in found["faulty"].reason
    assert report.speedup.ratio == pytest.approx(1.21)


def test_a_lossy_pass_does_not_lend_its_tolerance_to_an_exact_one(fix):
    def slightly_off(tree):
        kernel = tree.subgraphs[0].tensors[tree.subgraphs[0].operators[0].inputs[1]]
        tree.buffers[kernel.buffer].data = (
            (flatbuffer.stored_values(tree, kernel) * 1.005).ravel().view("uint8")
        )

    _, found = fix(replace(gaining(1.5, "lossy"), tolerance=0.02), gaining(1.5, "off", slightly_off))
    assert found["lossy"].kept and found["off"].outputs.verdict == "different"


def test_a_trade_is_proved_before_it_is_offered_and_has_to_gain_by_itself(fix):
    def trading(step):
        return replace(step, tradeoffs=(Tradeoff("size", f"{step.name} makes it larger"),))

    passes = gaining(2, "sound"), gaining(2, "wrong", weights.randomize), gaining(1.03, "small")
    _, found = fix(*map(trading, passes), gaining(1.2, "free"))
    assert "--allow needless-work" in found["sound"].reason and found["sound"].outputs.verdict == "equal"
    assert "different" in found["wrong"].reason and "the same speed" in found["small"].reason
    assert [name for name in found if found[name].kept] == ["free"]


def test_a_pass_with_a_caveat_has_to_gain_by_itself(fix):
    report, found = fix(replace(gaining(1.03, "a"), caveat="A."), replace(gaining(1.2, "b"), caveat="B."))
    assert [name for name in found if found[name].kept] == ["b"]
    assert "B." in report.caveats and "A." not in report.caveats


def test_a_step_that_makes_the_file_much_larger_is_only_offered(fix):
    def padded(tree):
        tree.buffers.append(schema.BufferT(np.zeros(2 * 10**6, np.uint8)))

    _, found = fix(gaining(2, "large", padded))
    assert not found["large"].kept and "grows from 0.1 to 2.1 MB. Add --allow" in found["large"].reason
