"""Applying the rewrites of regions, and small .tflite files that hold their patterns."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.rules import find_rule
from support.command import noise
from support.litert import integers
from support.passes import apply_pass

SPLIT, DILATION, CONV3D = "split-depthwise-conv", "dilation-as-space-to-batch", "conv3d-outside-xnnpack"


def proposed(rule, path):
    model = read_model(path)
    return model, find_rule(rule).passes_for(model.graph(), model.runtime)


def rewritten(rule, path, form=0):
    """Every region, faster or not."""
    model, [rewrite] = proposed(rule, path)
    target = path.with_name(f"new_{path.name}")
    assert apply_pass(rewrite, model, target, form=form).tradeoffs == ()
    return target


def conv_options(depthwise=False, padding="SAME", strides=(1, 1), dilations=(1, 1), activation="NONE"):
    options = schema.DepthwiseConv2DOptionsT() if depthwise else schema.Conv2DOptionsT()
    options.padding = getattr(schema.Padding, padding)
    options.strideH, options.strideW = strides
    options.dilationHFactor, options.dilationWFactor = dilations
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    return options


def split_convs(
    path, order=range(8), size=12, multiplier=1, taps=(3, 3), odd_one=None, also_output=False, **how
):
    """One CONV_2D for each channel in `order`. The first takes `odd_one` for its options."""
    builder, count = ModelBuilder(), max(order) + 1
    x = builder.tensor("x", (None, size, size, count))
    pieces = [builder.tensor(f"piece_{at}", (None, size, size, 1)) for at in range(count)]
    builder.op("SPLIT", [builder.constant(np.array(3, np.int32)), x], pieces[0], schema.SplitOptionsT(count))
    builder.tree.subgraphs[0].operators[0].outputs = pieces
    ends = []
    for at, channel in enumerate(order):
        weights = [
            builder.constant(each)
            for each in (noise(multiplier, *taps, 1, seed=at), noise(multiplier, seed=at))
        ]
        options = conv_options(**(odd_one if odd_one and not at else how))
        end = builder.tensor(f"conv_{at}", (None, None, None, multiplier))
        ends.append(builder.op("CONV_2D", [pieces[channel], *weights], end, options))
    y = builder.tensor("y", (None, None, None, multiplier * len(ends)))
    builder.op("CONCATENATION", ends, y, schema.ConcatenationOptionsT(axis=-1))
    return builder.write(path, [x], [y, *ends[:also_output]])


def shuffled_conv(
    path, sizes=(24, 24), rates=(2, 2), pads=((2, 2), (2, 2)), crops=((0, 0), (0, 0)), taps=(3, 3), **how
):
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND, and then a scale, a bias and a RELU."""
    builder, is_depthwise = ModelBuilder(), how.get("depthwise", False)

    def tensor(name):
        return builder.tensor(name, (None, None, None, 4))

    def shuffle(name, source, amounts):
        return builder.op(
            name, [source, *map(builder.constant, (integers(*rates), integers(*amounts)))], tensor(name)
        )

    x = builder.tensor("x", (None, *sizes, 4))
    weights = [builder.constant(noise(1 if is_depthwise else 4, *taps, 4)), builder.constant(noise(4))]
    inputs, options = (
        [shuffle("SPACE_TO_BATCH_ND", x, pads), *weights],
        conv_options(**{"padding": "VALID", **how}),
    )
    y = builder.op("DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", inputs, tensor("conv"), options)
    y = shuffle("BATCH_TO_SPACE_ND", y, crops)
    y = builder.op("MUL", [y, builder.constant(noise(4, seed=1))], tensor("scaled"), schema.MulOptionsT())
    relu = schema.AddOptionsT(schema.ActivationFunctionType.RELU)
    return builder.write(
        path, [x], [builder.op("ADD", [builder.constant(noise(4, seed=2)), y], tensor("y"), relu)]
    )
