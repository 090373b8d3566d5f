"""Models and helpers for the candidates that trade accuracy."""

import sys
from contextlib import closing

import numpy as np

from slowpath.formats.recognise import read_model
from slowpath.passes.precision.int8 import int8_quantization
from slowpath.processes.worker import Settings, Worker
from support.command import noise
from support.passes import apply_pass
from support.patterns import Net

WIDTH = 48


def in_int8(path, *samples, layers=None):
    """`layers` are numbers among the heavy ops."""
    model, target = read_model(path), path.with_name("int8.tflite")
    step = int8_quantization(model.graph(), [{"x": each} for each in samples])
    step = step if layers is None else step.only([step.ops[at] for at in layers])
    with closing(Worker(Settings(sys.executable, "litert"))) as worker:
        return apply_pass(step, model, target, worker) and target


def dense_layers(folder, edit=lambda weights: None, batch=1):
    """Five in a row. `edit` may change the list of their weights."""
    net, weights = Net(batch, WIDTH), [noise(WIDTH, WIDTH, seed=at) / WIDTH**0.5 for at in range(5)]
    edit(weights)
    y = net.x
    for each in weights:
        y = net.dense(y, np.float32(each), (batch, WIDTH))
    return net.save(folder, y)


def with_an_outlier(weights):
    """The second layer writes one huge channel, which the third ignores. In int8 it drowns the others."""
    weights[1][0] *= 30000
    weights[2][:, 0] = 0
