from __future__ import annotations

from slowpath.graph.dataflow import compiled_with_dynamic_shapes
from slowpath.results.findings import Finding
from slowpath.results.wording import listed, milliseconds, shape_text
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "xla-recompiles"
PAGE = """\
## What it finds

A signature with a dynamic dimension that reaches a function compiled with XLA.

## Why it is slow

XLA compiles for exact shapes. Each batch size or length that it has not seen stalls that call for a whole
compilation, and the result stays in memory. A benchmark that repeats one shape never shows this, so slowpath
calls the model at a new shape and compares the first call there with the next.

## Fix the file

There is no rewrite, since the right one depends on how many shapes you serve. To see what leaving XLA would
cost at a steady shape:

```
slowpath compare MODEL --switch xla
```

## Fix the source

Pad each request up to one of a few sizes, and call each size once at start-up. In TF Serving,
`allowed_batch_sizes` does that padding for the batch. If the shapes are many, export with
`jit_compile=False`.
"""
STALL = 2.0  # a first call that many times a steady one is a compilation, not a cold cache


def detect(evidence: Evidence) -> Diagnosis:
    graph, unseen = evidence.graph, evidence.unseen_shape
    functions = compiled_with_dynamic_shapes(graph)
    if not functions:
        return Diagnosis()
    dynamic = listed(
        f"{name} {shape_text(each.shape)}" for name, each in graph.inputs.items() if each.fixed_shape is None
    )
    names = tuple(op.name for op in functions)
    if unseen is None:
        message = f"XLA compiles again for each new shape of {dynamic}. What that costs was not measured."
        return Diagnosis().add(Finding(NAME, "predicted", names, message, False), True)
    message = (
        f"XLA compiles again for each new shape of {dynamic}: the first call at one took "
        f"{milliseconds(unseen.first_ms)} ms, and the next {milliseconds(unseen.next_ms)} ms."
    )
    return Diagnosis().add(
        Finding(NAME, "measured", names, message, False), unseen.first_ms > STALL * unseen.next_ms
    )


RULE = Rule(NAME, "A compiled signature with a dynamic dimension stalls on every new shape.", PAGE, detect)
