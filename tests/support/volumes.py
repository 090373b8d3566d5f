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
    """`shape` has None for free sizes. `extra` picks among the sizes that a transposed output may have."""
    sketch, channels = ModelBuilder(), kernel[3 if transposed else 4]
    x, weights = sketch.tensor("x", shape), sketch.constant(noise(*kernel) / 4)
    spans = [(taps - 1) * rate + 1 for taps, rate in zip(kernel, dilations, strict=False)]
    along = list(zip(shape[1:4], spans, strides, extra, strict=True))
    if transposed:
        added = [span - stride + more if padding == "VALID" else -more for _, span, stride, more in along]
        lengths = [n and n * stride + more for (n, _, stride, _), more in zip(along, added, strict=True)]
        inputs = [_output_shape(sketch, x, shape, (1, *strides, 0), (0, *added, channels)), weights, x]
    else:
        lengths = [
            n and (n - (span if padding == "VALID" else 1)) // stride + 1 for n, span, stride, _ in along
        ]
        inputs = [x, weights]
    options = schema.Conv3DOptionsT(getattr(schema.Padding, padding))
    options.strideD, options.strideH, options.strideW = strides
    options.dilationDFactor, options.dilationHFactor, options.dilationWFactor = dilations
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    inputs += [sketch.constant(noise(channels, seed=5))] if bias else []
    y = sketch.tensor("y", (shape[0], *lengths, channels))
    sketch.op("CONV_3D_TRANSPOSE" if transposed else "CONV_3D", inputs, y, options)
    return sketch.write(path, [x], [then(sketch, y) if then else y])


def _output_shape(sketch, x, shape, factors, added):
    if None not in shape:
        return sketch.constant(integers(*shape) * integers(*factors) + integers(*added))
    sizes, scaled, result = (sketch.tensor(f"sizes_{step}", [5], "int32") for step in range(3))
    sketch.op("SHAPE", [x], sizes, schema.ShapeOptionsT(schema.TensorType.INT32))
    sketch.op("MUL", [sizes, sketch.constant(integers(*factors))], scaled, schema.MulOptionsT())
    return sketch.op("ADD", [scaled, sketch.constant(integers(*added))], result, schema.AddOptionsT())
