"""What is expected of a model on hardware that is not here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from slowpath.results.measurements import Engaged
from slowpath.results.wording import release_of

Support = Literal["yes", "no", "unknown"]
# The first group rules TF32 out. With the second it is allowed, and gains nothing.
Tf32Obstacle = Literal[
    "device", "type", "depthwise", "too-small", "memory-bound", "few-channels", "same-peak", "unknown"
]
# For any other rule, only a clock on the target can decide, so `fix --target` needs --keep-slower.
FIXED_ON_A_PREDICTION = ("half-precision-on-cpu", "missing-kernel")


@dataclass(frozen=True)
class Peaks:
    """A GPU's published dense peaks. `tf32_tflops` is None on one from before TF32."""

    float32_tflops: float
    tf32_tflops: float | None
    float16_tflops: float
    gbytes_per_second: float


@dataclass(frozen=True)
class Target:
    """A GPU or a class of CPU. Only a file from `env --json` gives `tensorflow` and the next three."""

    name: str
    device: Literal["cpu", "gpu"]
    title: str
    float16: Support = "unknown"  # whether it has arithmetic that makes the type faster than float32
    bfloat16: Support = "unknown"
    compute_capability: str | None = None
    peaks: Peaks | None = None
    onednn: bool | None = None
    tensorflow: str | None = None
    cudnn: str | None = None
    tf32_overridden: bool = False
    sets_amp_variable: bool = False
    caveats: tuple[str, ...] = ()
    is_phone: bool = False  # so a .tflite is timed there with benchmark_model

    @property
    def is_phone_gpu(self) -> bool:
        return self.is_phone and self.device == "gpu"

    @property
    def as_given(self) -> str:
        """One from a file is named 'title (path)'."""
        path = self.name.removeprefix(f"{self.title} (")
        return self.name if path == self.name else path.removesuffix(")")

    def support_for(self, dtype: str) -> Support:
        return self.float16 if dtype == "float16" else self.bfloat16

    def is_older_than(self, major: int) -> bool:
        """Whether it is known to be a GPU from before that compute capability."""
        return self.compute_capability is not None and release_of(self.compute_capability) < (major,)


@dataclass(frozen=True)
class MissingKernel:
    """Ops of one type that have no kernel for one `dtype` and `device`."""

    type: str
    dtype: str
    device: str
    outcome: Literal["not-registered", "fails", "runs-on-cpu", "blocks-amp"]
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Amp:
    """What Grappler's pass would do once it is turned on. `obstacle` says why it could not do anything."""

    dtype: str
    engaged: Engaged
    obstacle: str | None = None
    converted: tuple[str, ...] = ()
    flops_share: float | None = None
    casts: int = 0
    cast_items: int | None = None  # the numbers that they convert in each call
    left: dict[str, str] = field(default_factory=dict)  # each heavy op that keeps its type, and why
    turn_on: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HeavyOp:
    """One matrix product or convolution. `widths` are the channels that it reads and writes."""

    name: str
    type: str
    dtype: str | None
    flops: float | None = None
    bytes: float | None = None
    widths: tuple[int, int] | None = None
    tf32_applies: bool = False
    tf32_helps: bool | None = None
    tf32_obstacle: Tf32Obstacle | None = None


@dataclass(frozen=True)
class Prediction:
    """`tensorflow` is the version that was asked. `missing_kernels` is None where it cannot tell."""

    target: Target
    model: str
    tensorflow: str | None = None
    amp: Amp | None = None
    no_tf32: str | None = None  # why TF32 is out for every op
    ops: tuple[HeavyOp, ...] = ()
    missing_kernels: tuple[MissingKernel, ...] | None = None
