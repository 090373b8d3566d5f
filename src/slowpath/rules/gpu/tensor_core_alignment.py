from __future__ import annotations

from slowpath.graph.cost import is_depthwise
from slowpath.graph.view import HALF_TYPES
from slowpath.hardware.roofline import HALF_MULTIPLE, TF32_MULTIPLE
from slowpath.results.findings import Finding
from slowpath.results.wording import listed
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "tensor-core-alignment"
PAGE = """\
## What it finds

With `--target` a GPU that has Tensor Cores, matrix products and convolutions whose channels, inner size or
columns are not a multiple of 8. That is the figure for 16 bits; for TF32 it is 4.

## Why it is only a note

Before cuBLAS 11 and cuDNN 7.6.3, other sizes kept an op off the Tensor Cores. Since then they only cost some
efficiency, so a size is a hint and proves nothing. The three channels of a first convolution are normal.

## Fix the file

There is no rewrite. A profile from the GPU shows which kernels ran, and `slowpath check` reads one.

## Fix the source

Round widths and vocabulary sizes up, and slice off what you do not need:

```python
logits = keras.layers.Dense(30528)(x)[..., :30522]
```
"""


def detect(evidence: Evidence) -> Diagnosis:
    prediction = evidence.prediction
    if prediction is None or prediction.target.device != "gpu" or prediction.target.float16 != "yes":
        return Diagnosis()
    odd = {
        op.name: sizes
        for op in sorted(prediction.ops, key=lambda op: -(op.flops or 0))
        if op.dtype in ("float32", *HALF_TYPES)
        and not is_depthwise(evidence.graph.by_name[op.name], evidence.shapes)
        if (sizes := [width for width in op.widths or () if width % HALF_MULTIPLE])
    }
    if not odd:
        return Diagnosis()
    sizes_text = listed(dict.fromkeys(str(size) for sizes in odd.values() for size in sizes))
    for_tf32 = "" if prediction.no_tf32 else f", and of {TF32_MULTIPLE} for TF32"
    message = (
        f"Tensor Cores work best on channels in multiples of {HALF_MULTIPLE} for 16 bits{for_tf32}; "
        f"these have {sizes_text}. That is a hint, and does not show that Tensor Cores are off."
    )
    return Diagnosis(notes=[Finding(NAME, "predicted", tuple(odd), message, False)])


RULE = Rule(NAME, "Sizes that are not multiples of 8 may use Tensor Cores less well.", PAGE, detect)
