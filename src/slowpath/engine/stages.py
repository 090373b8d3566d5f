"""The rules' steps, as stages of a chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from slowpath.engine.candidate import Candidate
from slowpath.engine.chain import Stage
from slowpath.engine.policy import Policy
from slowpath.engine.tradeoffs import growth
from slowpath.formats.model import Model
from slowpath.graph.view import Graph
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.rules.rule import Rule


def steps_as_stages(rule: Rule, policy: Policy) -> list[Stage]:
    # A fallback rule's steps are guesses at this processor's kernels, and not worth keeping for another.
    policy = replace(policy, rule=rule.name, keep_slower=policy.keep_slower and not rule.is_fallback)

    def rivals(step: Callable[[Graph], Pass], base: Candidate) -> tuple[list[Pass], Policy]:
        assert base.subject is not None
        passes = rule.step_for(step, base.subject.graph, base.model.runtime)
        return [_stating_growth(each) for each in passes if base.runs or each.matches], policy

    return [Stage(partial(rivals, step), adds_up=True, is_optional=True) for step in rule.steps]


def _stating_growth(step: Pass) -> Pass:
    def make(model: Model, context: PassContext) -> PassResult | None:
        result = step.make(model, context)
        return result and replace(
            result, tradeoffs=(*result.tradeoffs, *growth(model.path, result.model.path))
        )

    return replace(step, make=make)
