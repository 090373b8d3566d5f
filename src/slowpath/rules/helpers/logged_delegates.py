"""What a log says that the GPU, NNAPI or Edge TPU delegate refused."""

from __future__ import annotations

from collections.abc import Iterator

from slowpath.graph.view import Op
from slowpath.passes.gpu.refusals import refusal
from slowpath.passes.gpu.whole_file import rejection
from slowpath.results.findings import FINDING_SHARE, Finding, Switch
from slowpath.results.logs import (
    ACCELERATORS,
    EDGE_TPU,
    GPU,
    NNAPI,
    UNNAMED,
    Delegate,
    LoggedRun,
    RefusedOp,
    exact_percent,
)
from slowpath.results.wording import count, listed
from slowpath.rules.helpers.logged import logged_run, ops_behind
from slowpath.rules.rule import Diagnosis, Evidence
from slowpath.traces.text.delegates import DYNAMIC

ASK_THE_MODEL = "slowpath check MODEL --target mobile-gpu"
NEXT_STEPS = {
    GPU: f"For the ops to change, and what can be rewritten, run: {ASK_THE_MODEL}",
    UNNAMED: f"If it is the GPU's, run: {ASK_THE_MODEL}",
    NNAPI: "Time it without NNAPI too. Android has deprecated that, and XNNPACK or the GPU is often faster.",
    EDGE_TPU: "Quantize fully to int8 with fixed shapes, and replace refused ops or move them to the end.",
}
NO_OPENCL_STEP = (
    "From Android 12 on, an app gets OpenCL only if its manifest has "
    '<uses-native-library android:name="libOpenCL.so" android:required="false"/>.'
)
NO_LIBEDGETPU_STEP = "Install libedgetpu, and pass its delegate to the interpreter."
CUT_OFF = "More than one subgraph"  # the Edge TPU's status for an op that merely follows a refused one
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
MOST_REASONS = 12


def refusals_in_log(rule: str, evidence: Evidence) -> Diagnosis:
    diagnosis, run = Diagnosis(), logged_run(evidence)
    for said in run.delegates if run else ():
        if said.name == GPU:
            diagnosis.switches.append(Switch("gpu-delegate", said.engaged, "unknown", "log", _extent(said)))
        has_fallen_back = said.engaged in ("partly", "no") or said.opengl_fallback is not None
        if run and said.name in ACCELERATORS and has_fallen_back:
            share = _share_on_cpu(run, said)
            message = "\n".join(_lines(evidence, said, share))
            finding = Finding(rule, "log", _names(evidence, said), message, fixable=False, share=share)
            diagnosis.add(finding, _is_major(said, share))
    return diagnosis


def _extent(said: Delegate) -> str:
    if said.failure is not None:
        return "it failed as a whole"
    if said.nodes is not None and said.all_nodes:
        taken = f"it took {said.nodes} of {count(said.all_nodes, 'node')}"
    elif said.engaged == "unknown":
        taken = "the log does not show what it took"
    else:
        taken = "the log shows no refusal" if said.engaged == "yes" else "by the runtime's own message"
    return taken + (f"; {said.partitions} partitions" if (said.partitions or 0) > 1 else "")


def _share_on_cpu(run: LoggedRun, said: Delegate) -> float | None:
    if not run.types or said.engaged != "partly" or run.is_excerpt:
        return None
    return sum(row.share for row in run.types if row.backend)


def _is_major(said: Delegate, share: float | None) -> bool:
    """Each further partition costs copies, which a profile counts as the delegate's own time."""
    if said.engaged != "partly" or said.opengl_fallback is not None or (said.partitions or 1) > 1:
        return True
    if share is not None:
        return share >= FINDING_SHARE
    # The Edge TPU always leaves the conversions of float inputs and outputs to the CPU.
    conversions = sum(each.count or 0 for each in said.refusals if each.type in CONVERSIONS)
    nodes, all_nodes = said.nodes or 0, said.all_nodes or 0
    return not (conversions == all_nodes - nodes and 0 < conversions < FINDING_SHARE * all_nodes)


def _lines(evidence: Evidence, said: Delegate, share: float | None) -> Iterator[str]:
    if said.engaged in ("partly", "no"):
        yield _headline(said, share)
    if said.opengl_fallback is not None:
        cause = f": {said.opengl_fallback}" if said.opengl_fallback else ""
        yield f"The GPU delegate fell back from OpenCL to OpenGL, which is slower and stricter{cause}."
    yield from _reasons(evidence, said)
    if said.engaged == "partly" and not said.refusals:
        hint = " edgetpu_compiler -s lists them." if said.name == EDGE_TPU else ""
        yield f"The log does not name the refused ops.{hint}"
    if "OpenCL library" in (said.opengl_fallback or ""):
        yield NO_OPENCL_STEP
        if said.engaged not in ("partly", "no"):
            return
    is_unloaded = said.name == EDGE_TPU and "edgetpu" in (said.failure or "")
    yield NO_LIBEDGETPU_STEP if is_unloaded else NEXT_STEPS[said.name]


def _headline(said: Delegate, share: float | None) -> str:
    who = "A delegate that the log does not name" if said.name == UNNAMED else f"The {said.name} delegate"
    if said.failure is not None:
        cause = f": {said.failure}" if said.failure else ". The log does not say why"
        return f"{who} failed as a whole, so the model runs on the CPU, or not at all{cause}."
    if said.engaged == "no":
        nodes = f"all {count(said.all_nodes, 'node')}" if said.all_nodes else "the whole model"
        return f"{who} took nothing, and left {nodes} on the CPU."
    left = "part of the model"
    if said.nodes is not None and said.all_nodes:
        left = f"{said.all_nodes - said.nodes} of {count(said.all_nodes, 'node')}"
    line = f"{who} left {left} on the CPU"
    line += "." if share is None else f", with {exact_percent(share)} of the time."
    if (said.partitions or 0) > 1:
        line += f" It runs the rest in {said.partitions} partitions, and data is copied at each."
    return line


def _reasons(evidence: Evidence, said: Delegate) -> Iterator[str]:
    refused, graph = _refused(said), evidence.graph
    for each in refused[:MOST_REASONS]:
        if _unpacks_weights(each):
            yield f"{each.type}: no reason is given, as is usual for those that unpack float16 weights."
            continue
        amount = f" ({count(each.count, 'op')})" if each.count else ""
        ops = _ops_of(evidence, said, each.type)
        names = listed((op.name.partition(";")[0] for op in ops), most=2)
        is_sure = len(ops) == (each.count or 1) or (said.name == GPU and all(map(refusal, ops)))
        where = f" In the model: {'' if is_sure else 'among '}{names}." if ops else ""
        yield f"{each.type}{amount}: {each.reason or 'no reason is given'}.{where}"
    if rest := dict.fromkeys(each.type for each in refused[MOST_REASONS:]):
        yield f"Also {listed(rest, most=MOST_REASONS)}; --json has the reasons."
    if cut_off := sum(each.count or 0 for each in said.refusals if CUT_OFF in each.reason):
        yield f"The compiler maps one stretch of ops, which leaves out {cut_off} that it could run."
    elif said.name == GPU and said.engaged == "partly" and refused:
        yield "By default it takes only one partition, so ops that it supports can stay on the CPU too."
    types = {op.type for op in graph.ops}
    lacking = [each.type for each in refused if each.type.isupper() and each.type not in types]
    if graph.ops and (lacking := [name for name in dict.fromkeys(lacking) if name != "CUSTOM"]):
        yield f"This model has no {listed(lacking)}, so the log may be of another file."


def _unpacks_weights(refused: RefusedOp) -> bool:
    """The GPU lists these beside any other refusal, and they are not its cause."""
    return refused.type == "DEQUANTIZE" and not refused.reason


def _refused(said: Delegate) -> list[RefusedOp]:
    """Those that give a reason come first."""
    return sorted(
        (each for each in said.refusals if CUT_OFF not in each.reason), key=lambda each: not each.reason
    )


def _ops_of(evidence: Evidence, said: Delegate, op_type: str) -> list[Op]:
    """A log gives only the type. A profile, and the GPU's known limits, tell which ops of it are meant."""
    ops = [op for op in evidence.graph.ops if op.type == op_type]
    rows = [row for row in evidence.profile.ops if row.backend] if evidence.profile else []
    ops = [op for op in ops_behind(evidence, rows) if op.type == op_type] or ops
    return [op for op in ops if said.name == GPU and refusal(op)] or ops


def _names(evidence: Evidence, said: Delegate) -> tuple[str, ...]:
    names = []
    for each in _refused(said):
        ops = [] if _unpacks_weights(each) else _ops_of(evidence, said, each.type)
        names += [op.name for op in ops] or [each.type]
    if said.failure == DYNAMIC and evidence.graph.ops and (rejected := rejection(evidence.graph)):
        names += [op.name for op in rejected.ops if rejected.is_about_shapes]
    return tuple(dict.fromkeys(names))
