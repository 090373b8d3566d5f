"""Converting one signature to ONNX with tf2onnx. It runs in a TensorFlow worker."""

from __future__ import annotations

import math
import sys
from typing import Any, Iterator

import numpy as np
import onnx
import tf2onnx.convert

from ..by_shape import find_port

OPSET = 17


def convert(flags: list[str], inputs: dict[str, Any], outputs: dict[str, Any], target: str) -> None:
    """`inputs` and `outputs` give, for each name that it is to have, the names that it may have now."""
    # Only its command line takes every format.
    sys.argv = ["tf2onnx", *flags, f"--opset={OPSET}", f"--output={target}"]
    tf2onnx.convert.main()
    model = onnx.load(target)
    for graph in _graphs_in(model.graph):
        _write_out_gelus(graph)
    nodes = (node for graph in _graphs_in(model.graph) for node in graph.node)
    missing = sorted({node.op_type for node in nodes if not onnx.defs.has(node.op_type, node.domain)})
    if missing:  # which it passes on as they are
        raise ValueError(f"tf2onnx has no form for its {', '.join(missing)}")
    _name_the_ports(model.graph, inputs, outputs)
    onnx.save(model, target)


def _write_out_gelus(graph: Any) -> None:
    """tf2onnx does not know LiteRT's GELU."""
    nodes = [each for node in graph.node for each in (_gelu(node) if node.op_type == "TFL_GELU" else [node])]
    del graph.node[:]
    graph.node.extend(nodes)


def _gelu(gelu: Any) -> list[Any]:
    """In the forms that ONNX Runtime and OpenVINO fuse again."""
    nodes: list[Any] = []

    def op(kind: str, *inputs: str | float, **attributes: Any) -> str:
        names = [
            each
            if isinstance(each, str)
            else op("Constant", value=onnx.numpy_helper.from_array(np.array(each, "f")))
            for each in inputs
        ]
        nodes.append(onnx.helper.make_node(kind, names, [f"{gelu.output[0]}/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    x = gelu.input[0]
    if any(each.name == "approximate" and each.i for each in gelu.attribute):
        cubic = op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715))
        curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("Div", x, math.sqrt(2)))
    op("Mul", op("Mul", x, 0.5), op("Add", curve, 1.0))
    nodes[-1].output[0] = gelu.output[0]
    return nodes


def _name_the_ports(graph: Any, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    fed, fetched = (
        {
            name: ports[find_port(side, name, aliases, [{each.name} for each in ports])]
            for name, aliases in wanted.items()
        }
        for side, wanted, ports in (("input", inputs, graph.input), ("output", outputs, graph.output))
    )
    new = {name: f"{name}/inner" for name in [*inputs, *outputs]}
    new.update({port.name: name for name, port in fed.items()})
    for each in _graphs_in(graph):
        for value in [*each.input, *each.output, *each.value_info, *each.initializer]:
            value.name = new.get(value.name, value.name)
        for names in (side for node in each.node for side in (node.input, node.output)):
            names[:] = [new.get(name, name) for name in names]
    for name, port in fed.items():
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                dim.dim_param = f"{name}_{axis}"  # by which a session fixes it
    graph.node.extend(
        onnx.helper.make_node("Identity", [port.name], [name]) for name, port in fetched.items()
    )
    named = [onnx.helper.make_value_info(name, port.type) for name, port in fetched.items()]
    del graph.output[:]
    graph.output.extend(named)


def _graphs_in(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs_in(attribute.g)
