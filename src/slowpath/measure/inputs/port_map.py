"""Lining up the inputs and outputs of two models, which may be of different formats."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from slowpath.graph.view import Array, Graph, Shape, Tensor, is_float
from slowpath.measure.inputs.dataset import fits, quantized
from slowpath.measure.runner import Arrays, Call
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import listed, shape_text

# What exporters add around a name, as in 'serving_default_x:0'.
DECORATION = re.compile(r"^serving_default_|:0$")


@dataclass(frozen=True)
class PortMap:
    """`inputs` and `outputs` lead from the first model's names to the second's."""

    first: Graph
    second: Graph
    inputs: dict[str, str]
    outputs: dict[str, str]

    @classmethod
    def of(cls, first: Graph, second: Graph, with_outputs: bool) -> PortMap:
        inputs = _pairs("input", first.inputs, second.inputs)
        return cls(
            first, second, inputs, _pairs("output", first.outputs, second.outputs) if with_outputs else {}
        )

    def shared_shapes(self) -> dict[str, Shape | None]:
        """For each of the first model's inputs, the shapes that both take."""
        shared: dict[str, Shape | None] = {}
        for name, other in self.inputs.items():
            ours, theirs = self.first.inputs[name].shape, self.second.inputs[other].shape
            if ours and theirs:
                shared[name] = tuple(first or second for first, second in zip(ours, theirs, strict=True))
            else:
                shared[name] = theirs if ours is None else ours
        return shared

    def accepts(self, call: Call) -> bool:
        return all(fits(call.feeds[name].shape, shape) for name, shape in self.shared_shapes().items())

    def require(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse shapes that the user gave for the first model if the second cannot take them."""
        for name, shared in self.shared_shapes().items():
            if name in shapes and not fits(shapes[name], shared):
                raise SlowpathError(
                    f"The second model cannot take {shape_text(shapes[name])} for input {name}.",
                    f"Both take {shape_text(shared)}.",
                )

    def for_second(self, call: Call) -> Call:
        feeds = {
            other: _converted(call.feeds[name], self.first.inputs[name], self.second.inputs[other])
            for name, other in self.inputs.items()
        }
        return Call(self.second.signature, feeds)

    def from_first(self, outputs: Arrays) -> Arrays:
        """As real amounts. Quantizing the other side instead would clip it just as this one was clipped."""
        return {name: _amounts(outputs[name], self.first.outputs[name]) for name in self.outputs}

    def from_second(self, outputs: Arrays) -> Arrays:
        return {
            name: _amounts(outputs[other], self.second.outputs[other]) for name, other in self.outputs.items()
        }


def _pairs(side: str, ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> dict[str, str]:
    """By name. A model's only input or output needs none."""
    next_step = "Compare models with the same inputs and outputs, or pick others with --signature."
    if side == "output":
        next_step = "Add --no-verify to compare their speed alone."
    plain = {DECORATION.sub("", name): name for name in theirs}
    pairs = {name: name if name in theirs else plain.get(DECORATION.sub("", name)) for name in ours}
    if len(ours) == len(theirs) == 1:
        pairs = dict(zip(ours, theirs, strict=True))
    lonely = {
        "first": [name for name, other in pairs.items() if other is None],
        "second": [name for name in theirs if name not in pairs.values()],
    }
    if any(lonely.values()):
        parts = [
            f"only the {which} has the {side} {listed(names)}" for which, names in lonely.items() if names
        ]
        raise SlowpathError(f"The models cannot be compared: {', and '.join(parts)}.", next_step)
    for name, other in pairs.items():
        one, two = ours[name], theirs[other or ""]
        if _kind(one) != _kind(two) or not _compatible(one.shape, two.shape):
            raise SlowpathError(
                f"The models cannot be compared: {side} {name} is {one.dtype}{shape_text(one.shape)} "
                f"in the first and {two.dtype}{shape_text(two.shape)} in the second.",
                next_step,
            )
    return {name: other or "" for name, other in pairs.items()}


def _kind(tensor: Tensor) -> str:
    if is_float(tensor.dtype) or tensor.quantization:
        return "amount"
    return "integer" if "int" in tensor.dtype else tensor.dtype


def _compatible(one: Shape | None, two: Shape | None) -> bool:
    if not one or not two:  # a .tflite stores an unknown rank as an empty shape
        return True
    return len(one) == len(two) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(one, two, strict=True)
    )


def _converted(array: Array, source: Tensor, target: Tensor) -> Array:
    """The same amounts, in the other tensor's quantization."""
    if (source.dtype, source.quantization) == (target.dtype, target.quantization):
        return array
    amounts = _amounts(array, source)
    return quantized(amounts, target) if target.quantization and not is_float(target.dtype) else amounts


def _amounts(array: Array, tensor: Tensor) -> Array:
    if tensor.quantization is None or is_float(tensor.dtype):
        return array
    return (array.astype(np.float32) - tensor.quantization.zero_point) * np.float32(tensor.quantization.scale)
