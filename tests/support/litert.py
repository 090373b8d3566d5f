"""Small .tflite files, and running them in the real interpreter."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.graph.view import Kind
from slowpath.passes.conv.transposed_conv import Way, forms
from support.command import noise


def integers(*values):
    return np.array(values, np.int32)


def transposed_conv(
    builder, x, shape, kernel, strides, padding="SAME", bias=True, activation="NONE", extra=(0, 0), name="up"
):
    """`shape` is x's, with None for dynamic dimensions. `extra` picks among the possible output sizes."""
    batch, *lengths, _ = shape
    added = [
        (kernel.shape[1 + axis] - strides[axis] + extra[axis]) if padding == "VALID" else -extra[axis]
        for axis in (0, 1)
    ]
    out = [batch, *(n and n * s + a for n, s, a in zip(lengths, strides, added, strict=True)), len(kernel)]
    if None in shape:
        vector = [builder.tensor(f"{name}_sizes_{step}", [4], "int32") for step in range(3)]
        builder.op("SHAPE", [x], vector[0], schema.ShapeOptionsT(schema.TensorType.INT32))
        builder.op(
            "MUL", [vector[0], builder.constant(integers(1, *strides, 0))], vector[1], schema.MulOptionsT()
        )
        offsets = builder.constant(integers(0, *added, len(kernel)))
        sizes = builder.op("ADD", [vector[1], offsets], vector[2], schema.AddOptionsT())
    else:
        sizes = builder.constant(integers(*out))
    inputs = [
        sizes,
        builder.constant(kernel),
        x,
        *([builder.constant(noise(len(kernel), seed=9))] if bias else []),
    ]
    options = schema.TransposeConvOptionsT(
        padding=getattr(schema.Padding, padding),
        strideH=strides[0],
        strideW=strides[1],
        fusedActivationFunction=getattr(schema.ActivationFunctionType, activation),
    )
    version = 4 if activation != "NONE" else 3 if bias else 1
    return builder.op("TRANSPOSE_CONV", inputs, builder.tensor(name, out), options, version)


def upsampler(path, shape=(1, 2048, 1, 32), kernel=(1, 25, 1, 32), strides=(2, 1), then=None, **layer):
    builder = ModelBuilder()
    x = builder.tensor("x", shape)
    y = transposed_conv(builder, x, shape, noise(*kernel) / 10, strides, **{"bias": False, **layer})
    return builder.write(path, [x], [then(builder, y) if then else y])


def like(builder, tensor, name):
    stored = builder.tree.subgraphs[0].tensors[tensor]
    return builder.tensor(
        name, [None if size < 0 else size for size in stored.shapeSignature or stored.shape]
    )


def flex_op(builder, y):
    builder.tree.operatorCodes.append(schema.OperatorCodeT(32, "FlexErf", 1, 32))
    out = like(builder, y, "erf")
    builder.tree.subgraphs[0].operators.append(
        schema.OperatorT(len(builder.tree.operatorCodes) - 1, [y], [out])
    )
    return out


def times_zero(builder, y):
    zero = builder.constant(np.zeros(1, np.float32))
    return builder.op("MUL", [y, zero], like(builder, y, "dead"), schema.MulOptionsT())


def plain_convolution(path, bias=True):
    builder = ModelBuilder()
    x, y = builder.tensor("x", (1, 32, 32, 32)), builder.tensor("conv", (1, 32, 32, 64))
    inputs = [x, builder.constant(noise(64, 3, 3, 32)), *([builder.constant(noise(64))] if bias else [])]
    builder.convolution("CONV_2D", inputs, y)
    return builder.write(path, [x], [y])


def run(path, x, xnnpack=True):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def forms_in(way, op):
    return [each for each in forms(op, resizable=True) if each.args[1].way is way]


def rewrite_all(path, target, form=0, way=Way.TRANSPOSE):
    """Rewrite every transposed convolution, faster or not. Returns what that gave up."""
    model = read_model(path)
    ways = {op: forms_in(way, op) for op in model.graph().of_kind(Kind.TRANSPOSED_CONV)}
    assert ways
    return model.write_replaced({op: each[form % len(each)] for op, each in ways.items()}, target)


def op_types(path):
    return [op.type for op in read_model(path).graph().ops]
