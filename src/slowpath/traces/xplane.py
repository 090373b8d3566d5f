"""The op events in a TensorFlow profiler capture (xplane.pb), those inside XLA included."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from slowpath.formats.tensorflow.protos import message
from slowpath.traces.filter_gradients import nameless_convolution

HOST, GPU = "/host:CPU", "/device:GPU"
STREAM = "Stream #"  # a GPU's other lines repeat the same time by op and by step
OP_EVENT = re.compile(r"([^\s:]+):(_*[A-Z]\w*)")
HEAVY_INSTRUCTIONS = ("convolution", "dot")


@dataclass
class OpEvent:
    """`ms` leaves out the op events nested in this one."""

    name: str
    type: str
    ms: float
    under_xla: bool = False


@dataclass(frozen=True)
class Launch:
    """One run of a GPU kernel. `origin` is the name and type of the op that launched it."""

    kernel: str
    ms: float
    origin: tuple[str, str] | None
    under_xla: bool


def parse_xplane(content: bytes) -> Any:
    return message("XSpace").FromString(content)


def launches_in(space: Any) -> list[Launch]:
    # XLA names its kernels after their instructions, which is all that is left inside a CUDA graph.
    origins = {(module, name.replace(".", "_")): origin for (module, name), origin in _xla_origins(space)}
    launches = []
    for plane in (each for each in space.planes if each.name.startswith(GPU)):
        texts = _names(plane.stat_metadata)
        for event in (each for line in plane.lines if line.name.startswith(STREAM) for each in line.events):
            stats = {
                texts.get(each.metadata_id): each.str_value or texts.get(each.ref_value, "")
                for each in event.stats
            }
            kernel, module = plane.event_metadata[event.metadata_id].name, stats.get("hlo_module", "")
            origin = origins.get((module, stats.get("hlo_op", "").replace(".", "_"))) or origins.get(
                (module, kernel)
            )
            is_compiled = bool(module or stats.get("hlo_op"))
            if not is_compiled and (match := OP_EVENT.fullmatch(stats.get("tf_op", ""))):
                origin = match[1], match[2]
            launches.append(Launch(kernel, max(0, event.duration_ps) / 1e9, origin, is_compiled))
    return launches


def op_events(space: Any) -> list[OpEvent]:
    origins = dict(_xla_origins(space))
    planes = [plane for plane in space.planes if plane.name.startswith(HOST)]
    return [event for plane in planes for event in _plane_events(plane, origins)]


def host_events(space: Any) -> Iterator[tuple[str, float]]:
    """The name and the milliseconds of everything that the host did, ops or not."""
    return _named_times(space, HOST, "")


def kernel_events(space: Any) -> Iterator[tuple[str, float]]:
    return _named_times(space, GPU, STREAM)


def _names(metadata: Any) -> dict[int, str]:
    return {number: each.name for number, each in metadata.items()}


def _named_times(space: Any, plane_name: str, line_name: str) -> Iterator[tuple[str, float]]:
    for plane in space.planes:
        names = _names(plane.event_metadata)
        for line in plane.lines:
            if plane.name.startswith(plane_name) and line.name.startswith(line_name):
                for event in line.events:
                    yield names.get(event.metadata_id, ""), max(0, event.duration_ps) / 1e9


def _plane_events(plane: Any, origins: dict[tuple[str, str], tuple[str, str]]) -> Iterator[OpEvent]:
    names = _names(plane.event_metadata)
    texts = _names(plane.stat_metadata)
    for line in plane.lines:
        enclosing: list[tuple[int, OpEvent]] = []
        found = []
        for stored in sorted(line.events, key=lambda each: (each.offset_ps, -each.duration_ps)):
            name, ms = names.get(stored.metadata_id, ""), stored.duration_ps / 1e9
            if match := OP_EVENT.fullmatch(name):
                event = OpEvent(match[1], match[2], ms)
            elif origins and (origin := origins.get((_module_of(stored, texts), name))):
                event = OpEvent(*origin, ms, under_xla=True)
            else:
                continue
            while enclosing and enclosing[-1][0] <= stored.offset_ps:
                enclosing.pop()
            if enclosing:
                enclosing[-1][1].ms = max(0.0, enclosing[-1][1].ms - ms)
            enclosing.append((stored.offset_ps + stored.duration_ps, event))
            found.append(event)
        yield from found


def _module_of(event: Any, texts: dict[int, str]) -> str:
    for stat in event.stats:
        if texts.get(stat.metadata_id) == "hlo_module":
            return str(stat.str_value or texts.get(stat.ref_value, ""))
    return ""


def _xla_origins(space: Any) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """From (module, instruction) to the name and type of the user's op that it was compiled from."""
    for plane in space.planes:
        for described in plane.event_metadata.values():
            for stat in described.stats:
                if plane.stat_metadata[stat.metadata_id].name != "Hlo Proto":
                    continue
                module = message("HloProto").FromString(stat.bytes_value).hlo_module
                computations = {each.id: each for each in module.computations}
                for computation in module.computations:
                    for instruction in computation.instructions:
                        sized = nameless_convolution(instruction, computation.instructions, computations)
                        origin = (sized, "XLA convolution") if sized else _origin(instruction, computations)
                        yield (module.name, instruction.name), origin


def _origin(instruction: Any, computations: dict[int, Any]) -> tuple[str, str]:
    """A fusion is blamed on the heaviest thing in it, not on the activation that it ends with."""
    called = instruction.called_computation_ids if instruction.opcode == "fusion" else []
    fused = [inner for at in called if at in computations for inner in computations[at].instructions]
    heavy = [inner for inner in fused if inner.opcode in HEAVY_INSTRUCTIONS]
    for candidate in [*heavy, instruction, *reversed(fused)]:
        if candidate.metadata.op_type and not candidate.metadata.op_type.startswith(("XLA_", "_")):
            return candidate.metadata.op_name, candidate.metadata.op_type
    return instruction.name, f"XLA {instruction.opcode}"
