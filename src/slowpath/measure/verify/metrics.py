"""The user's measures of accuracy. Each scores a result's outputs by the original's, and higher is better."""

from __future__ import annotations

import inspect
import math
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from slowpath.graph.view import Array
from slowpath.results.errors import SlowpathError
from slowpath.results.options import Options

Rows = Mapping[str, Array]  # by name, with a row for each example
OWN_FUNCTION = (
    "It gets two dictionaries of arrays, the original's outputs and the result's, with a row for each "
    "example, and returns one number that is higher for a better result."
)


@dataclass(frozen=True)
class Score:
    """`error` is the standard error of `mean`. A function of the user's shows neither it nor a `lowest`."""

    mean: float
    error: float = 0.0
    lowest: float | None = None


@dataclass(frozen=True)
class Metric:
    name: str
    score: Callable[[Rows, Rows, Rows], Score]  # of the original's outputs, the result's, and the inputs
    is_users: bool = False


class _ByName(dict[str, Array]):
    def __array__(self, *arguments: Any, **options: Any) -> Array:
        """NumPy would take a plain dictionary for one object, and its argmax for 0."""
        raise TypeError("a dictionary of outputs is no array")


def metric_of(options: Options) -> Metric | None:
    name, at_least = options.metric, options.at_least
    if name is None or at_least is None:
        return None
    if name in BUILT_IN:
        if not 0 < at_least <= 1:
            raise SlowpathError(
                f"--at-least cannot be {at_least:g} for {name}.", "Give a share, such as 0.99."
            )
        return Metric(name, partial(_of_the_worst_output, BUILT_IN[name]))
    path, _, function = name.rpartition(":")
    if not path.endswith(".py"):
        raise SlowpathError(f"There is no metric called {name!r}.", "Use cosine, top1 or FILE.py:FUNCTION.")
    if not os.path.isfile(path):
        raise SlowpathError(f"There is no file at {path}.", "Check --metric.")
    found = _guarded(path, partial(runpy.run_path, path))
    if not callable(found.get(function)):
        raise SlowpathError(f"{path} has no function called {function!r}.", OWN_FUNCTION)
    return Metric(function, partial(_by_own_function, name, found[function]), is_users=True)


def _of_the_worst_output(by_row: Callable[[Array, Array], Array], old: Rows, new: Rows, _: Rows) -> Score:
    def score(name: str) -> Score:
        before, after = old[name], new[name]
        rows = by_row(before, after) if before.dtype.kind == "f" else _flat(before == after).mean(1)
        return Score(float(rows.mean()), float(rows.std() / len(rows) ** 0.5), float(rows.min()))

    return min((score(name) for name in old if old[name].size), key=lambda each: each.mean, default=Score(0))


def _cosine(old: Array, new: Array) -> Array:
    """A single number has no direction, so such an output's rows are taken together."""
    old, new = _flat(old), _flat(new)
    if not (finite := np.isfinite(old)).all():
        old, new = np.where(finite, old, 0), np.where(finite, new, 0)
    if old.shape[1] == 1:
        old, new = old.T, new.T
    product, *squares = (
        np.einsum("ij,ij->i", *pair, dtype=np.float64) for pair in ((old, new), (old, old), (new, new))
    )
    sizes = np.sqrt(squares[0] * squares[1])
    return np.asarray(np.where((old == new).all(1), 1, product / np.where(sizes > 0, sizes, 1)))


def _top1(old: Array, new: Array) -> Array:
    """The classes are on the last axis. One value there is a probability or a logit of two classes."""
    if old.ndim > 1 and old.shape[-1] > 1:
        return np.asarray(_flat(old.argmax(-1) == new.argmax(-1)).mean(1))
    threshold = 0.5 if old.min() >= 0 and old.max() <= 1 else 0
    return np.asarray(_flat((old > threshold) == (new > threshold)).mean(1))


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)


def _by_own_function(name: str, function: Callable[..., Any], old: Rows, new: Rows, inputs: Rows) -> Score:
    def call(*sides: Any) -> float:
        parameters = inspect.signature(function).parameters
        return float(function(*sides, **({"inputs": inputs} if "inputs" in parameters else {})))

    def either_way() -> float:
        """It gets copies, as it may work in place."""
        try:
            return call(*(_ByName({key: each.copy() for key, each in side.items()}) for side in (old, new)))
        except Exception as error:
            if len(old) > 1:
                raise
            try:  # written for the arrays of a model's only output
                return call(*(each.copy() for side in (old, new) for each in side.values()))
            except Exception as other:
                raise ValueError(f"with dictionaries, {error!r}; with arrays, {other!r}") from None

    with np.errstate(all="ignore"):
        value = float(_guarded(name, either_way))
    return Score(-math.inf if math.isnan(value) else value)


def _guarded(name: str, run: Callable[[], Any]) -> Any:
    try:
        with redirect_stdout(sys.stderr):  # standard output may be for --json
            return run()
    except (Exception, SystemExit) as error:
        raise SlowpathError(f"{name} failed ({type(error).__name__}: {error}).", OWN_FUNCTION) from None


BUILT_IN = {"cosine": _cosine, "top1": _top1}
