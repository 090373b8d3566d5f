"""The kinds of data that models are fed. Each draws an array from a generator and a shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Distribution:
    name: str
    sample: Callable
    dtype: str = "float32"

    def draw(self, random, shape):
        return np.asarray(self.sample(random, shape), self.dtype)

    def times(self, factor):
        return Distribution(f"{factor:g} x {self.name}", lambda *how: factor * self.sample(*how))


def _after_silence(random, shape):
    clip = np.round(random.laplace(0, 3000, shape)).clip(-32768, 32767)
    clip.reshape(shape[0], -1)[:, : int(random.uniform(0.2, 0.7) * clip[0].size)] = 0
    return clip


def _sensors(random, shape):
    """Each channel stays near a level of its own."""
    return random.uniform(10, 40, shape[-1]) + random.standard_normal(shape)


def ids(count):
    return Distribution("ids", lambda random, shape: random.integers(0, count, shape), "int32")


UNIT = Distribution("unit", lambda random, shape: random.standard_normal(shape))
FRACTIONS = Distribution("0-1", lambda random, shape: random.beta(2, 2, shape))
PIXELS = Distribution(
    "0-255", lambda random, shape: np.round(255 * random.beta(*random.uniform(1, 4, 2), shape))
)
QUIET = Distribution("quiet", lambda random, shape: random.laplace(0, 1e-3, shape))
PCM = Distribution("PCM with silence", _after_silence)
SENSORS = Distribution("offset sensors", _sensors)

# How a report's caveat names inputs of the same kind.
NAMED_IN_A_CAVEAT = {
    PIXELS: "0 to 255",
    QUIET: "about 1e-4",
    PCM: "about 1e4",
    SENSORS: "offset by about 230",
}

IMAGES = (UNIT, FRACTIONS, PIXELS)
SIGNALS = (UNIT, QUIET, PCM, SENSORS)
AMOUNTS = (UNIT, FRACTIONS, PIXELS, QUIET, PCM, SENSORS)
