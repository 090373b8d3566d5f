import numpy as np
import pytest
import tensorflow as tf
from support.command import QUICK, json_report, noise
from support.passes import apply_pass
from support.tensorflow_models import call, call_frozen, call_in_session, freeze, save, spec, v1

from slowpath.formats.recognise import read_model
from slowpath.graph.debugging import DEBUG_TYPES
from slowpath.graph.shapes import Shapes
from slowpath.results.measurements import Speedup
from slowpath.rules.ops.debug_ops import NAME, detect, propose
from slowpath.rules.rule import Evidence

X = np.abs(noise(4, 8))


def checked(x):
    with tf.control_dependencies([tf.debugging.assert_non_negative(x)]):
        x = tf.debugging.check_numerics(x * 2, "doubled")
    with tf.control_dependencies([tf.print("mean", tf.reduce_mean(x))]):
        x = v1.Print(x + 1, [tf.reduce_max(x)])
    return x


def looped(x):
    def step(index, value):
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(value > -1e9), [value])]):
            return index + 1, checked(value) * tf.constant(0.5)

    return tf.while_loop(lambda index, _: index < 3, step, (0, x))[1]


def branched(x):
    return tf.cond(x[0, 0] > 1, lambda: checked(x), lambda: checked(x * 3) - 1)


def constant_branch(x):
    """In TensorFlow 1, only the assertion ties the constant to its branch."""

    def ones():
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x > 0), ["negative"])]):
            return tf.constant(np.ones_like(X))

    return tf.cond(x[0, 0] < 1, ones, lambda: x @ np.eye(8, dtype="float32"))


def watched(x):
    summary = tf.raw_ops.DebugNumericSummaryV2(input=x, tensor_debug_mode=2)
    with tf.control_dependencies([tf.raw_ops.DebugIdentityV2(input=summary)]):
        return tf.raw_ops.DebugIdentityV2(input=tf.raw_ops.CheckNumericsV2(tensor=x + 1, message=""))


def stripped(path):
    model, target = read_model(path), path.with_name(f"stripped{path.suffix}")
    [rewrite] = propose(model.graph())
    apply_pass(rewrite, model, target)
    result = read_model(target).graph()
    assert list(result.outputs) == list(model.graph().outputs)
    assert not {op.type for op in result.ops} & {
        *DEBUG_TYPES,
        "All",
        "LessEqual",
        "Mean",
        "Max",
        "StringFormat",
    }
    return target


@pytest.mark.parametrize("function", [checked, looped, branched, watched, lambda x: tf.function(checked)(x)])
def test_a_saved_model_loses_only_its_checks(tmp_path, function):
    path = save(function, spec(None, 8), tmp_path / "m")
    result = stripped(path)
    for run in (call, call_in_session):
        np.testing.assert_allclose(run(result, X), call(path, X), atol=1e-5)
    assert call(result, -X).shape == X.shape


@pytest.mark.parametrize("function", [checked, looped, branched, constant_branch])
@pytest.mark.parametrize("has_functions", [False, True])
def test_a_frozen_graph_loses_only_its_checks(tmp_path, function, has_functions):
    (v1.enable_control_flow_v2 if has_functions else v1.disable_control_flow_v2)()
    try:
        path = freeze(
            lambda: tf.identity(function(v1.placeholder("float32", (None, 8), "x")), "y"), tmp_path / "m.pb"
        )
    finally:
        v1.enable_control_flow_v2()
    result = stripped(path)
    for x in (X / 100, X + 2):
        np.testing.assert_allclose(call_frozen(result, x), call_frozen(path, x), atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError):
        call_frozen(path, -X)
    assert call_frozen(result, -X).shape == X.shape


def test_a_side_effect_that_only_an_assertion_reached_still_happens(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, calls = v1.placeholder("float32", (None, 8), "x"), v1.Variable(0.0, use_resource=False)
        with tf.control_dependencies([tf.debugging.assert_positive(v1.assign_add(calls, 1.0) + 0)]):
            y = x + calls.read_value()
        session.run(calls.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    np.testing.assert_allclose(call_in_session(stripped(tmp_path / "m"), X), X + 1)


def test_a_condition_that_the_model_uses_stays_and_is_not_blamed(tmp_path):
    def function(x):
        is_large = tf.greater(x, 1.0, "is_large")
        tf.debugging.Assert(tf.reduce_any(is_large, name="any"), ["none is large"])
        return tf.where(is_large, x, 0.0)

    path = save(function, spec(None, 8), tmp_path / "m")
    np.testing.assert_array_equal(call(stripped(path), X), call(path, X))
    for ratio, effect, is_finding in [
        (1.5, "faster", True),
        (1.07, "faster", False),
        (1.2, "unknown", False),
    ]:
        trials = {NAME: Speedup(ratio, ratio, ratio, effect, ratio, 1)}
        found = detect(Evidence(read_model(path).graph(), "tensorflow", Shapes(), trials=trials))
        [finding] = found.findings if is_finding else found.notes
        assert "any" in finding.ops and "is_large" not in finding.ops and finding.gives_up


def test_fix_removes_them_when_allowed(tmp_path):
    path = save(lambda x: tf.debugging.check_numerics(x * 2, "x") + 1, spec(None, 8), tmp_path / "m")
    _, report = json_report("fix", path, "-o", tmp_path / "out", "--allow", NAME, "--keep-slower", *QUICK)
    [kept] = [each for each in report["rewrites"] if each["kept"]]
    assert "no longer checks" in kept["reason"] and report["outputs"]["verdict"] == "equal"
    assert np.isnan(call(tmp_path / "out", X * np.nan)).all()
