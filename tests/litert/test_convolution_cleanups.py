from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import noise
from support.litert import run
from support.patterns import convolution, swept
from support.timer import inject

import slowpath
from slowpath.passes.conv import conv_products, lanes
from slowpath.passes.conv.conv_plans import plans
from slowpath.passes.conv.convs import read_conv
from slowpath.passes.conv.winograd import transforms
from slowpath.passes.pattern import pattern

PATTERNS = (
    conv_products.with_fewer_multiplications,
    conv_products.with_weights_read_once,
    lanes.fill_the_lanes,
)
LONG = {"shape": (1, 256, 1, 64), "kernel": (64, 15, 1, 64)}


@st.composite
def layers(draw):
    flat_axis = draw(st.sampled_from([None, 0, 1]))

    def pair(least, most):
        return tuple(1 if axis == flat_axis else draw(st.integers(least, most)) for axis in (0, 1))

    kernel, channels = pair(1, 5 if flat_axis is None else 20), draw(st.integers(1, 4))
    padding, lengths = draw(st.sampled_from(["SAME", "VALID"])), pair(1, 24)
    amounts = st.tuples(st.integers(0, 3), st.integers(0, 3))
    return {
        "shape": (
            draw(st.sampled_from([None, 1, 2])),
            *map(max, lengths, kernel if padding == "VALID" else (1, 1)),
            channels,
        ),
        "kernel": (draw(st.integers(1, 5)), *kernel, channels),
        "strides": pair(1, 3),
        "padding": padding,
        "pads": draw(st.none() | st.tuples(amounts, amounts)),
        "activation": draw(st.sampled_from([0, 0, 1])),
    }


def inputs_for(shape):
    return [noise(batch, *shape[1:]) for batch in (shape[0] or 1, 3)]


@settings(max_examples=150)
@given(layer=layers(), tiled=st.booleans(), pick=st.integers(0, 10**6))
def test_every_plan_equals_the_convolution(tmp_path_factory, layer, tiled, pick):
    @pattern("conv_2d")
    def forced(view, op):
        if not (conv := read_conv(op)):
            return None
        sizes = conv.rows, conv.columns, conv.kernel.shape[3], len(conv.kernel), 1
        ways = [*plans(*sizes, tiled)] or [*plans(*sizes, False)]
        return partial(conv_products.lower, conv, ways[pick % len(ways)])

    path = convolution(tmp_path_factory.mktemp("layer"), **layer)
    assert "CONV_2D" not in swept(path, forced, inputs=inputs_for(layer["shape"]))


@settings(max_examples=150)
@given(layer=layers())
def test_filled_lanes_equal_the_convolution(tmp_path_factory, layer):
    path = convolution(tmp_path_factory.mktemp("layer"), **layer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "WORTH_IT", np.inf)
        assert "CONV_2D" in swept(path, lanes.fill_the_lanes, inputs=inputs_for(layer["shape"]))


@pytest.mark.parametrize(("outputs", "taps"), [(2, 2), (4, 3), (2, 5), (5, 3), (16, 16), (32, 17), (2, 47)])
def test_the_transforms_keep_float32_accurate(outputs, taps):
    to_outputs, of_taps, of_inputs = (each.astype(np.float32) for each in transforms(outputs, taps))
    x, kernel = noise(outputs + taps - 1), noise(taps, seed=1)
    actual = to_outputs @ ((of_taps @ kernel) * (of_inputs @ x))
    np.testing.assert_allclose(actual, np.correlate(x, kernel), atol=2e-5)
    assert len(of_taps) < 1.5 * len(x)


@pytest.mark.parametrize(
    ("pattern", "layer"),
    [
        (PATTERNS[0], LONG | {"activation": 3}),
        (PATTERNS[0], {"shape": (None, 28, 28, 128), "kernel": (128, 3, 3, 128), "activation": 2}),
        (PATTERNS[1], {"shape": (1, 16, 1, 512), "kernel": (256, 9, 1, 512)}),
        (PATTERNS[2], {"shape": (1, 32, 32, 16), "kernel": (1, 5, 5, 16)}),
    ],
)
def test_each_takes_the_layers_that_it_is_for(tmp_path, pattern, layer):
    assert swept(convolution(tmp_path, **layer), pattern, inputs=[noise(1, *layer["shape"][1:]) / 50])


def test_fix_warns_that_filled_lanes_spread_a_nan(tmp_path, monkeypatch):
    inject(monkeypatch, lambda *_: 2.0)
    path, output = convolution(tmp_path, (1, 32, 32, 16), (1, 5, 5, 16)), tmp_path / "out.tflite"
    report = slowpath.fix(path, output=output, allow=["inefficient-op"])
    x = noise(1, 32, 32, 16)
    x[0, 16, 16] = np.inf
    before, after = ((~np.isfinite(run(each, x))).sum() for each in (path, output))
    assert "filled-lanes" in [each.name for each in report.rewrites if each.kept] and before < after
    assert any("may now be NaN" in each for each in report.caveats)


def test_the_gain_of_a_step_is_not_credited_to_xla(tmp_path, monkeypatch):
    inject(monkeypatch, lambda *_: 2.0)
    path, output = convolution(tmp_path, (1, 32, 32, 16), (1, 5, 5, 16)), tmp_path / "out.tflite"
    report = slowpath.fix(path, output=output, allow=["inefficient-op"])
    assert any(each.kept for each in report.rewrites)
    assert not any("XLA" in each.message for each in (*report.findings, *report.notes))


def test_float16_weights_are_read_through_their_dequantize(tmp_path):
    def halved(net, values):
        return net.add("DEQUANTIZE", values.astype(np.float16), shape=values.shape)

    types = swept(
        convolution(tmp_path, **LONG, weights=halved), PATTERNS[0], inputs=inputs_for(LONG["shape"])
    )
    assert not {"CONV_2D", "DEQUANTIZE"} & set(types)


@pytest.mark.parametrize(
    "change",
    [
        {"kernel": (64, 1, 1, 64)},
        {"shape": (1, None, 1, 64)},
        {"kernel": (64, 15, 1, 32)},
        {"dilationHFactor": 2},
        {"activation": 4},
        {"weights": lambda net, values: net.constant(values.astype(np.int8), scale=0.1)},
        {"weights": lambda net, values: net.add("NEG", values, shape=values.shape)},
    ],
    ids=["pointwise", "dynamic length", "grouped", "dilated", "tanh", "quantized", "computed weights"],
)
def test_what_is_left_alone(tmp_path, change):
    assert swept(convolution(tmp_path, **LONG | change), *PATTERNS) is None
