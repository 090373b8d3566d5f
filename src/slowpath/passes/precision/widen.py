"""Every 16-bit float in a graph into float32."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from google.protobuf.message import Message

from slowpath.formats.tensorflow.bulk import Span, as_float32
from slowpath.formats.tensorflow.nodes import BFLOAT16, FLOAT, HALF, REF_OFFSET, attribute, half_bits
from slowpath.formats.tensorflow.scope import Scope, node_name, scopes_of
from slowpath.results.errors import Reason, Refusal

HALVES = (HALF, BFLOAT16)
WIDER = {
    "DataType": {code + ref: FLOAT + ref for code in HALVES for ref in (0, REF_OFFSET)},
    "FullTypeId": {209: 210, 215: 210},  # TFT_HALF and TFT_BFLOAT16 to TFT_FLOAT
}
# Ops that see a value's bits, or hold code with the type built in. They keep it, with casts around them.
# Each has its attribute for its inputs' type, its attribute for its outputs' type, and its output's name.
BIT_EXACT = {
    "Bitcast": ("T", "type", "output"),
    "DecodeRaw": (None, "out_type", "output"),
    "DecodePaddedRaw": (None, "out_type", "output"),
    "ParseTensor": (None, "out_type", "output"),
    "SerializeTensor": ("T", None, "serialized"),
    "Fingerprint": ("T", None, "fingerprint"),
    "ImmutableConst": (None, "dtype", "tensor"),
    "XlaCallModule": ("Tin", "Tout", "output"),
    "PyFunc": ("Tin", "Tout", "output"),
    "PyFuncStateless": ("Tin", "Tout", "output"),
    "EagerPyFunc": ("Tin", "Tout", "output"),
}


def widen_graph(graph_def: Any) -> bool:
    """Returns whether anything was 16-bit."""
    changed = False
    for scope in scopes_of(graph_def).values():
        pinned, idle = [], []
        for node in scope.nodes:
            if node.op in BIT_EXACT and mentions_half(node):
                pinned.append(node)
            elif widen_types(node):
                changed = True
                if node.op == "Cast" and attribute(node, "SrcT") == attribute(node, "DstT"):
                    idle.append(node)
        _casts_to_identities(scope, idle)
        for node in pinned:
            _surround_with_casts(scope, node)
        if scope.function:
            parts = [
                scope.function.signature,
                *scope.function.attr.values(),
                *scope.function.arg_attr.values(),
            ]
            changed |= sum(map(widen_types, parts)) > 0 or bool(pinned)
    return changed


def widen_types(proto: Any) -> bool:
    """Retype every type field and tensor anywhere inside a message. Returns whether any changed."""
    if proto.DESCRIPTOR.name == "TensorProto":
        return _widen_tensor(proto)
    if proto.DESCRIPTOR.name == "TensorShapeProto":
        return False
    changed = False
    for field, value in proto.ListFields():
        wider = WIDER.get(field.enum_type.name) if field.enum_type else None
        if wider and isinstance(value, int):
            changed |= value in wider
            setattr(proto, field.name, wider.get(value, value))
        elif wider and any(code in wider for code in value):
            changed = True
            value[:] = [wider.get(code, code) for code in value]
        elif field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            children = [value] if isinstance(value, Message) else value.values() if is_map else value
            changed |= sum(widen_types(child) for child in children if isinstance(child, Message)) > 0
    return changed


def _widen_tensor(tensor: Any) -> bool:
    if tensor.dtype not in HALVES:
        return False
    content = tensor.tensor_content
    if span := Span.noted_in(content):
        if span.size % 2:
            raise Refusal(Reason.DAMAGED, "A 16-bit constant in the model is damaged.")
        tensor.tensor_content = replace(span, widened_from=tensor.dtype).note
    elif content:
        tensor.tensor_content = as_float32(np.frombuffer(content, np.uint16), tensor.dtype).tobytes()
    elif len(tensor.half_val) == prod(dim.size for dim in tensor.tensor_shape.dim) > 1:
        tensor.tensor_content = as_float32(half_bits(tensor), tensor.dtype).tobytes()
    else:  # the short form, where the last value repeats, stays short
        tensor.float_val.extend(as_float32(half_bits(tensor), tensor.dtype).tolist())
    tensor.ClearField("half_val")
    tensor.dtype = FLOAT
    return True


def _types(node: Any, name: str | None) -> list[int]:
    if name is None or name not in node.attr:
        return []
    return [node.attr[name].type] if node.attr[name].type else list(node.attr[name].list.type)


def mentions_half(node: Any) -> bool:
    return any(code in HALVES for name in node.attr for code in _types(node, name))


def restores_half(graph_def: Any) -> bool:
    nodes = (node for scope in scopes_of(graph_def).values() for node in scope.nodes)
    return any(node.op.startswith("Restore") and mentions_half(node) for node in nodes)


def restored_slices(graph_def: Any) -> dict[str, list[str]]:
    """The parts of each partitioned variable, as the graph's own restore ops spell them."""
    slices: dict[str, set[str]] = {}
    for scope in scopes_of(graph_def).values():
        for node in (each for each in scope.nodes if each.op == "RestoreV2"):
            names, parts = (_strings(scope.by_name.get(node_name(edge))) for edge in node.input[1:3])
            for name, part in zip(names, parts, strict=False):
                if part:
                    slices.setdefault(name.decode(), set()).add(part.decode())
    return {name: sorted(parts) for name, parts in slices.items()}


def _strings(node: Any) -> list[bytes]:
    return list(attribute(node, "value").string_val) if node and node.op == "Const" else []


def _casts_to_identities(scope: Scope, casts: list[Any]) -> None:
    """The nodes stay, since callers may fetch them by name."""
    for node in casts:
        node.op = "Identity"
        node.attr["T"].type = FLOAT
        for key in {"SrcT", "DstT", "Truncate"} & set(node.attr):
            del node.attr[key]
    if scope.function and casts:
        scope.redirect({scope.edge(node.name, "y"): scope.edge(node.name) for node in casts}, scope.nodes)


def _surround_with_casts(scope: Scope, node: Any) -> None:
    input_types, output_types, output_name = BIT_EXACT[node.op]
    readers = list(scope.nodes)
    widened = {}
    for port, code in enumerate(_types(node, output_types)):
        if code in HALVES:
            edge = f"{node.name}:{output_name}:{port}" if scope.function else f"{node.name}:{port}"
            widened[edge] = scope.add_cast(f"{node.name}/to_float32", edge, code, FLOAT)
    scope.redirect(widened, readers)
    for index, code in enumerate(_types(node, input_types)):
        if code in HALVES:
            node.input[index] = scope.add_cast(f"{node.name}/to_16_bits", node.input[index], FLOAT, code)
