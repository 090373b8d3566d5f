"""A model on disk with what is known of its use, and the means to write one from a seed."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow as tf
from distributions import Distribution

SAVED_SHARE = 0.15  # the rest are .tflite files, which cost less to run


@dataclass(frozen=True)
class Case:
    path: Path
    shape: tuple
    natural: Distribution
    other_shapes: tuple = ()  # that a caller might resize it to
    invalid: tuple = ()  # values that it may refuse, such as an id past its table
    channel_axis: int = -1  # of its outputs
    has_state: bool = False
    given: np.ndarray | None = field(default=None, repr=False)  # the calls in --inputs
    tolerance: float | None = None


def pick(random, choices):
    return choices[random.integers(len(choices))]


class Net:
    """What a model's function draws from. Every trace gets the same choices, weights and state."""

    def __init__(self, random, has_variables):
        self._start, self._has_variables = random.spawn(1)[0], has_variables
        self.module = tf.Module()
        self.module.held = []

    def trace(self, function, spec):
        def traced(x):
            self.random, self._used = copy.deepcopy(self._start), 0
            outputs = function(self, x)
            return outputs if isinstance(outputs, dict) else {"y": outputs}

        return tf.function(traced, autograph=False).get_concrete_function(spec)

    def pick(self, *choices):
        return pick(self.random, choices)

    def variable(self, values):
        if self._used == len(self.module.held):
            with tf.init_scope():
                self.module.held.append(tf.Variable(np.float32(values)))
        self._used += 1
        return self.module.held[self._used - 1]

    def stored(self, values):
        return self.variable(values) if self._has_variables else tf.constant(np.float32(values))

    def weights(self, *shape, inputs=None):
        gain = self.pick(0.5, 1, 1, 1.4, 3) / np.sqrt(inputs or np.prod(shape[:-1]))
        return self.stored(gain * self.random.standard_normal(shape))

    def biased(self, x):
        spread = self.pick(0, 0.05, 0.5)
        return x + self.stored(self.random.normal(0, spread, x.shape[-1])) if spread else x


def write(
    random, folder, function, shape, natural, form=None, free=(0,), declares=True, quantize=None, **known
):
    """`form` is tflite or saved. `free` are the axes that a caller may resize. A file may declare its batch
    dynamic, and the others too if it `declares`; a .tflite can be resized whatever it declares.
    """
    form = form or ("saved" if random.random() < SAVED_SHARE else "tflite")
    dynamic = pick(random, [(), free[:1], free if declares else ()])
    sizes = [None if axis in dynamic else size for axis, size in enumerate(shape)]
    net = Net(random, has_variables=form == "saved")
    concrete = net.trace(function, tf.TensorSpec(sizes, natural.dtype, "x"))
    path = folder / "model"
    if form == "saved":
        tf.saved_model.save(net.module, str(path), concrete)
    else:
        owner = net.module if net.module.held else None  # without one, variables become constants
        converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner)
        if quantize:
            quantize(converter)
        path = path.with_suffix(".tflite")
        path.write_bytes(converter.convert())
    return Case(path, shape, natural, _resized(shape, free), **known)


def write_keras(random, folder, keras, layers, shape, natural, **known):
    is_fixed = known.get("has_state") or random.random() < 0.7
    keras.utils.set_random_seed(int(random.integers(2**31)))
    start = keras.Input(shape[1:], batch_size=shape[0] if is_fixed else None, dtype=natural.dtype, name="x")
    path = folder / ("model.h5" if keras.__name__ == "tf_keras" else "model.keras")
    keras.Sequential([start, *layers(keras.layers)]).save(path)
    return Case(path, shape, natural, () if is_fixed else _resized(shape, (0,)), **known)


def _resized(shape, free):
    """Some hold a whole multiple of the values, which a baked reshape would take without an error."""
    inner = [axis for axis in free if axis]
    ways = [{0: 3}] if 0 in free else []
    ways += [dict.fromkeys(inner, 2), {inner[0]: 1.5}] if inner else []
    ways += [{inner[0]: 0.5, inner[1]: 2}] if len(inner) > 1 else []
    return tuple(tuple(int(size * way.get(axis, 1)) for axis, size in enumerate(shape)) for way in ways)
