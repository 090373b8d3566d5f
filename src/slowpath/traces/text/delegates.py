"""What LiteRT's messages say of its delegates."""

from __future__ import annotations

import re
from dataclasses import replace

from slowpath.results.logs import ACCELERATORS, GPU, NNAPI, Delegate, RefusedOp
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
ON_GPU = re.compile(
    r"(?:First )?(?:(?<!\d)(\d{1,9})|No) op(?:eration)?s will run on the GPU(?: \([^()]{1,60}\))?, "
    r"and (?:the remaining|all) (\d{1,9})"
)
CREATED = re.compile(r"Created TensorFlow Lite (?:(\w{1,30}) delegate|delegate for (\w{1,30}))")
FAILED = re.compile(r"Failed to apply (?:the default TensorFlow Lite|(\w{1,30})) delegate")
STATES: dict[str, Engaged] = {"completely": "yes", "partially": "partly", "not be": "no"}
NAMES = {
    "xnnpack": "XNNPACK",
    **dict.fromkeys(("gpu", "metal", "litert_cl", "litert_opengl", "litert_vulkan", "ml_drift"), GPU),
    "nnapi": NNAPI,
    "flex": "Flex",
    "select": "Flex",
    "hexagon": "Hexagon",
    "coreml": "CoreML",
}
DYNAMIC = "the model has tensors of dynamic size, and the delegate needs fixed shapes"
MOST_REFUSALS = 200


def delegate_in(line: str) -> Delegate | None:
    if found := APPLIED.search(line):
        return Delegate(name_of(found[1]), STATES[found[2]], int(found[3]) if found[3] else None)
    if found := REPLACED.search(line):  # its count of partitions includes those left to the CPU
        if INNER_GRAPH.search(line):  # all of a loop's body is not all of the model
            return Delegate(name_of(found[3]))
        return by_nodes(name_of(found[3]), int(found[1]), int(found[2]) if found[2] else None)
    if found := DELEGATED.search(line):
        partitions = int(found[4] or 0) or None
        return replace(by_nodes(name_of(found[1]), int(found[2]), int(found[3])), partitions=partitions)
    if found := GPU_KERNELS.search(line):
        return Delegate(GPU, "unknown" if int(found[1]) else "no", int(found[1]) or None)
    if found := ON_GPU.search(line):
        return by_nodes(GPU, int(found[1] or 0), int(found[1] or 0) + int(found[2]))
    if found := CREATED.search(line):
        return Delegate(name_of(found[1] or found[2]))
    if (found := FAILED.search(line)) and found[1]:
        name = name_of(found[1])
        return Delegate(name, "no", failure="" if name in ACCELERATORS else None)
    return None


def merged(known: Delegate, new: Delegate) -> Delegate:
    """The later word on whether it engaged stands: a delegate can claim nodes and then fail.

    Of several counts of nodes the first stands, as older releases print a subgraph's just like the model's.
    """
    counted = known if known.nodes is not None else new
    is_silent = new.engaged == "unknown" or (new.nodes is not None and counted is known)
    failure, refusals = _cause(known.failure, new.failure), known.refusals
    if new.refusals and len(refusals) < MOST_REFUSALS:
        refusals = tuple(dict.fromkeys((*refusals, *new.refusals)))
    return replace(
        counted,
        engaged="no" if failure is not None else known.engaged if is_silent else new.engaged,
        partitions=new.partitions or known.partitions,
        refusals=refusals,
        failure=failure,
        opengl_fallback=_cause(known.opengl_fallback, new.opengl_fallback),
    )


def is_of_another_model(known: Delegate, new: Delegate) -> bool:
    """An app's log has no line between one model and the next."""
    if new.name not in ACCELERATORS or new.all_nodes is None:
        return False
    if known.all_nodes is None:
        return known.failure == DYNAMIC  # which comes before any count
    return known.all_nodes != new.all_nodes


def _cause(known: str | None, new: str | None) -> str | None:
    """The last one that is given, as what follows a failure only says that there was one."""
    return new or (new if known is None else known)


def by_nodes(name: str, nodes: int, all_nodes: int | None, refusals: tuple[RefusedOp, ...] = ()) -> Delegate:
    engaged: Engaged = "unknown" if all_nodes is None else "yes" if nodes >= all_nodes else "partly"
    return Delegate(name, engaged if nodes else "no", nodes=nodes, all_nodes=all_nodes, refusals=refusals)


def name_of(spelling: str) -> str:
    return next((name for part, name in NAMES.items() if part in spelling.lower()), spelling)
