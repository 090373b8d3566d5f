"""Does slowpath ever call a wrong model equal? Seeded models and planted errors, before a judge of its own.

Exits with 1 if a wrong result was accepted, a planted error was not caught, or a model crashed.
To see one model again: --first SEED --models 1. For planted errors: --first SEED --models 0 --planted 1.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="-1")
sys.path.extend(str(Path(__file__).resolve().parents[2] / each) for each in ("benchmarks", "tests"))

import models
import outcomes
import planted
from harness import row, table
from support.warm.warm_workers import switch_on

PATIENCE = 300  # seconds for one model
RESULTS = ("tried", "accepted", "wrong", "off as warned", "rejected", "honest")
HONEST = ("exact different", "exact unproven", "lossy different", "lossy unproven")
OTHERS = ("accepted borderline", "rejected borderline", "not made", "models with no result", "crashed")


@dataclass(frozen=True)
class Task:
    group: str  # its row in the tables
    title: str
    outcomes: Callable


def tasks(first, count, plantings):
    for seed in range(first, first + count):
        family, design = models.design_of(seed)
        yield Task(family, f"seed {seed}, {design.__name__}", partial(outcomes.of_model, seed))
    for seed in range(first, first + plantings):
        for kind in planted.ERRORS:
            yield Task(kind, f"seed {seed}, {kind}", partial(outcomes.of_planted, kind, seed))


def crash(cause):
    return outcomes.Outcome("", ("crashed",), f"CRASHED: {cause}")


def work(task, folder, pipe):
    with open(folder / "log", "w") as log:  # the runtimes print a great deal
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    tempfile.tempdir = str(folder)  # so that a crash leaves nothing behind
    try:
        for outcome in task.outcomes(folder):
            pipe.send(outcome)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        pipe.send(crash(f"{error!r:.400} at {place.filename}:{place.lineno}"))


def in_processes(todo, jobs):
    """Each task has a fork of this process: it imports nothing, and its crash or its memory ends with it."""
    context, todo, active = multiprocessing.get_context("fork"), deque(todo), {}
    while todo or active:
        while todo and len(active) < jobs:
            task, folder, (ours, theirs) = todo.popleft(), tempfile.TemporaryDirectory(), context.Pipe(False)
            process = context.Process(target=work, args=(task, Path(folder.name), theirs), daemon=True)
            process.start()
            theirs.close()
            active[ours] = task, folder, process, time.monotonic() + PATIENCE
        for pipe in wait(list(active), timeout=1):
            task, folder, process, _ = active[pipe]
            try:
                yield task, pipe.recv()
            except EOFError:
                process.join()
                if process.exitcode:
                    yield task, crash(f"its process ended with {process.exitcode}")
                folder.cleanup()
                del active[pipe]
        for _, _, process, deadline in active.values():
            if time.monotonic() > deadline:
                process.kill()


def show(title, first, tally, names, columns):
    table(title, first, *(each.capitalize() for each in columns))
    for name in names:
        row(name, *(tally[name][each] for each in columns))
    row("All", *(sum(tally[name][each] for name in names) for each in columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--planted", type=int, help="seeds for each planted error (one for 100 models)")
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    if given.jobs < 1 or given.first < 0:
        parser.error("--jobs must be at least 1, and --first at least 0")
    plantings = given.models // 100 if given.planted is None else given.planted
    todo, start = list(tasks(given.first, given.models, plantings)), time.monotonic()
    groups, steps = defaultdict(Counter), defaultdict(Counter)
    for task in todo:
        groups[task.group]["models"] += 1

    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        if sys.platform == "linux":
            switch_on(folder)
        gc.freeze()  # or each collection would copy the pages that the forks share
        for task, outcome in in_processes(todo, given.jobs):
            groups[task.group].update(outcome.counts)
            if outcome.step:
                steps[outcome.step].update(outcome.counts)
            if outcome.story:
                print(f"{task.title}: {' '.join(outcome.story.split())}", flush=True)

    show("Results by family", "Family", groups, models.FAMILIES, ("models", *RESULTS))
    show("Honest results that were rejected", "Family", groups, models.FAMILIES, HONEST)
    show("The rest", "Family", groups, models.FAMILIES, OTHERS)
    show("Results by pass", "Pass", steps, sorted(steps), RESULTS)
    show("Planted errors", "Error", groups, planted.ERRORS, ("tried", "confirmed", "caught"))
    print(f"\n{time.monotonic() - start:.0f} s with --jobs {given.jobs}.")
    missed = sum(groups[kind]["models"] - groups[kind]["caught"] for kind in planted.ERRORS)
    return int(bool(missed or any(each["wrong"] or each["crashed"] for each in groups.values())))


if __name__ == "__main__":
    sys.exit(main())
