"""All of slowpath's passes for a model, through the real evaluator, chained as `tune` chains them."""

from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from cases import pick
from support.timer import timer

from slowpath.backends.registry import BACKENDS, backend_of
from slowpath.diagnose.running import running
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.policy import FIX_FOR_TARGET, TUNE
from slowpath.job import Job
from slowpath.passes.base import Choice
from slowpath.results.errors import Refusal
from slowpath.results.options import Options
from slowpath.rules import rules_of

MIXED = ("mixed_float16", "mixed_bfloat16")


@contextmanager
def evaluator_for(case):
    """Its clock finds every candidate faster, as speed is not the question."""
    inputs = None
    if case.given is not None:
        inputs = case.path.with_name("inputs.npy")
        np.save(inputs, case.given)
    # Left alone, slowpath sizes a dynamic axis by the clock, and one seed would not give one result.
    shape = case.shape if inputs is None else None
    options = Options(inputs=inputs, shape=shape, tolerance=case.tolerance, threads=1, device="cpu", runs=5)
    with running(Job.start("tune", case.path, options)) as opened:
        evaluator = Evaluator(opened.job, opened.pool, timer(lambda *_: 2.0))
        evaluator.load_original()
        yield evaluator


def attempt(evaluator, base, step, pool=None):
    """An untimed result runs in the original's process, which one for another runtime cannot."""
    is_at_home = (pool or base.recipe.pool).settings.runtime == evaluator.job.model.runtime
    return evaluator.try_pass(base, step, FIX_FOR_TARGET if is_at_home else TUNE, pool)


class Attempts:
    """Each method yields its trials, and returns the candidate to go on from."""

    def __init__(self, evaluator, random):
        self._evaluator, self._random = evaluator, random

    def __iter__(self):
        evaluator = self._evaluator
        base, home = evaluator.original, backend_of(evaluator.job.model)
        if home.cast:
            with suppress(Refusal):
                cast = home.cast(evaluator.job, evaluator.pool, pick(self._random, MIXED), False, None)
                yield from self._try(base, cast.step)
        if export := home.export(base.loaded.graph):
            base = yield from self._with_rules(base)
            base = yield from self._try(base, export)
        source = base.loaded
        for backend in BACKENDS.values():
            if backend is not home and (conversion := backend.convert_from(source.model, source.graph)):
                pool = source.pool.for_runtime(backend.name).variant(device=None, keras=None, onednn=None)
                converted = yield from self._try(base, conversion, pool)
                if converted is not base:
                    yield from self._search(converted)
        if not source.graph.network:
            yield from self._search(base)

    def _search(self, start):
        evaluator, backend = self._evaluator, backend_of(start.model)
        best = mended = yield from self._with_rules(start)
        for rule in rules_of(evaluator.job):
            for step in rule.steps:
                for each in rule.step_for(step, best.loaded.graph, best.model.runtime):
                    best = yield from self._try(best, each)
        if evaluator.job.options.tolerance is not None:
            source = best if backend.unfit_for_lossy.isdisjoint(best.recipe.step_names) else mended
            source.loaded.runner.load()  # an untimed result is unloaded once it is judged
            for step in backend.lossy_passes(source.loaded):
                yield from self._try(source, step)
        for vary in backend.settings_to_try:  # XLA and frozen weights. The others make no file to judge
            if (variation := vary(evaluator.job, best.loaded)) and variation.step:
                yield from self._try(best, variation.step)

    def _with_rules(self, current):
        for rule in rules_of(self._evaluator.job):
            base = current
            for step in [] if rule.suspects else rule.passes_for(base.loaded.graph, base.model.runtime):
                result = yield from self._try(base, step)
                current = current if result is base else result
        return current

    def _try(self, base, step, pool=None):
        def make(model, context):
            return step.make(model, replace(context, choose=self._any_form))

        trial = attempt(self._evaluator, base, replace(step, make=make), pool)
        yield trial
        return trial.kept or base

    def _any_form(self, matches, as_one_group):
        """The clock may pick any of an op's forms, so each has to be right."""
        return [Choice(each.op, pick(self._random, each.lowerings)) for each in matches if not each.refusal]
