from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from slowpath.backends.litert.backend import LITERT
from slowpath.graph.cost import share_of_flops
from slowpath.graph.view import Graph, Kind, Op
from slowpath.hardware.ruy import PLAIN, VARIABLE, forced_path, is_plain, mask_of, paths_of, vector_times
from slowpath.passes.xnnpack.refusals import certain_refusal
from slowpath.results.findings import FINDING_SHARE, Basis, Finding
from slowpath.results.machine import Machine, RuyTimes
from slowpath.results.wording import count, milliseconds, percent
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "ruy-slow-path"
PAGE = """\
## What it finds

Ruy, LiteRT's matrix library, on its plain C++ path, or forced by `RUY_PATHS` onto a path that crashes.

`slowpath env` times one int8 product as detected and with each of the processor's paths forced. `check`
reports it only for a model whose time goes through ruy. The output of a build with ruy's profiler shows it as
"Kernel (Standard Cpp)" or a path of 0x1; a table of op times does not show the path.

## Why it is slow

The plain path uses no vector instructions, and is tens of times slower than the others. On x86, ruy runs the
quantized convolutions and matrix products that XNNPACK did not take. On Arm, and in a build with
`tflite_with_ruy=true`, it runs the float ones too.

## Fix the source

| Cause | Change |
|---|---|
| `RUY_PATHS` is set | Unset it. It is a hexadecimal mask that bypasses detection; the highest bit wins |
| The build has no vector path, as TensorFlow 2.3's x86 wheel | Run the file with a current `ai-edge-litert` |
| Detection fails, as it can in an emulator | Force a path that the processor has |

| `RUY_PATHS` | x86 | Arm |
|---|---|---|
| 0x1 | Plain C++ | Plain C++ |
| 0x10 | AVX | NEON |
| 0x20 | AVX2 | NEON dotprod |
| 0x40 | AVX-512 | None |

Releases from 2020 and before number the paths differently. Ops that XNNPACK takes never reach ruy: see
`slowpath explain outside-xnnpack`.
"""


@dataclass(frozen=True)
class Fault:
    kind: Literal["crash", "plain", "narrow"]
    basis: Basis
    message: str


def judge(machine: Machine) -> Diagnosis:
    fault = find_fault(machine)
    if fault is None:
        return Diagnosis()
    return Diagnosis().add(Finding(NAME, fault.basis, (), fault.message, False), fault.kind != "narrow")


def find_fault(machine: Machine) -> Fault | None:
    """What the clock shows goes before what the variable says."""
    expected, times = _fault_in_variable(machine), machine.ruy
    if times is None:
        return expected
    if times.ms is None and times.detected_ms:
        cause = expected.message if expected and expected.kind == "crash" else f"Unset {_setting(machine)}."
        return Fault(
            "crash", "measured", f"A test product fails in ruy, and works without {VARIABLE}. {cause}"
        )
    if times.ms and is_plain(times.ms, times):
        return Fault("plain", "measured", _why_plain(machine, times, times.ms))
    is_refuted = is_plain(times.ms, times) is False and expected is not None and expected.kind != "narrow"
    return None if is_refuted else expected


def _setting(machine: Machine) -> str:
    return f"{VARIABLE}={machine.variables.get(VARIABLE, '')}"


def _fault_in_variable(machine: Machine) -> Fault | None:
    path, best = forced_path(machine), [each for each in paths_of(machine) if each.is_supported][-1]
    if mask_of(machine) == 0 or path == best:
        return None
    kind: Literal["crash", "plain", "narrow"]
    if path is None:
        kind, effect = "crash", "is not a hexadecimal mask of ruy's paths, so ruy crashes"
    elif not path.is_supported:
        kind, effect = "crash", f"forces ruy's {path.name} path, which crashes on this processor"
    else:
        kind = "plain" if path.name == PLAIN else "narrow"
        effect = f"forces ruy's {path.name} path, where this processor has {best.name}"
    return Fault(kind, "predicted", f"{_setting(machine)} {effect}. Unset it.")


def _why_plain(machine: Machine, times: RuyTimes, ms: float) -> str:
    best, best_ms = min(vector_times(times.yardstick or times.forced).items(), key=lambda item: item[1])
    gap = f"an int8 product takes {milliseconds(ms)} ms, against {milliseconds(best_ms)} ms on {best}"
    if times.yardstick:
        return (
            f"Ruy in {machine.litert} is as slow as its plain C++ path: {gap} in slowpath's own LiteRT. "
            "Forcing a path does not help, so use a current ai-edge-litert."
        )
    if is_plain(times.detected_ms, times) is False:
        return f"{_setting(machine)} puts ruy on its plain C++ path: {gap}. Unset it."
    bit = next(path.bit for path in paths_of(machine) if path.name == best)
    return f"Ruy's own detection picks its plain C++ path: {gap}. Set {VARIABLE}={bit:#x}."


def ruy_ops(graph: Graph, machine: Machine) -> list[Op]:
    """The ops that are expected to use ruy when XNNPACK does not take them."""
    is_arm = any(path.name == "NEON" for path in paths_of(machine))

    def uses_ruy(op: Op) -> bool:
        data, weights = (op.conv.data, op.conv.filter) if op.conv else op.inputs[:2]
        if data.dtype != "float32":
            return data.dtype in ("int8", "uint8")
        return is_arm or (op.kind is Kind.CONV and weights.dtype == "int8")

    products = [op for op in graph.heavy_ops if op.kind is not Kind.DEPTHWISE_CONV and len(op.inputs) > 1]
    return list(filter(uses_ruy, products))


def detect(evidence: Evidence) -> Diagnosis:
    machine = evidence.machine
    fault = find_fault(machine) if machine else None
    if machine is None or fault is None:
        return Diagnosis()
    candidates = ruy_ops(evidence.graph, machine)
    diagnosis = (_predict if evidence.profile is None else _measure)(evidence, candidates, fault)
    if diagnosis is None and candidates and fault.kind != "narrow":
        cost = "This model would pay for that where XNNPACK is off, or refuses its products."
        return Diagnosis(notes=[_finding(fault, fault.basis, [], cost, None)])
    return diagnosis or Diagnosis()


def _predict(evidence: Evidence, candidates: list[Op], fault: Fault) -> Diagnosis | None:
    ops = list(filter(certain_refusal, candidates))
    if not ops:
        return None
    share = share_of_flops(ops, evidence.graph.ops, evidence.shapes)
    cost = f"XNNPACK is expected to leave {count(len(ops), 'op')} to ruy."
    is_major = fault.kind == "crash" or (fault.kind == "plain" and (share or 0) >= FINDING_SHARE)
    return Diagnosis().add(_finding(fault, "predicted", ops, cost, share), is_major)


def _measure(evidence: Evidence, candidates: list[Op], fault: Fault) -> Diagnosis | None:
    ops = [
        evidence.graph.by_name[row.name] for row in evidence.times_of(candidates) if row.backend == "builtin"
    ]
    gain = evidence.trials.get(NAME)
    if gain and gain.effect == "faster":
        share, cost = gain.saved, f"With ruy on its best path, the model is {gain}."
        return Diagnosis().add(_finding(fault, "measured", ops, cost, share), share >= FINDING_SHARE)
    # Builds with no better path to race give uint8 to gemmlowp.
    ops = [op for op in ops if gain or op.dtype != "uint8"]
    if not ops or fault.kind != "plain" or (gain and gain.effect != "unknown"):
        return None
    share = sum(row.share for row in evidence.times_of(ops))
    cost = f"Ops that use ruy take {percent(share)} of the model's time."
    return Diagnosis().add(_finding(fault, fault.basis, ops, cost, share), share >= FINDING_SHARE)


def _finding(fault: Fault, basis: Basis, ops: list[Op], cost: str, share: float | None) -> Finding:
    return Finding(NAME, basis, tuple(op.name for op in ops), f"{fault.message}\n{cost}", False, share)


RULE = Rule(
    NAME, "LiteRT's matrix library runs plain C++ in place of vector code.", PAGE, detect, runtime=LITERT
)
