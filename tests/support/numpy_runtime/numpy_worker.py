"""The worker's side of a toy runtime, which multiplies its input by a matrix."""

import numpy as np


class Runtime:
    def __init__(self, **settings):
        pass

    def describe(self):
        return {"runtime": "NumPy", "version": np.__version__, "threads": 1, "device": "cpu"}

    def load(self, source):
        return Loaded(source)


class Loaded:
    loader = "np.load"

    def __init__(self, source):
        self._matrix = np.load(source["path"])

    def bind(self, signature, feeds):
        return lambda: {"y": feeds["x"] @ self._matrix}
