"""What every format offers to the rest of slowpath."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from slowpath.graph.mutable import Lowering, MutableGraph
from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Array, Graph, Op, Tensor
from slowpath.processes.worker import Worker
from slowpath.results.errors import Reason, Refusal, SlowpathError
from slowpath.results.findings import Tradeoff
from slowpath.results.options import Options, PathLike
from slowpath.results.wording import listed

# Hands over a running worker, for the few edits that only the runtime can make.
GetWorker = Callable[[], Worker]
Ranges = dict[Tensor, Array]  # a row of lows and one of highs, along the tensor's last axis
T = TypeVar("T")


@dataclass(frozen=True)
class OpModel:
    """One op as a model of its own. `fixed` holds the inputs that must not be random."""

    model: Model
    fixed: dict[str, Array]


class Model(ABC):
    """A model file, read and never changed. Edits are written to a new path, in the same format."""

    format: str
    runtime: str
    suffix = ""  # what a file of this format is called
    saved_by: str | None = None
    keras: int | None = None  # the major version of Keras that loads it
    keras_version: str | None = None  # the release that saved it
    host: Worker | None = None  # for a live model, the one worker that can run it
    remarks: tuple[str, ...] = ()  # how it was found or called, where that was not plain
    has_fixed_types = True  # False where the types of inputs and outputs follow those of the layers
    maps_constants = False  # run a graph with its large constants mapped from files, to save memory

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored_in = path  # what no output may replace: the archive, for a model that came out of one
        self._graphs: dict[str, Graph] = {}

    @property
    @abstractmethod
    def signatures(self) -> list[str]: ...

    def graph(self, signature: str | None = None) -> Graph:
        names = self.signatures
        if not names:
            raise SlowpathError(
                f"{self.path} has no signature and no function of plain tensors, so nothing can be called.",
                "Save it again with tf.saved_model.save(model, path, signatures=...).",
            )
        if signature is None:
            signature = "serving_default" if "serving_default" in names else names[0]
        if signature not in names:
            raise SlowpathError(
                f"{self.path} has no signature called {signature!r}.", f"It has {listed(names, most=10)}."
            )
        if signature not in self._graphs:
            self._graphs[signature] = self._read_graph(signature)
        return self._graphs[signature]

    @property
    def ops(self) -> list[Op]:
        """Those of all signatures, each once."""
        return list({op.ref: op for name in self.signatures for op in self.graph(name).ops}.values())

    def graph_like(self, other: Graph) -> Graph:
        """A converted file has one signature, whatever the original called it."""
        return self.graph(other.signature if other.signature in self.signatures else None)

    def pick(self, by_class: Mapping[type, T]) -> T | None:
        """The first entry that is for this kind of model."""
        return next((each for kind, each in by_class.items() if isinstance(self, kind)), None)

    @abstractmethod
    def _read_graph(self, signature: str) -> Graph: ...

    @property
    @abstractmethod
    def has_state(self) -> bool:
        """Whether one call can change the answer to the next."""

    @property
    def reloads_to_reset(self) -> bool:
        """Whether it is loaded again to answer as at first, if its worker cannot restore it."""
        return self.has_state

    @property
    def needed_release(self) -> tuple[int, ...]:
        """The first release of its runtime that runs it, in a format that tells."""
        return ()

    @property
    def side_effects(self) -> list[str]:
        """The types of the ops that would write files or call Python if the model ran."""
        return []

    @property
    def graph_bytes(self) -> int:
        """The size of a binary TensorFlow graph, whose constants the runtime copies many times over."""
        return 0

    def with_options(self, options: Options) -> Model:
        """As the user asked for it to be run."""
        if options.train:
            raise SlowpathError(
                f"--train needs a Keras model, and {self.path} has no training step.",
                "Give a .keras or .h5 file, or a live model from Python.",
            )
        return self

    def used_like(self, other: Model) -> Model:
        """With the other's batch and labels, for a format that is traced with them."""
        return self

    def require_output(self, path: PathLike | None) -> None:
        """Raises if a rewritten copy cannot go to `path`."""
        if path is None:
            raise SlowpathError("There is nowhere to write the result.", "Give `output`.")

    @property
    def with_ops(self) -> Model:
        """The model that holds its graph's ops, which for an opened Keras model is the trace."""
        return self

    def opened(self, get_worker: GetWorker, spare_path: Path) -> Model:
        """With the graph that will run, for a format whose ops only its runtime knows."""
        return self

    def called_with_xla(self, is_on: bool) -> Model | None:
        """None unless XLA is a setting of the caller's, and not a part of the file."""
        return None

    def signature_function(self, graph: Graph) -> str | None:
        """The one function that its signature calls, which can be marked for XLA."""
        return None

    def lost_from(self, original: Model) -> str | None:
        """What a rewrite should have kept and did not, other than the outputs."""
        return None

    @abstractmethod
    def source(self, spare_path: Path) -> dict[str, Any]:
        """What a worker needs to load the model. A format may write a runnable form to `spare_path`."""

    def edit(self, path: Path, change: Callable[[MutableGraph], object]) -> tuple[Tradeoff, ...]:
        """Write the model with the changes of one transaction. Returns what the result gives up."""
        raise Refusal(Reason.FORMAT, f"The ops of a {self.format} model cannot be rewritten.")

    def write_replaced(self, lowerings: Mapping[Op, Lowering], path: Path) -> tuple[Tradeoff, ...]:
        return self.edit(path, lambda graph: graph.replace_all(lowerings))

    def calibrate(
        self, graph: Graph, calls: Sequence[dict[str, Array]], worker: Worker, path: Path
    ) -> Ranges:
        """What its float tensors hold in these calls. `path` is for scratch."""
        raise Refusal(Reason.FORMAT, f"A {self.format} model cannot be quantized.")

    def survey(
        self, graph: Graph, calls: Sequence[dict[str, Array]], worker: Worker, path: Path, seconds: float
    ) -> dict[Tensor, list[float]]:
        """The worker's `magnitudes` of its float and quantized tensors, in the calls that fit in the time."""
        raise Refusal(Reason.FORMAT, f"The tensors of a {self.format} model cannot be watched.")

    def in_float(self, path: Path) -> Model:
        """A copy with no quantized tensor, the inputs and outputs included."""
        raise Refusal(Reason.FORMAT, f"A {self.format} model cannot be dequantized.")

    def renew_fingerprint(self, rewritten: Path, get_worker: GetWorker) -> bool:
        """Give a rewritten model an identity of its own, if this one has one. False if that failed."""
        return True

    def isolate(self, op: Op, shapes: Shapes, path: Path, lowering: Lowering | None = None) -> OpModel:
        """Write `op` alone, or what replaces it, at the given shapes. Raises Refusal if it cannot."""
        raise Refusal(Reason.FORMAT, f"The ops of a {self.format} model do not run in isolation.")


def shape_or_refuse(tensor: Tensor, shapes: Shapes) -> Sizes:
    sizes = shapes.of(tensor)
    if sizes is None:
        raise Refusal(Reason.DYNAMIC, "Its shapes are only known at run time.")
    return sizes


def fixed_value(op: Op, tensor: Tensor, shapes: Shapes) -> Array | None:
    """The value that an input of an isolated op must have, when a random one would be invalid."""
    convs = (
        (part.conv or part.conv3d for part in op.parts) if tensor.dtype == "int32" and not tensor.read else ()
    )
    if (op.conv and tensor is op.conv.output_shape) or any(
        each and tensor is each.output_shape for each in convs
    ):
        return np.array(shape_or_refuse(op.outputs[0], shapes), dtype=np.int32)
    return None
