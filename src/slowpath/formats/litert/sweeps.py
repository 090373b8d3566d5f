"""Runs patterns over every subgraph of a .tflite, and writes the result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from slowpath.formats.litert import editor, flatbuffer, versions
from slowpath.formats.litert.netlist import Netlist, Pattern


def write_swept(source: Path, patterns: Sequence[Pattern], path: Path) -> bool:
    """False, and nothing written, if no pattern matched."""
    tree, replaced = flatbuffer.parse(source), 0
    editor.require_movable_ops(tree)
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
