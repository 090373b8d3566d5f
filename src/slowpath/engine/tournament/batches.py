"""A model that is tuned at a larger batch is often called with one example too."""

from __future__ import annotations

from dataclasses import replace

from slowpath.engine.evaluator import Evaluator
from slowpath.engine.policy import HEAT
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.runner import Call
from slowpath.measure.verify.accuracy import FAR_OFF
from slowpath.measure.verify.outputs import distance, is_amount
from slowpath.results.errors import Rejected
from slowpath.results.measurements import Outputs, Speedup


def calls_in_use(workload: Workload) -> list[Call]:
    """The timed call, and then its first example, if it has several."""
    return [workload.call, *([workload.rows(slice(1))] if (workload.dynamic_batch or 1) > 1 else [])]


def at_batch_1(
    evaluator: Evaluator, result: LoadedModel, verdict: Outputs
) -> tuple[Speedup | None, str | None]:
    """Its gain over the original, or else what is wrong with it. Neither if there is no such call."""
    original = evaluator.original.loaded
    _, *single = calls_in_use(original.workload)
    try:
        expected = original.runner.replay(single) if single else []
    except Rejected:
        expected = []
    if not expected:
        return None, None
    ports = PortMap.of(original.graph, result.graph, with_outputs=True)
    calls = [single[0], ports.for_second(single[0])]
    try:
        actual = ports.from_second(result.runner.replay(calls[1:])[0])
    except Rejected as error:
        return None, f"At batch 1 it fails, where the original does not: {error.cause}."
    # A build for another shape that is wrong is far off. `verdict` has settled the finer points.
    usual = max(verdict.tolerance, verdict.error or 0)
    allowed = min(10 * usual, max(2 * usual, FAR_OFF))
    for name, old in ports.from_first(expected[0]).items():
        if old.shape != actual[name].shape:
            return None, f"At batch 1, output {name} has another shape than the original's."
        is_judged = is_amount(old) or not verdict.lossy
        if is_judged and not (error_seen := distance(old, actual[name])) <= allowed:
            return None, f"At batch 1, output {name} is off by {error_seen:.1e}."
    sides = [
        LoadedModel(each.runner, replace(each.workload, call=call))
        for each, call in zip((original, result), calls, strict=True)
    ]
    return evaluator.time(sides, HEAT)[0], None
