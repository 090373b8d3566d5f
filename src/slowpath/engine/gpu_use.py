"""How much of a model a phone's GPU would run, and whether a rewrite leaves it less. It needs no adapter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from slowpath.backends.registry import backend_of
from slowpath.formats.model import Model
from slowpath.passes.gpu.placement import Placement
from slowpath.passes.gpu.whole_file import Rejection
from slowpath.results.findings import Tradeoff
from slowpath.results.wording import listed, percent

NOTICEABLE = 0.05  # of the work


@dataclass(frozen=True)
class GpuUse:
    """What one delegate takes of one signature. It holds no op, so that the model's memory can go."""

    is_whole: bool
    cpu_share: float
    ops: int
    on_gpu: frozenset[object]  # the ops' refs
    on_cpu: frozenset[str]  # their names
    rejection: str | None
    refusals: Mapping[str, str]  # a reason for each type of op

    @classmethod
    def of(cls, placed: Placement) -> GpuUse:
        return cls(
            placed.is_whole,
            placed.cpu_share,
            len(placed.ops),
            frozenset(op.ref for op in placed.on_gpu),
            frozenset(op.name for op in (*placed.on_cpu, *placed.refused)),
            _with_ops(placed.rejection) if placed.rejection else None,
            {op.type: why for op, why in placed.refused.items()},
        )

    def is_less_than(self, before: GpuUse) -> bool:
        """The CPU's share also grows when the GPU is spared work, and that is no loss."""
        if before.is_whole:
            return not self.is_whole
        now, then = self.cpu_share, before.cpu_share
        is_far = now > 1.5 * then or 1 - now < (1 - then) / 1.5  # shares of estimated work are rough
        return now > then + NOTICEABLE and is_far and not self.on_cpu <= before.on_cpu

    def why_less_than(self, before: GpuUse) -> str:
        if self.rejection:
            return self.rejection
        types = [each for each in self.refusals if each not in before.refusals] or [*self.refusals]
        if not types:
            return "it is split in other places"
        others = f", and also {listed(types[1:])}" if types[1:] else ""
        return f"it refuses {types[0]} ({self.refusals[types[0]]}){others}"

    def __str__(self) -> str:
        if self.is_whole:
            return "the whole model"
        if not self.on_gpu:
            return "nothing"
        return f"{len(self.on_gpu)} of {self.ops} ops ({percent(1 - self.cpu_share)} of the work)"


def _with_ops(rejection: Rejection) -> str:
    types = dict.fromkeys(op.type for op in rejection.ops)
    named = all(each in rejection.reason for each in types)
    return rejection.reason if named else f"{rejection.reason} ({listed(types)})"


Uses = Mapping[tuple[str, str], GpuUse]  # by delegate and signature, the current delegate first
_known: WeakKeyDictionary[Model, Uses] = WeakKeyDictionary()


def has_gpu_delegate(model: Model) -> bool:
    return backend_of(model).gpu_placements is not None


def gpu_uses(model: Model) -> Uses:
    if (place := backend_of(model).gpu_placements) is None:
        return {}
    if model not in _known:
        placed = {name: place(model.graph(name)) for name in model.signatures}
        delegates = next(iter(placed.values()), {})
        _known[model] = {(each, name): GpuUse.of(placed[name][each]) for each in delegates for name in placed}
    return _known[model]


def lost_gpu(before: Model, after: Model, only: Container[str] | None = None) -> tuple[Tradeoff, ...]:
    """The first delegate that loses stands for the rest, as the older ones take no more than it does."""
    losses = defaultdict[str, list[str]](list)
    for (delegate, signature), old in gpu_uses(before).items():
        if (only is None or delegate in only) and (loss := _loss(old, after, delegate, signature)):
            where = f"of {signature}, " if len(before.signatures) > 1 else ""
            losses[delegate].append(f"{where}{delegate} then takes {loss}")
    return tuple(Tradeoff("gpu-delegate", ", and ".join(each)) for each in losses.values())[:1]


def _loss(old: GpuUse, after: Model, delegate: str, signature: str) -> str | None:
    if not has_gpu_delegate(after):
        why = f"{backend_of(after).title} has no such delegate"
        return f"nothing in place of {old}, as {why}" if old.cpu_share < 1 - NOTICEABLE else None
    new = gpu_uses(after).get((delegate, signature))
    return f"{new} in place of {old}, as {new.why_less_than(old)}" if new and new.is_less_than(old) else None
