"""What LiteRT's messages say of its delegates."""

from __future__ import annotations

import re
from dataclasses import replace

from slowpath.results.logs import Delegate
from slowpath.results.measurements import Engaged

PHRASES = (
    *("executed by the delegate", "with delegate (", "will run on the GPU", "Created TensorFlow Lite"),
    *("Failed to apply", "nodes delegated", "GPU delegate kernels"),
)
APPLIED = re.compile(
    r"(?:[Aa]pplied|Though) (\w{1,30}) delegate.{1,60}?(completely|partially|not be) executed by the delegate"
    r"(?: w/ (\d{1,9}))?"
)
REPLACED = re.compile(r"Replacing (\d{1,9})(?: out of (\d{1,9}))? node\(s\) with delegate \(([^()]{1,60})\)")
INNER_GRAPH = re.compile(r"for subgraph [1-9]")
DELEGATED = re.compile(
    r"(\w{1,40}) delegate: (\d{1,9}) nodes delegated out of (\d{1,9}) nodes(?: with (\d{1,9}) partitions)?"
)
GPU_KERNELS = re.compile(r"Created (\d{1,9}) GPU delegate kernels")
ON_GPU = re.compile(r"(?<!\d)(\d{1,9}) operations will run on the GPU, and the remaining (\d{1,9})")
CREATED = re.compile(r"Created TensorFlow Lite (?:(\w{1,30}) delegate|delegate for (\w{1,30}))")
FAILED = re.compile(r"Failed to apply (?:the default TensorFlow Lite|(\w{1,30})) delegate")
STATES: dict[str, Engaged] = {"completely": "yes", "partially": "partly", "not be": "no"}
NAMES = {
    "xnnpack": "XNNPACK",
    "gpu": "GPU",
    "metal": "GPU",
    "nnapi": "NNAPI",
    "flex": "Flex",
    "select": "Flex",
    "hexagon": "Hexagon",
    "coreml": "CoreML",
}


def delegate_in(line: str) -> Delegate | None:
    if found := APPLIED.search(line):
        return Delegate(_name(found[1]), STATES[found[2]], int(found[3]) if found[3] else None)
    if found := REPLACED.search(line):  # its count of partitions includes those left to the CPU
        if INNER_GRAPH.search(line):  # all of a loop's body is not all of the model
            return Delegate(_name(found[3]))
        return _by_nodes(_name(found[3]), int(found[1]), int(found[2]) if found[2] else None)
    if found := DELEGATED.search(line):
        partitions = int(found[4] or 0) or None
        return replace(_by_nodes(_name(found[1]), int(found[2]), int(found[3])), partitions=partitions)
    if found := GPU_KERNELS.search(line):
        return Delegate("GPU", "unknown" if int(found[1]) else "no", int(found[1]) or None)
    if found := ON_GPU.search(line):
        return _by_nodes("GPU", int(found[1]), int(found[1]) + int(found[2]))
    if found := CREATED.search(line):
        return Delegate(_name(found[1] or found[2]))
    if (found := FAILED.search(line)) and found[1]:
        return Delegate(_name(found[1]), "no")
    return None


def merged(known: Delegate, new: Delegate) -> Delegate:
    """The later word on whether it engaged stands: a delegate can claim nodes and then fail.

    Of several counts of nodes the first stands, as older releases print a subgraph's just like the model's.
    """
    counted = known if known.nodes is not None else new
    is_silent = new.engaged == "unknown" or (new.nodes is not None and counted is known)
    return replace(
        counted,
        engaged=known.engaged if is_silent else new.engaged,
        partitions=new.partitions or known.partitions,
    )


def _by_nodes(name: str, nodes: int, all_nodes: int | None) -> Delegate:
    engaged: Engaged = "unknown" if all_nodes is None else "yes" if nodes >= all_nodes else "partly"
    return Delegate(name, engaged if nodes else "no", nodes=nodes, all_nodes=all_nodes)


def _name(spelling: str) -> str:
    return next((name for part, name in NAMES.items() if part in spelling.lower()), spelling)
