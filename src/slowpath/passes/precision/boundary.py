"""Keeps the 16-bit inputs and outputs of a model whose inside becomes float32.

Each class notes the types before the graph is widened, and `restore` then puts casts at the edge.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from slowpath.formats.tensorflow.callables import KERAS_INTERNALS
from slowpath.formats.tensorflow.nodes import FLOAT, output_types
from slowpath.formats.tensorflow.scope import Scope, graph_port, node_name
from slowpath.passes.precision.widen import HALVES

KERAS_MODELS = ("_tf_keras_model", "_tf_keras_network", "_tf_keras_sequential")


class GraphBoundary:
    """The top-level tensors that callers feed and fetch. Their names stay as they are."""

    def __init__(
        self, graph_def: Any, op_defs: Mapping[str, Any], inputs: Iterable[str], outputs: Iterable[str]
    ) -> None:
        self._graph_def, self._op_defs = graph_def, op_defs
        nodes = {node.name: node for node in graph_def.node}
        self._fed = {(node_name(edge), graph_port(edge)) for edge in inputs}
        self._ports: dict[str, set[int]] = {}
        for name, port in self._fed | {(node_name(edge), graph_port(edge)) for edge in outputs}:
            self._ports.setdefault(name, set()).add(port)
        self._types = {name: output_types(nodes[name], op_defs) for name in sorted(self._ports)}

    def restore(self) -> None:
        scope = Scope(self._graph_def)
        for name, types in self._types.items():
            halves = {port for port, code in enumerate(types) if code in HALVES and port in self._ports[name]}
            if not halves:
                continue
            readers = list(scope.nodes)
            inner = self._narrow(scope, scope.by_name[name], types, halves)
            moves = {}
            for port, code in enumerate(types):
                edge = f"{name}:{port}"
                if (name, port) not in self._fed:
                    moves[edge] = f"{inner}:{port}"
                elif port in halves:
                    moves[edge] = scope.add_cast(f"{name}/to_float32", edge, code, FLOAT)
            scope.redirect(moves, readers)

    def _narrow(self, scope: Scope, node: Any, types: list[int], halves: set[int]) -> str:
        """Make the node's name give 16 bits again. Returns the name that now gives float32."""
        name = str(node.name)
        if node.op == "Placeholder":
            node.attr["dtype"].type = types[0]
            return name
        wide_types = output_types(node, self._op_defs)
        scope.rename(node, f"{name}/float32")
        if len(types) == 1:
            edge = scope.add(name, "Cast", [node.name], SrcT=wide_types[0], DstT=types[0])
        else:
            edges = [f"{node.name}:{port}" for port in range(len(types))]
            for port in halves:
                edges[port] = scope.add_cast(f"{name}/to_16_bits", edges[port], wide_types[port], types[port])
                wide_types[port] = types[port]
            edge = scope.add(name, "IdentityN", edges)
            edge.attr["T"].list.type.extend(wide_types)
        if "_output_shapes" in node.attr:
            edge.attr["_output_shapes"].CopyFrom(node.attr["_output_shapes"])
        return str(node.name)


class FunctionBoundary:
    """A function that tf.saved_model.load hands out. It gets a wrapper with its old types."""

    def __init__(self, meta_graph: Any, function: Any, holders: list[Any]) -> None:
        self._meta_graph, self._function, self._holders = meta_graph, function, holders
        self._specs = [copy.deepcopy(_callable(holder).function_spec) for holder in holders]
        self._saved = copy.deepcopy(meta_graph.object_graph_def.concrete_functions[function.signature.name])
        explicit = len(function.signature.input_arg) - len(self._saved.bound_inputs)
        self._inputs = [each.type for each in function.signature.input_arg[:explicit]]
        self._outputs = [each.type for each in function.signature.output_arg]

    @property
    def has_half(self) -> bool:
        return any(code in HALVES for code in self._inputs + self._outputs)

    def restore(self) -> None:
        inner = self._function.signature.name
        name = (
            inner.replace("__inference_", "__inference_io16_", 1)
            if "__inference_" in inner
            else f"io16_{inner}"
        )
        self._add_wrapper(name)
        self._meta_graph.object_graph_def.concrete_functions[name].CopyFrom(self._saved)
        for holder, spec in zip(self._holders, self._specs, strict=True):
            if _callable(holder).HasField("function_spec"):
                _callable(holder).function_spec.CopyFrom(spec)
            if holder.HasField("function"):
                listed = holder.function.concrete_functions
                listed[:] = [name if each == inner else each for each in listed]
            else:
                holder.bare_concrete_function.concrete_function_name = name

    def _add_wrapper(self, name: str) -> None:
        inner, wrapper = self._function, self._meta_graph.graph_def.library.function.add()
        wrapper.signature.CopyFrom(inner.signature)
        wrapper.signature.name = name
        wrapper.signature.ClearField("control_output")
        wrapper.resource_arg_unique_id.update(inner.resource_arg_unique_id)
        for index, attributes in inner.arg_attr.items():
            wrapper.arg_attr[index].CopyFrom(attributes)
        if "_input_shapes" in inner.attr:
            wrapper.attr["_input_shapes"].CopyFrom(inner.attr["_input_shapes"])

        scope, edges = Scope(wrapper), [each.name for each in inner.signature.input_arg]
        for index, code in enumerate(self._inputs):
            if code in HALVES:
                wrapper.signature.input_arg[index].type = code
                edges[index] = scope.add_cast("to_float32", edges[index], code, FLOAT)
        call = scope.add(
            "call", "StatefulPartitionedCall" if inner.signature.is_stateful else "PartitionedCall", edges
        )
        call.attr["f"].func.name = inner.signature.name
        call.attr["Tin"].list.SetInParent()
        call.attr["Tin"].list.type.extend(each.type for each in inner.signature.input_arg)
        call.attr["Tout"].list.SetInParent()
        call.attr["Tout"].list.type.extend(each.type for each in inner.signature.output_arg)
        wrapper.signature.control_output.append(call.name)
        wrapper.control_ret[call.name] = call.name

        inner_nodes = Scope(inner).by_name
        for index, (result, code) in enumerate(zip(wrapper.signature.output_arg, self._outputs, strict=True)):
            edge = f"{call.name}:output:{index}"
            if code in HALVES:
                edge, result.type = scope.add_cast("to_16_bits", edge, FLOAT, code), code
            # TensorFlow 2.3 inlines a stateful call, as freezing needs, only if a control edge leaves it.
            returned = scope.add("result", "Identity", [edge, f"^{call.name}"], T=result.type)
            wrapper.ret[result.name] = scope.edge(returned.name)
            source = inner_nodes.get(node_name(inner.ret[result.name]))
            shape = call.attr["_output_shapes"].list.shape.add(unknown_rank=True)
            if source is not None and source.op == "Identity" and "_output_shapes" in source.attr:
                shape.CopyFrom(source.attr["_output_shapes"].list.shape[0])


def _callable(holder: Any) -> Any:
    return holder.function if holder.HasField("function") else holder.bare_concrete_function


def exposed_functions(meta_graph: Any) -> list[FunctionBoundary]:
    """Those with a 16-bit input or output, on the root and on models, but not on their layers."""
    objects = meta_graph.object_graph_def.nodes
    holders: dict[str, list[Any]] = {}
    pending, seen = [0] if objects else [], {0}
    while pending:
        at = pending.pop()
        node = objects[at]
        for name in [*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name]:
            holders.setdefault(name, []).append(node)
        is_keras = node.user_object.identifier.startswith("_tf_keras")
        if is_keras and at and node.user_object.identifier not in KERAS_MODELS:
            continue
        for child in node.children:
            is_inner_layer = is_keras and objects[child.node_id].user_object.identifier.startswith(
                "_tf_keras"
            )
            if (
                child.node_id not in seen
                and not is_inner_layer
                and not child.local_name.startswith(KERAS_INTERNALS)
            ):
                seen.add(child.node_id)
                pending.append(child.node_id)
    found = [
        FunctionBoundary(meta_graph, function, holders[function.signature.name])
        for function in meta_graph.graph_def.library.function
        if function.signature.name in holders
    ]
    return [each for each in found if each.has_half]
