from __future__ import annotations

from slowpath.graph.cost import share_of_flops
from slowpath.graph.view import Graph, Kind, Op
from slowpath.results.errors import Refusal
from slowpath.results.findings import Finding
from slowpath.results.wording import percent
from slowpath.rewrites import transposed_conv
from slowpath.rewrites.rewrite import Rewrite
from slowpath.rules.rule import FINDING_SHARE, Diagnosis, Evidence, Rule

NAME = "slow-transposed-conv"
PAGE = """\
## What it finds

Transposed convolutions (`TRANSPOSE_CONV`, `Conv2DBackpropInput`) that run at under half of what this
processor can do for their FLOPs and bytes.

## Why it is slow

Their kernels get less tuning than those of plain convolutions. A one-dimensional layer or one with few output
channels fills few vector lanes, and with a free batch size XNNPACK refuses the op altogether.

## Fix the file

```
slowpath fix MODEL -o OUT
```

With stride s, every s-th output is a plain convolution with every s-th tap. `fix` writes the op as one such
convolution with s times the channels, and a reshape. That is the same sum in another order, so only rounding
differs. Each op is timed both ways, and the faster is kept. One difference: an infinite input spreads to
a few more outputs, as it also meets the zeros that pad the new filter.

## Fix the source

Upsample with a plain convolution and a reshape (a sub-pixel layer), which can learn the same functions:

```python
x = keras.layers.Conv1D(filters * stride, kernel_size // stride + 1, padding="same")(x)
x = keras.layers.Reshape((-1, filters))(x)
```

In two dimensions, use `filters * stride**2` channels and `tf.nn.depth_to_space`.
"""
SLOW_BELOW = 0.5  # of the ceiling
WORTH_A_NOTE = 0.01


def propose(graph: Graph, runtime: str) -> list[Rewrite]:
    rewrite = transposed_conv.as_plain_convolutions(graph)
    return [rewrite] if rewrite.ops else []


def detect(evidence: Evidence) -> Diagnosis:
    ops = evidence.graph.of_kind(Kind.TRANSPOSED_CONV)
    if not ops or evidence.device == "gpu":
        return Diagnosis()
    if evidence.profile is None:
        return _predict(evidence, ops)
    slow = [
        row for row in evidence.times_of(ops) if row.of_ceiling is not None and row.of_ceiling < SLOW_BELOW
    ]
    share = sum(row.share for row in slow)
    if share < WORTH_A_NOTE:
        return Diagnosis()
    rate = sum((row.of_ceiling or 0) * row.share for row in slow) / share
    message = (
        f"These take {percent(share)} of the time, at {percent(rate)} of what this CPU can do. "
        "Plain convolutions can compute the same outputs."
    )
    fixable = any(can_rewrite(evidence.graph.by_name[row.name]) for row in slow)
    finding = Finding(NAME, "measured", tuple(row.name for row in slow), message, fixable, share)
    return Diagnosis().add(finding, share >= FINDING_SHARE)


def _predict(evidence: Evidence, ops: list[Op]) -> Diagnosis:
    share = share_of_flops(ops, evidence.graph.ops, evidence.shapes)
    weight = "" if share is None else f", and these hold {percent(share)} of the FLOPs"
    message = f"Transposed convolutions often run well below the rate of plain ones{weight}."
    finding = Finding(
        NAME, "predicted", tuple(op.name for op in ops), message, any(map(can_rewrite, ops)), share
    )
    return Diagnosis().add(finding, (share or 0) >= FINDING_SHARE)


def can_rewrite(op: Op) -> bool:
    try:
        return op.kind is Kind.TRANSPOSED_CONV and bool(transposed_conv.forms(op))
    except Refusal:
        return False


RULE = Rule(NAME, "Transposed convolutions run far below the rate of plain ones.", PAGE, detect, propose)
