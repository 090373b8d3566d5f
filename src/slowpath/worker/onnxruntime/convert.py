"""Converting one signature to ONNX with tf2onnx. It runs in a TensorFlow worker."""

from __future__ import annotations

import sys
from typing import Any, Iterator

import onnx
import tf2onnx.convert

from ..by_shape import find_port

OPSET = 17


def convert(flags: list[str], inputs: dict[str, Any], outputs: dict[str, Any], target: str) -> None:
    """`inputs` and `outputs` give, for each name that it is to have, the names that it may have now."""
    # Only its command line takes every format, and stops at an op that it lacks.
    sys.argv = ["tf2onnx", *flags, f"--opset={OPSET}", f"--output={target}"]
    tf2onnx.convert.main()
    model = onnx.load(target)
    _name_the_ports(model.graph, inputs, outputs)
    onnx.save(model, target)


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
