import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import noise, relative_error
from support.litert import integers, like, op_types, rewrite_all, run, transposed_conv, upsampler
from support.passes import apply_pass
from support.patterns import Net
from support.single_ops import pick

from slowpath.formats.litert import flatbuffer
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.passes.conv.transposed_conv import as_plain_convolutions
from slowpath.results.errors import Refusal


@st.composite
def layers(draw):
    flat_axis = draw(st.sampled_from([None, 0, 1]))

    def pair(most):
        return tuple(1 if axis == flat_axis else draw(st.integers(1, most)) for axis in (0, 1))

    lengths, kernel, strides = pair(7), pair(9), pair(5)
    channels = draw(st.integers(1, 4))
    return {
        "sizes": (draw(st.integers(1, 3)), *lengths, channels),
        "kernel": (draw(st.integers(1, 5)), *kernel, channels),
        "strides": strides,
        "extra": tuple(draw(st.integers(0, stride - 1)) for stride in strides),
        "padding": draw(st.sampled_from(["SAME", "VALID"])),
        "bias": draw(st.booleans()),
        "activation": draw(st.sampled_from(["NONE", "RELU", "RELU6"])),
    }


@settings(max_examples=400)
@given(layer=layers(), free=st.sets(st.integers(0, 2)), form=st.integers(0, 3))
def test_equals_the_untouched_op(tmp_path_factory, layer, free, form):
    folder, sizes = tmp_path_factory.mktemp("layer"), layer.pop("sizes")
    shape = tuple(None if axis in free else size for axis, size in enumerate(sizes))
    original = upsampler(folder / "a.tflite", shape, **layer)
    rewrite_all(original, folder / "b.tflite", form)
    assert "TRANSPOSE_CONV" not in op_types(folder / "b.tflite")
    for grow in (0, 3):
        x = noise(*(size + grow * (axis in free) for axis, size in enumerate(sizes)))
        expected = run(original, x, xnnpack=False)
        for xnnpack in (True, False):
            np.testing.assert_allclose(run(folder / "b.tflite", x, xnnpack), expected, atol=1e-5, strict=True)


def test_a_free_batch_leaves_no_shape_arithmetic_behind(tmp_path):
    net, one = Net(None, 256), schema.StridedSliceOptionsT(shrinkAxisMask=1)
    x = net.add("RESHAPE", net.x, integers(-1, 8, 8, 4), shape=(None, 8, 8, 4))
    sizes = net.add("SHAPE", x, shape=(4,), dtype="int32", options=schema.ShapeOptionsT(2))
    batch = net.add("STRIDED_SLICE", sizes, *map(integers, (0, 1, 1)), shape=(1,), dtype="int32", options=one)
    items = [batch, *(np.array(size, np.int32) for size in (16, 16, 3))]
    sizes = net.add("PACK", *items, shape=(4,), dtype="int32", options=schema.PackOptionsT(4))
    inputs = [sizes, net.constant(noise(3, 4, 4, 4)), x]
    up = net.convolution("TRANSPOSE_CONV", inputs, net.tensor("up", (None, 16, 16, 3)), (2, 2))
    original = net.save(tmp_path, up)
    rewrite_all(original, tmp_path / "b.tflite")
    assert not {"SHAPE", "MUL", "ADD"} & set(op_types(tmp_path / "b.tflite"))
    assert read_model(tmp_path / "b.tflite").graph().outputs["up"].shape == (None, 16, 16, 3)


def test_a_filter_shared_with_an_untouched_op_survives(tmp_path):
    builder, shape = ModelBuilder(), (1, 6, 6, 2)
    x = builder.tensor("x", shape)
    y = transposed_conv(builder, x, shape, noise(2, 3, 3, 2), (2, 2))
    shared = builder.tree.subgraphs[0].operators[0].inputs[1]
    z = builder.convolution(
        "CONV_2D", [y, shared, builder.constant(noise(2))], builder.tensor("z", (1, 12, 12, 2))
    )
    original = builder.write(tmp_path / "a.tflite", [x], [z])
    rewrite_all(original, tmp_path / "b.tflite")
    assert relative_error(run(original, noise(*shape)), run(tmp_path / "b.tflite", noise(*shape))) < 1e-5


def test_metadata_labels_indices_and_alignment_carry_over(tmp_path):
    original = upsampler(tmp_path / "a.tflite", (1, 8, 1, 32), kernel=(64, 4, 1, 32))
    tree = flatbuffer.parse(original)
    tree.buffers.append(schema.BufferT(np.frombuffer(b"about this model", np.uint8)))
    tree.metadata = [schema.MetadataT("TFLITE_METADATA", len(tree.buffers) - 1)]
    labelled = tmp_path / "labelled.tflite"
    flatbuffer.write(tree, labelled)
    with zipfile.ZipFile(labelled, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")

    rewrite_all(labelled, tmp_path / "b.tflite")
    result = flatbuffer.parse(tmp_path / "b.tflite")
    assert zipfile.ZipFile(tmp_path / "b.tflite").read("labels.txt") == b"cat\ndog\n"
    assert bytes(result.buffers[result.metadata[0].buffer].data) == b"about this model"
    assert list(result.subgraphs[0].outputs) == list(tree.subgraphs[0].outputs)
    assert all(each.data.ctypes.data % 16 == 0 for each in result.buffers if each.data is not None)
    assert (tmp_path / "b.tflite").stat().st_size < 2 * labelled.stat().st_size  # the old filter is gone


@pytest.mark.parametrize("strides", [(2, 1), (2, 2), (3, 2)])
def test_the_oldest_runtime_with_this_op_runs_the_result(tmp_path, strides):
    original = upsampler(tmp_path / "a.tflite", (1, 5, 5, 2), (3, 4, 4, 2), strides, padding="VALID")
    assert rewrite_all(original, tmp_path / "b.tflite") == ()
    assert {code.version for code in flatbuffer.parse(tmp_path / "b.tflite").operatorCodes} == {1}


def odd_layer(path, output=(1, 8, 8, 2), weights=None):
    builder = ModelBuilder()
    x, y = builder.tensor("x", (1, 4, 4, 2)), builder.tensor("y", output)
    kernel = weights(builder) if weights else builder.constant(noise(2, 3, 3, 2))
    builder.convolution("TRANSPOSE_CONV", [builder.constant(integers(*output)), kernel, x], y, (2, 2))
    return builder.write(path, [x], [y])


def quantized_by_input_channel(builder):
    index = builder.constant(np.ones((2, 3, 3, 2), np.int8))
    parameters = schema.QuantizationParametersT(scale=[1.0, 2.0], zeroPoint=[0, 0], quantizedDimension=3)
    builder.tree.subgraphs[0].tensors[index].quantization = parameters
    return index


@pytest.mark.parametrize(
    ("oddity", "sentence"),
    [
        ({"output": (1, 11, 8, 2)}, "does not follow from its input"),
        ({"output": (1, 8, 8, 4)}, "grouped"),
        ({"weights": lambda builder: builder.tensor("w", (2, 3, 3, 2))}, "computed at run time"),
        ({"weights": lambda builder: builder.tensor("w", (2, None, 3, 2))}, "only known at run time"),
        ({"weights": quantized_by_input_channel}, "not quantized by output channel"),
    ],
)
def test_refusals(tmp_path, oddity, sentence):
    with pytest.raises(Refusal, match=sentence):
        rewrite_all(odd_layer(tmp_path / "a.tflite", **oddity), tmp_path / "b.tflite")


@pytest.mark.parametrize(
    ("field", "value", "sentence"),
    [("largeCustomOptionsOffset", 64, "outside the flatbuffer"), ("builtinOptionsType", 250, "newer")],
)
def test_what_cannot_be_written_back_whole_is_refused(tmp_path, slow_tflite, field, value, sentence):
    tree = flatbuffer.parse(slow_tflite)
    setattr(tree.subgraphs[0].operators[0], field, value)
    with pytest.raises(Refusal, match=sentence):
        flatbuffer.write(tree, tmp_path / "b.tflite")


@pytest.mark.parametrize("seed", range(12))
def test_a_bias_that_is_added_afterwards_goes_into_the_convolution(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape, activation = pick(random, (3,), (1, 1, 1, 3), (), (16, 1)), pick(random, 0, 1, 3)
    layer = {"bias": pick(random, True, False), "activation": pick(random, "NONE", "NONE", "RELU")}

    def biased(builder, y):
        operands = [y, builder.constant(np.float32(random.normal(size=shape)))][:: pick(random, 1, -1)]
        return builder.op("ADD", operands, like(builder, y, "biased"), schema.AddOptionsT(activation))

    sizes, after = (pick(random, 1, None), 5, 4, 2), tmp_path / "b.tflite"
    before = upsampler(tmp_path / "a.tflite", sizes, (3, 3, 3, 2), (4, 4), then=biased, **layer)
    apply_pass(as_plain_convolutions(read_model(before).graph()), before, after, form=seed)
    sums = [op for op in read_model(after).graph().ops if op.type == "ADD" and op.dtype == "float32"]
    assert bool(sums) == (shape == (16, 1) or layer["activation"] == "RELU")
    x = noise(sizes[0] or 2, *sizes[1:])
    for xnnpack in (True, False):
        np.testing.assert_allclose(run(after, x, xnnpack), run(before, x, False), atol=1e-5, strict=True)
