from __future__ import annotations

from slowpath.results.findings import FINDING_SHARE, Finding
from slowpath.results.logs import exact_percent
from slowpath.rules.helpers.logged import logged_run
from slowpath.rules.rule import Diagnosis, Evidence, Rule
from slowpath.traces.kernel_switches import in_excerpt

NAME = "layout-conversions"
PAGE = """\
## What it finds

GPU time in kernels that only reorder a tensor between channels-first (NCHW) and channels-last (NHWC), such
as `nchwToNhwcKernel` and `SwapDimension1And2InTensor3`.

## Why it is slow

Tensor Core convolutions work best on NHWC, and cuDNN's older float32 ones on NCHW. Where the model's layout
is not the kernel's, inputs, filters and outputs are transposed around each convolution. That reads and
writes every value and computes nothing. A `tf.transpose` in the model can run the same kernels.

## Fix the source

| Case | Change |
|---|---|
| The model is channels-first, and uses TF32 or float16 | Build it with `data_format="channels_last"` |
| It runs eagerly | Put it in a `tf.function`, where transposes between layers can cancel |
| It came from ONNX or PyTorch, with a transpose around each layer | Convert it to channels-last throughout |

`jit_compile=True` lets XLA choose one layout for the whole function. Time that with `slowpath compare MODEL
--switch xla --device gpu`.
"""
USUAL_SHARE = 0.02  # healthy models convert their first and last tensors


def detect(evidence: Evidence) -> Diagnosis:
    run = logged_run(evidence)
    if not run or (share := run.kernel_share("layout")) < USUAL_SHARE:
        return Diagnosis()
    names = tuple(kernel.name for kernel in run.kernels if kernel.kind == "layout")
    message = (
        f"Reordering tensors between NCHW and NHWC takes {exact_percent(share)} of the GPU's time"
        f"{in_excerpt(run)}."
    )
    return Diagnosis().add(Finding(NAME, "log", names, message, False, share), share >= FINDING_SHARE)


RULE = Rule(NAME, "GPU time goes to transposing between NCHW and NHWC.", PAGE, detect)
