"""Ops and tensors, as far as one signature reaches. Calls are inlined, and each loop body appears once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from slowpath.graph.layers import Network

Array = NDArray[Any]
Shape = tuple[int | None, ...]
Pair = tuple[int, int]
HALF_TYPES = ("float16", "bfloat16")


class Kind(Enum):
    """What an op does, whatever its format calls it."""

    CONV = auto()
    DEPTHWISE_CONV = auto()
    TRANSPOSED_CONV = auto()
    CONV_GRADIENT = auto()  # for a convolution's input or its filter
    MATMUL = auto()
    CAST = auto()  # keeps the values, as far as the new type allows
    MOVE = auto()  # rearranges, selects or passes on values
    GATHER = auto()
    ONE_HOT = auto()
    SHAPE = auto()
    STACK = auto()
    CONSTANT = auto()
    CONTROL = auto()  # runs other ops of the view
    OTHER = auto()


HEAVY_KINDS = (Kind.CONV, Kind.DEPTHWISE_CONV, Kind.TRANSPOSED_CONV, Kind.CONV_GRADIENT, Kind.MATMUL)


@dataclass(frozen=True)
class Quantization:
    scale: float
    zero_point: int
    per_channel: bool


@dataclass(eq=False, repr=False)
class Tensor:
    """`shape` is None for an unknown rank, and holds None for a free size. `ref` is the format's handle."""

    name: str
    dtype: str
    shape: Shape | None
    ref: Any = None
    stored_shape: tuple[int, ...] | None = None
    quantization: Quantization | None = None
    read: Callable[[], Array] | None = None
    producer: Op | None = None
    consumers: list[Op] = field(default_factory=list)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or None in self.shape:
            return None
        return tuple(size or 0 for size in self.shape)

    @property
    def is_constant(self) -> bool:
        """Stored in the file, directly or behind an op that only unpacks it."""
        unpacked = self.producer is not None and self.producer.kind is Kind.CAST
        sources = self.producer.inputs if self.producer and unpacked else []
        return self.read is not None or (bool(sources) and all(tensor.is_constant for tensor in sources))


@dataclass(frozen=True)
class Convolution:
    """A 2-D convolution of any kind. `filter_layout` orders the letters H, W, I (in) and O (out)."""

    data: Tensor
    filter: Tensor
    filter_layout: str
    strides: Pair
    padding: str
    dilations: Pair = (1, 1)
    bias: Tensor | None = None
    activation: str | None = None
    output_shape: Tensor | None = None
    channels_first: bool = False
    explicit_padding: tuple[Pair, Pair] | None = None


@dataclass(frozen=True)
class Volume:
    """A 3-D convolution. Its filter is DHWIO; with an `output_shape` it is transposed, and DHWOI."""

    data: Tensor
    filter: Tensor
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str
    bias: Tensor | None = None
    activation: str | None = None
    output_shape: Tensor | None = None
    channels_first: bool = False


@dataclass(eq=False, repr=False)
class Op:
    """`name` is unique in the graph. Ops inlined from one function share their `ref`.

    `options` holds the op's numbers, flags and words, by its format's names in snake case. TensorFlow may
    leave out those at their defaults. `activation` is the name of one that LiteRT fused in.
    """

    name: str
    type: str
    kind: Kind
    ref: Any
    dtype: str | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    conv: Convolution | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    custom: bool = False
    compiled_in: tuple[str, ...] = ()  # the functions around it that XLA compiles, outermost first
    options: Mapping[str, Any] = field(default_factory=dict)
    volume: Volume | None = None
    stored: Any = None  # the format's own record of it, which is not to be changed
    members: tuple[Op, ...] = ()  # only for a region

    @property
    def parts(self) -> tuple[Op, ...]:
        """The ops of the graph that this stands for."""
        return self.members or (self,)

    @property
    def is_heavy(self) -> bool:
        return self.kind in HEAVY_KINDS

    def link(self) -> None:
        for tensor in self.inputs:
            tensor.consumers.append(self)
        for tensor in self.outputs:
            tensor.producer = self


@dataclass(eq=False, repr=False)
class Graph:
    signature: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    ops: list[Op]
    network: Network | None = None  # for a Keras model or a tf.function

    @classmethod
    def empty(cls) -> Graph:
        """For evidence that comes without a model."""
        return cls("", {}, {}, [])

    @cached_property
    def by_name(self) -> dict[str, Op]:
        return {op.name: op for op in self.ops}

    @property
    def heavy_ops(self) -> list[Op]:
        return [op for op in self.ops if op.is_heavy]

    @property
    def compiled_ops(self) -> list[Op]:
        return [op for op in self.ops if op.compiled_in]

    def of_kind(self, kind: Kind) -> list[Op]:
        return [op for op in self.ops if op.kind is kind]


def region(members: Iterable[Op], named_after: Op) -> Op:
    """Several ops of one scope as one, to be cut out or replaced together. The graph does not list it.

    Each member comes after those that it reads, and the last gives the output. Replacing the region removes
    the members that nothing else reads.
    """
    ops = tuple(dict.fromkeys(members))
    inner, last = {tensor for op in ops for tensor in op.outputs}, ops[-1]
    inputs = list(dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor not in inner))
    whole = Op(named_after.name, named_after.type, Kind.OTHER, last.ref, last.dtype, inputs, last.outputs)
    whole.members, whole.compiled_in = ops, last.compiled_in
    return whole


def downstream(start: Iterable[Tensor], through: Callable[[Op, Tensor], bool]) -> Iterator[Tensor]:
    """`start`, and every tensor that it reaches by way of the ops that `through` accepts."""
    pending = list(start)
    seen = set(pending)
    while pending:
        tensor = pending.pop()
        yield tensor
        for op in tensor.consumers:
            if through(op, tensor):
                fresh = [output for output in op.outputs if output not in seen]
                seen.update(fresh)
                pending.extend(fresh)


def give_unique_names(ops: Iterable[Op]) -> None:
    uses: dict[str, int] = {}
    for op in ops:
        uses[op.name] = uses.get(op.name, 0) + 1
        if uses[op.name] > 1:
            op.name += f"#{uses[op.name]}"


def is_float(dtype: str | None) -> bool:
    return dtype is not None and "float" in dtype
