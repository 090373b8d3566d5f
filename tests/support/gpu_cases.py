"""Seeded files of one op each, which vary its types, ranks, options and stored operands."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.flatbuffer import TYPE_CODES
from slowpath.formats.litert.releases import FIRST_RELEASES
from support.single_ops import Ops, pick

TYPES = (*["float32"] * 8, "int8", "int8", "uint8", "int16", "int32", "int32", "int64", "bool", "float16")
COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
BUILDERS = {}


class Case(Ops):
    def __init__(self, random, dtype):
        super().__init__(dtype)
        self.random = random

    def pick(self, *choices):
        return pick(self.random, *choices)

    def chance(self, share):
        return bool(self.random.random() < share)

    def shape(self, least=0, most=6, rank=None):
        if rank is None:
            rank = self.pick(*(each for each in (0, 1, 2, 2, 3, 3, 4, 4, 4, 5, 6) if least <= each <= most))
        return [self.pick(1, 1, 2, 3, 4) for _ in range(rank)]

    def axis(self, rank):
        return int(self.random.integers(-rank, rank))

    def operand(self, shape, dtype=None, stored=0.05, **named):
        """Fed or stored, and then now and again packed as the converter packs weights."""
        dtype = dtype or self.dtype
        if not self.chance(stored):
            return self.input(shape, dtype, **named)
        packed = self.pick(dtype, dtype, dtype, dtype, "float16", "int8") if dtype == "float32" else dtype
        values = self.stored(np.resize([1, 2, 3, 1, 3], shape).astype(packed), **named)
        return values if packed == dtype else self.add("DEQUANTIZE", [values], self.value(shape, dtype))

    def sizes(self, values, wide=0.1, fed=0.05):
        values = np.array(values, np.int64 if self.chance(wide) else np.int32)
        return self.input(values.shape, values.dtype.name) if self.chance(fed) else self.stored(values)

    def activation(self):
        return self.pick(None, None, None, "RELU", "RELU6", "TANH", "SIGN_BIT")

    def broadcast_from(self, shape):
        kept = shape[self.pick(0, 0, int(self.random.integers(len(shape) + 1))) :]
        return kept if self.chance(0.5) else [self.pick(size, 1) for size in kept]

    def weights(self, shape, axis=0):
        """And the bias, if any."""
        dtype = {"int16": "int8", "float32": self.pick(*["float32"] * 3, "int8")}.get(self.dtype, self.dtype)
        weights = self.operand(shape, dtype, stored=0.8, zero=0)
        is_quantized = self.dtype in ("int8", "uint8", "int16")
        kind = "int64" if self.dtype == "int16" else "int32" if is_quantized else self.dtype
        bias = self.operand([shape[axis]], kind, stored=0.85, scale=0.01, zero=0, is_bias=True)
        if dtype == "int8" and self.chance(0.5):
            scales, zeros = [0.1] * shape[axis], [0] * shape[axis]
            self.tree.subgraphs[0].tensors[weights.ref].quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        return weights, bias


def builds(names):
    return lambda build: BUILDERS.update(dict.fromkeys(names.split(), build))


def one_op(name, seed, path):
    """Not every such file is one that the CPU's kernels take."""
    random = np.random.default_rng([seed, *name.encode()])
    is_logical = name.startswith("LOGICAL") or name in ("REDUCE_ALL", "REDUCE_ANY")
    net = Case(random, "bool" if is_logical else pick(random, *TYPES))
    outputs = BUILDERS[name](net, name)
    if net.chance(0.15):
        code = net.tree.operatorCodes[net.tree.subgraphs[0].operators[-1].opcodeIndex]
        code.version = max(code.version, int(random.integers(1, len(FIRST_RELEASES[name]) + 2)))
    return net.save(path, *(outputs if isinstance(outputs, list) else [outputs]))


@builds("""ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6 RELU_N1_TO_1
RELU_0_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE LEAKY_RELU SOFTMAX LOG_SOFTMAX
L2_NORMALIZATION""")
def unary(net, name):
    shape = net.shape()
    options = {"LEAKY_RELU": {"alpha": 0.2}, "SOFTMAX": {"beta": net.pick(1.0, 1.0, 1.0, 2.0)}}.get(name, {})
    scale = 1 / 32768 if net.dtype == "int16" else 1 / 256
    output = net.value(shape, scale=scale, zero=-128 * (net.dtype == "int8"))
    return net.add(name, [net.operand(shape, stored=0.1)], output, **options)


@builds(f"""ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD ATAN2 LOGICAL_AND
LOGICAL_OR BITWISE_XOR RIGHT_SHIFT {COMPARISONS}""")
def binary(net, name):
    shape = net.shape()
    first = net.operand(shape if net.chance(0.8) else net.broadcast_from(shape), stored=0.1)
    second = first if net.chance(0.1) else net.operand(net.broadcast_from(shape), stored=0.5)
    output = net.value(np.broadcast_shapes(first.shape, second.shape), "bool" * (name in COMPARISONS.split()))
    options = {"activation": net.activation()} if name in ("ADD", "SUB", "MUL", "DIV") else {}
    options |= {"pot_scale_int16": False} if name in ("ADD", "SUB") else {}
    return net.add(name, [first, second][:: net.pick(1, 1, -1)], output, **options)


@builds("ADD_N")
def add_n(net, name):
    shape = net.shape()
    return net.add(name, [net.operand(shape, stored=0.2) for _ in range(net.pick(2, 2, 3))], shape)


@builds("PRELU")
def prelu(net, name):
    shape, net.dtype = net.shape(1), net.pick("float32", "float32", "int8")  # others crash the CPU's kernel
    slope = net.pick(net.broadcast_from(shape), shape[-1:], [1, 1, shape[-1]][-len(shape) :], shape[1:])
    return net.add(name, [net.operand(shape), net.operand(slope, stored=0.85)], shape)


@builds("SELECT SELECT_V2")
def select(net, name):
    shape = net.shape()
    shapes = [net.broadcast_from(shape) if name == "SELECT_V2" else shape for _ in range(3)]
    if name == "SELECT" and net.chance(0.2):
        shapes[0] = shape[:1]
    operands = [net.operand(each, "bool" * (at == 0), stored=0.3) for at, each in enumerate(shapes)]
    operands[2] = operands[1] if shapes[1] == shapes[2] and net.chance(0.1) else operands[2]
    return net.add(name, operands, np.broadcast_shapes(*shapes) if name == "SELECT_V2" else shape)


@builds("CAST QUANTIZE DEQUANTIZE")
def conversion(net, name):
    shape, narrow = net.shape(), net.pick("int8", "int8", "uint8", "int16")
    source, target = {
        "CAST": (net.dtype, net.pick(*TYPES[6:], "uint32")),
        "QUANTIZE": (net.pick("float32", "int8", "uint8", "int16"), narrow),
        "DEQUANTIZE": (net.pick(narrow, narrow, "float16"), "float32"),
    }[name]
    return net.add(name, [net.operand(shape, source, stored=0.2)], net.value(shape, target))


@builds("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ALL REDUCE_ANY")
def reduction(net, name):
    shape, keep = net.shape(1), net.chance(0.5)
    axes = [net.axis(len(shape)) for _ in range(net.pick(1, 1, 2, 3))]
    result = np.ones(shape).sum(tuple({each % len(shape) for each in axes}), keepdims=keep).shape
    stored = net.sizes(axes[0] if len(axes) == 1 and net.chance(0.5) else axes, wide=0)
    return net.add(name, [net.operand(shape), stored], result, keep_dims=keep)


@builds("ARG_MAX ARG_MIN")
def position(net, name):
    shape, dtype = net.shape(1), net.pick("int32", "int64")
    axis = net.axis(len(shape))
    output = net.value(np.ones(shape).sum(axis).shape, dtype)
    operands = [net.operand(shape), net.sizes(net.pick(axis, [axis]))]
    return net.add(name, operands, output, output_type=TYPE_CODES[dtype])


@builds("CUMSUM REVERSE_V2")
def along_an_axis(net, name):
    shape = net.shape(1)
    axis = net.axis(len(shape))
    if name == "REVERSE_V2":
        axes = net.pick([axis], [axis], [0, 1][: len(shape)])
        return net.add(name, [net.operand(shape), net.sizes(axes, wide=0)], shape)
    options = {"exclusive": net.chance(0.2), "reverse": net.chance(0.2)}
    return net.add(name, [net.operand(shape), net.sizes(axis, wide=0)], shape, **options)


@builds("TOPK_V2")
def top_k(net, name):
    rest, k = net.shape(0, 4), net.pick(1, 2, 3)
    operands = [net.operand([*rest, net.pick(3, 4, 8)]), net.sizes(k, wide=0)]
    return net.several(name, operands, [[*rest, k], net.value([*rest, k], "int32")])


@builds("RESHAPE EXPAND_DIMS SQUEEZE")
def reshape(net, name):
    shape = net.shape()
    x = net.operand(shape, stored=0.1)
    if name == "SQUEEZE":
        return net.add(name, [x], [size for size in shape if size != 1])
    if name == "EXPAND_DIMS":
        return net.add(name, [x, net.sizes(0)], [1, *shape])
    result = net.pick([1, *shape], [int(np.prod(shape))], shape[::-1], [*shape[1:], *shape[:1], 1])
    return net.add(name, [x, net.sizes(result, wide=0, fed=0.15)], result)


@builds("TRANSPOSE")
def transpose(net, name):
    shape = net.shape(1)
    order = net.random.permutation(len(shape))
    stored = net.sizes(order - len(shape) * net.chance(0.1), wide=0)
    return net.add(name, [net.operand(shape), stored], [shape[at] for at in order])


@builds("TILE BROADCAST_TO")
def tile(net, name):
    shape = net.shape(1)
    times = [net.pick(1, 2) if name == "TILE" or size == 1 else 1 for size in shape]
    result = np.multiply(shape, times).tolist()
    return net.add(name, [net.operand(shape), net.sizes(times if name == "TILE" else result)], result)


@builds("PAD PADV2 MIRROR_PAD")
def pad(net, name):
    shape = [size + 1 for size in net.shape(1, 5)]
    amounts = net.random.integers(0, 2, (len(shape), 2))
    operands = [net.operand(shape), net.sizes(amounts)]
    operands += [net.operand(net.pick([], [1]), stored=0.8)] if name == "PADV2" else []
    options = {"mode": net.pick(0, 0, 1)} if name == "MIRROR_PAD" else {}
    return net.add(name, operands, (shape + amounts.sum(1)).tolist(), **options)


@builds("SLICE")
def plain_slice(net, name):
    shape, wide = net.shape(1, 5), net.chance(0.1)
    starts = [int(net.random.integers(size)) for size in shape]
    sizes = [net.pick(-1, 1, size - start) for size, start in zip(shape, starts, strict=True)]
    result = [whole - at if size < 0 else size for whole, at, size in zip(shape, starts, sizes, strict=True)]
    return net.add(name, [net.operand(shape), net.sizes(starts, wide), net.sizes(sizes, wide)], result)


@builds("STRIDED_SLICE")
def strided_slice(net, name):
    shape = [size + 2 for size in net.shape(1, 5)]
    count = len(shape) if net.chance(0.85) else int(net.random.integers(1, len(shape) + 1))
    rows, index = [], []
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask"), 0)
    for at, size in enumerate(shape[:count]):
        start, end, step = net.pick(0, 0, 1, -2), net.pick(size, size, -1, 2, 2), net.pick(1, 1, 1, 2)
        start, end, step = (-1, 0, -1) if net.chance(0.04) else (start, end + 99 * net.chance(0.04), step)
        flags = [net.chance(0.3), net.chance(0.3), False, net.chance(0.02)]
        flags = [False, False, True, False] if step == 1 and net.chance(0.08) else flags
        masks = {key: mask | flag << at for (key, mask), flag in zip(masks.items(), flags, strict=True)}
        rows.append((start, end, step))
        taken = slice(None if flags[0] else start, None if flags[1] else end, step)
        index.append(None if flags[3] else start if flags[2] else taken)
    operands = [net.operand(shape), *(net.sizes(each, wide=0, fed=0.02) for each in zip(*rows, strict=True))]
    return net.add(name, operands, np.ones(shape)[tuple(index)].shape, **masks)


@builds("CONCATENATION PACK")
def join(net, name):
    shape, count = net.shape(name != "PACK"), net.pick(1, 2, 2, 3)
    parts = [net.operand(shape, stored=0.25) for _ in range(count)]
    parts += parts[:1] * net.chance(0.15)
    axis = net.axis(len(shape) + (name == "PACK"))
    result = (np.stack if name == "PACK" else np.concatenate)([np.ones(shape)] * len(parts), axis).shape
    return net.add(name, parts, result, axis=axis)


@builds("SPLIT SPLIT_V UNPACK")
def split(net, name):
    shape = net.shape(1)
    axis, x = net.axis(len(shape)), net.operand(shape)
    count, piece = shape[axis], np.ones(shape).sum(axis, keepdims=name != "UNPACK").shape
    if name == "UNPACK":
        return net.several(name, [x], [piece] * count, axis=axis)
    if name == "SPLIT":
        return net.several(name, [net.sizes(axis, wide=0), x], [piece] * count)
    operands = [x, net.sizes([net.pick(1, -1)] + [1] * (count - 1)), net.sizes(axis, wide=0)]
    return net.several(name, operands, [piece] * count, num_splits=count)


def _indices(net, shape, dtype, stored):
    return net.stored(np.zeros(shape, dtype)) if net.chance(stored) else net.input(shape, dtype)


@builds("GATHER")
def gather(net, name):
    shape, taken = net.shape(1, 5), net.shape(rank=net.pick(0, 1, 1, 1, 1, 2, 2, 3))
    axis = net.axis(len(shape))
    at = axis % len(shape)
    batch = int(at > 0 and len(taken) > 0 and net.chance(0.15))
    taken[:batch] = shape[:batch]
    indices = _indices(net, taken, net.pick("int32", "int32", "int32", "int64"), 0.5)
    result = [*shape[:at], *taken[batch:], *shape[at + 1 :]]
    return net.add(name, [net.operand(shape, stored=0.3), indices], result, axis=axis, batch_dims=batch)


@builds("GATHER_ND EMBEDDING_LOOKUP")
def look_up(net, name):
    shape = net.shape(2, 4)
    if name == "GATHER_ND":
        return net.add(name, [net.operand(shape), _indices(net, [3, 1], "int32", 0.5)], [3, *shape[1:]])
    table = net.operand(shape, net.pick("float32", "int8", "uint8"), stored=0.8, zero=0)
    output = net.value([3, *shape[1:]], net.pick("float32", table.dtype))
    return net.add(name, [_indices(net, [3], "int32", 0.1), table], output)


@builds("ONE_HOT")
def one_hot(net, name):
    shape = net.shape(0, 4)
    axis = net.pick(-1, -1, len(shape), int(net.random.integers(len(shape) + 1)))
    indices = _indices(net, shape, net.pick("int32", "int32", "int64"), 0.05)
    operands = [indices, net.sizes(5, wide=0), net.operand([], stored=0.9), net.operand([], stored=0.9)]
    at = axis % (len(shape) + 1)
    return net.add(name, operands, [*shape[:at], 5, *shape[at:]], axis=axis)


@builds("DYNAMIC_UPDATE_SLICE")
def update_slice(net, name):
    shape = net.shape(1, 5)
    starts = _indices(net, [len(shape)], net.pick("int32", "int32", "int64"), 0.3)
    update = net.operand([net.pick(1, size) for size in shape], stored=0.15)
    return net.add(name, [net.operand(shape, stored=0.15), update, starts], shape)


@builds("BITCAST")
def bitcast(net, name):
    shape, target = net.shape(0, 5), net.pick("float32", "int32", "uint32", "uint8", "int16")
    before, after = np.dtype(net.dtype).itemsize, np.dtype(target).itemsize
    x = net.operand(shape + [after // before] * (after > before))
    return net.add(name, [x], net.value(shape + [before // after] * (before > after), target))


@builds("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def pool(net, name):
    batch, size, stride = net.pick(1, 1, 2), net.pick(1, 2, 3), net.pick(1, 2)
    options = {"filter_height": size, "filter_width": size, "strides": (stride, stride), "padding": "SAME"}
    result = [batch, 6 // stride, 6 // stride, 3]
    return net.add(name, [net.operand([batch, 6, 6, 3])], result, activation=net.activation(), **options)


@builds("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(net, name):
    batch, size = net.pick(1, 1, 2), net.pick(1, 3, 8)
    options = net.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    operands = [net.operand([batch, 4, 4, 3]), net.sizes([size, size], wide=0)]
    return net.add(name, operands, [batch, size, size, 3], **options)


@builds("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def blocks(net, name):
    batch, block = net.pick(1, 1, 2), net.pick(1, 2, 2, 3)
    shapes = [[batch, 2, 2, 2 * block**2], [batch, 2 * block, 2 * block, 2]]
    source, result = shapes if name == "DEPTH_TO_SPACE" else shapes[::-1]
    return net.add(name, [net.operand(source)], result, block_size=block)


@builds("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def batches(net, name):
    source, result = [[1, 4, 4, 3], [4, 2, 2, 3]][:: 1 if name.startswith("SPACE") else -1]
    return net.add(name, [net.operand(source), net.sizes([2, 2], 0), net.sizes([[0, 0]] * 2, 0)], result)


@builds("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def convolution(net, name):
    batch, size, stride = net.pick(1, 1, 2), net.pick(1, 3), net.pick(1, 1, 2)
    depth, channels = net.pick(4, 8), net.pick(8, 16)
    x = net.operand([batch, 6, 6, depth])
    options = {"strides": (stride, stride), "padding": "SAME", "activation": net.activation()}
    if name == "TRANSPOSE_CONV":
        weights, bias = net.weights([channels, size, size, depth])
        result = [batch, 6 * stride, 6 * stride, channels]
        return net.add(name, [net.sizes(result, 0), weights, x, bias][: net.pick(3, 4)], result, **options)
    if name == "CONV_2D":
        operands = net.weights([channels, size, size, depth // net.pick(1, 1, 1, 2, 4)])
    else:
        operands = net.weights([1, size, size, channels], axis=3)
    result = [batch, 6 // stride, 6 // stride, channels]
    return net.add(name, [x, *operands], result, dilations=net.pick((1, 1), (1, 1), (2, 2)), **options)


@builds("FULLY_CONNECTED")
def fully_connected(net, name):
    rest, keep, depth = net.shape(0, 4), net.chance(0.5), net.pick(3, 8)
    x = net.operand([*rest, depth])
    if len(rest) == 1 and net.chance(0.3):
        return net.add(name, [x, x], rest * 2)
    depth *= rest.pop() if rest and not keep and net.chance(0.2) else 1
    operands = [x, *net.weights([6, depth])][: net.pick(2, 3, 3)]
    result = [*rest, 6] if keep else [int(np.prod(rest)), 6]
    return net.add(name, operands, result, keep_num_dims=keep, activation=net.activation())


@builds("BATCH_MATMUL")
def batch_matmul(net, name):
    rest, adj_x, adj_y = net.shape(0, 3), net.chance(0.2), net.chance(0.3)
    if net.chance(0.15):
        x = net.operand([*rest, 3, 3])
        return net.add(name, [x, x], x.shape, adj_x=adj_x, adj_y=adj_y)
    first, second = [rest, net.broadcast_from(rest)][:: net.pick(1, 1, -1)]
    left = net.operand([*first, *[3, 4][:: -1 if adj_x else 1]], stored=0.15)
    dtype = "int8" if net.dtype == "float32" and net.chance(0.15) else net.dtype
    right = net.operand([*second, *[4, 5][:: -1 if adj_y else 1]], dtype, stored=0.4, zero=0)
    return net.add(name, [left, right], [*rest, 3, 5], adj_x=adj_x, adj_y=adj_y)


@builds("SHAPE FILL RANGE WHERE")
def from_sizes(net, name):
    shape = net.shape(1, 4)
    if name == "FILL":
        return net.add(name, [net.sizes(shape, fed=0.3), net.operand([], stored=0.5)], shape)
    if name == "RANGE":
        return net.add(name, [net.sizes(each, 0, 0.2) for each in (0, 4, 1)], net.value([4], "int32"))
    if name == "WHERE":
        return net.add(name, [net.input(shape, "bool")], net.value([None, len(shape)], "int64"))
    return net.add(name, [net.input(shape)], net.value([len(shape)], "int32"))
