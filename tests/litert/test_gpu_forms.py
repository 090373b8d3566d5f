"""The forms that keep a file on the GPU: on the real accelerator, in the tables, and when it is resized."""

from operator import mod

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.command import noise, relative_error
from support.gpu import asked, on_accelerator
from support.litert import forms_in, like, op_types, rewrite_all, run, upsampler
from support.lossy import in_int8
from support.passes import apply_pass
from support.patterns import Net, convolution, swept, whole
from support.resizing import answers, assert_fails, assert_follows, others, pairs

from slowpath.engine.gpu_use import gpu_uses
from slowpath.formats.recognise import read_model
from slowpath.graph.resizing import holds_height_or_width
from slowpath.graph.view import Kind
from slowpath.passes.conv import lanes
from slowpath.passes.conv.transposed_conv import Way, as_plain_convolutions
from slowpath.passes.lowering import mirror_pad, nearest
from slowpath.passes.pattern import pattern_pass
from slowpath.passes.simplify.repeats import dead_ops

FOR_A_GPU = (Way.DEPTH_TO_SPACE, Way.TRANSPOSED_CONV, Way.STORED_SIZES)
IMAGE = (1, 6, 5, 8), (4, 3, 3, 8), (2, 2)
COLUMN = (1, 24, 1, 8), (4, 9, 1, 8), (2, 1)
UNEVEN = (1, 5, 4, 8), (3, 5, 4, 8), (3, 2)


def assert_on_every_gpu(before, after, x, tolerance=1e-5):
    assert all(each.is_whole for each in gpu_uses(read_model(after)).values())
    assert asked(after).is_whole
    assert relative_error(run(before, x), on_accelerator(after, [x])[0]) < tolerance


@pytest.mark.parametrize(
    ("layer", "way"),
    [(layer, way) for layer in (IMAGE, COLUMN) for way in FOR_A_GPU]
    + [(UNEVEN, way) for way in FOR_A_GPU[1:]],
)
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_transposed_convolution_stays_on_the_gpu(tmp_path, layer, way, padding):
    before = upsampler(tmp_path / "a.tflite", *layer, padding=padding)
    rewrite_all(before, tmp_path / "b.tflite", form=-1, way=way)
    assert_on_every_gpu(before, tmp_path / "b.tflite", noise(*layer[0]))


@pytest.mark.parametrize("bias", [True, False])
def test_many_channels_are_interleaved_in_groups(tmp_path, bias):
    def biased(builder, y):
        return builder.op(
            "ADD", [y, builder.constant(noise(70))], like(builder, y, "z"), schema.AddOptionsT()
        )

    def layer(name, *shape):
        return upsampler(
            tmp_path / name, shape, (70, 4, 4, 8), (2, 2), bias=bias, then=None if bias else biased
        )

    before, after, x = layer("a.tflite", 1, 4, 5, 8), tmp_path / "b.tflite", noise(2, 3, 7, 8)
    apply_pass(as_plain_convolutions(read_model(before).graph()), before, after, form=1)
    types = op_types(after)  # three groups of four phases, and no ADD for the bias
    assert (types.count("TRANSPOSE_CONV"), types.count("ADD")) == (3 * 4, 3 * 3)
    assert relative_error(run(layer("c.tflite", *x.shape), x), run(after, x)) < 1e-5
    assert_on_every_gpu(before, after, noise(1, 4, 5, 8))


@pytest.mark.parametrize("way", FOR_A_GPU)
def test_an_int8_layer_stays_on_the_gpu(tmp_path, way):
    x, after = noise(*IMAGE[0]), tmp_path / "b.tflite"
    before = in_int8(upsampler(tmp_path / "a.tflite", *IMAGE, bias=True), x)
    rewrite_all(before, after, way=way)
    for xnnpack in (True, False):
        assert relative_error(run(before, x, xnnpack), run(after, x, xnnpack)) < 0.01
    assert_on_every_gpu(before, after, x, tolerance=0.03)


@settings(max_examples=200)
@given(
    sizes=pairs(1, 6),
    resized=pairs(1, 12),
    taps=pairs(1, 6),
    strides=st.sampled_from([(2, 2), (3, 3), (2, 1), (3, 1), (1, 2), (3, 2)]),
    extra=pairs(0, 2),
    padding=st.sampled_from(["SAME", "VALID"]),
    is_column=st.booleans(),
    way=st.sampled_from(FOR_A_GPU),
    form=st.integers(0, 3),
)
def test_a_resize_gives_the_answer_or_an_error(
    tmp_path_factory, sizes, resized, taps, strides, extra, padding, is_column, way, form
):
    if is_column := is_column or sizes[1] == 1:
        sizes, resized, taps, strides = ((each[0], 1) for each in (sizes, resized, taps, strides))
    folder, extra = tmp_path_factory.mktemp("layer"), [*map(mod, extra, strides)]

    def layer(name, *shape):
        return upsampler(folder / name, (*shape, 3), (6, *taps, 3), strides, padding=padding, extra=extra)

    before, after, shape = layer("a.tflite", 1, *sizes), folder / "b.tflite", (2, *resized, 3)
    assume(forms_in(way, read_model(before).graph().of_kind(Kind.TRANSPOSED_CONV)[0]))
    rewrite_all(before, after, form, way)
    assert "SHAPE" not in op_types(after)
    assert_follows(before, after, (1, *sizes, 3))
    assert_fails(after, (1, *sizes, 6))
    if way is Way.DEPTH_TO_SPACE:
        assert_follows(layer("c.tflite", 2, *resized), after, shape)
        assert_fails(after, *[(1, sizes[0], 2, 3)] * is_column)
    elif way is Way.STORED_SIZES:
        assert_follows(layer("c.tflite", 2, *sizes), after, (2, *sizes, 3))
        assert_fails(after, *[shape] * (resized != sizes))
    else:  # only XNNPACK follows, as in the original
        expected = run(layer("c.tflite", 2, *resized), noise(*shape), xnnpack=False)
        *followed, first, second = answers(after, noise(*shape))
        assert first is None and second is None
        for actual in followed:
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_only_depth_to_space_needs_a_newer_runtime(tmp_path):
    before = upsampler(tmp_path / "a.tflite", *IMAGE)
    for way in FOR_A_GPU:
        rewrite_all(before, after := tmp_path / f"{way.name}.tflite", way=way)
        assert (read_model(after).needed_release > (1, 12, 0)) == (way is Way.DEPTH_TO_SPACE)
        assert any(map(holds_height_or_width, read_model(after).ops)) == (way is Way.STORED_SIZES)


def test_later_passes_leave_the_op_that_interleaves_and_its_guard(tmp_path):
    after = tmp_path / "b.tflite"
    rewrite_all(upsampler(tmp_path / "a.tflite", *COLUMN), after, way=Way.TRANSPOSED_CONV)
    assert not as_plain_convolutions(read_model(after).graph()).matches
    assert swept(after, dead_ops) is None


@pytest.mark.parametrize("way", FOR_A_GPU[1:])
def test_guards_outlast_quantizing(tmp_path, way):
    before, x = upsampler(tmp_path / "a.tflite", *IMAGE), noise(*IMAGE[0])
    rewrite_all(before, tmp_path / "b.tflite", way=way)
    after = in_int8(tmp_path / "b.tflite", x)
    assert [each is None for each in answers(after, noise(1, 12, 5, 8))][2:] == [True, True]
    assert_on_every_gpu(before, after, x, tolerance=0.03)


def test_a_guarded_form_stays_on_the_gpu(tmp_path):
    shape, after = (1, 32, 32, 16), tmp_path / "after.tflite"
    before = convolution(tmp_path, shape, (1, 5, 5, 16))
    assert "UNPACK" in swept(before, lanes.fill_the_lanes, inputs=[noise(*shape)])
    assert_fails(after, *others(shape))
    assert_on_every_gpu(before, after, noise(*shape))


def mirrored(net):
    pads = whole([(0, 0), (2, 1), (10, 3), (0, 0)])
    return net.add("MIRROR_PAD", net.x, pads, shape=(1, 35, 45, 4), options=schema.MirrorPadOptionsT())


def enlarged(net):
    x = net.add("RESHAPE", net.x, whole([-1, 32, 32, 4]))
    options = schema.ResizeNearestNeighborOptionsT()
    return net.add("RESIZE_NEAREST_NEIGHBOR", x, whole([64, 96]), shape=(1, 64, 96, 4), options=options)


@pytest.mark.parametrize(
    ("build", "pattern"), [(mirrored, mirror_pad.mirror_pad), (enlarged, nearest.nearest_neighbour)]
)
def test_a_move_has_a_form_that_stays_on_the_gpu(tmp_path, build, pattern):
    net, after = Net(1, 32, 32, 4), tmp_path / "after.tflite"
    before = net.save(tmp_path, build(net))
    apply_pass(pattern_pass("lowered", read_model(before).graph(), pattern), before, after, form=-1)
    assert_on_every_gpu(before, after, noise(*net.shape))
