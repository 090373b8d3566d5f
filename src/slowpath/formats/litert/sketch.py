"""Small .tflite files written from nothing, with no converter: the probes and the demo."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert import flatbuffer
from slowpath.formats.litert.builder import new_operator
from slowpath.formats.litert.editor import empty_model
from slowpath.graph.view import Array


class Sketch:
    """Tensors are their indices. A size of None is free, and stored as 1."""

    def __init__(self) -> None:
        self.tree = empty_model()
        self._subgraph = self.tree.subgraphs[0]

    def tensor(self, name: str, shape: Sequence[int | None], dtype: str = "float32", scale: float = 0) -> int:
        stored = schema.TensorT(
            name=name, shape=[size or 1 for size in shape], type=flatbuffer.TYPE_CODES[dtype]
        )
        if None in shape:
            stored.shapeSignature = [size or -1 for size in shape]
        if scale:
            stored.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        self._subgraph.tensors.append(stored)
        return len(self._subgraph.tensors) - 1

    def constant(self, values: Array, scale: float = 0) -> int:
        index = self.tensor(f"constant_{len(self.tree.buffers)}", values.shape, values.dtype.name, scale)
        self._subgraph.tensors[index].buffer = len(self.tree.buffers)
        self.tree.buffers.append(schema.BufferT(data=np.ascontiguousarray(values).reshape(-1).view(np.uint8)))
        return index

    def op(self, name: str, inputs: list[int], output: int, options: Any = None, version: int = 1) -> int:
        self._subgraph.operators.append(new_operator(self.tree, name, version, options, inputs, [output]))
        return output

    def convolution(
        self, name: str, inputs: list[int], output: int, strides: tuple[int, int] = (1, 1)
    ) -> int:
        """CONV_2D or TRANSPOSE_CONV, with SAME padding."""
        options = schema.Conv2DOptionsT if name == "CONV_2D" else schema.TransposeConvOptionsT
        return self.op(
            name, inputs, output, options(schema.Padding.SAME, strideH=strides[0], strideW=strides[1])
        )

    def int8_product(self, inputs: list[int], output: int) -> int:
        return self.op("FULLY_CONNECTED", inputs, output, schema.FullyConnectedOptionsT(), version=4)

    def write(self, path: Path, inputs: list[int], outputs: list[int]) -> Path:
        self._subgraph.inputs, self._subgraph.outputs = inputs, outputs
        flatbuffer.write(self.tree, path)
        return path
