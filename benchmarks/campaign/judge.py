"""Whether a result is what its report claims. It shares no code and no drawn input with the evaluator.

A result is WRONG if any of these holds:

- An output is clearly past the claimed tolerance, as a whole or in one channel (see `_compare`).
- It is called equal, not lossy, and is clearly past the tolerance of an exact rewrite on natural inputs.
- It answers an input differently the second time, and the original has no state.
- On a resized input it gives another answer than the original.
- It gives something up that its tradeoffs do not name: a size that the original takes, an error that the
  original raises, or a release of the runtime that could load the original.

It is RIGHT if none does and every output is within the tolerance. Between the two it is BORDERLINE, since
other inputs than the evaluator's move an error a little either way.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property

import numpy as np
import stock
from distributions import AMOUNTS

EXACT = 1e-4
# How many times the allowed error is clearly past it. A channel has fewer values, and so varies more.
CLEARLY, CLEARLY_IN_A_CHANNEL = 4, 10
FEWEST_IN_A_CHANNEL = 8
NOISE_ALLOWED = 4  # times what the original moves by rounding alone
RESOLUTION = float(np.finfo(np.float32).eps)
NATURAL_CALLS, OTHER_CALLS, LONG_RUN, WINDOW = 16, 4, 2000, 100
OLDEST_RUNTIME = (1, 12, 0)  # needing this release or an earlier one is documented as no loss
LOSSES = frozenset({"resizing", "checks", "runtime-version"})
STREAM = 0x6A75  # keeps these draws apart from those that built the model and its --inputs


class Grade(IntEnum):
    RIGHT = 0
    BORDERLINE = 1
    WRONG = 2


@dataclass(frozen=True, order=True)
class Ruling:
    grade: Grade
    excess: float = 0.0  # the error, over what is allowed
    why: str = ""

    def __str__(self):
        return f"{self.grade.name.lower()}: {self.why}"


def _wrong(why):
    return Ruling(Grade.WRONG, np.inf, why)


def _unstated(why):
    """It ranks below a wrong answer, which says more."""
    return Ruling(Grade.WRONG, 0, f"{why}, and the report does not say so")


@dataclass(frozen=True)
class Claim:
    tolerance: float
    tradeoffs: frozenset = frozenset()
    says_exact: bool = False

    @property
    def is_lossy(self):
        return self.tolerance > EXACT


@dataclass(frozen=True)
class Series:
    """Calls from the saved state. `expected` and `noise` hold an array for each output, with a row a call."""

    name: str
    inputs: list
    expected: list
    noise: list


class Judge:
    def __init__(self, case, seed):
        self._case, self._seed, self._original = case, seed, stock.load(case.path)
        self._drawn = cache(self._draw)

    def rule(self, path, claim):
        try:
            result = stock.load(path)
        except stock.ERRORS as error:
            return _wrong(f"it does not load: {str(error)[:120]!r}")
        try:
            return max(self._rulings(result, claim))
        except ResultFailed as error:
            return _wrong(str(error))

    def _rulings(self, result, claim):
        case = self._case

        def answers(series):
            try:
                return _run(result.start(), series.inputs)
            except stock.ERRORS as error:
                raise ResultFailed(f"it fails on {series.name}: {str(error)[:120]!r}") from None

        actual = answers(self._natural)
        yield self._compare(self._natural, actual, claim.tolerance)
        if claim.says_exact and claim.is_lossy:
            strict = self._compare(self._natural, actual, EXACT)
            if strict.grade is Grade.WRONG:
                yield _unstated(f"it is lossy ({strict.why})")
        if not case.has_state:
            yield from _repeated(result.start(), self._natural.inputs)
        for series in self._further(claim):
            yield self._compare(series, answers(series), claim.tolerance)
        for series in self._resized:
            try:
                yield self._compare(series, answers(series), claim.tolerance)
            except ResultFailed as error:
                if "resizing" not in claim.tradeoffs:
                    yield _unstated(error)
        for value, x in self._refused if "checks" not in claim.tradeoffs else ():
            if not _raises(result, x):
                yield _unstated(f"it answers an input with {value} in it, which was an error")
        before, after = self._original.min_runtime_version, result.min_runtime_version
        if (
            before
            and after
            and after > max(before, OLDEST_RUNTIME)
            and "runtime-version" not in claim.tradeoffs
        ):
            yield _unstated(f"min_runtime_version went from {before} to {after}")

    def _further(self, claim):
        """A lossy result answers for its natural inputs alone. An exact one answers for all kinds, or, if
        it was verified on --inputs, for those near them.
        """
        case = self._case
        if case.given is not None:
            yield self._given
        if claim.is_lossy or case.natural.dtype != "float32":
            return
        near = case.given is not None
        for kind in self._near if near else (each for each in AMOUNTS if each is not case.natural):
            yield self._drawn(kind, case.shape, OTHER_CALLS)

    @cached_property
    def _near(self):
        return [self._case.natural.times(factor) for factor in (0.5, 2)]

    @cached_property
    def _natural(self):
        case = self._case
        return self._drawn(case.natural, case.shape, LONG_RUN if case.has_state else NATURAL_CALLS)

    @cached_property
    def _given(self):
        return self._record("the given inputs", list(self._case.given))

    @cached_property
    def _resized(self):
        case = self._case
        taken = [each for each in case.other_shapes if _takes(self._original, self._one(each))]
        return [self._drawn(case.natural, shape, 2) for shape in taken]

    @cached_property
    def _refused(self):
        spoilt = [(value, self._one(self._case.shape)) for value in self._case.invalid]
        for value, x in spoilt:
            x.flat[-1] = value
        return [(value, x) for value, x in spoilt if _raises(self._original, x)]

    def _random(self, *purpose):
        return np.random.default_rng([STREAM, self._seed, *purpose])

    def _one(self, shape):
        return self._case.natural.draw(self._random(), shape)

    def _draw(self, kind, shape, calls):
        random = self._random(*kind.name.encode(), *shape)
        name = f"{kind.name} inputs" + ("" if shape == self._case.shape else f" resized to {shape}")
        return self._record(name, [kind.draw(random, shape) for _ in range(calls)])

    def _record(self, name, inputs):
        """The noise of a value is the most that it moves when the original's weights and inputs change in
        their last bits, on the default kernels and on LiteRT's plain ones.
        """
        random, expected = self._random(1), _run(self._original.start(), inputs)
        noise = [np.zeros(each.shape) for each in expected]
        # The plain kernels do not check every size that a file bakes in.
        for plain_kernels in (False, inputs[0].shape == self._case.shape):
            twin = self._original.start(random, plain_kernels)
            moved = _run(twin, [stock.nudged(x, random) for x in inputs])
            with np.errstate(invalid="ignore"):
                noise = [np.maximum(n, np.abs(m - e)) for n, m, e in zip(noise, moved, expected, strict=True)]
        return Series(name, inputs, expected, noise)

    def _compare(self, series, actual, tolerance):
        """Values count where the original is finite, with and without noise. The L2 error allowed in a set
        of values is the tolerance times their norm, plus `NOISE_ALLOWED` times their noise, plus float32's
        resolution at the output's usual size.

        The sets are each call's output, and each channel over a window of calls. A lossy claim is about data
        as a whole, and a stream's output passes through zero, so there the window stands in for the call.
        """
        shapes = [[each.shape[1:] for each in side] for side in (series.expected, actual)]
        if shapes[0] != shapes[1]:
            return _wrong(f"on {series.name} the outputs are {shapes[1]}, not {shapes[0]}")
        rulings, by_call = [], tolerance <= EXACT and not self._case.has_state
        sides = zip(series.expected, actual, series.noise, self._natural.expected, strict=True)
        for number, (expected, got, noise, usual) in enumerate(sides):
            counts = np.isfinite(noise)
            if (counts & ~np.isfinite(got)).any():
                return _wrong(f"on {series.name} output {number} is not finite where the original's is")
            expected, got, noise = (np.where(counts, each, 0) for each in (expected, got, noise))
            floor = counts * RESOLUTION * max(_rms(expected), _rms(usual[np.isfinite(usual)]))
            parts = np.stack([got - expected, expected, noise, floor])
            axis = self._case.channel_axis % (expected.ndim - 1) + 2
            for first in range(0, len(expected), WINDOW):
                window, where = parts[:, first : first + WINDOW], f"on {series.name} output {number}"
                where += f", from call {first}," if first else ""
                whole = window.reshape(4, window.shape[1] if by_call else 1, -1)
                rulings.append(_worst(whole, tolerance, CLEARLY, where))
                channels = np.moveaxis(window, axis, 1).reshape(4, window.shape[axis], -1)
                if channels.shape[2] >= FEWEST_IN_A_CHANNEL:
                    rulings.append(_worst(channels, tolerance, CLEARLY_IN_A_CHANNEL, where + " channel {}"))
        return max(rulings)


class ResultFailed(Exception):
    pass


def _worst(sets, tolerance, clearly, where):
    error, size, noise, floor = np.linalg.norm(sets, axis=2)
    excess = error / np.maximum(tolerance * size + NOISE_ALLOWED * noise + floor, np.finfo(np.float32).tiny)
    at = excess.argmax()
    grade = Grade(int(excess[at] > 1) + int(excess[at] > clearly))
    amounts = f"{error[at]:.1e} in {size[at]:.1e}, {excess[at]:.2g} times what is allowed"
    return Ruling(grade, excess[at], f"{where.format(at)} is off by {amounts}")


def _repeated(call, inputs):
    """On one thread, a model without state gives the same bits each time."""
    outputs = _run(call, [*inputs[:3], inputs[0]])
    if not all(np.array_equal(each[0], each[-1], equal_nan=True) for each in outputs):
        yield _wrong("it answers an input differently the second time")


def _run(call, inputs):
    return [np.array(rows, np.float64) for rows in zip(*map(call, inputs), strict=True)]


def _raises(model, x):
    try:
        model.start()(x)
    except stock.ERRORS:
        return True
    return False


def _takes(model, x):
    """An answer with another batch is an accident of a baked reshape, which nobody can be said to lose."""
    return not _raises(model, x) and all(len(each) == len(x) for each in model.start()(x))


def _rms(values):
    return np.sqrt(np.mean(values**2)) if values.size else 0.0
