"""A caller may resize an input past what the file declares. The result must answer the same, or fail."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise

from slowpath.formats.model import Model
from slowpath.graph.dimensions import dimensions_of
from slowpath.graph.view import Graph, Shape
from slowpath.measure.inputs.edge_cases import tiled
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.outputs import Expectation, compare_outputs
from slowpath.results.errors import CannotRun
from slowpath.results.wording import shape_text

MOST_AXES = 6
Axis = tuple[tuple[str, ...], int]  # of these inputs together


@dataclass(frozen=True)
class Resize:
    """One that the original answers. It `is_proper` unless by accident, as when rows become a batch."""

    axes: tuple[Axis, ...]
    call: Call
    outputs: Arrays
    is_proper: bool

    def __str__(self) -> str:
        name = self.axes[0][0][0]
        return f"input {name} to {shape_text(self.call.feeds[name].shape)}"


@dataclass(frozen=True)
class Resized:
    """What became of the original's resizes in the result."""

    kept: tuple[Resize, ...] = ()
    lost: tuple[Resize, ...] = ()
    wrong: str | None = None

    def free_shapes(self, graph: Graph) -> dict[str, Shape | None]:
        """The declared ones, with None where a size may change."""
        free = {(name, axis) for each in self.kept for names, axis in each.axes for name in names}
        return {
            name: tensor.shape
            and tuple(None if (name, at) in free else n for at, n in enumerate(tensor.shape))
            for name, tensor in graph.inputs.items()
        }


class Resizes:
    """The original's answers at other sizes. They run apart from all that is timed, as some crash."""

    def __init__(self, pool: WorkerPool, model: Model, graph: Graph, base: Call) -> None:
        self.graph, self._base = graph, base
        self.answered: list[Resize] = []
        with closing(_Apart(pool, model)) as original:
            self._usual = original.answer(base) or {}
            sizes = {
                axis: base.feeds[axis[0][0]].shape[axis[1]] for axis in _axes(graph, base) if self._usual
            }
            for axis, size in sizes.items():
                self._try(original, {axis: 2 * size})
            inner = [each.axes[0] for each in self.answered if each.axes[0][1] and each.is_proper]
            if inner:  # a stride's padding differs at sizes that it does not divide
                self._try(original, {axis: sizes[axis] - 1 for axis in inner})
            # At the same number of values, a reshape with a free size notices nothing.
            for first, second in pairwise(inner):
                if first[0] == second[0] and sizes[first] % 2 == 0:
                    self._try(original, {first: sizes[first] // 2, second: 2 * sizes[second]})

    def _try(self, original: _Apart, sizes: dict[Axis, int]) -> None:
        shapes = {name: list(values.shape) for name, values in self._base.feeds.items()}
        for (names, axis), size in sizes.items():
            for name in names:
                shapes[name][axis] = size
        call = tiled(self._base, {name: tuple(each) for name, each in shapes.items()})
        if (outputs := original.answer(call)) is None:
            return
        self.answered.append(Resize(tuple(sizes), call, outputs, self._is_proper(tuple(sizes), outputs)))

    def _is_proper(self, axes: tuple[Axis, ...], outputs: Arrays) -> bool:
        shapes = [(self._usual[name].shape, values.shape) for name, values in outputs.items()]
        if not any(axis for _, axis in axes):
            return any(old != new for old, new in shapes)
        # A map that keeps its size was cropped or padded to a constant. Pooled scores keep theirs rightly.
        follows = any(old != new or sum(size > 1 for size in old) < 2 for old, new in shapes)
        return follows and all(old[:1] == new[:1] for old, new in shapes)

    def check(self, pool: WorkerPool, model: Model, terms: Expectation) -> Resized:
        kept, lost = list[Resize](), list[Resize]()
        with closing(_Apart(pool, model)) as result:
            for resize in self.answered:
                if (outputs := result.answer(resize.call)) is None:
                    lost += [resize] * resize.is_proper
                    continue
                if not resize.is_proper and self._is_proper(resize.axes, outputs):
                    continue  # the original's answer is the wrong one
                verdict = compare_outputs([resize.outputs], [outputs], terms)
                if verdict.verdict == "different":
                    how = (
                        verdict.reason
                        if verdict.error is None
                        else f"an output is off by {verdict.error:.1e}"
                    )
                    return Resized(wrong=f"after resizing {resize}, {how}, and no error is raised")
                kept += [resize] * resize.is_proper
        return Resized(tuple(kept), tuple(lost))

    @property
    def unchanged(self) -> Resized:
        return Resized(tuple(each for each in self.answered if each.is_proper))


class _Apart:
    """A model in a process of its own, as a resize can damage the runtime's memory without a crash."""

    def __init__(self, pool: WorkerPool, model: Model) -> None:
        self._pool, self._model = pool, model
        self._runner: Runner | None = None
        self._has_failed = False

    def answer(self, call: Call) -> Arrays | None:
        is_stale, self._has_failed = self._has_failed or self._model.has_state, True
        with suppress(CannotRun):
            if not (self._runner and self._runner.worker.alive):
                self._runner = Runner(self._pool, self._model)
            [outputs] = self._runner.replay([call], goes_on=not is_stale)
            self._has_failed = False
            return outputs
        return None

    def close(self) -> None:
        if self._runner:
            self._runner.close()


def _axes(graph: Graph, base: Call) -> list[Axis]:
    """The fixed ones. Inputs that agree in a size, as ids and their mask do, are resized together."""
    together: dict[tuple[int, int, int], list[str]] = {}
    sizes = dimensions_of(graph)
    # Weights fix these, though a kernel may take twice as many for a grouped convolution.
    convolved = (op.conv.data for op in graph.ops if op.conv and op.conv.filter.is_constant)
    channels = {dims[-1] for dims in map(sizes.of, convolved) if dims}
    for name, values in sorted(base.feeds.items(), key=lambda each: -each[1].size):
        tensor = graph.inputs[name]
        for axis, (size, dim) in enumerate(zip(tensor.shape or (), sizes.of(tensor) or (), strict=False)):
            if size and (size > 1 or not axis) and dim not in channels:
                together.setdefault((axis, size, values.ndim if axis else 0), []).append(name)
    return [(tuple(names), axis) for (axis, _, _), names in together.items()][:MOST_AXES]
