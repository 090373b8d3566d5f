"""Runs patterns over every subgraph of a .tflite, and writes the result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from slowpath.formats.litert import editor, flatbuffer, versions
from slowpath.formats.litert.netlist import Netlist, Pattern

# Metadata that the runtime obeys, and that counts on the places of the ops or the lifetimes of the tensors.
PINS_THE_OPS = {b"model_control_dependencies", b"OfflineMemoryAllocation"}


def write_swept(source: Path, patterns: Sequence[Pattern], path: Path) -> bool:
    """False, and nothing written, if no pattern matched or the ops may not move."""
    tree, replaced = flatbuffer.parse(source), 0
    if any(entry.name in PINS_THE_OPS for entry in flatbuffer.items(tree.metadata)):
        return False
    before = versions.needed_release(tree)
    for number, subgraph in enumerate(tree.subgraphs):
        netlist = Netlist(tree, number)
        replaced += sum(netlist.sweep(pattern) for pattern in patterns)
        if netlist.unread:
            editor.drop_unread(tree, subgraph, netlist.unread)
    if not replaced:
        return False
    editor.drop_unused_codes(tree)
    if (after := versions.needed_release(tree)) > before:
        versions.declare_release(tree, after)
    flatbuffer.write(tree, path, attachments_from=source)
    return True
