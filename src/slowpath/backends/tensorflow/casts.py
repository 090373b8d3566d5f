"""`cast` of a TensorFlow graph to a mixed policy."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from slowpath.diagnose.predict import aim
from slowpath.engine.export import note_unverified_signatures, publish
from slowpath.formats.output import Destination
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.registry import Registry
from slowpath.graph.view import Op
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.mixed_precision import can_narrow, ops_to_narrow, sensitive_products
from slowpath.passes.precision.narrow import OVERFLOW_MARK, overflow_probe, to_16_bits
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import Outputs
from slowpath.results.prediction import Target
from slowpath.results.report import Report
from slowpath.results.wording import count, listed
from slowpath.rules.precision.half_precision_on_cpu import half_ops
from slowpath.workflows.on_the_cpu import outputs_of, run_original


def cast_to_mixed(job: Job, policy: str, destination: Destination) -> Report:
    report, dtype = job.report, policy.removeprefix("mixed_")
    outcome = RewriteOutcome(f"cast-to-mixed-{dtype}", "", False, "")
    present = {op.dtype for op in half_ops(job.graph) if op.is_heavy}
    job.rules = []  # a failure is no occasion to diagnose the input for this machine
    with job.pool() as pool:
        pool.start_spares(1 if job.options.target else 2)
        target = aim(job, pool, dtype)
        source = to_float32().apply(job.model, pool) if present - {dtype} else job.model
        assert isinstance(source, TensorFlowModel)
        ops = [] if present == {dtype} else _choose(job, pool, source, dtype, target)
        if not ops:
            why = f"The model is {policy} already." if present == {dtype} else f"No op can become {dtype}."
            report.rewrites = [replace(outcome, reason=why)]
            publish(job, pool, job.model, destination)
            return report

        result, original = to_16_bits(ops, dtype).apply(source, pool), run_original(job, pool)
        tolerance = PRECISION_CHANGE if job.options.tolerance is None else job.options.tolerance
        outputs = outputs_of(original, result, tolerance)
        if dtype == "float16":  # bfloat16 has the range of float32
            outputs = _with_overflow(job, outputs, _first_overflow(original, source, ops))
        report.outputs, is_kept = outputs, outputs.verdict != "different"
        if is_kept:
            note_unverified_signatures(job, original.reference)
            if not target:
                _time_it_here(job, original, LoadedModel(Runner(original.pool, result), original.workload))
        reason = _summary(job, ops, dtype) if is_kept else "Its outputs differ."
        names = tuple(op.name for op in ops if op.is_heavy)
        report.rewrites = [
            replace(outcome, kept=is_kept, reason=reason, ops=names, speedup=report.speedup, outputs=outputs)
        ]
        if is_kept:
            publish(job, original.pool, result, destination)
    return report


def _choose(
    job: Job, pool: WorkerPool, model: TensorFlowModel, dtype: str, target: Target | None
) -> list[Op]:
    """An op needs a kernel on the CPU, to be verified, and on the GPU unless the target is a CPU."""
    graphs = [model.graph(name) for name in model.signatures]
    registry = Registry.read(pool.any_worker(), (op.type for graph in graphs for op in graph.ops))
    devices = ["cpu"] if target and target.device == "cpu" else ["gpu", "cpu"]
    if "gpu" in devices and not registry.covers("gpu"):
        devices.remove("gpu")
        job.caveat(f"Its GPU kernels are unknown: TensorFlow {registry.version} is a CPU-only build.")

    def lacking(op: Op) -> list[str]:
        return [each.upper() for each in devices if not registry.has_kernel(model.node_of(op), each, dtype)]

    heavy = {op.ref: op for graph in graphs for op in graph.heavy_ops if can_narrow(op)}
    left = Counter((op.type, " or ".join(lacking(op))) for op in heavy.values() if lacking(op))
    for (kind, where), number in left.items():
        hint = (
            " `slowpath fix --target` rewrites Einsum first." if kind == "Einsum" and "GPU" in where else ""
        )
        job.caveat(
            f"{kind} ({count(number, 'op')}) stays float32: "
            f"TensorFlow {registry.version} has no {dtype} kernel for it on the {where}.{hint}"
        )
    if names := [op.name for graph in graphs for op in sensitive_products(graph) if can_narrow(op)]:
        job.caveat(
            f"Left in float32, as outer products or the source of an angle: {listed(dict.fromkeys(names))}."
        )
    return ops_to_narrow(graphs, dtype, lambda op: not lacking(op))


def _first_overflow(original: LoadedModel, source: TensorFlowModel, ops: list[Op]) -> str | None:
    """The probe stops at an infinity, so none of the ops that feed the one that it names had met one."""
    probe = overflow_probe(ops).apply(source, original.pool)
    found = OVERFLOW_MARK.search(outputs_of(original, probe, tolerance=1.0).reason)
    if found is None:
        return None
    op = ops[int(found[1])]
    what = "its result" if found[2] == "result" else "one of its inputs"
    return f"the first op to overflow float16 is {op.name} ({op.type}), where {what} passes 65504"


def _with_overflow(job: Job, outputs: Outputs, overflow: str | None) -> Outputs:
    if overflow is None:
        if not job.options.inputs and outputs.verdict != "different":
            job.caveat("Whether float16 overflows depends on the data; --inputs checks yours.")
        return outputs
    job.caveat("--dtype mixed_bfloat16 has the range of float32, and does not overflow.")
    if outputs.verdict == "equal":
        job.caveat(f"The outputs agree although {overflow}.")
        return outputs
    return replace(outputs, verdict="different", reason=f"{overflow}; {outputs.reason}")


def _time_it_here(job: Job, original: LoadedModel, result: LoadedModel) -> None:
    job.report.speedup = original.speedup_of(result)
    job.report.time = original.timing
    if original.facts["device"] == "cpu" and job.report.speedup.effect != "faster":
        job.caveat("That speed is this CPU's, and says nothing of a GPU. --target predicts for one.")


def _summary(job: Job, ops: list[Op], dtype: str) -> str:
    heavy = Counter(op.type for op in ops if op.is_heavy)
    kinds = listed(f"{number} {name}" for name, number in heavy.most_common())
    light = count(len(ops) - heavy.total(), "light op")
    prediction = job.report.prediction
    where = f" It was not timed, as it is for {prediction.target.name}." if prediction else ""
    return f"Now in {dtype}: {kinds}, and {light} between them. All else stays float32.{where}"
