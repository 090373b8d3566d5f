"""What is said to overflow in float16 does on the real accelerator, and what is rescaled no longer does."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest
from support.gpu import asked, on_accelerator
from support.single_ops import Ops, outputs_of

from slowpath.backends.registry import BACKENDS
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.policy import FIX_FOR_TARGET
from slowpath.engine.trial import Status
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.recognise import read_model
from slowpath.job import Job
from slowpath.measure.pool import open_pool
from slowpath.passes.precision.overflow import find_overflows
from slowpath.passes.precision.rescale import rescaled_for_float16
from slowpath.results.errors import Rejected
from slowpath.results.options import Options

ROWS, IMAGE = (1, 8, 32), (1, 8, 8, 4)


def noise(shape, size=1.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * size).astype(np.float32)


class Net(Ops):
    """Works out the shapes, and stores a Python float as a scalar."""

    def __call__(self, name, *operands, **options):
        operands = [np.array(each, np.float32) if isinstance(each, float) else each for each in operands]
        return self.add(name, operands, np.broadcast_shapes(*(each.shape for each in operands)), **options)

    def reduce(self, name, x, *axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.add(name, [x, list(axes)], shape, keep_dims=True)

    def conv(self, x, size, stored="float32", activation=None):
        weights, bias = noise((4, 3, 3, 4), size / 6, len(self.tree.buffers)), noise(4, size)
        if stored == "float16":
            weights, bias = (self("DEQUANTIZE", each.astype(stored)) for each in (weights, bias))
        if stored == "int8":
            step = float(abs(weights).max()) / 127
            weights = self(
                "DEQUANTIZE", self.stored(np.round(weights / step).astype(stored), scale=step, zero=0)
            )
        options = {"strides": (1, 1), "dilations": (1, 1), "padding": "SAME", "activation": activation}
        return self.add("CONV_2D", [x, weights, bias], x.shape, **options)

    def normalize(self, x, *axes, epsilon=1e-3):
        mean = self.reduce("MEAN", x, *axes)
        variance = self.reduce("MEAN", self("SQUARED_DIFFERENCE", x, mean), *axes)
        return self("MUL", self("SUB", x, mean), self("RSQRT", self("ADD", variance, epsilon)))

    def softmax(self, x):
        return self("SOFTMAX", x, beta=1.0)


def l2_norm(n, x, epsilon=1e-12):
    return n("MUL", x, n("RSQRT", n("MAXIMUM", n.reduce("SUM", n("SQUARE", x), 2), epsilon)))


def attention(n, x):
    logits = n.add("BATCH_MATMUL", [x, n("RELU", x)], (1, 8, 8), adj_y=True)
    return n.softmax(n("MUL", logits, 1e-4))


def log_power(n, x, epsilon=1e-2):
    bands = n.add("FULLY_CONNECTED", [n("MUL", x, x), abs(noise((4, 32), 0.1))], (8, 4))
    return n("LOG", n("ADD", bands, epsilon))


def two_layers(stored):
    def build(n, x):
        wide = n.conv(x, 1000, stored, "RELU")
        pool = {"strides": (2, 2), "filter_height": 2, "filter_width": 2, "padding": "VALID"}
        return n.conv(n.add("MAX_POOL_2D", [wide], (1, 4, 4, 4), **pool), 1e-2, stored)

    return build


def residuals(n, x):
    x = n.conv(x, 1000)
    for _ in range(3):
        x = n("ADD", x, n.conv(n("PRELU", x, noise((1, 1, 4), 0.2)), 2))
    return n.normalize(x, 1, 2, epsilon=1e3)


def multiplied_mask(n, x):
    return n.softmax(n("ADD", noise(ROWS), n("MUL", n("SUB", 1.0, x), -1e9)))


def gelu(n, x):
    cube = n("MUL", n("MUL", n("SQUARE", x), x), 0.044715)
    return n("MUL", x, n("ADD", n("TANH", n("MUL", n("ADD", x, cube), 0.7978)), 1.0))


def with_silence(values):
    return values * (np.arange(8) > 0)[:, None].astype(np.float32)


MASK = np.broadcast_to(np.arange(32) < 20, ROWS).astype(np.float32)
# How it is built, its input, the first op to overflow, and the most ops that mending it may add.
MENDED = {
    "layer norm": (lambda n, x: n.normalize(x, 2), noise(ROWS, 150), "SQUARED_DIFFERENCE", 4),
    "wide variance": (lambda n, x: n.normalize(x, 2), noise(ROWS, 400), "SQUARED_DIFFERENCE", 4),
    "instance norm": (
        lambda n, x: n.normalize(n.conv(x, 5), 1, 2),
        noise(IMAGE, 100),
        "SQUARED_DIFFERENCE",
        4,
    ),
    "L2 norm": (l2_norm, noise(ROWS, 70), "SUM", 2),
    "L2 norm by a root": (
        lambda n, x: n("DIV", x, n("SQRT", n.reduce("SUM", n("POW", x, 2.0), 2))),
        abs(noise(ROWS, 200)),
        "POW",
        2,
    ),
    "attention": (attention, noise(ROWS, 60), "BATCH_MATMUL", 1),
    "loud spectrogram": (log_power, noise(ROWS, 300), "MUL", 3),
    "silent spectrogram": (lambda n, x: log_power(n, x, 1e-10), with_silence(noise(ROWS, 0.02)), "LOG", 3),
    "flat row": (lambda n, x: n.normalize(x, 2, epsilon=1e-9), with_silence(noise(ROWS, 0.1)), "RSQRT", 3),
    "two layers": (two_layers("float32"), noise(IMAGE, 100), "CONV_2D", 0),
    "float16 weights": (two_layers("float16"), noise(IMAGE, 100), "CONV_2D", 0),
    "int8 weights": (two_layers("int8"), noise(IMAGE, 100), "CONV_2D", 0),
    "residuals": (residuals, noise(IMAGE, 100), "CONV_2D", 7),
    "large divisor": (lambda n, x: n("DIV", x, 1e5), noise(ROWS, 1000), "DIV", 2),
    "multiplied mask": (multiplied_mask, MASK, "MUL", 2),
}
HARMLESS = {
    "small layer norm": (lambda n, x: n.normalize(x, 2, epsilon=1e-12), noise(ROWS, 10)),
    "sum inside a mean": (lambda n, x: n.reduce("MEAN", x, 1, 2), abs(noise(IMAGE, 1e4))),
    "added mask": (lambda n, x: n.softmax(n("ADD", x, (1 - MASK) * -1e9)), noise(ROWS)),
    "open clip": (lambda n, x: n("MINIMUM", x, 3e38), noise(ROWS)),
    "cube of a GELU": (gelu, noise(ROWS, 20)),
    "swish": (lambda n, x: n("DIV", x, n("ADD", n("EXP", n("NEG", x)), 1.0)), noise(ROWS, 10)),
    "clipped": (lambda n, x: n("RELU6", n("MUL", x, 1000.0)), noise(ROWS, 100)),
    "on the CPU": (lambda n, x: n("L2_NORMALIZATION", x), noise(ROWS, 1e5)),
}
REFUSED = {
    "output": (lambda n, x: n("SQUARE", x), noise(ROWS, 200), "own output"),
    "input": (lambda n, x: n("MUL", x, 1e-3), noise(ROWS, 1e5), "own input"),
    "softplus": (lambda n, x: n("LOG", n("ADD", n("EXP", x), 1.0)), noise(ROWS, 10), "EXP does not commute"),
    "masked row": (lambda n, x: n.softmax(n("ADD", x, np.full(ROWS, -1e9, "f"))), noise(ROWS), "SOFTMAX"),
    "span": (l2_norm, with_silence(noise(ROWS, 30)), "span more"),
}


@dataclass
class Case:
    evaluator: Evaluator
    feed: np.ndarray

    def __post_init__(self):
        self.loaded = self.evaluator.load_original()
        self.path = self.loaded.model.path

    def rescale(self):
        self.step = rescaled_for_float16(self.loaded)
        return self.evaluator.try_pass(self.evaluator.original, self.step, FIX_FOR_TARGET)

    def holds_in_float16(self, path, gain=1):
        [expected] = outputs_of(self.path, [self.feed * gain])
        [got] = on_accelerator(path, [self.feed * gain], "float16")
        return abs(got.astype(np.float32) - expected).max() < 0.02 * abs(expected).max()


@pytest.fixture
def case(tmp_path):
    def opened(build, feed, dtype="float32", **levels):
        net = Net(dtype)
        path = net.save(tmp_path / "model.tflite", build(net, net.input(feed.shape, **levels)))
        np.save(tmp_path / "inputs.npy", feed)
        job = Job.start("fix", path, Options(budget=8, inputs=tmp_path / "inputs.npy"))
        return Case(Evaluator(job, stack.enter_context(open_pool(job.options, BACKENDS, "litert"))), feed)

    with ExitStack() as stack:
        yield opened


@pytest.mark.parametrize("name", MENDED)
def test_an_overflow_is_named_and_mended(case, name):
    build, feed, first, most_added = MENDED[name]
    model = case(build, feed)
    overflows = find_overflows(model.loaded)
    assert overflows[0].op.type == first
    trial = model.rescale()
    assert trial.kept, trial.reason
    assert trial.outputs.verdict == "equal"
    assert model.step.ops == tuple(each.op.name for each in overflows)
    result = trial.kept.model
    assert len(result.ops) - len(model.loaded.graph.ops) <= most_added, Counter(op.type for op in result.ops)
    assert asked(result.path).is_whole
    assert not model.holds_in_float16(model.path)
    assert model.holds_in_float16(result.path)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_does_no_harm_is_not_named(case, name):
    model = case(*HARMLESS[name])
    assert find_overflows(model.loaded) == []
    assert model.rescale().status is Status.NO_MATCH
    assert model.holds_in_float16(model.path)


@pytest.mark.parametrize("name", REFUSED)
def test_what_no_factor_mends_is_refused_with_the_reason(case, name):
    build, feed, reason = REFUSED[name]
    model = case(build, feed)
    assert find_overflows(model.loaded)
    trial = model.rescale()
    assert (trial.status, model.step.ops) == (Status.REFUSED, ())
    assert reason in trial.reason
    assert not model.holds_in_float16(model.path)


def test_the_result_has_room_for_larger_inputs_and_can_be_resized(case):
    model = case(*MENDED["instance norm"][:2])
    path, other = model.rescale().kept.model.path, noise((2, 5, 11, 4), 1e-3)
    np.testing.assert_allclose(outputs_of(path, [other]), outputs_of(model.path, [other]), atol=1e-6)
    assert model.holds_in_float16(path, gain=2)


def test_the_loss_of_an_epsilon_is_told(case):
    lost = case(lambda n, x: n.normalize(x, 2, epsilon=1e-6), noise(ROWS, 2000))
    assert lost.rescale().kept and "epsilon" in lost.step.caveat


def test_a_flat_input_still_gives_numbers(case):
    model = case(*MENDED["wide variance"][:2])
    path = model.rescale().kept.model.path
    assert not model.step.caveat
    assert np.isfinite(on_accelerator(path, [0 * model.feed], "float16")).all()


def test_int8_weights_stay_int8(case):
    result = read_model(case(*MENDED["int8 weights"][:2]).rescale().kept.model.path)
    assert {op.inputs[1].packed.dtype for op in result.graph().heavy_ops} == {"int8"}


@pytest.mark.parametrize("level", [20, 100])
def test_a_quantized_tensor_counts_by_its_values_and_not_by_its_range(case, level):
    def build(n, x):
        twice = n.add("ADD", [x, x], n.value(ROWS, scale=1000, zero=0))
        small = n.stored(np.ones(1, np.int8), scale=0.01, zero=0)
        return n.add("MUL", [twice, small], n.value(ROWS, scale=10, zero=0))

    model = case(build, np.full(ROWS, level, np.int8), "int8", scale=500, zero=0)
    found = [each.what for each in find_overflows(model.loaded)]
    assert found == ["its output reaches 1e+05"] * (level == 100)
    assert not found or "ADD is quantized" in model.rescale().reason
    assert model.holds_in_float16(model.path) == (not found)


def test_a_model_that_cannot_be_watched_has_no_overflows(case, monkeypatch):
    def fail(*_):
        raise Rejected("It failed.", "", "")

    monkeypatch.setattr(LiteRTModel, "survey", fail)
    model = case(*MENDED["layer norm"][:2])
    assert find_overflows(model.loaded) == []
    assert model.rescale().status is Status.NO_MATCH


def test_what_can_be_mended_is_and_the_rest_is_told(tmp_path):
    net = Net()
    x = net.input(ROWS)
    path = net.save(tmp_path / "model.tflite", net.normalize(net("MUL", x, 300.0), 2), net("MUL", x, 6e4))
    job = Job.start("fix", path, Options(budget=8))
    with open_pool(job.options, BACKENDS, "litert") as pool:
        model = Case(Evaluator(job, pool), None)
        assert model.rescale().kept
        *mended, left = find_overflows(model.loaded)
    assert model.step.ops == tuple(each.op.name for each in mended)
    assert left.op.name in model.step.caveat and "own output" in model.step.caveat
