"""Graphs of any length, in which each kind of slowdown comes round again and again. Blocks keep one shape."""

from itertools import cycle

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.tensorflow.nodes import FLOAT, HALF, INT32, new_node, set_constant, set_shape
from slowpath.formats.tensorflow.proto_files import write_proto
from slowpath.formats.tensorflow.protos import message

SHAPE, CHANNELS_FIRST = (1, 8, 8, 4), (1, 4, 8, 8)
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.standard_normal(shape, np.float32) / 6


def integers(*values):
    return np.array(values, np.int32)


class LiteRTChain(ModelBuilder):
    BLOCKS = ("upsampling", "dilation", "transposes", "split_depthwise", "conv3d", "int8_weights", "leaky")

    def add(self, name, inputs, shape=SHAPE, options=None):
        inputs = [self.constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
        return self.op(name, inputs, self.output(shape), options)

    def output(self, shape):
        return self.tensor(f"t{len(self.tree.subgraphs[0].tensors)}", shape)

    def conv(self, x, kernel, shape=SHAPE, stride=1, padding=schema.Padding.SAME):
        options = schema.Conv2DOptionsT(padding, stride, stride)
        return self.add("CONV_2D", [x, kernel, weights(shape[-1])], shape, options)

    def upsampling(self, x):
        large, options = (1, 16, 16, 4), schema.TransposeConvOptionsT(schema.Padding.SAME, 2, 2)
        x = self.add("TRANSPOSE_CONV", [integers(*large), weights(4, 3, 3, 4), x], large, options)
        return self.conv(x, weights(4, 1, 1, 4), stride=2)

    def dilation(self, x):
        x = self.add("SPACE_TO_BATCH_ND", [x, integers(2, 2), integers([2, 2], [2, 2])], (4, 6, 6, 4))
        x = self.conv(x, weights(4, 3, 3, 4), (4, 4, 4, 4), padding=schema.Padding.VALID)
        return self.add("BATCH_TO_SPACE_ND", [x, integers(2, 2), integers([0, 0], [0, 0])])

    def transposes(self, x):
        x = self.add("TRANSPOSE", [x, integers(0, 3, 1, 2)], CHANNELS_FIRST)
        return self.add("TRANSPOSE", [self.add("TANH", [x], CHANNELS_FIRST), integers(0, 2, 3, 1)])

    def split_depthwise(self, x):
        one = (*SHAPE[:3], 1)
        parts = [self.add("SPLIT", [np.array(3, np.int32), x], one, schema.SplitOptionsT(4))]
        parts += [self.output(one) for _ in range(3)]
        self.tree.subgraphs[0].operators[-1].outputs = parts
        filtered = [self.conv(part, weights(1, 3, 3, 1), one) for part in parts]
        return self.add("CONCATENATION", filtered, options=schema.ConcatenationOptionsT(3))

    def conv3d(self, x):
        clip, options = (1, 4, 4, 4, 4), schema.Conv3DOptionsT(schema.Padding.SAME, 1, 1, 1)
        x = self.add("RESHAPE", [x, integers(*clip)], clip)
        x = self.add("CONV_3D", [x, weights(2, 1, 1, 4, 4), weights(4)], clip, options)
        return self.add("RESHAPE", [x, integers(*SHAPE)])

    def int8_weights(self, x):
        kernel = self.constant(RANDOM.integers(-127, 127, (1, 7, 7, 4), np.int8), scale=0.01)
        options = schema.DepthwiseConv2DOptionsT(schema.Padding.SAME, 1, 1, 1)
        return self.add("DEPTHWISE_CONV_2D", [x, kernel, weights(4)], options=options)

    def leaky(self, x):
        scaled = self.add("MUL", [x, np.array([0.1], np.float32)], options=schema.MulOptionsT())
        return self.add("MAXIMUM", [x, scaled])

    def save(self, path, blocks, nodes):
        first = x = self.tensor("x", SHAPE)
        for block in cycle(blocks):
            if len(self.tree.subgraphs[0].operators) >= nodes:
                return self.write(path, [first], [x])
            x = getattr(self, block)(x)


class TensorFlowChain:
    """A SavedModel of one function."""

    BLOCKS = ("upsampling", "transposes", "float16", "checks")
    is_compiled = False

    def __init__(self):
        self.proto = message("SavedModel")()
        self.meta_graph = self.proto.meta_graphs.add(meta_info_def={"tags": ["serve"]})
        self.function = self.meta_graph.graph_def.library.function.add()

    def add(self, op, inputs, shape=SHAPE, output="output", **types):
        edges = [self.constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
        nodes = self.function.node_def
        node = new_node(nodes, f"n{len(nodes)}", op, edges, **(types or {"T": FLOAT}))
        set_shape(node.attr["_output_shapes"].list.shape.add(), shape)
        return f"{node.name}:{output}:0"

    def constant(self, values):
        edge = self.add("Const", [], values.shape, dtype=FLOAT)
        set_constant(self.function.node_def[-1], values)
        return edge

    def conv(self, op, inputs, shape=SHAPE, stride=1, dtype=FLOAT):
        edge, node = self.add(op, inputs, shape, T=dtype), self.function.node_def[-1]
        node.attr["strides"].list.i.extend([1, stride, stride, 1])
        node.attr["padding"].s = b"SAME"
        return edge

    def upsampling(self, x):
        large = (1, 16, 16, 4)
        x = self.conv("Conv2DBackpropInput", [integers(*large), weights(3, 3, 4, 4), x], large, stride=2)
        return self.conv("Conv2D", [x, weights(1, 1, 4, 4)], stride=2)

    def transposes(self, x):
        x = self.add("Transpose", [x, integers(0, 3, 1, 2)], CHANNELS_FIRST, "y", T=FLOAT, Tperm=INT32)
        x = self.add("Tanh", [x], CHANNELS_FIRST, "y")
        return self.add("Transpose", [x, integers(0, 2, 3, 1)], SHAPE, "y", T=FLOAT, Tperm=INT32)

    def depthwise(self, x):
        return self.conv("DepthwiseConv2dNative", [x, weights(2, 1, 4, 1)])

    def float16(self, x):
        x = self.add("Cast", [x], output="y", SrcT=FLOAT, DstT=HALF)
        x = self.conv("Conv2D", [x, weights(1, 1, 4, 4).astype(np.float16)], dtype=HALF)
        return self.add("Cast", [x], output="y", SrcT=HALF, DstT=FLOAT)

    def checks(self, x):
        edge = self.add("CheckNumerics", [x])
        self.function.node_def[-1].attr["message"].s = b"not finite"
        return edge

    def save(self, path, blocks, nodes):
        function, top, x = self.function, self.meta_graph.graph_def.node, "x"
        for block in cycle(blocks):
            if len(function.node_def) >= nodes:
                break
            x = getattr(self, block)(x)
        function.signature.name, function.ret["y"] = "serve", x
        function.attr["_XlaMustCompile"].b = self.is_compiled
        function.signature.input_arg.add(name="x", type=FLOAT)
        function.signature.output_arg.add(name="y", type=FLOAT)
        set_shape(new_node(top, "x", "Placeholder", [], dtype=FLOAT).attr["shape"].shape, SHAPE)
        call = new_node(top, "y", "PartitionedCall", ["x"])
        call.attr["f"].func.name = "serve"
        signature = self.meta_graph.signature_def["serving_default"]
        for key, info, name in ("Tin", signature.inputs["x"], "x:0"), ("Tout", signature.outputs["y"], "y:0"):
            call.attr[key].list.type.append(FLOAT)
            info.name, info.dtype = name, FLOAT
            set_shape(info.tensor_shape, SHAPE)
        path.mkdir()
        write_proto(self.proto, path / "saved_model.pb", as_text=False)
        return path


class CompiledChain(TensorFlowChain):
    BLOCKS = ("depthwise",)
    is_compiled = True


CHAINS = {"tflite": LiteRTChain, "savedmodel": TensorFlowChain, "xla": CompiledChain}
