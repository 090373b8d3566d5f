"""How the work grows with the graph, and the memory that casting a large model takes.

growth.py [tflite|savedmodel|xla|memory] [BLOCK...] runs one part, on graphs of those blocks alone.
"""

import contextlib
import gc
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from growth_memory import cast_memory
from growth_models import CHAINS
from harness import row, table

import slowpath
from slowpath.backends.registry import BACKENDS
from slowpath.formats.recognise import read_model
from slowpath.measure.pool import open_pool
from slowpath.passes.base import PassContext
from slowpath.results.errors import Refusal
from slowpath.results.options import Options
from slowpath.rules import RULES

WARM_UP, SMALL, LARGE = 100, 5_000, 50_000
# Twice 992 MB is as much as one graph can hold.
MEGABYTES = {"variables": 1024, "constants": 992}


def cpu_seconds(work):
    """What earlier steps left behind is kept from the collector, so that no step pays for another."""
    gc.collect()
    gc.freeze()
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def apply(model, rewrite):
    """Every op that it offers to change, in its first form. Timing and verifying are bound by --budget."""
    with open_pool(Options(), BACKENDS, model.runtime) as pool:
        rewrite.run(model, PassContext(pool))


def steps(kind, blocks, nodes, only=None):
    with tempfile.TemporaryDirectory() as folder:
        path = CHAINS[kind]().save(Path(folder, "model"), blocks, nodes)
        seconds = {"`check --static`": cpu_seconds(partial(slowpath.check, path, static=True))[0]}
        model = read_model(path)
        graph = model.graph()
        proposers = [partial(rule.passes_for, runtime=model.runtime) for rule in RULES]
        proposers += [
            partial(rule.step_for, step, runtime=model.runtime) for rule in RULES for step in rule.steps
        ]
        seconds["Proposing rewrites"], rewrites = cpu_seconds(
            lambda: {each.name: each for propose in proposers for each in propose(graph)}
        )
        for name in (name for name in rewrites if only is None or name in only):
            with contextlib.suppress(Refusal):
                seconds[name] = cpu_seconds(partial(apply, model, rewrites[name]))[0]
    return seconds


def growth(kind, blocks):
    blocks = blocks or CHAINS[kind].BLOCKS
    those_that_apply = steps(kind, blocks, WARM_UP)
    small, large = (steps(kind, blocks, nodes, those_that_apply) for nodes in (SMALL, LARGE))
    return [
        (kind, step, f"{small[step]:.2f} s", f"{large[step]:.2f} s", f"{large[step] / small[step]:.1f}x")
        for step in small
    ]


def main():
    parts, blocks = sys.argv[1:2] or [*CHAINS, "memory"], sys.argv[2:]
    with ProcessPoolExecutor(1) as pool, tempfile.TemporaryDirectory() as folder:
        # It takes as long as all the rest, so it gets a core to itself.
        litert = pool.submit(growth, "tflite", blocks) if "tflite" in parts else None
        rows = [
            cells for kind in parts if kind in CHAINS and kind != "tflite" for cells in growth(kind, blocks)
        ]
        if "memory" in parts:
            cast_memory(Path(folder), MEGABYTES)
        rows += litert.result() if litert else []
    if rows:
        table("CPU time by graph size", "Format", "Step", f"{SMALL:,} nodes", f"{LARGE:,} nodes", "Growth")
    for cells in rows:
        row(*cells)


if __name__ == "__main__":
    main()
