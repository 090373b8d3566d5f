"""What `needless-work` says of a file, given times that are made up."""

from collections import Counter

from slowpath.formats.recognise import read_model
from slowpath.graph.shapes import Shapes
from slowpath.results.measurements import OpTime, Profile
from slowpath.rules.ops import needless_work
from slowpath.rules.rule import Evidence


def needless(path, **shares):
    """`shares` are by op type. Without any, nothing was measured."""
    model = read_model(path)
    graph = model.graph()
    counts = Counter(op.type for op in graph.ops)
    rows = [OpTime(op.name, op.type, 1, shares.get(op.type, 0) / counts[op.type]) for op in graph.ops]
    profile = Profile(rows, "profiler", None) if shares else None
    return needless_work.detect(Evidence(graph, model.runtime, Shapes(), "cpu", profile=profile))
