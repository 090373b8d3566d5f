"""The passes that bring refused ops onto the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from slowpath.formats.litert.loops import LoopTransaction
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import Model
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Graph, Op, downstream
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Match, Pass, PassContext, PassResult
from slowpath.passes.conv.conv3d import as_2d_convolutions
from slowpath.passes.conv.dilated_conv import as_dilated_convolutions, rounds_its_input
from slowpath.passes.gpu.dynamic import MEASURES, dynamic_ops
from slowpath.passes.gpu.failures import failure
from slowpath.passes.gpu.placement import Placement, predicted
from slowpath.passes.lowering import pinning
from slowpath.passes.lowering.lower import PATTERNS, Worth
from slowpath.passes.lowering.miscomputed import miscomputed
from slowpath.passes.lowering.sized.measures import known_from_the_shape
from slowpath.passes.lowering.sized.reshapes import merged_reshapes
from slowpath.passes.lowering.state_order import with_state_at_the_ends
from slowpath.passes.lowering.stored import computed_constants
from slowpath.passes.recurrent.blocks import ScanWriter
from slowpath.passes.recurrent.scan import Scan, scan_of
from slowpath.passes.simplify import broadcasts, constants, idle, repeats, shapes
from slowpath.results.errors import Reason, Refusal
from slowpath.results.findings import Tradeoff
from slowpath.results.wording import listed, shape_text

Place = Callable[[Graph, Model], Placement]  # by the accelerator's word, or else by the table's
MOST_ROUNDS = 24
MOST_UNROLLED = 2048  # ops that one loop may become: a GPU compiles each of them as the model loads


def lower_for_gpu(graph: Graph, place: Place) -> Pass:
    """Its `ops` are those that it has a form for."""

    def make(model: Model, context: PassContext) -> PassResult | None:
        result = original = _as_tflite(model)
        for signature in dict.fromkeys([graph.signature, *original.signatures]):
            result = _lowered(_Rounds(result, signature, context), place)
        return None if result is original else PassResult(result)

    wanted = _wanted(predicted(graph))
    ops = {part for match in _lowerings(graph, wanted) for part in match[0].op.parts}
    ops |= {*constants.constant_ops(graph), *(scan.op for scan in _unrollable(graph))}
    own = pinning.own_ops(graph)
    ops |= {op for op in own if op.type.endswith("VARIABLE") and with_state_at_the_ends(own) != own}
    ops |= set(_on_sizes(graph)) if _is_static(graph) else set()
    return Pass("lower-for-gpu", EXACT, make, tuple(op.name for op in graph.ops if op in ops & wanted))


def fixed_shapes(graph: Graph, shapes: Mapping[str, Sizes]) -> Pass:
    """`shapes` are the inputs', by name. It has no `ops` if there is nothing to fix."""
    given = {name: tuple(shapes.get(name, x.stored_shape or ())) for name, x in graph.inputs.items()}

    def make(model: Model, context: PassContext) -> PassResult | None:
        rounds = _Rounds(_as_tflite(model), graph.signature, context)
        if not pinning.can_hold(rounds.view):
            raise Refusal(Reason.UNSUPPORTED, "An input is of a type whose sizes the file cannot check.")
        rounds.pin(given)
        while rounds.fold_shapes():
            pass
        return None if rounds.model is model else PassResult(rounds.finished())

    changed = [x for name, x in graph.inputs.items() if x.shape != given[name]]
    ops = _on_sizes(graph)
    if changed:  # other forms need the sizes too
        wanted = _wanted(predicted(graph))
        ops += [
            op
            for op in pinning.own_ops(graph)
            if op in wanted and op.outputs and op.output.fixed_shape is None
        ]
        ops = ops or [op for x in changed for op in x.consumers]
    sizes = listed(f"{name} {shape_text(shape)}" for name, shape in given.items())
    trade = Tradeoff("resizing", f"its inputs can then no longer be resized from {sizes}")
    return Pass("fixed-shapes", EXACT, make, tuple(dict.fromkeys(op.name for op in ops)), (trade,))


def _as_tflite(model: Model) -> LiteRTModel:
    if not model.pick({LiteRTModel: True}):
        raise Refusal(Reason.FORMAT, "The GPU delegate takes only a .tflite.")
    return model  # type: ignore[return-value]


def _lowered(rounds: _Rounds, place: Place) -> LiteRTModel:
    """The table steers the rounds in between, as asking the accelerator takes seconds."""
    original = rounds.model
    before = after = place(rounds.view, original)
    if not _wanted(before):
        return original
    refused = _wanted(before)
    if _is_static(rounds.view) and pinning.can_hold(rounds.view):
        rounds.pin()
    while rounds.lower(refused):
        while rounds.lower():
            pass
        rounds.order_state()
        result = rounds.finished()
        after = place(result.graph(rounds.signature), result)
        refused = set(after.refused) - set(predicted(after.graph).refused)
        if not refused:
            break
    else:
        rounds.order_state()
        result = rounds.finished()
        after = place(result.graph(rounds.signature), result) if result is not original else before
    return result if _standing(after) < _standing(before) else original


def _standing(placement: Placement) -> tuple[int, float, int]:
    """Lower is better."""
    wrong = sum(bool(miscomputed(op)) for op in placement.on_gpu)
    return not placement.is_whole, round(placement.cpu_share, 6), wrong


def _wanted(placement: Placement) -> set[Op]:
    """The ops that should not stay as they are."""
    ops = placement.graph.ops
    faulty = (op for op in ops if miscomputed(op) or failure(op))
    return {
        *placement.refused,
        *faulty,
        *dynamic_ops(ops),
        *(placement.rejection.ops if placement.rejection else ()),
    }


def _is_static(view: Graph) -> bool:
    return all(each.fixed_shape is not None for each in view.inputs.values())


def _on_sizes(view: Graph) -> list[Op]:
    """The ops that work out sizes from sizes, and those that take theirs from them."""
    loose = pinning.sized_by_values(view)
    ops = [op for op in pinning.own_ops(view) if loose.isdisjoint((*op.inputs, *op.outputs))]
    measured = (op.output for op in ops if op.type in MEASURES)
    numbers = set(downstream(measured, lambda op, _: op.dtype in ("int32", "int64", "bool")))
    return [op for op in ops if numbers.intersection((*op.inputs, *op.outputs))]


def _unrollable(view: Graph) -> list[Scan]:
    scans = filter(None, map(scan_of, pinning.own_ops(view)))
    return [
        each for each in scans if isinstance(each.steps, int) and each.steps * len(each.ops) <= MOST_UNROLLED
    ]


def _convolutions(view: Graph) -> Iterator[Match]:
    """A dynamic-range convolution would round its input otherwise without the blocks, so those stay."""
    dilated = as_dilated_convolutions(view)
    yield from (
        each for each in dilated.rewrite.matches or () if not rounds_its_input(dilated.found[each.op])
    )
    yield from as_2d_convolutions(view).rewrite.matches or ()


def _lowerings(view: Graph, wanted: set[Op]) -> Iterator[tuple[Match, bool]]:
    """Each with whether it counts on the inputs' declared sizes."""
    patterns = [(Worth.ALWAYS, _convolutions), *PATTERNS, (Worth.AT_FIXED_SIZES, shapes.declared_shapes)]
    for worth, pattern in (each for each in patterns if each[0] is not Worth.ON_A_CPU):
        is_sized = worth is Worth.AT_FIXED_SIZES
        matches = (each for each in pattern(view) if not each.refusal and wanted.intersection(each.op.parts))
        yield from ((each, is_sized) for each in (_where_sizes_hold(view, matches) if is_sized else matches))


def _where_sizes_hold(view: Graph, matches: Iterable[Match]) -> list[Match]:
    if not (matches := list(matches)) or not pinning.can_hold(view):
        return []
    own, loose = set(pinning.own_ops(view)), pinning.sized_by_values(view)
    if not _is_static(view):  # no run has confirmed the shapes, and a file may leave out those that it lacks
        loose |= {y for op in own for y in op.outputs if not y.shape and y.dtype != "int32"}
    return [
        each for each in matches if each.op in own and loose.isdisjoint((*each.op.inputs, *each.op.outputs))
    ]


class _Rounds:
    """One signature of a file, edited again and again. Each edit uncovers work for the next."""

    def __init__(self, model: LiteRTModel, signature: str, context: PassContext) -> None:
        self.model, self.signature, self._context = model, signature, context
        self._original, self._left = model, MOST_ROUNDS
        self._counts_on_sizes = self._is_pinned = False

    @property
    def view(self) -> Graph:
        return self.model.graph(self.signature)

    def pin(self, given: Mapping[str, Sizes] | None = None) -> None:
        given = given or {name: x.fixed_shape or () for name, x in self.view.inputs.items()}
        before, self._is_pinned = self.model, True
        self.model = pinning.with_true_shapes(before, self.view, given, self._context)
        self._counts_on_sizes |= self.model is not before

    def finished(self) -> LiteRTModel:
        if not self._counts_on_sizes:
            return self.model
        return pinning.with_inputs_held(self.model, self.view, self._context)

    def fold_shapes(self) -> bool:
        view = self.view
        sized = _where_sizes_hold(
            view, (each for each in known_from_the_shape(view) if each.op.type in MEASURES)
        )
        folded = (each for each in computed_constants(view) if each.op.operation != "dequantize")
        return self._apply(
            [*((each, True) for each in sized), *((each, False) for each in (*folded, *self._folded()))]
        )

    def lower(self, refused: Iterable[Op] = ()) -> bool:
        """One round. `refused` are ops of another copy of the file, which the table may not know of."""
        if self._is_pinned and pinning.open_tensors(self.view):
            self.pin()
        view, names = self.view, {(op.name, op.type) for op in refused}
        wanted = _wanted(predicted(view)) | {op for op in view.ops if (op.name, op.type) in names}
        # Constants come first: no other form is needed for an op that they remove.
        found = [(each, False) for each in self._folded()]
        found += (
            (each, False) for each in broadcasts.drop_broadcasts(view) if _reads_one_of(each.op, wanted)
        )
        found += _lowerings(view, wanted)
        if found or self.model is not self._original:
            tidying = (idle.idle_ops, repeats.common_subexpressions, repeats.dead_ops, shapes.certain_shapes)
            found += ((each, False) for pattern in tidying for each in pattern(view))
            found += (
                (each, True)
                for each in _where_sizes_hold(view, merged_reshapes(view))
                if self._counts_on_sizes
            )
        return self._apply(found) or self._unroll()

    def order_state(self) -> None:
        ops = pinning.own_ops(self.view)
        if (order := with_state_at_the_ends(ops)) != ops:
            self.model = self.model.with_order(self._context.path_for(self.model), order)

    def _folded(self) -> Iterator[Match]:
        return constants.folded(self.model, self._context, self.view, at_any_size=True)

    def _apply(self, found: Iterable[tuple[Match, bool]]) -> bool:
        """The first match of each op counts. The checks of sizes stay as they are, or go as a whole."""
        view, first = self.view, dict[object, Match]()
        guards, loose = pinning.guards(view), pinning.sized_by_values(view)
        checking = {op for ops in guards.values() for op in ops}
        for match, is_sized in found:
            if match.op not in checking and first.setdefault(match.op.ref, match) is match:
                self._counts_on_sizes |= is_sized
        lowerings = {match.op: match.lowerings[0] for match in first.values()}
        if self._is_pinned and (
            lowerings or self._counts_on_sizes
        ):  # the inputs' own then make them needless
            needless = {op: partial(_dropped, op) for op in guards if op.output not in loose}
            lowerings, self._counts_on_sizes = lowerings | needless, self._counts_on_sizes or bool(needless)
        if not lowerings or not self._left:
            return False
        path = self._context.path_for(self.model)
        self.model.write_replaced(lowerings, path)
        self._advance(LiteRTModel(path))
        return True

    def _unroll(self) -> bool:
        def change(graph: LoopTransaction) -> None:
            for scan in scans:
                ScanWriter(graph, scan).replace_loop(None)

        if not (scans := _unrollable(self.view) if self._is_pinned and self._left else []):
            return False
        self._advance(self.model.with_loops_edited(self._context.path_for(self.model), change))
        self.pin()
        return True

    def _advance(self, model: LiteRTModel) -> None:
        self.model, self._left = model, self._left - 1


def _reads_one_of(op: Op, ops: set[Op]) -> bool:
    return any(each.producer in ops for each in op.inputs)


def _dropped(op: Op, graph: MutableGraph) -> Value:
    return graph.read(op.output)
