"""Which of the caller's rows to use first, when there may not be time for all."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

ODD_CHANNELS = 4  # how many channels' own extremes are taken, at each end
SPREAD_EVERY = 4  # every fourth place is for an ordinary row
GOLDEN = (5**0.5 - 1) / 2  # steps of this share of a circle cover it evenly, wherever they stop


def by_need(stacks: Iterable[Any], total: int, most: int) -> list[int]:
    """Indices on the first axis: the first, the extremes of each stack, then the rest, spread evenly."""
    extremes = list(dict.fromkeys(at for stack in stacks for at in _extremes(stack[:total]) if at))
    spread = np.argsort(np.arange(total) * GOLDEN % 1)[: most + len(extremes)].tolist()
    order = [at for at in spread if at not in extremes]
    places = (at for at in range(1, total + len(extremes)) if (at + 1) % SPREAD_EVERY)
    for place, extreme in zip(places, extremes):
        order.insert(place, extreme)
    return order[:most]


def in_batches(rows: Any, batch: int) -> Any:
    """A stack of batches. The last reaches back, so that no row is left out."""
    whole = len(rows) // batch * batch
    rows = rows if whole == len(rows) else np.concatenate([rows[:whole], rows[-batch:]])
    return rows.reshape(len(rows) // batch, batch, *rows.shape[1:])


def _extremes(stack: Any) -> list[int]:
    if stack.dtype.kind not in "iuf" or not stack.size:
        return []
    values = stack.reshape(len(stack), -1, stack.shape[-1] if stack.ndim > 1 else 1)
    highs, lows = (np.nan_to_num(each.astype("float32")) for each in (values.max(1), values.min(1)))
    with np.errstate(all="ignore"):
        means, peaks = values.mean((1, 2)), np.maximum(highs.max(1), -lows.min(1))
        found = [highs.max(1).argmax(), lows.min(1).argmin(), peaks.argmin(), means.argmax(), means.argmin()]
        for ends in (highs, -lows):  # a small feature has its outliers too
            oddness = np.nan_to_num((ends - ends.mean(0)) / ends.std(0)).max(1)
            found += list(np.argsort(-oddness)[:ODD_CHANNELS])
    return [int(at) for at in found]
