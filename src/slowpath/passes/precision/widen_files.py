"""SavedModels and frozen graphs with every 16-bit float as float32, checkpoint and metadata too."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from slowpath.formats.model import GetWorker, Model
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.frozen import FrozenGraph
from slowpath.formats.tensorflow.nodes import output_types
from slowpath.formats.tensorflow.proto_files import read_proto, write_proto
from slowpath.formats.tensorflow.protos import message
from slowpath.formats.tensorflow.saved_model import (
    FINGERPRINT,
    KERAS_METADATA,
    MISREAD_BY_TENSORFLOW,
    VARIABLES,
    SavedModel,
    inline_keras_metadata,
    op_defs_of,
    signature_infos,
)
from slowpath.passes.precision import boundary, widen
from slowpath.passes.precision.keras_policies import FROM_16_BITS, retyped


def widen_saved_model(keep_io: bool, model: SavedModel, path: Path, get_worker: GetWorker) -> Model | None:
    proto = model.read_proto(hollow=True)
    has_half_checkpoint = any(widen.restores_half(each.graph_def) for each in proto.meta_graphs)
    if not any([_widen_meta_graph(each, keep_io) for each in proto.meta_graphs]):  # noqa: C419 - all must run
        return None
    model.link_files(path, skip=[FINGERPRINT, KERAS_METADATA, *([VARIABLES] * has_half_checkpoint)])
    write_proto(proto, path / model.proto_path.name.lower(), model.as_text, hollow_of=model.proto_path)
    if (model.path / KERAS_METADATA).is_file():
        metadata = read_proto("SavedMetadata", model.path / KERAS_METADATA, as_text=False)
        _widen_keras_metadata(metadata.nodes)
        write_proto(metadata, path / KERAS_METADATA, as_text=False)
    if has_half_checkpoint:
        stored = model.path.absolute()
        if MISREAD_BY_TENSORFLOW.search(str(stored)):
            stored = path.with_name(f"{path.name}-source")
            model.link_files(stored, skip=())
        source, target = (str(root.absolute() / VARIABLES / VARIABLES) for root in (stored, path))
        (path / VARIABLES).mkdir()
        get_worker().task(
            "widen_checkpoint",
            "converting the variables",
            source=source,
            target=target,
            slices=widen.restored_slices(model.graph_def),
        )
    return read_model(path)


def widen_frozen_graph(keep_io: bool, model: FrozenGraph, path: Path, get_worker: GetWorker) -> Model | None:
    graph_def = read_proto("GraphDef", model.path, model.as_text, hollow=True)
    inputs = [f"{node.name}:0" for node in graph_def.node if node.op.startswith("Placeholder")]
    outputs: list[str] = []
    op_defs = {}
    suspects = [node for node in model.ends if widen.mentions_half(node)] if keep_io else []
    if suspects:  # a guess at an op's outputs could drop one, so ask for the definitions
        found = get_worker().task("op_defs", "listing ops", names=[node.op for node in suspects])
        op_defs = {name: message("OpDef").FromString(bytes.fromhex(data)) for name, data in found.items()}
        outputs = [f"{node.name}:{at}" for node in suspects for at in range(len(output_types(node, op_defs)))]
    kept = boundary.GraphBoundary(graph_def, op_defs, inputs if keep_io else [], outputs)
    if not widen.widen_graph(graph_def):
        return None
    kept.restore()
    write_proto(graph_def, path, model.as_text, hollow_of=model.path)
    return read_model(path)


def _widen_meta_graph(meta_graph: Any, keep_io: bool) -> bool:
    inputs, outputs = (
        [info.name for info in signature_infos(meta_graph, side) if keep_io] for side in ("inputs", "outputs")
    )
    graph_edge = boundary.GraphBoundary(meta_graph.graph_def, op_defs_of(meta_graph), inputs, outputs)
    function_edges = boundary.exposed_functions(meta_graph) if keep_io else []
    if not widen.widen_graph(meta_graph.graph_def):
        return False
    if meta_graph.HasField("object_graph_def"):
        widen.widen_types(meta_graph.object_graph_def)
        _widen_keras_metadata(inline_keras_metadata(meta_graph))
    if not keep_io:
        for signature in meta_graph.signature_def.values():
            widen.widen_types(signature)
    graph_edge.restore()
    for function_edge in function_edges:
        function_edge.restore()
    return True


def _widen_keras_metadata(holders: Iterable[Any]) -> None:
    """Keras 2 would bring 16 bits back from this JSON. Inputs widen too: op layers cannot mix two types."""
    for holder in holders:
        try:
            original = json.loads(holder.metadata)
        except ValueError:
            continue  # Keras could not read it either
        widened = retyped(original, FROM_16_BITS)
        if widened != original:
            holder.metadata = json.dumps(widened)
