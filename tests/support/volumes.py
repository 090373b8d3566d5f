"""Small .tflite files with 3-D convolutions."""

from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.model_builder import ModelBuilder
from support.command import noise
from support.litert import integers


def conv3d(
    path,
    shape,
    kernel,
    strides=(1, 1, 1),
    dilations=(1, 1, 1),
    padding="SAME",
    bias=True,
    activation="NONE",
    transposed=False,
    extra=(0, 0, 0),
    then=None,
):
    """`shape` has None for dynamic dimensions. `extra` picks among the sizes of a transposed output."""
    builder, channels = ModelBuilder(), kernel[3 if transposed else 4]
    x, weights = builder.tensor("x", shape), builder.constant(noise(*kernel) / 4)
    spans = [(taps - 1) * rate + 1 for taps, rate in zip(kernel, dilations, strict=False)]
    along = list(zip(shape[1:4], spans, strides, extra, strict=True))
    if transposed:
        added = [span - stride + more if padding == "VALID" else -more for _, span, stride, more in along]
        lengths = [n and n * stride + more for (n, _, stride, _), more in zip(along, added, strict=True)]
        inputs = [_output_shape(builder, x, shape, (1, *strides, 0), (0, *added, channels)), weights, x]
    else:
        lengths = [
            n and (n - (span if padding == "VALID" else 1)) // stride + 1 for n, span, stride, _ in along
        ]
        inputs = [x, weights]
    options = schema.Conv3DOptionsT(getattr(schema.Padding, padding))
    options.strideD, options.strideH, options.strideW = strides
    options.dilationDFactor, options.dilationHFactor, options.dilationWFactor = dilations
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    inputs += [builder.constant(noise(channels, seed=5))] if bias else []
    y = builder.tensor("y", (shape[0], *lengths, channels))
    builder.op("CONV_3D_TRANSPOSE" if transposed else "CONV_3D", inputs, y, options)
    return builder.write(path, [x], [then(builder, y) if then else y])


def _output_shape(builder, x, shape, factors, added):
    if None not in shape:
        return builder.constant(integers(*shape) * integers(*factors) + integers(*added))
    sizes, scaled, result = (builder.tensor(f"sizes_{step}", [5], "int32") for step in range(3))
    builder.op("SHAPE", [x], sizes, schema.ShapeOptionsT(schema.TensorType.INT32))
    builder.op("MUL", [sizes, builder.constant(integers(*factors))], scaled, schema.MulOptionsT())
    return builder.op("ADD", [scaled, builder.constant(integers(*added))], result, schema.AddOptionsT())
