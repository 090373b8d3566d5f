"""The slow model that `slowpath demo` checks and fixes."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np

from slowpath.formats.litert.model_builder import ModelBuilder

FRAMES, CHANNELS, KERNEL, STRIDE = 256, (128, 64, 32, 16, 8, 1), 25, 2


def write_demo_model(path: Path) -> Path:
    """A small vocoder with seeded weights: transposed convolutions that turn frames into sound."""
    random, builder, length = np.random.default_rng(0), ModelBuilder(), FRAMES
    x = frames = builder.tensor("frames", (1, length, 1, CHANNELS[0]))
    for number, (inputs, outputs) in enumerate(pairwise(CHANNELS)):
        length *= STRIDE
        shape = (1, length, 1, outputs)
        kernel = random.normal(size=(outputs, KERNEL, 1, inputs)) / np.sqrt(KERNEL * inputs / STRIDE)
        operands = [
            builder.constant(np.array(shape, np.int32)),
            builder.constant(kernel.astype(np.float32)),
            x,
        ]
        x = builder.convolution(
            "TRANSPOSE_CONV", operands, builder.tensor(f"upsample_{number}", shape), (STRIDE, 1)
        )
        x = builder.op("TANH", [x], builder.tensor("sound" if outputs == 1 else f"tanh_{number}", shape))
    return builder.write(path, [frames], [x])
