"""Non-max suppression whose score threshold keeps no box out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from slowpath.backends.litert.custom_ops import custom_number
from slowpath.graph.view import LONGEST_PASSAGE, Graph, Kind, Op, Tensor, downstream

LOW_PROBABILITY, LOW_LOGIT = 0.02, -3.9  # the same score, after and before a sigmoid
NEARBY = 200  # tensors
POST_PROCESS = "TFLite_Detection_PostProcess"
# By type, without underscores: the places of its scores and of its score threshold, if it has one.
PLACES = {
    **dict.fromkeys(["NONMAXSUPPRESSION", "NONMAXSUPPRESSIONV2"], (1, None)),
    **{f"NONMAXSUPPRESSION{kind}": (1, 4) for kind in ("V3", "V4", "V5", "WITHOVERLAPS")},
    "COMBINEDNONMAXSUPPRESSION": (1, 5),
}


@dataclass(frozen=True)
class Suppression:
    """`later` is the threshold that the model itself applies to the result, if it has one."""

    op: Op
    argument: str
    threshold: float | None
    later: float | None = None


def with_low_threshold(graph: Graph) -> Iterator[Suppression]:
    for op in graph.ops:
        if op.type == POST_PROCESS and len(op.inputs) > 1:
            scores, argument = op.inputs[1], "nms_score_threshold"
            threshold = custom_number(op, argument)
        elif places := PLACES.get(op.type.removeprefix("Flex").replace("_", "").upper()):
            if len(op.inputs) <= (places[1] or places[0]):
                continue
            scores, argument = op.inputs[places[0]], "score_threshold"
            threshold = _number(op.inputs[places[1]]) if places[1] else float("-inf")
        else:
            continue
        before = {"layer" if each.is_heavy else each.operation for each in _since_the_layers(scores)}
        are_logits = "layer" in before and before.isdisjoint({"logistic", "softmax", "exp"})
        is_low = threshold is not None and threshold < (LOW_LOGIT if are_logits else LOW_PROBABILITY)
        if is_low and "where" not in before:  # WHERE is how a model drops boxes by itself
            yield Suppression(op, argument, None if threshold == float("-inf") else threshold, _later(op))


def _number(tensor: Tensor) -> float | None:
    for _ in range(LONGEST_PASSAGE):
        op = tensor.producer
        if (values := tensor.values) is not None:
            return float(values.item()) if values.size == 1 and not tensor.quantization else None
        if not op or not op.inputs or (op.ref is not None and op.operation not in ("identity", "cast")):
            break
        tensor = op.inputs[0]
    return None


def _since_the_layers(scores: Tensor) -> list[Op]:
    """The ops that lead to it, back to and with the last convolutions or products."""
    tensors, ops = [scores], dict[Op, None]()
    for tensor in islice(tensors, NEARBY):  # grows as it is walked
        if (op := tensor.producer) and op not in ops:
            ops[op] = None
            tensors += [] if op.is_heavy or op.operation == "shape" else op.inputs
    return list(ops)


def _later(op: Op) -> float | None:
    """Only where the op returns scores, which are then its second output."""
    if "Combined" not in op.type and not op.type.endswith("V5"):
        return None
    moved = downstream(op.outputs[1:2], lambda each, _: each.kind is Kind.MOVE)
    tests = (each for tensor in moved for each in tensor.consumers if each.operation.startswith("greater"))
    return next((number for each in tests if (number := _number(each.inputs[1]))), None)
