"""Races two Keras files with Keras alone: python direct_keras.py train|call BATCH MODEL_A MODEL_B

Prints A's time over B's, and the relative error of B's outputs, or of its first step's loss.
"""

import json
import sys
import time

import keras
import numpy as np


def load(path, batch):
    model, random = keras.models.load_model(path), np.random.RandomState(0)
    x = random.randn(batch, *model.inputs[0].shape[1:]).astype("float32")
    y = random.randint(0, model.outputs[0].shape[-1], (batch, *model.outputs[0].shape[1:-1]))
    return (
        (lambda: model.train_on_batch(x, y)) if sys.argv[1] == "train" else lambda: model.predict_on_batch(x)
    )


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


calls = [load(path, int(sys.argv[2])) for path in sys.argv[3:]]
before, after = (np.asarray(call(), "float64") for call in calls)
ratios, end = [], time.monotonic() + 8
while time.monotonic() < end or len(ratios) < 5:
    first, second = (min(seconds(call) for _ in range(2)) for call in calls)
    ratios.append(first / second)
error = np.linalg.norm(after - before) / np.linalg.norm(before)
print(json.dumps({"ratio": float(np.median(ratios)), "error": float(error)}))
