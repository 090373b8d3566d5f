"""One rule a file: its page, its detection and the rewrites that it proposes."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from slowpath.results.errors import SlowpathError
from slowpath.rules import (
    float64_compute,
    grouped_conv_as_depthwise,
    half_precision_on_cpu,
    input_bound,
    outside_xnnpack,
    predict_in_loop,
    retracing,
    rnn_off_cudnn,
    slow_transposed_conv,
    slow_under_xla,
    unrolled_time_distributed,
    xla_recompiles,
)
from slowpath.rules.rule import Rule

# `fix` works in this order, each rule on what the ones before it left.
RULES = (
    half_precision_on_cpu.RULE,
    float64_compute.RULE,
    slow_under_xla.RULE,
    grouped_conv_as_depthwise.RULE,
    unrolled_time_distributed.RULE,
    rnn_off_cudnn.RULE,
    predict_in_loop.RULE,
    retracing.RULE,
    input_bound.RULE,
    xla_recompiles.RULE,
    slow_transposed_conv.RULE,
    outside_xnnpack.RULE,
)


def find_rule(name: str) -> Rule:
    by_name = {rule.name: rule for rule in RULES}
    if name not in by_name:
        near = get_close_matches(name, by_name, n=1, cutoff=0.5)
        hint = f"Did you mean {near[0]}?" if near else f"The rules are {', '.join(by_name)}."
        raise SlowpathError(f"There is no rule called {name!r}.", hint)
    return by_name[name]


def rules_except(ignored: Iterable[str]) -> list[Rule]:
    skipped = [find_rule(name) for name in ignored]
    return [rule for rule in RULES if rule not in skipped]
