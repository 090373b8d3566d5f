from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from support.command import digest, noise
from support.passes import apply_pass
from support.tensorflow_models import call, call_in_session, freeze, save, spec, v1
from support.timer import inject

from slowpath.diagnose.running import running
from slowpath.engine.policy import FIX
from slowpath.formats.recognise import read_model
from slowpath.job import Job
from slowpath.passes.tensorflow.freeze import ITEM_BYTES, freeze_weights, with_variable_weights
from slowpath.results.errors import Refusal
from slowpath.results.options import Options

X = noise(2, 4)


@pytest.fixture
def frozen(worker, tmp_path):
    def write(path):
        before, model = digest(path), read_model(path)
        result = apply_pass(freeze_weights(model.graph()), model, tmp_path / "frozen", worker)
        assert digest(path) == before
        return result and tmp_path / "frozen"

    return write


def still_variable(path, signature=None):
    return sorted(op.name.split("/")[-1] for op in with_variable_weights(read_model(path).graph(signature)))


def weights(seed):
    return tf.Variable(noise(4, 4, seed=seed) / 2)


def test_reads_in_calls_loops_and_branches_become_constants(frozen, tmp_path):
    a, b, c = map(weights, range(3))
    inner = tf.function(lambda x: x @ a @ tf.transpose(a))

    def function(x):
        _, x = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.tanh(x @ b)), (0, inner(x)))
        return tf.cond(x[0, 0] > 0, lambda: x @ c, lambda: -x @ c)

    path = save(function, spec(None, 4), tmp_path / "model", a=a, b=b, c=c)
    result = frozen(path)
    assert len(still_variable(path)) == 5 and not still_variable(result)
    np.testing.assert_allclose(call(result, X), call(path, X), atol=1e-5)
    np.testing.assert_allclose(call_in_session(result, X), call(path, X), atol=1e-5)


def test_what_a_signature_or_a_saved_function_writes_stays_a_variable(frozen, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    module.fixed, module.signed, module.saved = map(weights, range(3))
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(lines, -1)
    module.clear = tf.function(lambda: module.saved.assign(tf.zeros((4, 4))), input_signature=[])

    def serve(x):
        return sum(tf.matmul(x, getattr(module, name), name=name) for name in ("fixed", "signed", "saved"))

    def update(x):
        tf.while_loop(lambda i: i < 2, lambda i: [i + 1 + 0 * module.signed.assign(x)[0, 0]], [0.0])
        return module.table.lookup(tf.constant("b"))

    signatures = {
        "serving_default": tf.function(serve, input_signature=[spec(None, 4)]),
        "update": tf.function(update, input_signature=[spec(4, 4)]),
    }
    tf.saved_model.save(module, str(tmp_path / "model"), signatures)
    result = frozen(tmp_path / "model")
    assert still_variable(result) == ["saved", "signed"]
    loaded = tf.saved_model.load(str(result))
    assert loaded.signatures["update"](tf.eye(4))["output_0"] == 1
    loaded.clear()
    answer = loaded.signatures["serving_default"](tf.constant(X))["output_0"]
    np.testing.assert_allclose(answer, X @ module.fixed + X, atol=1e-5)


def test_a_function_that_is_called_with_two_variables_keeps_its_read(frozen, tmp_path):
    a, b, c = map(weights, range(3))
    shared = tf.function(lambda x, w: tf.matmul(x, w, name="shared")).get_concrete_function(spec(2, 4), a)
    path = save(lambda x: shared(shared(x, a), b) @ c, spec(2, 4), tmp_path / "model", a=a, b=b, c=c)
    result = frozen(path)
    assert still_variable(result) == ["shared", "shared#2"]
    np.testing.assert_allclose(call(result, X), call(path, X), atol=1e-5)


@pytest.mark.parametrize("use_resource", [False, True])
def test_tensorflow_1_variables(frozen, tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 4))
        fixed, moving = (v1.Variable(noise(4, 4, seed=seed), use_resource=use_resource) for seed in (1, 2))
        with tf.control_dependencies([moving.assign(noise(4, 4, seed=2))]):
            y = tf.matmul(x @ fixed, moving, name="moving")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    result = frozen(tmp_path / "model")
    assert still_variable(result) == ["moving"]
    for run in (call, call_in_session):
        np.testing.assert_allclose(run(result, X), call_in_session(tmp_path / "model", X), atol=1e-5)


def test_refusals(frozen, tmp_path, monkeypatch):
    w = weights(0)
    counting = save(lambda x: x @ w.assign_add(w), spec(2, 4), tmp_path / "counting", w=w)
    graph = freeze(lambda: tf.nn.relu(v1.placeholder(tf.float32, (2,), "x"), name="y"), tmp_path / "g.pb")
    for path in (counting, graph):
        assert frozen(path) is None
    monkeypatch.setitem(ITEM_BYTES, "float32", 2**28)
    with pytest.raises(Refusal, match="2 GB"):
        frozen(save(lambda x: x @ w, spec(2, 4), tmp_path / "large", w=w))


def test_a_win_at_batch_1_is_kept_unless_it_loses_elsewhere(tmp_path, monkeypatch):
    w = weights(0)
    job = Job.start("fix", save(lambda x: x @ w, spec(None, 4), tmp_path / "model", w=w), Options(budget=4))
    inject(monkeypatch, lambda before, after, budget: at_its_batch if budget.confirms else 9.0)
    with running(job) as evaluator:
        for at_its_batch in (1.0, 0.5):
            trial = evaluator.try_pass(
                evaluator.original, freeze_weights(job.graph), replace(FIX, at_batch_1=True)
            )
            assert bool(trial.kept) == (at_its_batch == 1.0) and "at batch 1" in trial.reason
