"""WHILE loops as the converters write them, and as they might."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from slowpath.formats.litert.emitter import new_operator
from slowpath.formats.litert.model_builder import ModelBuilder

OPTIONS = {
    "ADD": schema.AddOptionsT,
    "SUB": schema.SubOptionsT,
    "MUL": schema.MulOptionsT,
    "GATHER": schema.GatherOptionsT,
    "CONCATENATION": schema.ConcatenationOptionsT,
    "FULLY_CONNECTED": schema.FullyConnectedOptionsT,
    "STRIDED_SLICE": schema.StridedSliceOptionsT,
    "SHAPE": schema.ShapeOptionsT,
    "RANDOM_UNIFORM": schema.RandomOptionsT,
}


@dataclass(frozen=True)
class Design:
    """The input is [steps, batch, features]. `twist` names something that converters do not write."""

    steps: int = 20
    batch: int = 1
    features: int = 5
    units: int = 8
    is_dynamic: bool = False
    cell: str = "lstm"  # or rnn
    weights: str = "float32"  # or float16, int8, inputs
    write: str = "concat"  # or cast, update
    returns: tuple = ("sequence",)  # and last, state, counter, input
    is_masked: bool = False
    twist: str = ""


class LoopNet(ModelBuilder):
    def __init__(self, design):
        super().__init__()
        self.design, self.random = design, np.random.default_rng(0)
        self.length = None if design.is_dynamic else design.steps
        self.state = design.batch, design.units

    def add(self, name, shape, *operands, dtype="float32", **options):
        """Operands are tensors' indices, or lists of integers and arrays to store."""
        stored = [np.array(each, np.int32) if isinstance(each, list) else each for each in operands]
        inputs = [each if type(each) is int else self.constant(np.asarray(each)) for each in stored]
        output = self.tensor(f"{name}_{len(self._subgraph.tensors)}", shape, dtype)
        return self.op(name, inputs, output, OPTIONS[name](**options) if name in OPTIONS else None)

    def count(self, name, shape, *operands, **options):
        return self.add(name, shape, *operands, dtype="int32", **options)

    def noise(self, *shape):
        return (self.random.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)

    @contextmanager
    def subgraph(self, kinds):
        outer, self._subgraph = self._subgraph, schema.SubGraphT([], [], [], [])
        self.tree.subgraphs.append(self._subgraph)
        inputs = {name: self.tensor(name, *kind) for name, kind in kinds.items()}
        self._subgraph.inputs = list(inputs.values())
        yield inputs, self._subgraph.outputs
        self._subgraph = outer

    def dense(self, x, width, given=None):
        values, kind = self.noise(self.design.units, width), self.design.weights
        if kind == "float16":
            given = self.add("DEQUANTIZE", values.shape, values.astype(np.float16))
        elif kind == "int8":
            given = self.constant(np.clip(values * 64, -127, 127).astype(np.int8), 1 / 64)
        weights = values if given is None else given
        keeps = self.design.twist == "keeps its rank"
        return self.add(
            "FULLY_CONNECTED", self.state, x, weights, self.noise(self.state[1]), keepNumDims=keeps
        )

    def cell(self, given):
        design, state, twist = self.design, self.state, self.design.twist
        at, row = given["time"], (design.batch, design.features)
        if twist == "reads backwards":
            at = self.count("SUB", (), self.count("SUB", (), given["limit"], at), np.int32(1))
        x = self.add("GATHER", row, given["x"], at)
        if twist == "scales its input":
            x = self.add("MUL", row, self.add("TANH", row, x), given["context"])

        def gate(activation):
            parts = self.dense(x, design.features, given.get("kernel")), self.dense(given["h"], design.units)
            return self.add(activation, state, self.add("ADD", state, *parts))

        h, c = gate("TANH"), given["c"]
        if design.cell == "lstm":
            c = self.add("ADD", state, self.add("MUL", state, gate("LOGISTIC"), c), h)
            h = self.add("MUL", state, gate("LOGISTIC"), self.add("TANH", state, c))
        if twist == "tells the time":
            h = self.add("ADD", state, h, self.add("SIN", (), self.add("CAST", (), given["time"])))
        if twist == "looks back":
            h = self.add("ADD", state, h, self.add("GATHER", state, given["rows"], np.int32(0)))
        if twist == "is random":
            h = self.add("ADD", state, h, self.add("RANDOM_UNIFORM", state, list(state)))
        if design.is_masked:
            mask = self.add("GATHER", (design.batch, 1), given["mask"], given["time"], dtype="bool")
            h = self.add("SELECT_V2", state, mask, h, given["h"])
        return h, c

    def written(self, rows, at, h):
        shape, row = (self.length, *self.state), self.add("RESHAPE", (1, *self.state), h, [1, *self.state])

        def vector(first, rest):
            return self.count("CONCATENATION", (3,), self.count("RESHAPE", (1,), first, [1]), [rest, rest])

        if self.design.write == "update":
            return self.add("DYNAMIC_UPDATE_SLICE", shape, rows, row, vector(at, 0))
        head = self.add("SLICE", (None, *self.state), rows, [0, 0, 0], vector(at, -1))
        after = vector(self.count("ADD", (), at, np.int32(1)), 0)
        parts = [head, row, self.add("SLICE", (None, *self.state), rows, after, [-1, -1, -1])]
        if self.design.twist == "writes to the front":
            parts = [row, head, parts[2]]
        joined = self.add("CONCATENATION", shape, *parts)
        return self.add("CAST", shape, joined) if self.design.write == "cast" else joined

    def arguments(self, x):
        """By name: the tensor, its shape and its type."""
        design, twist = self.design, self.design.twist
        sequence, spare = (self.length, *self.state), 2 * (twist == "has spare rows")
        if design.is_dynamic:
            sizes = self.count("SHAPE", (3,), x, outType=schema.TensorType.INT32)
            limit = self.count("STRIDED_SLICE", (), sizes, [0], [1], [1], shrinkAxisMask=1)
            rows = self.count("ADD", (1,), self.count("RESHAPE", (1,), limit, [1]), [spare])
            rows = self.count("CONCATENATION", (3,), rows, list(self.state))
            rows = self.add("FILL", sequence, rows, np.float32(0.5))
        else:
            limit = self.constant(np.array(design.steps - spare, np.int32))
            rows = self.constant(self.noise(*sequence))
        starts = [self.constant(np.array(at, np.int32)) for at in (0, twist == "starts late")]
        found = {name: (each, (), "int32") for name, each in zip(("turn", "time"), starts, strict=True)}
        found |= {name: (self.constant(self.noise(*self.state)), self.state) for name in "hc"}
        found |= {"rows": (rows, sequence), "limit": (limit, (), "int32")}
        found["x"] = x, (self.length, design.batch, design.features)
        found["context"] = self.add("GATHER", found["x"][1][1:], x, np.int32(0)), found["x"][1][1:]
        if design.weights == "inputs":
            shape = design.units, design.features
            found["kernel"] = self.constant(self.noise(*shape)), shape
        if design.is_masked:
            shape = self.length, design.batch, 1
            first = self.add("STRIDED_SLICE", shape, x, [0, 0, 0], [0, 0, 1], [1, 1, 1], endMask=3)
            found["mask"] = self.add("GREATER", shape, first, np.float32(-0.5), dtype="bool"), shape, "bool"
        return found

    def save(self, path):
        design, twist = self.design, self.design.twist
        x = self.tensor("x", (self.length, design.batch, design.features))
        arguments = self.arguments(x)
        kinds = {name: kind for name, (_, *kind) in arguments.items()}
        with self.subgraph(kinds) as (given, outputs):
            tests = [self.add("LESS", (), given[at], given["limit"], dtype="bool") for at in ("turn", "time")]
            if twist == "stops early":
                value = self.add("STRIDED_SLICE", (), given["h"], [0, 0], [1, 1], [1, 1], shrinkAxisMask=3)
                tests[0] = self.add("LESS", (), value, np.float32(0.3), dtype="bool")
            outputs.append(self.add("LOGICAL_AND", (), *tests, dtype="bool"))
        with self.subgraph(kinds) as (given, outputs):
            strides = {"turn": 1, "time": 2 if twist == "skips steps" else 1}
            made = {name: self.count("ADD", (), given[name], np.int32(by)) for name, by in strides.items()}
            made["h"], made["c"] = self.cell(given)
            made["rows"] = self.written(given["rows"], given["time"], made["h"])
            outputs += (given | made).values()
        last = {name: self.tensor(f"last_{name}", *kind) for name, kind in kinds.items()}
        sides = [each for each, *_ in arguments.values()], list(last.values())
        self._subgraph.operators.append(
            new_operator(self.tree, "WHILE", 1, schema.WhileOptionsT(1, 2), *sides)
        )
        outputs = {"sequence": last["rows"], "state": last["h"], "counter": last["time"], "input": last["x"]}
        if "last" in design.returns:
            bounds, masks = ([-1, 0, 0], [0, 0, 0], [1, 1, 1]), {"beginMask": 6, "endMask": 6}
            outputs["last"] = self.add(
                "STRIDED_SLICE", self.state, last["rows"], *bounds, shrinkAxisMask=1, **masks
            )
        return self.write(path, [x], [outputs[name] for name in design.returns])


def answers(path, inputs, xnnpack=True):
    """All outputs for each input in turn, from one interpreter."""
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter, found = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver), []
    [port] = interpreter.get_input_details()
    for x in inputs:
        interpreter.resize_tensor_input(port["index"], x.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        found += [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
    return found
