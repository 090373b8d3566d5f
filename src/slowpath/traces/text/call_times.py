"""The lines in which benchmark_model gives the time of a whole call, in microseconds."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from slowpath.results.measurements import Timing
from slowpath.traces.text.numbers import NUMBER, Unreadable, ambiguous, number, readings, whole_number

VALUE = rf"({NUMBER}(?: \d{{3}}(?:[.,]\d+)?(?![\d=:-])){{0,4}})"
FIELD = re.compile(rf"\b(count|first|curr|min|max|avg|std|p95)={VALUE}")
LABELLED = re.compile(rf"(First inference|Inference \(avg\)|Inference|no stats): *{VALUE}")
RESULT = re.compile(rf"Inference \(avg\): ({NUMBER}) ms \((\d{{1,9}}) runs")
# Calls in a row are not independent, so more of them than this narrow the interval no further.
MOST_INDEPENDENT_CALLS = 16


def statistics_in(line: str) -> Timing | None:
    """From 'count=50 first=... avg=... std=...', which is 'count=1 curr=...' when all calls took as long."""
    fields = {name: text.rstrip(",.") for name, text in FIELD.findall(line)}
    if "count" not in fields or "curr" not in fields:
        return None
    calls = whole_number(fields["count"])
    if "avg" not in fields:
        if "first" in fields:
            raise Unreadable("it is cut off before its average")
        return Timing(whole_number(fields["curr"]) / 1e3, None, None, None, calls)
    least, most = (whole_number(fields.get(name, fields["curr"])) for name in ("min", "max"))
    # The extremes are whole numbers, so they settle what the comma in an average means.
    means = [value for value in readings(fields["avg"]).values() if least * 0.999 <= value <= most * 1.001]
    if not means:
        raise Unreadable(f"its average, {fields['avg']}, is not between its min and its max")
    ms = means[0] / 1e3
    p95_ms = whole_number(fields["p95"]) / 1e3 if "p95" in fields else None
    if "std" not in fields or calls < 3:
        return Timing(ms, None, None, p95_ms, calls)
    deviation_ms = max(readings(fields["std"]).values(), default=0) / 1e3
    reach = 2 * deviation_ms / math.sqrt(min(calls, MOST_INDEPENDENT_CALLS))
    return Timing(ms, max(ms - reach, least / 1e3), min(ms + reach, most / 1e3), p95_ms, calls)


def result_in(line: str) -> Timing | None:
    """From the 'Inference (avg): 1.25 ms (50 runs)' of LiteRT's newer tools, which is coarser."""
    found = RESULT.search(line)
    return Timing(number(found[1]), None, None, None, int(found[2])) if found else None


def overall_in(line: str, steady: Timing | None) -> Timing | None:
    """From 'Inference timings in us: ...'. `steady` is the line of statistics before it, which says more."""
    fields = {name: text.rstrip(",.") for name, text in LABELLED.findall(line)}
    first = fields.pop("First inference", None)
    if not fields:
        return None
    text = fields.popitem()[1]
    values = readings(text)
    first_ms = whole_number(first) / 1e3 if first else None
    is_cut = steady and line.endswith(text) and f"{steady.ms * 1e3:g}".startswith(text)
    if steady and (is_cut or any(math.isclose(us / 1e3, steady.ms, rel_tol=1e-3) for us in values.values())):
        return replace(steady, first_ms=first_ms)
    if not values:
        raise Unreadable(f"{text!r} is not a number")
    if len(set(values.values())) > 1 and "," in text:
        raise ambiguous(text)
    return Timing(next(iter(values.values())) / 1e3, None, None, None, 0, first_ms)
