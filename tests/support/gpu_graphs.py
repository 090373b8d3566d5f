"""Seeded graphs of several ops, some of which the GPU accelerator refuses."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.emitter import new_operator
from slowpath.formats.litert.flatbuffer import TYPE_CODES
from support.gpu_cases import Case

SHAPE = (1, 4, 4, 4)


def several_ops(seed, path):
    net = Case(np.random.default_rng(seed), "float32")
    values = [net.input(SHAPE), net.input(SHAPE)]
    for _ in range(net.random.integers(3, 14)):
        x, y = net.pick(*values[-3:]), net.pick(*values)
        values.append(net.pick(*STEPS)(net, x, y))
    read = {index for op in net.tree.subgraphs[0].operators for index in op.inputs}
    return net.save(path, *(each for each in values[2:] if each.ref not in read))


def raw(net, name, inputs, outputs, options=None):
    """An op that the emitter does not write."""
    sides = ([each.ref for each in side] for side in (inputs, outputs))
    net.tree.subgraphs[0].operators.append(new_operator(net.tree, name, 1, options, *sides))


def taken(net, x, y):
    return net.add(net.pick("ADD", "MUL"), [x, y], SHAPE)


def refused(net, x, y):
    return net.add(net.pick("LOG_SOFTMAX", "L2_NORMALIZATION"), [x], SHAPE)


def with_float16_weights(net, x, y):
    weights = net.add("DEQUANTIZE", [net.stored(np.ones(4, np.float16))], [4])
    return net.add("SUB", [x, weights], SHAPE)


def through_a_variable(net, x, y):
    handle, read = net.value([], "int32"), net.value(SHAPE)
    net.tree.subgraphs[0].tensors[handle.ref].type = TYPE_CODES["resource"]
    raw(net, "VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", f"state{handle.ref}"))
    raw(net, "ASSIGN_VARIABLE", [handle, x], [])
    raw(net, "READ_VARIABLE", [handle], [read])
    return read


def reshaped_by_its_size(net, x, y):
    """Some kernels compute such sizes as they are prepared, and others only in a call."""
    sizes = net.add("SHAPE", [y], net.value([4], "int32"))
    for _ in range(net.pick(0, 1, 1, 2)):
        name, operands, options = net.pick(
            ("MUL", [sizes, [1, 1, 1, 1]], {}),
            ("GATHER", [sizes, [0, 1, 2, 3]], {}),
            ("RESHAPE", [sizes, [4]], {}),
            ("TILE", [sizes, [1]], {}),
            ("STRIDED_SLICE", [sizes, [0], [4], [1]], {}),
            ("CONCATENATION", [sizes], {"axis": 0}),
            (net.pick("ADD", "SUB", "MAXIMUM"), [sizes, [0, 0, 0, 0]], {}),
        )
        sizes = net.add(name, operands, net.value([4], "int32"), **options)
    return net.add("RESHAPE", [x, sizes], SHAPE)


def in_a_loop(net, x, y):
    main, first = net.tree.subgraphs[0], len(net.tree.subgraphs)

    def called(build):
        # `Ops` writes to the first subgraph.
        net.tree.subgraphs[0] = inner = schema.SubGraphT(tensors=[], operators=[])
        carried = net.value(SHAPE)
        inner.inputs, inner.outputs = [carried.ref], [build(carried).ref]
        net.tree.subgraphs[0] = main
        net.tree.subgraphs.append(inner)

    def condition(x):
        most = net.add("REDUCE_MAX", [x, [0, 1, 2, 3]], [])
        return net.add("GREATER", [most, np.array(1e9, np.float32)], net.value([], "bool"))

    called(condition)
    called(lambda x: net.pick(taken, refused)(net, taken(net, x, x), x))
    raw(net, "WHILE", [x], [result := net.value(SHAPE)], schema.WhileOptionsT(first, first + 1))
    return result


STEPS = (*[taken] * 8, *[refused] * 2, *[with_float16_weights] * 2)
STEPS += (through_a_variable, reshaped_by_its_size, in_a_loop)
