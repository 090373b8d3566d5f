"""Small .tflite files with any number of inputs and outputs, and what the real interpreter makes of them."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from slowpath.formats.litert import emitter
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import Recipe, Value
from slowpath.graph.operations import operation_of
from slowpath.graph.view import Quantization


def pick(random, *choices):
    return choices[random.integers(len(choices))]


class Ops(ModelBuilder):
    """Operands are Values, arrays, or whole numbers to store as int32. 8-bit tensors are quantized."""

    def __init__(self, dtype="float32"):
        super().__init__()
        self.dtype, self.inputs = dtype, []

    def value(self, shape, dtype=None, scale=0.1, zero=3, is_bias=False):
        dtype, subgraph = dtype or self.dtype, self.tree.subgraphs[0]
        is_quantized = dtype in ("int8", "uint8", "int16") or (is_bias and dtype == "int32")
        quantization = Quantization((scale,), (zero * (dtype != "int16"),)) if is_quantized else None
        value = Value(tuple(shape), dtype, quantization)
        index = emitter.add_tensor(subgraph, f"t{len(subgraph.tensors)}", value)
        return Value(value.shape, dtype, quantization, ref=index)

    def input(self, shape, *more, **named):
        self.inputs.append(self.value(shape, *more, **named))
        return self.inputs[-1]

    def stored(self, values, **named):
        values = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        value = self.value(values.shape, values.dtype.name, **named)
        emitter.store(self.tree, self.tree.subgraphs[0].tensors[value.ref], values)
        return value

    def several(self, name, operands, outputs, **options):
        inputs = [each if isinstance(each, Value) else self.stored(each) for each in operands]
        outputs = [each if isinstance(each, Value) else self.value(each) for each in outputs]
        recipe = Recipe(
            operation_of(name), inputs, {key: each for key, each in options.items() if each is not None}
        )
        self.tree.subgraphs[0].operators.append(emitter.emit(self.tree, recipe, outputs))
        return outputs

    def add(self, name, operands, output, **options):
        return self.several(name, operands, [output], **options)[0]

    def save(self, path, *outputs):
        return self.write(path, *([each.ref for each in side] for side in (self.inputs, outputs)))


def outputs_of(path, feeds, xnnpack=True):
    """None if the runtime raises an error."""
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    indices = [each["index"] for each in interpreter.get_input_details()]
    try:
        for index, values in zip(indices, feeds, strict=True):
            interpreter.resize_tensor_input(index, values.shape)
        interpreter.allocate_tensors()
        for index, values in zip(indices, feeds, strict=True):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
    except RuntimeError:
        return None
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def outside_xnnpack(path):
    """The ops that the real delegate left."""
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    ops = read_model(path).graph().ops
    writers, inside = {each.ref[1]: op for op in ops for each in op.outputs}, set()
    for node in (each for each in interpreter._get_ops_details() if each["op_name"] == "DELEGATE"):
        pending = [*node["outputs"]]
        while pending:
            if (index := pending.pop()) not in node["inputs"] and (op := writers.get(index)):
                pending += [] if op in inside else [each.ref[1] for each in op.inputs]
                inside.add(op)
    return [op for op in ops if op not in inside]
