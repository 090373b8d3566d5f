"""Data as people pass it to Keras, into a few batches of named arrays."""

from __future__ import annotations

import itertools
from typing import Any, Mapping

import numpy as np
import tensorflow as tf

from ..selection import by_need
from .facts import input_shape_of
from .library import dtype_name, symbolic_inputs

FEWEST_BATCHES, MOST_BATCHES, MOST_BYTES = 3, 256, 2**27


def is_stream(x: Any) -> bool:
    """A Dataset, a generator, or Keras's Sequence."""
    return isinstance(x, tf.data.Dataset) or hasattr(x, "__next__") or hasattr(x, "on_epoch_end")


def some_batches(x: Any, y: Any, rows: int) -> tuple[list[tuple[Any, Any]], int | None]:
    """Pairs of inputs and labels, in the order to use them, and the rows that there are in all."""
    if is_stream(x):
        return _first_batches(x), None
    x, y = _as_arrays(x), _as_arrays(y)
    total = len(tf.nest.flatten(x)[0])
    size = sum(each.nbytes for each in tf.nest.flatten(_rows(x, slice(rows))))
    most = min(max(MOST_BYTES // max(size, 1), FEWEST_BATCHES), MOST_BATCHES)
    in_memory = [each for each in tf.nest.flatten(x) if isinstance(each, np.ndarray)]
    batches = dict.fromkeys(at // rows for at in by_need(in_memory, total, 4 * most * rows))
    starts = [min(at * rows, max(total - rows, 0)) for at in batches][:most]
    return [(_rows(x, slice(at, at + rows)), _rows(y, slice(at, at + rows))) for at in starts], total


def _first_batches(x: Any) -> list[tuple[Any, Any]]:
    """A stream keeps its own batch size. It may be endless, and reading it uses it up."""
    is_indexed = hasattr(x, "on_epoch_end")
    items = (x[at] for at in range(len(x))) if is_indexed else iter(x)
    pairs = []
    for item in itertools.islice(items, FEWEST_BATCHES):
        parts = (*item, None) if isinstance(item, tuple) else (item, None)
        pairs.append((_rows(parts[0], slice(None)), _rows(parts[1], slice(None))))
    if not pairs:
        raise ValueError("it holds no batch")
    return pairs


def _as_arrays(data: Any) -> Any:
    """A list of numbers is one array, where a list of arrays is several inputs."""
    if isinstance(data, (list, tuple)) and not any(
        len(getattr(each, "shape", ())) for each in tf.nest.flatten(data)
    ):
        return np.array(data)
    return data


def _rows(data: Any, rows: slice) -> Any:
    def one(array: Any) -> Any:
        if isinstance(array, (tf.RaggedTensor, tf.SparseTensor)) or hasattr(array, "tocsr"):
            raise ValueError("ragged and sparse inputs are not supported")
        array = np.asarray(getattr(array, "iloc", array)[rows])
        return array.astype(object) if array.dtype.kind in "SU" else array

    return None if data is None else tf.nest.map_structure(one, data)


class Layout:
    """Names, types and shapes for a model's inputs, and the nesting that it takes them in."""

    def __init__(self, nesting: Any, specs: list[Any]) -> None:
        self.nesting, self.specs = nesting, specs

    @classmethod
    def declared(cls, model: Any) -> Layout | None:
        """None for a subclassed model."""
        inputs = symbolic_inputs(model)
        if not inputs:
            return None
        nesting = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", inputs))
        flat = tf.nest.flatten(nesting)
        names = [each._keras_history[0].name for each in flat]
        specs = [tf.TensorSpec(tuple(each.shape), each.dtype, name) for each, name in zip(flat, names)]
        return cls(nesting[0] if nesting is inputs and len(inputs) == 1 else nesting, specs)

    @classmethod
    def as_built(cls, model: Any, float_type: str) -> Layout | None:
        """For a subclassed model that was called with one tensor. Keras 3 records only its shape."""
        spec = getattr(model, "_saved_model_inputs_spec", None)
        shape = input_shape_of(model)
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank:
            shape, float_type = spec.shape.as_list(), float_type if spec.dtype.is_floating else spec.dtype
        if not shape:
            return None
        spec = tf.TensorSpec([None, *shape[1:]], float_type, "x")
        return cls(spec, [spec])

    @classmethod
    def like(cls, x: Any, float_type: str | None) -> Layout:
        """With a `float_type`, as fit() reads it: in that type, and with a dynamic batch."""
        flat, specs = tf.nest.flatten(x), []
        names = ["x"] if len(flat) == 1 else [f"x_{at}" for at in range(len(flat))]
        if isinstance(x, Mapping) and len(x) == len(flat):
            names = list(map(str, sorted(x)))
        for name, array in zip(names, flat):
            dtype = "string" if array.dtype.kind in "OSU" else dtype_name(array.dtype)
            dtype = float_type if float_type and array.dtype.kind == "f" else dtype
            specs.append(tf.TensorSpec((None, *array.shape[1:]) if float_type else array.shape, dtype, name))
        return cls(x, specs)

    def named(self, x: Any) -> dict[str, Any]:
        names, flat = [each.name for each in self.specs], tf.nest.flatten(x)
        if isinstance(x, Mapping) and set(names) <= set(x):
            flat = [x[name] for name in names]
        if len(flat) != len(names):
            raise ValueError(f"the model takes {len(names)} inputs, and it has {len(flat)}")
        return {spec.name: _fitted(array, spec) for spec, array in zip(self.specs, flat)}

    def packed(self, tensors: Any) -> Any:
        return tf.nest.pack_sequence_as(self.nesting, list(tensors))


def _fitted(array: Any, spec: Any) -> Any:
    if spec.shape.rank == array.ndim + 1 and spec.shape[-1] == 1:  # Keras adds that axis itself
        array = array[..., None]
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"input {spec.name} takes {spec.shape}, and a batch of it is {array.shape}")
    return array if spec.dtype == tf.string else array.astype(spec.dtype.as_numpy_dtype)
