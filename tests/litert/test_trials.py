import os
import shutil

from support.passes import written_by

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.rules.ops import slow_transposed_conv
from slowpath.rules.rule import Diagnosis, Rule


def test_check_times_either_kind_of_rewrite_and_none_without_a_suspicion(slow_tflite, monkeypatch):
    seen, written = [], []

    def copy(model, path):
        written.append(shutil.copyfile(model.path, path))
        return read_model(path)

    def rule(name, propose=lambda *_: [written_by("copy", copy)], **more):
        return Rule(name, "", "", lambda each: seen.append(each) or Diagnosis(), propose, True, **more)

    rules = [rule("whole"), rule("ops", slow_transposed_conv.RULE.propose)]
    monkeypatch.setattr(
        "slowpath.rules.rules_except", lambda _: [*rules, rule("calm", suspects=lambda _: False)]
    )
    slowpath.check(slow_tflite, budget=4)
    assert len(written) == 1 and set(seen[0].tried) == {"whole", "ops"}
    assert set(seen[0].trials) == {"whole", *(["ops"] if seen[0].tried["ops"] else [])}


def test_surplus_threads_are_raced_or_predicted(slow_tflite):
    for static, basis in ((True, "predicted"), (False, "measured")):
        report = slowpath.check(slow_tflite, threads=os.cpu_count() + 1, static=static, budget=4)
        said = [each.basis for each in (*report.findings, *report.notes) if each.rule == "too-many-threads"]
        assert said == [basis]
