"""The formats that `tune` writes for other runtimes, and never edits: ONNX, and OpenVINO's IR.

All that is known of one is its interface, which it has from the model that it was made of.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slowpath.formats.model import Model
from slowpath.graph.view import Graph, Kind, Op, Quantization, Shape, Tensor


@dataclass(frozen=True)
class Port:
    dtype: str
    shape: Shape | None
    scale: float | None = None
    zero_point: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> Port:
        shape = tensor.shape and tuple(None if size is None else int(size) for size in tensor.shape)
        if tensor.quantization is None:
            return cls(tensor.dtype, shape)
        return cls(tensor.dtype, shape, float(tensor.quantization.scale), int(tensor.quantization.zero_point))

    def tensor(self, name: str) -> Tensor:
        quantization = None if self.scale is None else Quantization((self.scale,), (self.zero_point,))
        shape = None if self.shape is None else tuple(self.shape)
        return Tensor(name, self.dtype, shape, quantization=quantization)


@dataclass(frozen=True)
class Interface:
    """settings.json holds it too. The runtime makes a build for each set of shapes in `timed`."""

    signature: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    timed: list[dict[str, list[int]]]
    narrow_types: list[str]  # of the 16-bit and quantized tensors inside
    precision: str = "f32"  # in OpenVINO's words

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Interface:
        ports: dict[str, Any] = {
            side: {name: Port(**port) for name, port in stored[side].items()}
            for side in ("inputs", "outputs")
        }
        return cls(**(stored | ports))


class ConvertedModel(Model):
    def __init__(self, path: Path, interface: Interface) -> None:
        super().__init__(path)
        self.interface = interface

    @property
    def signatures(self) -> list[str]:
        return [self.interface.signature]

    @property
    def has_state(self) -> bool:
        return False  # a model with state is not converted

    def _read_graph(self, signature: str) -> Graph:
        """One op stands for the whole network."""
        inputs, outputs = (
            {name: port.tensor(name) for name, port in side.items()}
            for side in (self.interface.inputs, self.interface.outputs)
        )
        inside = [Port(dtype, None, 1.0 if "int" in dtype else None) for dtype in self.interface.narrow_types]
        read = [*inputs.values(), *(each.tensor(each.dtype) for each in inside)]
        whole = Op("model", self.format, Kind.OTHER, None, None, read, [*outputs.values()], custom=True)
        whole.link()
        return Graph(signature, inputs, outputs, [whole])

    @property
    def arguments(self) -> dict[str, Any]:
        """For its runtime's `open_model`, besides the path and the threads."""
        return {"outputs": list(self.interface.outputs), "timed": self.interface.timed}

    def source(self, spare_path: Path) -> dict[str, Any]:
        dtypes = {name: port.dtype for name, port in self.interface.inputs.items()}
        path = str(self.path.absolute())
        return {"path": path, "dtypes": dtypes, "arguments": {"path": path, **self.arguments}}


class OnnxModel(ConvertedModel):
    format, runtime, suffix = "onnx", "onnxruntime", ".onnx"


class OpenVinoModel(ConvertedModel):
    """A folder that holds model.xml and model.bin."""

    format, runtime = "openvino-ir", "openvino"

    @property
    def arguments(self) -> dict[str, Any]:
        return {**super().arguments, "precision": self.interface.precision}
