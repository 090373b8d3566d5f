"""What becomes of an op's output when its inputs are multiplied by powers of two."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.view import Op

_MOVE_THE_FIRST = """reshape squeeze expand_dims transpose slice strided_slice split_v unpack tile reverse_v2
    pad mirror_pad gather gather_nd broadcast_to depth_to_space space_to_depth resize_nearest_neighbor
    space_to_batch_nd batch_to_space_nd""".split()  # noqa: SIM905
# Where the values are that they move. None stands for all inputs.
_MOVED: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(_MOVE_THE_FIRST, (0,)),
    **{"split": (1,), "padv2": (0, 2), "select": (1, 2), "select_v2": (1, 2), "concat": None, "pack": None},
}
MOVES = frozenset(_MOVED)
# The output is multiplied by this power of the first input's factor.
_POWERS = {
    **dict.fromkeys(["mean", "sum", "cumsum", "reduce_max", "reduce_min", "resize_bilinear"], 1.0),
    **dict.fromkeys(["average_pool_2d", "max_pool_2d", "neg", "abs", "relu", "leaky_relu", "prelu"], 1.0),
    **dict.fromkeys(["shape", "arg_max", "arg_min", "sign", "log"], 0.0),  # LOG is off by a constant
    **{"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5},
}
# The same for ops whose inputs must all have one factor.
_JOINT_POWERS = {
    **dict.fromkeys(["add", "sub", "add_n", "maximum", "minimum"], 1.0),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], 0.0),
    "squared_difference": 2.0,
}
_PRODUCTS = ("mul", "batch_matmul", "fully_connected", "conv_2d", "depthwise_conv_2d")


@dataclass(frozen=True)
class Term:
    """Inputs, by position, that need the same factor. The output gets that to the `power`."""

    positions: tuple[int, ...]
    power: float = 1
    is_summed: bool = False  # small values are lost beside large ones anyway


@dataclass(frozen=True)
class Law:
    terms: tuple[Term, ...]
    biases: tuple[int, ...] = ()  # inputs that need the output's factor
    is_clipped: bool = False  # by an activation such as RELU6, so the output takes no factor


def law_of(op: Op) -> Law | None:
    """None for an op that needs its inputs as they are."""
    terms = _terms(op)
    data = [op.inputs[at] for term in terms for at in term.positions if at < len(op.inputs)]
    if not terms or len(data) < sum(len(term.positions) for term in terms):
        return None
    # Quantized weights take a factor in their scales.
    if any(each.dtype != "float32" and not (op.is_heavy and each.is_constant) for each in data):
        return None
    biases = (len(op.inputs) - 1,) if op.bias else ()
    return Law(terms, biases, op.activation not in (None, "RELU"))


def _terms(op: Op) -> tuple[Term, ...]:
    name, every = op.operation, tuple(range(len(op.inputs)))
    if name in _MOVED:
        return (Term(_MOVED[name] or every),)
    if name in _POWERS:
        return (Term((0,), _POWERS[name]),)
    if name in _JOINT_POWERS:
        return (Term(every, _JOINT_POWERS[name], is_summed=True),)
    if name == "mul" and len(set(op.inputs)) == 1:
        return (Term(every, 2),)
    if name in (*_PRODUCTS, "div"):
        return Term((0,)), Term((1,), -1 if name == "div" else 1)
    if name == "transpose_conv":
        return Term((2,)), Term((1,))
    if name == "pow" and (exponents := op.inputs[1].values) is not None and len(set(exponents.flat)) == 1:
        return (Term((0,), float(exponents.flat[0])),)
    return ()
