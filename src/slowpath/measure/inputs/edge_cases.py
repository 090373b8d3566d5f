"""Inputs unlike unit noise, on which an inexact rewrite or conversion shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slowpath.graph.dataflow import index_bound, multiplies_activations
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Array, Graph, Kind, Tensor, downstream, is_float
from slowpath.measure.inputs import input_shapes
from slowpath.measure.inputs.generate import names_a_mask
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call

FAR = 3  # widths of the given data's range, past either of its ends
LOUD = 1e4  # as 16-bit sound is
VALUES_A_KIND, MOST_DRAWS = 2048, 12  # a small input is drawn again, as one draw of it shows little
STREAM_VALUES = 2**22
LARGEST_SETTING = 16  # values
PIXELS, OFFSET, LOUD_AND_SILENT = (
    "inputs from 0 to 255",
    "inputs offset by about 230",
    "inputs of about 1e4, partly silent",
)
LEADING_SAMPLES = 32  # the extremes of the given data are among these


@dataclass(frozen=True)
class EdgeCase:
    """`name` ends the words 'wrong on'."""

    name: str
    call: Call
    is_far: bool = False  # from the data that the user gave
    is_extreme: bool = False  # past what 16 bits can be asked to hold
    is_made_up: bool = True  # and not the user's data, rearranged
    is_tiny: bool = False
    is_partly_silent: bool = False
    is_redrawn: bool = False  # the same kind again, with other noise


def edge_cases(workload: Workload, base: Call) -> list[EdgeCase]:
    """At the shapes of `base`. Those that may fail come last, as they could spoil a model's state."""
    graph, feeds, random = workload.graph, base.feeds, np.random.default_rng(0)
    data, floats = _data_inputs(graph, feeds), float_inputs(graph, feeds)
    amounts = floats if data else _counts(graph, feeds)
    data = data or amounts
    ranges = {name: _range_of(workload.given, name) for name in amounts if workload.given}

    def noise(x: Array) -> Array:
        values = random.standard_normal(x.shape, np.float32)
        return np.abs(values) if workload.positive else values

    def offset(x: Array, low: float, high: float) -> Array:
        return noise(x) + random.uniform(low, high, x.shape[-1:] if x.ndim > 2 else ())

    def case(name: str, inputs: list[str], make: Callable[[Array, int], Array], **kind: bool) -> None:
        with np.errstate(over="ignore"):
            made = {
                key: np.asarray(make(feeds[key], _zero_of(graph.inputs[key])), feeds[key].dtype)
                for key in inputs
            }
        if made and all(np.isfinite(each).all() for each in made.values()):
            is_far = any(_is_far(made[key], *ranges[key]) for key in made if key in ranges)
            is_redrawn = any(each.name == name for each in cases)
            cases.append(
                EdgeCase(name, Call(base.signature, feeds | made), is_far, is_redrawn=is_redrawn, **kind)
            )

    cases: list[EdgeCase] = []
    silent, extreme = {"is_partly_silent": True}, {"is_extreme": True}
    # Attention squares the size of its input, and only an image is likely to come unscaled.
    raw = {"is_extreme": multiplies_activations(graph) and all(feeds[name].ndim < 4 for name in floats)}
    values = sum(feeds[name].size for name in amounts)
    for _ in range(min(max(VALUES_A_KIND // max(values, 1), 1), MOST_DRAWS)):
        case(PIXELS, amounts, lambda x, _: random.uniform(0, 255, x.shape), **raw)
        case(OFFSET, amounts, lambda x, _: offset(x, 210, 250), **raw)
        case(LOUD_AND_SILENT, amounts, lambda x, _: _silenced(LOUD * noise(x), 0), **extreme, **silent)
    case("partly silent inputs", data, lambda x, zero: _silenced(x, zero, 0.37), is_made_up=False, **silent)
    case("zeros", data, np.full_like)
    case("inputs of about 1e-4", floats, lambda x, _: 1e-4 * noise(x), is_tiny=True)
    if workload.given:
        peak = max((abs(end) for ends in ranges.values() for end in ends), default=0)
        own = max((float(np.abs(feeds[name]).max()) for name in amounts), default=0)
        case("inputs up to twice the given ones", amounts, lambda x, _: x * (2 * peak / (own or 1)))
        cases += _at_another_size(workload, base)
    case("inputs of about 1e-6", floats, lambda x, _: 1e-6 * noise(x), is_tiny=True, **extreme)
    case("inputs offset by about 3,000", amounts, lambda x, _: offset(x, 2900, 3100), **extreme)
    cases.sort(key=lambda each: (each.is_far, each.is_extreme, each.is_redrawn))
    if usual := sum(not (each.is_far or each.is_extreme) for each in cases):
        cases.insert(min(usual, 2), EdgeCase("an input repeated after others", base, is_made_up=False))
    return cases


def at_the_timed_shapes(workload: Workload) -> list[EdgeCase]:
    """The large ones again, as a runtime picks and fuses its kernels by shape."""
    large = (each for each in edge_cases(workload, workload.call) if each.name in (PIXELS, LOUD_AND_SILENT))
    return [replace(each, is_redrawn=True) for each in large if not each.is_redrawn]


def invalid_ids(graph: Graph, base: Call) -> Iterator[EdgeCase]:
    """For the checks that the original makes. No answer to these is right or wrong."""
    for name, values in base.feeds.items():
        bound, kind = index_bound(graph.inputs[name]), values.dtype.kind
        if not (bound and values.size and kind in "iuf"):
            continue
        for what, value in (("past its table", bound + 1), ("below 0", -1)):
            if kind == "f" or np.iinfo(values.dtype).min <= value <= np.iinfo(values.dtype).max:
                spoiled = values.copy()
                spoiled.flat[0] = value
                yield EdgeCase(f"an id {what}", Call(base.signature, base.feeds | {name: spoiled}))


def stream(workload: Workload, taken: Sequence[Call]) -> list[Call]:
    """Calls to repeat on a model with state, at the shapes of those `taken`: the given, or the last made up.

    The mean of made-up ones is not zero, so that a sum of them grows.
    """
    if workload.given:
        return [each for each in taken if each.shapes == taken[0].shapes]
    base = taken[-1]
    floats = float_inputs(workload.graph, base.feeds)
    calls = [workload.generated(base.shapes, seed).feeds for seed in range(3, 20)]
    return [Call(base.signature, each | {name: each[name] + 1 for name in floats}) for each in calls]


def large_streams(graph: Graph, base: Call, length: int) -> dict[str, list[Call]]:
    """By name. A saturated gate that rounding flips now and then shows only over many calls."""
    random, floats = np.random.default_rng(0), float_inputs(graph, base.feeds)
    kinds: dict[str, Callable[[Sizes], Array]] = {
        PIXELS: lambda shape: random.uniform(0, 255, shape),
        OFFSET: lambda shape: random.normal(230, 1, shape),
        LOUD_AND_SILENT: lambda shape: _silenced(random.normal(0, LOUD, shape), 0, 0.2),
    }
    length = min(length, STREAM_VALUES // max(sum(base.feeds[name].size for name in floats), 1))

    def call(draw: Callable[[Sizes], Array]) -> Call:
        made = {name: np.asarray(draw(base.feeds[name].shape), base.feeds[name].dtype) for name in floats}
        return Call(base.signature, base.feeds | made)

    return {name: [call(draw) for _ in range(max(length, 1))] for name, draw in kinds.items() if floats}


def float_inputs(graph: Graph, feeds: Arrays) -> list[str]:
    """Those that hold amounts of any size."""
    data = _data_inputs(graph, feeds)
    return [name for name in data if is_float(graph.inputs[name].dtype) and not _is_ids(graph, name)]


def _data_inputs(graph: Graph, feeds: Arrays) -> list[str]:
    """Not masks, lengths or settings such as a threshold, where an odd value can make a loop endless."""
    highest = max((each.ndim for each in feeds.values()), default=0)
    largest = max((each.size for each in feeds.values()), default=0)

    def is_data(name: str, tensor: Tensor) -> bool:
        values = feeds[name]
        is_small = values.size < min(largest, LARGEST_SETTING) and None not in (tensor.shape or ())
        is_setting = is_small and values.ndim < max(min(highest, 2), 1)
        is_number = is_float(tensor.dtype) or tensor.dtype in ("uint8", "int8", "int16")
        is_mask = len(feeds) > 1 and names_a_mask(name)
        return bool(values.size) and not (is_setting or is_mask) and (is_number or _is_ids(graph, name))

    return [name for name, tensor in graph.inputs.items() if is_data(name, tensor)]


def _counts(graph: Graph, feeds: Arrays) -> list[str]:
    """Wide integers that are only turned into floats. Beside other data, such an input may be a mask."""

    def is_count(tensor: Tensor) -> bool:
        moved = downstream([tensor], lambda op, _: op.kind is Kind.MOVE)
        ends = [op for each in moved for op in each.consumers if op.kind not in (Kind.MOVE, Kind.SHAPE)]
        return bool(ends) and all(op.kind is Kind.CAST and is_float(op.output.dtype) for op in ends)

    wide = {name: each for name, each in graph.inputs.items() if each.dtype in ("int32", "int64")}
    return [
        name for name, each in wide.items() if feeds[name].size and not names_a_mask(name) and is_count(each)
    ]


def _is_ids(graph: Graph, name: str) -> bool:
    return index_bound(graph.inputs[name]) is not None


def _zero_of(tensor: Tensor) -> int:
    return tensor.quantization.zero_point if tensor.quantization else 0


def _silenced(values: Array, zero: int, lead: float = 0.43) -> Array:
    """At both ends of the longest axis, so that one edge at least falls inside a rewrite's tile."""
    if not values.ndim:
        return values
    silenced, axis = values.copy(), max(range(values.ndim), key=lambda at: (values.shape[at], at))
    along = np.moveaxis(silenced, axis, 0)
    along[: int(len(along) * lead)] = along[len(along) - int(len(along) * lead * 0.7) :] = zero
    return silenced


def _at_another_size(workload: Workload, base: Call) -> list[EdgeCase]:
    """Generated inputs come in two sizes already."""
    shapes = base.shapes
    batch, size = input_shapes.dynamic_sizes_in(workload.graph, shapes)
    other = input_shapes.resized(workload.graph, shapes, (batch or 1) % 3 + 1, 0.5 if size else 1)
    return [] if other == shapes else [EdgeCase("another size", tiled(base, other), is_made_up=False)]


def tiled(call: Call, shapes: Mapping[str, Sizes]) -> Call:
    """Its values at other sizes, mirrored where they run out so that no two parts are alike."""

    def one(values: Array, sizes: Sizes) -> Array:
        if values.shape == sizes:
            return values
        added = [(0, max(new - old, 0)) for new, old in zip(sizes, values.shape, strict=True)]
        grown = np.pad(values, added, "symmetric")[tuple(map(slice, sizes))]
        if len(grown) > len(values) and grown.dtype.kind == "f":
            grown[len(values) :] = np.roll(grown[len(values) :], 1)  # or a second row would be the first
        return np.ascontiguousarray(grown)

    return Call(call.signature, {name: one(values, shapes[name]) for name, values in call.feeds.items()})


def _range_of(given: Sequence[Arrays], name: str) -> tuple[float, float]:
    finite = [each[name][np.isfinite(each[name])] for each in given[:LEADING_SAMPLES]]
    ends = [float(end) for each in finite if each.size for end in (each.min(), each.max())]
    return min(ends, default=0), max(ends, default=0)


def _is_far(values: Array, low: float, high: float) -> bool:
    reach = FAR * (high - low)
    return float(values.min()) < low - reach or float(values.max()) > high + reach
