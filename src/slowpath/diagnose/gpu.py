"""What only a run on a GPU shows: its kernels, and whether TF32 and amp engaged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from slowpath.backends.tensorflow import tf32
from slowpath.graph.cost import share_of_flops
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.measure.loaded import LoadedModel
from slowpath.results.findings import Switch
from slowpath.results.logs import LoggedRun, Reading
from slowpath.results.measurements import Engaged, engaged_by_share
from slowpath.results.report import Report
from slowpath.results.wording import count, percent
from slowpath.rules.gpu import layout_conversions, no_tensor_cores
from slowpath.rules.rule import Evidence, Rule
from slowpath.traces.kernel_switches import kernel_switches

Verdict = tuple[Engaged, str]
KERNEL_RULES = (no_tensor_cores.RULE, layout_conversions.RULE)
AMP_CAST = "AutoMixedPrecision"
MOSTLY = 0.9
NO_KERNELS = (
    "The profiler showed no GPU kernels, so there are no times by op. That takes TensorFlow 2.2 or later "
    "and NVIDIA's CUPTI library; -v shows what failed."
)


def add_gpu_findings(report: Report, whole: LoadedModel, rules: Iterable[Rule]) -> None:
    """After the model's own diagnosis."""
    if report.command == "check":
        engaged, reason = tf32_engaged(whole)
        report.switches.append(Switch("tf32", engaged, "unknown", "measured", reason))
    if not (kernels := _kernels(whole)):
        report.caveats.append(NO_KERNELS)
        return
    report.tensor_core_share = kernels.kernel_share("tensor-core")
    evidence = Evidence(Graph.empty(), "tensorflow", Shapes(), log=Reading((), (kernels,)))
    for diagnosis in (rule.detect(evidence) for rule in rules if rule in KERNEL_RULES):
        report.findings += [replace(each, basis="measured") for each in diagnosis.findings]
        report.notes += [replace(each, basis="measured") for each in diagnosis.notes]


def tf32_engaged(whole: LoadedModel) -> Verdict:
    if not whole.facts.get("tf32"):
        return "no", "this process does not allow it, or its GPU or TensorFlow is from before TF32"
    ops = tf32.candidates(whole.graph, whole.shapes)
    if not ops:
        return "no", "it has no float32 matrix product or convolution, other than depthwise ones"
    rounds = tf32.probe(whole.pool, whole.model, ops, whole.shapes)
    return together(_by_names(whole, "tf32"), by_numbers(rounds, ops, whole.shapes))


def by_numbers(rounds: dict[Op, bool], ops: list[Op], shapes: Shapes) -> Verdict:
    def share(part: list[Op]) -> float:
        by_flops = share_of_flops(part, ops, shapes)
        return len(part) / len(ops) if by_flops is None else by_flops

    if not rounds:
        return "unknown", "no op could be run alone, to see whether it rounds"
    rounding = [op for op in rounds if rounds[op]]
    reason = f"run alone, {len(rounding)} of {count(len(rounds), 'op')} rounded their operands"
    tested = share(list(rounds))
    if tested < MOSTLY:
        return "unknown", f"{reason}, but those tested hold only {percent(tested)} of the FLOPs"
    return engaged_by_share(share(rounding)) if rounding else "no", reason


def together(first: Verdict, second: Verdict) -> Verdict:
    """Either is enough, but not against the other."""
    known, reason = {first[0], second[0]} - {"unknown"}, f"{first[1]}; {second[1]}"
    if not known or known == {"yes", "no"}:
        return "unknown", reason
    return known.pop() if len(known) == 1 else "partly", reason


def amp_engaged(on: LoadedModel) -> Verdict:
    """Only its casts tell the pass's float16 from the model's own."""
    if on.profile is None:
        return "unknown", "the profiler showed no GPU kernels"
    casts = sum(AMP_CAST in op.name for op in on.profile.ops)
    if not casts:
        why = ", as the pass does not enter jit_compile=True" if on.graph.compiled_ops else ""
        return "no", f"the trace has none of its casts{why}"
    engaged, reason = _by_names(on, "mixed-float16")
    return "yes" if engaged == "yes" else "partly", f"the trace has {casts} of its casts; {reason}"


def _kernels(whole: LoadedModel) -> LoggedRun | None:
    return whole.trace.kernels if whole.trace else None


def _by_names(whole: LoadedModel, name: str) -> Verdict:
    if not (kernels := _kernels(whole)):
        return "unknown", "the profiler showed no GPU kernels"
    [switch] = [each for each in kernel_switches(kernels) if each.name == name]
    return switch.engaged, switch.reason
