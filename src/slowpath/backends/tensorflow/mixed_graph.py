"""A TensorFlow graph under a mixed policy: which ops may narrow, and whether float16 overflows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from slowpath.backends.plans import Cast
from slowpath.formats.model import Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.registry import Registry
from slowpath.graph.view import Op
from slowpath.hardware.devices import NO_BFLOAT16, has_bfloat16
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.passes.base import Pass, PassContext
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.mixed_precision import can_narrow, ops_to_narrow, sensitive_products
from slowpath.passes.precision.narrow import OVERFLOW_MARK, overflow_probe, to_16_bits
from slowpath.results.errors import Rejected
from slowpath.results.measurements import Outputs
from slowpath.results.prediction import Target
from slowpath.results.wording import count, listed


def to_mixed_graph(job: Job, pool: WorkerPool, dtype: str, target: Target | None) -> Cast:
    present = {op.dtype for op in job.graph.half_ops if op.is_heavy}
    source = to_float32().require(job.model, PassContext(pool)).model if present - {dtype} else job.model
    assert isinstance(source, TensorFlowModel)
    ops = [] if present == {dtype} else _choose(job, pool, source, dtype, target)
    narrow = to_16_bits(ops, dtype)

    def review(original: LoadedModel, result: Model, outputs: Outputs) -> Outputs:
        if dtype != "float16":  # bfloat16 has the range of float32
            return outputs
        return _with_overflow(job, outputs, _first_overflow(original, source, ops, outputs))

    step = replace(
        narrow,
        make=lambda model, context: narrow.make(source, context) if ops else None,
        no_match=f"The model is mixed_{dtype} already."
        if present == {dtype}
        else f"No op can become {dtype}.",
        review=review,
    )
    return Cast(step, _summary(ops, dtype, target), needs_original=True, is_for_gpu=True)


def in_bfloat16(loaded: LoadedModel) -> list[Pass]:
    """For `tune`, on the signature in use."""
    model, graph, name = loaded.model, loaded.graph, "mixed-bfloat16"
    if not isinstance(model, TensorFlowModel) or loaded.facts["device"] != "cpu":
        return []
    if not has_bfloat16():
        return [replace(to_16_bits([], "bfloat16"), name=name, no_match=NO_BFLOAT16)]
    registry = Registry.read(loaded.pool.any_worker(), (op.type for op in graph.ops))

    def only(names: Collection[str]) -> Pass:
        def may_narrow(op: Op) -> bool:
            return (op.name in names or not op.is_heavy) and registry.has_kernel(
                model.node_of(op), "cpu", "bfloat16"
            )

        step = to_16_bits(ops_to_narrow([graph], "bfloat16", may_narrow), "bfloat16")
        return replace(step, name=name, no_match="No op can become bfloat16.", only=only)

    return [only({op.name for op in graph.heavy_ops})]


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


def _first_overflow(original: LoadedModel, source: Model, ops: list[Op], outputs: Outputs) -> str | None:
    """The probe stops at an infinity, so none of the ops that feed the one that it names had met one."""
    probe = overflow_probe(ops).require(source, PassContext(original.pool)).model
    try:
        with closing(Runner(original.pool, probe, shared=original.runner.worker)) as runner:
            original.reference.replay_on(runner, with_edge_cases=outputs.verdict == "different")
    except Rejected as error:
        if found := OVERFLOW_MARK.search(error.cause):
            op, what = ops[int(found[1])], "its result" if found[2] == "result" else "one of its inputs"
            return f"the first op to overflow float16 is {op.name} ({op.type}), where {what} passes 65504"
    return None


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


def _summary(ops: list[Op], dtype: str, target: Target | None) -> str:
    heavy = Counter(op.type for op in ops if op.is_heavy)
    kinds = listed(f"{number} {name}" for name, number in heavy.most_common())
    light = count(len(ops) - heavy.total(), "light op")
    where = f" It was not timed, as it is for {target.name}." if target else ""
    return f"Now in {dtype}: {kinds}, and {light} between them. All else stays float32.{where}"
