from __future__ import annotations

from slowpath.results.findings import Finding
from slowpath.results.wording import milliseconds, percent
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "input-bound"
PAGE = """\
## What it finds

A `fit()`, or a loop over a `tf.data.Dataset`, whose steps wait for their data. slowpath times the fetch of
each batch, leaving out the first of each epoch. Only `slowpath run` sees it.

## Why it is slow

While the step waits, the model is idle, and no speed switch can help.

## Fix the source

```python
data = data.map(decode, num_parallel_calls=tf.data.AUTOTUNE).cache().batch(32).prefetch(tf.data.AUTOTUNE)
```

`cache` belongs after the work that is the same in each epoch. Python code in a generator or in
`tf.py_function` runs on one thread: write it with TensorFlow ops, or give a `PyDataset` several `workers`.
"""
FEWEST_STEPS = 3
# Handing over a batch that is ready takes a fraction of this, which is still much of a tiny step.
SHORTEST_WAIT_MS = 2.0
OF_A_STEP = 0.2


def detect(evidence: Evidence) -> Diagnosis:
    diagnosis, script = Diagnosis(), evidence.script
    for loop in script.loops if script else ():
        if loop.timed_steps < FEWEST_STEPS:
            continue
        wait_ms, step_ms = (each / loop.timed_steps * 1e3 for each in (loop.waiting_seconds, loop.seconds))
        share = min(1.0, wait_ms / step_ms)
        if wait_ms < SHORTEST_WAIT_MS or share < OF_A_STEP / 2:
            continue
        message = (
            f"{loop.where} waits {milliseconds(wait_ms)} ms for data in each step of "
            f"{milliseconds(step_ms)} ms ({percent(share)}). Give map() num_parallel_calls=tf.data.AUTOTUNE, "
            "cache() what is the same in each epoch, and end with prefetch(tf.data.AUTOTUNE)."
        )
        finding = Finding(NAME, "measured", (), message, False, share, file=loop.file, line=loop.line)
        diagnosis.add(finding, share >= OF_A_STEP)
    return diagnosis


RULE = Rule(NAME, "The training step waits for its data.", PAGE, detect)
