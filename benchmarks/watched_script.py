"""A healthy training script that times its own steps under `slowpath run`: watched_script.py RESULT_FILE

Two processes differ by more than the cost in question, so one process takes turns with the hooks on and off.
"""

import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import tensorflow as tf

keras, STEPS, TURNS = tf.keras, 40, 150
x, y = np.random.rand(32 * STEPS, 784).astype("float32"), np.random.randint(0, 10, 32 * STEPS)
data = tf.data.Dataset.from_tensor_slices((x, y)).batch(32).cache().prefetch(2)
model = keras.Sequential(
    [keras.Input((784,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(data, verbose=0)

hooks = [
    (kind, name, method)
    for thing in (model, tf.function(len), iter(data))
    for kind in type(thing).__mro__
    for name, method in vars(kind).items()
    if getattr(getattr(method, "__code__", None), "co_filename", "").endswith("script/hooks.py")
]
assert hooks, "Start this with slowpath run."
watched_step = model.train_function
plain_step = dict(zip(watched_step.__code__.co_freevars, watched_step.__closure__))["step"].cell_contents  # noqa: B905


@contextmanager
def unwatched():
    vars(model)["train_function"] = plain_step
    for kind, name, method in hooks:
        setattr(kind, name, method.__wrapped__)
    yield
    for kind, name, method in hooks:
        setattr(kind, name, method)
    vars(model)["train_function"] = watched_step


def step_seconds(is_watched):
    times = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: times.append(time.perf_counter())
    )
    with nullcontext() if is_watched else unwatched():
        model.fit(data, verbose=0, callbacks=[clock])
    return np.median(np.diff(times))


turns = [{side: step_seconds(side) for side in np.random.permutation([True, False])} for _ in range(TURNS)]
ratio = np.median([turn[True] / turn[False] for turn in turns])
Path(sys.argv[1]).write_text(f"{1000 * np.median([turn[False] for turn in turns])} {ratio}")
