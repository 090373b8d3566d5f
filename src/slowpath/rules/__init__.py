"""One rule a file: its page, its detection and the rewrites that it proposes."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from slowpath.results.errors import SlowpathError
from slowpath.rules import (
    conv3d_outside_xnnpack,
    debug_ops,
    depthwise_under_xla_on_gpu,
    dilation_as_space_to_batch,
    flex_ops,
    float64_compute,
    gpu_not_visible,
    grouped_conv_as_depthwise,
    half_precision_on_cpu,
    ineffective_env_var,
    inefficient_op,
    input_bound,
    layout_conversions,
    layout_transposes,
    missing_kernel,
    no_tensor_cores,
    onednn_reference_kernel,
    outside_xnnpack,
    predict_in_loop,
    profile_is_autotuning,
    ptxas_too_old,
    retracing,
    rnn_off_cudnn,
    ruy_slow_path,
    slow_first_call,
    slow_quantized_op,
    slow_transposed_conv,
    slow_under_xla,
    split_depthwise_conv,
    tensor_core_alignment,
    tf32_cannot_help,
    tf32_overridden,
    too_many_threads,
    unfused_rnn,
    unrolled_time_distributed,
    xla_recompiles,
)
from slowpath.rules.rule import Rule

# `fix` works in this order, each rule on what the ones before it left.
RULES = (
    half_precision_on_cpu.RULE,
    float64_compute.RULE,
    debug_ops.RULE,
    slow_under_xla.RULE,
    grouped_conv_as_depthwise.RULE,
    unrolled_time_distributed.RULE,
    rnn_off_cudnn.RULE,
    predict_in_loop.RULE,
    retracing.RULE,
    input_bound.RULE,
    xla_recompiles.RULE,
    slow_quantized_op.RULE,
    dilation_as_space_to_batch.RULE,
    split_depthwise_conv.RULE,
    conv3d_outside_xnnpack.RULE,
    layout_transposes.RULE,
    slow_transposed_conv.RULE,
    onednn_reference_kernel.RULE,
    unfused_rnn.RULE,
    flex_ops.RULE,
    too_many_threads.RULE,
    outside_xnnpack.RULE,
    inefficient_op.RULE,
    slow_first_call.RULE,
    missing_kernel.RULE,
    tf32_cannot_help.RULE,
    depthwise_under_xla_on_gpu.RULE,
    tensor_core_alignment.RULE,
    ineffective_env_var.RULE,
    tf32_overridden.RULE,
    ruy_slow_path.RULE,
    gpu_not_visible.RULE,
    ptxas_too_old.RULE,
    profile_is_autotuning.RULE,
    no_tensor_cores.RULE,
    layout_conversions.RULE,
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
