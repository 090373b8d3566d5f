"""Made-up passes, in place of the rules' steps."""

from dataclasses import replace

from slowpath import rules


def offer_steps(monkeypatch, passes):
    steps = tuple(lambda graph, each=each: replace(each, ops=("any",)) for each in passes)
    offered = [replace(rule, steps=steps if rule.name == "needless-work" else ()) for rule in rules.RULES]
    monkeypatch.setattr(rules, "RULES", tuple(offered))
