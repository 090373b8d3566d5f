"""After resize_tensor_input, a rewritten file gives the original's answer, or at worst an error."""

from operator import mod

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import noise, relative_error
from support.litert import op_types, rewrite_all, run, transposed_conv, upsampler
from support.lossy import in_int8
from support.patterns import Net, convolution, swept, whole
from support.regions import CONV3D, DILATION, SPLIT, conv_options, rewritten, shuffled_conv, split_convs
from support.resizing import assert_fails, assert_follows, others, pairs
from support.volumes import conv3d

from slowpath.engine.tradeoffs import size_guards
from slowpath.formats.recognise import read_model
from slowpath.passes.conv import conv_products, lanes
from slowpath.passes.fusion.products import drop_idle_reshape


def slow_size_arithmetic(path):
    """These would cost the whole model its XNNPACK in LiteRT 2.15."""
    return {op.type for op in read_model(path).ops if op.dtype == "int32"} & {"ADD", "SUB", "DIV", "SLICE"}


@pytest.mark.parametrize(
    ("pattern", "shape", "kernel"),
    [
        (conv_products.with_fewer_multiplications, (1, 28, 28, 128), (128, 3, 3, 128)),
        (conv_products.with_weights_read_once, (1, 16, 1, 512), (256, 9, 1, 512)),
        (lanes.fill_the_lanes, (1, 32, 32, 16), (1, 5, 5, 16)),
    ],
)
def test_a_clean_up_takes_another_batch_and_no_other_size(tmp_path, pattern, shape, kernel):
    original = convolution(tmp_path, shape, kernel)
    assert swept(original, pattern, inputs=[noise(*shape)])
    assert_follows(original, tmp_path / "after.tflite", (2, *shape[1:]))
    assert_fails(tmp_path / "after.tflite", *others(shape))


def test_a_reshape_is_only_idle_at_the_declared_sizes(tmp_path):
    net = Net(None, 6, 4)
    original = net.save(tmp_path, net.add("NEG", net.add("RESHAPE", net.x, whole([-1, 6, 4]))))
    assert "RESHAPE" not in swept(original, drop_idle_reshape, inputs=[noise(3, 6, 4)])
    assert_fails(tmp_path / "after.tflite", *others((1, 6, 4)))


@settings(max_examples=150)
@given(
    sizes=pairs(1, 6),
    resized=pairs(1, 12),
    taps=pairs(1, 6),
    strides=pairs(1, 3),
    extra=pairs(0, 2),
    padding=st.sampled_from(["SAME", "VALID"]),
    form=st.integers(0, 3),
)
def test_a_transposed_convolution_takes_every_size(
    tmp_path_factory, sizes, resized, taps, strides, extra, padding, form
):
    folder, extra = tmp_path_factory.mktemp("layer"), [*map(mod, extra, strides)]
    resized = (resized[0], resized[1] if sizes[1] > 1 else 1)

    def layer(name, *shape):
        return upsampler(folder / name, (*shape, 3), (2, *taps, 3), strides, padding=padding, extra=extra)

    rewrite_all(layer("a.tflite", 1, *sizes), folder / "b.tflite", form)
    assert_follows(layer("c.tflite", 2, *resized), folder / "b.tflite", (2, *resized, 3))
    assert_fails(folder / "b.tflite", (1, *sizes, 6))
    assert not slow_size_arithmetic(folder / "b.tflite")


def test_an_inner_transposed_convolution_answers_as_xnnpack_does(tmp_path):
    net = Net(1, 8, 8, 4)
    y = transposed_conv(net, net.add("ABS", net.x), net.shape, noise(4, 3, 3, 4), (2, 2))
    original, x = net.save(tmp_path, y), noise(1, 5, 11, 4)
    rewrite_all(original, tmp_path / "b.tflite", form=1)
    np.testing.assert_allclose(run(tmp_path / "b.tflite", x), run(original, x), atol=1e-4, strict=True)


def test_a_single_column_stays_one(tmp_path):
    rewrite_all(upsampler(tmp_path / "a.tflite", (1, 8, 1, 32)), tmp_path / "b.tflite")
    assert_fails(tmp_path / "b.tflite", (1, 8, 2, 32), (1, 4, 2, 32))


def test_a_transposed_3d_convolution_takes_another_batch(tmp_path):
    def layer(name, batch):
        return conv3d(tmp_path / name, (batch, 2, 4, 4, 3), (3, 3, 3, 2, 3), (2, 2, 2), transposed=True)

    new = rewritten(CONV3D, layer("a.tflite", 1))
    assert_follows(layer("free.tflite", None), new, (1, 2, 4, 4, 3), (3, 2, 4, 4, 3))
    assert_fails(new, *others((1, 2, 4, 4, 3)))


def test_an_output_shape_that_the_graph_computes_is_followed(tmp_path):
    flat = upsampler(tmp_path / "a.tflite", (None, 6, 6, 4), (2, 3, 3, 4), (2, 2))
    rewrite_all(flat, tmp_path / "b.tflite")
    assert_follows(flat, tmp_path / "b.tflite", (2, 3, 13, 4))
    deep = conv3d(tmp_path / "c.tflite", (None, 2, 4, 4, 3), (3, 3, 3, 2, 3), (2, 2, 2), transposed=True)
    assert_follows(deep, rewritten(CONV3D, deep), (2, 3, 2, 9, 3))


def test_sizes_that_cannot_change_are_not_read_at_run_time(tmp_path):
    def decoder(batch):
        net = Net(batch, 32)
        y = net.add("RESHAPE", net.x, whole([-1, 4, 4, 2]), shape=(batch, 4, 4, 2))
        for size in (4, 8):
            y = transposed_conv(net, y, (batch, size, size, 2), noise(2, 3, 3, 2), (2, 2), name=f"up_{size}")
            y = net.add("TANH", y, shape=(batch, 2 * size, 2 * size, 2))
        return net.write(tmp_path / f"{batch}.tflite", [net.x], [y])

    rewrite_all(decoder(1), tmp_path / "b.tflite")
    assert "SHAPE" not in op_types(tmp_path / "b.tflite")
    assert_follows(decoder(3), tmp_path / "b.tflite", (3, 32))


def test_a_chain_checks_its_sizes_once(tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "WORTH_IT", np.inf)
    net = Net(1, 8, 8, 2)
    y = net.x
    for seed in range(3):
        y = net.add("CONV_2D", y, noise(2, 3, 3, 2, seed=seed), noise(2), options=conv_options())
        y = net.add("TANH", y)
    assert swept(net.save(tmp_path, y), lanes.fill_the_lanes, inputs=[noise(2, 8, 8, 2)])
    assert size_guards(read_model(tmp_path / "after.tflite").graph()) == 1
    assert_fails(tmp_path / "after.tflite", *others(net.shape))


@settings(max_examples=60)
@given(
    taps=st.tuples(st.integers(1, 5), st.integers(1, 2), st.integers(1, 2)),
    strides=st.tuples(st.integers(1, 4), st.integers(1, 2), st.integers(1, 2)),
    rate=st.integers(1, 2),
    padding=st.sampled_from(["SAME", "VALID"]),
    form=st.integers(0, 1),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(2, 7), st.integers(2, 7)),
)
def test_a_3d_convolution_takes_every_size(tmp_path_factory, taps, strides, rate, padding, form, sizes):
    path = tmp_path_factory.mktemp("layer") / "a.tflite"
    original = conv3d(path, (1, 10, 4, 4, 2), (*taps, 2, 3), strides, (rate, 1, 1), padding)
    new = rewritten(CONV3D, original, form)
    reach = (taps[0] - 1) * rate * (padding == "VALID")
    assert_follows(original, new, (1, 10, 4, 4, 2), (sizes[0], sizes[1] + reach, *sizes[2:], 2))
    assert read_model(new).needed_release <= read_model(original).needed_release
    assert not slow_size_arithmetic(new)
    assert_fails(new, (1, 10, 4, 4, 4))


@pytest.mark.parametrize(
    ("rule", "build", "channels"), [(SPLIT, split_convs, 8), (DILATION, shuffled_conv, 4)]
)
def test_regions_follow_their_input(tmp_path, rule, build, channels):
    original = build(tmp_path / "a.tflite")
    assert_follows(original, rewritten(rule, original), (2, 12, 48, channels), (1, 6, 6, channels))


def sliced_sequence(folder, by_reshape):
    """A 1-D convolution for each of three channels."""
    net, ends = Net(1, 12, 3), []
    for at in range(3):
        masks = schema.StridedSliceOptionsT(beginMask=3, endMask=3)
        bounds = whole([0, 0, at]), whole([0, 0, at + 1]), whole([1, 1, 1])
        y = net.add("STRIDED_SLICE", net.x, *bounds, shape=(1, 12, 1), options=masks)
        how = ("RESHAPE", y, whole([-1, 1, 12, 1])) if by_reshape else ("EXPAND_DIMS", y, whole(1))
        y, weights = net.add(*how, shape=(1, 1, 12, 1)), (noise(1, 1, 3, 1, seed=at), noise(1, seed=at))
        y = net.add("CONV_2D", y, *weights, shape=(1, 1, 12, 1), options=conv_options())
        ends.append(net.add("SQUEEZE", y, shape=(1, 12, 1), options=schema.SqueezeOptionsT([1])))
    return net.save(folder, net.add("CONCATENATION", *ends, options=schema.ConcatenationOptionsT(axis=2)))


def test_a_sequence_keeps_its_free_length(tmp_path):
    original = sliced_sequence(tmp_path, by_reshape=False)
    assert_follows(original, rewritten(SPLIT, original), (2, 12, 3), (1, 25, 3), (1, 6, 6))


def test_a_sequence_whose_length_was_written_in_takes_no_other(tmp_path):
    original = sliced_sequence(tmp_path, by_reshape=True)
    new = rewritten(SPLIT, original)
    assert_follows(original, new, (2, 12, 3))
    assert_fails(new, *others((1, 12, 3)))


@pytest.mark.parametrize("value", [-1, 0, 1])
def test_a_file_that_checks_its_sizes_can_be_calibrated(tmp_path, value):
    shape = (1, 3, 4, 4, 2)
    new, x = rewritten(CONV3D, conv3d(tmp_path / "a.tflite", shape, (3, 3, 3, 2, 2))), noise(*shape)
    x[0, 0, 0, 0] = value  # what the check reads
    assert relative_error(run(new, x), run(in_int8(new, x), x)) < 0.1
