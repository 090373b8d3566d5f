"""Whether a rewritten file gives the original's outputs on the accelerator too."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from slowpath.diagnose.gpu_delegate.runs import Errors, calls_of, errors_on_gpu
from slowpath.diagnose.gpu_delegate.subject import GpuSubject
from slowpath.formats.model import Model
from slowpath.measure.verify.outputs import DRIFT_MARGIN, PRECISION_CHANGE, Rounding
from slowpath.results.delegation import Delegation, GpuRun

ON_A_GPU = 1e-3  # in float32: its exp, sin and division are rougher than a CPU's
CALLS = 2
DRIFTS = (
    "The quantized original drifts about as far from one set of kernels to another, "
    "so judge it on your own data before you ship the delegate."
)


@dataclass(frozen=True)
class Proof:
    """`fault` says why the file must not be shipped."""

    words: str = ""
    fault: str | None = None
    float32: GpuRun | None = None
    float16: GpuRun | None = None


class GpuVerifier:
    """The accelerator takes some ops that it then computes wrongly, and only a run shows that."""

    def __init__(self, subject: GpuSubject, original: Delegation) -> None:
        self._subject, self._original = subject, original

    def verify(self, model: Model, delegation: Delegation, rescaled_from: Model | None) -> Proof:
        """A rescaled model must also do better in float16 than the one that it was made from."""
        full = self._errors(model, delegation, "float32")
        if full.has_failed:
            return Proof(fault=f"On the accelerator, {full.skipped}.")
        if full.skipped:
            return Proof(f"It was not run on the accelerator: {full.skipped}.", float32=full.as_run)
        for name, error in full.by_output.items():
            if error > self._tolerance and error > (allowed := self._allowed(name)):
                off = GpuRun(error if error < float("inf") else None).in_words
                return Proof(
                    fault=f"On the accelerator, output {name} is {off}, past the {allowed:.1e} allowed."
                )
        words = f"On the accelerator its outputs are {full.as_run.in_words} in float32"
        if rescaled_from is None:
            drift = f" {DRIFTS}" if (full.as_run.error or 0) > max(PRECISION_CHANGE, self._tolerance) else ""
            return Proof(f"{words}.{drift}", float32=full.as_run)
        half = self._errors(model, delegation, "float16").as_run
        if half.skipped:
            return Proof(
                f"{words}; float16 was not run, as {half.skipped}.", float32=full.as_run, float16=half
            )
        before = self._errors(rescaled_from, delegation, "float16").as_run
        change = f"{half.in_words} in float16" + f", where they were {before.in_words}" * (not before.skipped)
        if half.error is None or (before.error is not None and half.error >= before.error):
            return Proof(fault=f"On the accelerator its outputs are {change}.")
        return Proof(f"{words}, and {change}.", float32=full.as_run, float16=half)

    @property
    def _tolerance(self) -> float:
        return max(ON_A_GPU, self._subject.job.options.tolerance or 0)

    def _allowed(self, output: str) -> float:
        """A GPU computes quantized ops in floats, so those drift, with or without a rewrite."""
        cpu = self._subject.evaluator.original.loaded
        if not any(each.quantization for op in cpu.graph.ops for each in op.inputs):
            return self._tolerance
        on_cpu = cpu.reference.signatures[0].terms(PRECISION_CHANGE, Rounding.REQUANTIZED).allowed(output)
        before = self._of_the_original.by_output.get(output, 0)
        return max(self._tolerance, on_cpu, DRIFT_MARGIN * before if before < 1 else 0)

    @cached_property
    def _of_the_original(self) -> Errors:
        return self._errors(self._subject.job.model, self._original, "float32")

    def _errors(self, model: Model, delegation: Delegation, precision: str) -> Errors:
        if why := self._subject.why_not_run(delegation, precision):
            return Errors({}, why)
        cpu = self._subject.evaluator.original.loaded
        seconds = cpu.pool.settings.patience
        return errors_on_gpu(self._subject.delegate, model, precision, cpu, calls_of(cpu, CALLS), seconds)
