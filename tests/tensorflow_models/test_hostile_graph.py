"""Text from a graph enters the script of --repro only as string literals."""

import ast

import tensorflow as tf
from support.command import noise
from support.tensorflow_models import freeze, v1

from slowpath.backends.tensorflow.repro import repro_side
from slowpath.formats.recognise import read_model
from slowpath.graph.shapes import Shapes
from slowpath.processes.worker import Settings
from slowpath.repro.script import Probe, write_script

CODE = "'''\"\"\"')\nharm()#{0}\x1b"


def test_attributes_and_labels_do_not_become_code(tmp_path):
    path = freeze(lambda: tf.matmul(v1.placeholder("float32", (2, 4), "x"), noise(4, 4)), tmp_path / "m.pb")
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    graph_def.node[-1].attr["note"].s = CODE.encode()
    graph_def.node[-1].attr["a=harm(),b"].b = True
    path.write_bytes(graph_def.SerializeToString())
    model = read_model(path)
    [op] = [op for op in model.graph().ops if op.type == "MatMul"]
    shapes = Shapes(dict.fromkeys(op.inputs, (4, 4)))
    probes = [Probe(CODE, model, op, shapes, Settings("python", "tensorflow"), "TensorFlow", (2, 22))]
    write_script(probes, lambda probe: repro_side(probe, probes, tmp_path), tmp_path)
    nodes = list(ast.walk(ast.parse((tmp_path / "repro.py").read_text("utf-8"))))
    assert [node.value for node in nodes if isinstance(node, ast.Constant)].count(CODE) == 2
    assert "harm" not in {node.id for node in nodes if isinstance(node, ast.Name)}
