from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.layouts import RandomGraph, cancelled, transposed_elements
from support.litert import op_types
from support.tensorflow_models import call, call_frozen, call_in_session, freeze, save, spec, v1

from slowpath.formats.recognise import read_model
from slowpath.graph.layers import Network
from slowpath.graph.shapes import Shapes
from slowpath.results.measurements import OpTime, Profile, Speedup
from slowpath.rules.ops.layout_transposes import RULE
from slowpath.rules.rule import Evidence


def last(x):
    return tf.transpose(x, (0, 2, 3, 1))


def first(x, name=None):
    return tf.transpose(x, (0, 3, 1, 2), name=name)


def convolve(x, size=1, stride=1, name=None):
    return first(tf.nn.conv2d(last(x), noise(size, size, 4, 4) / size / 2, stride, "VALID"), name)


def build_step(step, inputs, variables):
    details, x = step.details, inputs[0] if inputs else None
    match step.kind:
        case "transpose":
            return tf.transpose(x, details["order"])
        case "barrier":
            return tf.matmul(x, noise(*step.shapes[0][-1:] * 2) / 2)
        case "weights" if details["stored"] == "half":
            return tf.cast(tf.constant(details["values"], tf.float16), tf.float32)
        case "weights":
            return tf.identity(variables.get(id(step), details["values"]))
        case "prelu":
            return tf.where(x > 0, x, x * inputs[1])
        case "reduce":
            return getattr(tf, f"reduce_{details['name']}")(x, details["axes"], details["keep"])
        case "pad":
            amounts = tf.negative(-details["amounts"]) if details["computed"] else details["amounts"]
            return tf.pad(x, amounts, "SYMMETRIC" if details["mirror"] else "CONSTANT")
        case "concat":
            return tf.concat(inputs, details["axis"])
        case "split":
            return tf.split(x, details["sizes"], details["axis"])
        case "slice":
            return tf.slice(x, details["begin"], step.shapes[0])
        case "strided_slice":
            return x[details["index"]]
        case "softmax":
            return tf.nn.softmax(x)
        case "tile":
            return tf.tile(x, details["times"])
        case "reshape_like":
            return tf.reshape(x, tf.raw_ops.Shape(input=inputs[1]))
    return getattr(tf, details["name"])(*inputs)


def build(graph, x, variables):
    tensors = [x]
    for step in graph.steps:
        tensors += tf.nest.flatten(build_step(step, [tensors[at] for at in step.inputs], variables))
    return [tensors[at] for at in graph.outputs]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-3, 1e-3, strict=True)


@pytest.mark.parametrize("seed", range(4, 24))
def test_random_frozen_graphs_keep_their_outputs(tmp_path, seed):
    """Odd seeds store no shapes, and leave the batch free."""
    graph, has_shapes = RandomGraph(seed), seed % 2 == 0
    shape, names = graph.shapes[0], []

    def outputs():
        x = v1.placeholder(tf.float32, (shape[0] if has_shapes else None, *shape[1:]), "x")
        names.extend(tf.identity(each, "y").name for each in build(graph, x, {}))

    path = freeze(outputs, tmp_path / "model.pb", has_shapes)
    fixed = cancelled(path, tmp_path / "fixed.pb")
    assert list(read_model(fixed).graph().outputs) == list(read_model(path).graph().outputs)
    assert_close(call_frozen(fixed, noise(*shape), names), call_frozen(path, noise(*shape), names))
    if has_shapes:
        assert transposed_elements(fixed) <= transposed_elements(path)


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_saved_models_keep_their_outputs(tmp_path, seed):
    graph = RandomGraph(seed)
    own = [step for step in graph.steps if step.details.get("stored") == "own"]
    variables = {id(step): tf.Variable(step.details["values"]) for step in own}

    def flattened(x):
        return tf.concat([tf.reshape(each, [-1]) for each in build(graph, x, variables)], 0)

    shape = graph.shapes[0]
    path = save(flattened, spec(None, *shape[1:]), tmp_path / "model", held=list(variables.values()))
    assert_close(
        [call(cancelled(path, tmp_path / "fixed"), noise(*shape))], [flattened(tf.constant(noise(*shape)))]
    )


def test_variables_biases_and_batch_norms_move_and_can_still_be_assigned(tmp_path):
    slopes, channel = tf.Variable(noise(4, 1, 1)), np.abs(noise(4, seed=3))

    def model(x):
        y = tf.nn.bias_add(convolve(x), channel, "NCHW")
        y = v1.nn.fused_batch_norm(y, channel, channel, channel, channel, 1e-3, "NCHW", is_training=False)[0]
        return x + convolve(tf.maximum(y, y * slopes))

    path = save(model, spec(None, 4, None, None), tmp_path / "model", slopes=slopes)
    fixed, x = cancelled(path, tmp_path / "fixed"), tf.constant(noise(2, 4, 5, 3))
    assert op_types(fixed).count("Transpose") == 3  # one is the variable's
    assert_close([call_in_session(fixed, x.numpy())], [model(x)])
    loaded = tf.saved_model.load(str(fixed))
    for variable in (slopes, loaded.slopes):
        variable.assign(noise(4, 1, 1, seed=5))
    assert_close([loaded.serve(x)["y"]], [model(x)])


@pytest.mark.parametrize(
    ("length", "stride", "amounts", "filling", "folds"),
    [
        (None, 1, (1, 1), 0, True),
        (8, 2, (0, 1), 0, True),
        (7, 2, (1, 1), 0, True),
        (8, 2, (1, 1), 0, False),
        (None, 2, (0, 1), 0, False),
        (8, 1, (2, 0), 0, False),
        (8, 1, (1, 1), 1, False),
    ],
)
def test_a_moved_pad_becomes_same_padding_only_when_it_is(tmp_path, length, stride, amounts, filling, folds):
    def model():
        y = convolve(v1.placeholder(tf.float32, (1, 4, length, length), "x"))
        convolve(tf.pad(y, [(0, 0), (0, 0), amounts, amounts], constant_values=filling), 3, stride, "y")

    path, x = freeze(model, tmp_path / "model.pb", True), noise(1, 4, length or 9, length or 9)
    fixed = cancelled(path, tmp_path / "fixed.pb")
    assert {"Pad", "PadV2"}.isdisjoint(op_types(fixed)) == folds
    assert_close([call_frozen(fixed, x)], [call_frozen(path, x)])


@pytest.mark.parametrize(("shape", "is_bias"), [((4, 1, 1), True), ((1, 4, 1, 1), True), ((4,), False)])
def test_a_sum_with_one_number_a_channel_becomes_a_bias(tmp_path, shape, is_bias):
    def model(x):
        return convolve(tf.nn.relu(noise(*shape) + convolve(x)))

    path, x = save(model, spec(2, 4, 4, 4), tmp_path / "model"), noise(2, 4, 4, 4)
    fixed = cancelled(path, tmp_path / "fixed")
    assert ("BiasAdd" in op_types(fixed)) == is_bias
    assert_close([call(fixed, x)], [model(x)])


def block(x):
    return convolve(tf.tanh(convolve(x)) * noise(4, 1, 1))


def test_a_loop_body_and_a_function_with_two_callers(tmp_path):
    shared = tf.function(block, input_signature=[spec(None, 4, None, None)], autograph=False)

    def model(x):
        return tf.while_loop(lambda at, y: at < 3, lambda at, y: (at + 1, block(y)), (0, shared(shared(x))))[
            1
        ]

    path, x = save(model, spec(2, 4, 5, 3), tmp_path / "model"), noise(2, 4, 5, 3)
    fixed = cancelled(path, tmp_path / "fixed")
    assert op_types(fixed).count("Transpose") == op_types(path).count("Transpose") / 2
    assert_close([call(fixed, x)], [model(x)])


def save_session(path, build):
    with tf.Graph().as_default(), v1.Session() as session:
        ends = build(v1.placeholder(tf.float32, (2, 4, 5, 3), "x"))
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, {"y": y}) for name, (x, y) in ends.items()
        }
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return path


def test_tensorflow_1_loops_and_branches(tmp_path):
    def model(x):
        y = tf.while_loop(lambda at, y: at < 3, lambda at, y: (at + 1, block(y)), (0, x))[1]
        y = tf.cond(x[0, 0, 0, 0] > 0, lambda: block(y), lambda: -block(y))
        return {"serving_default": (x, y)}

    v1.disable_control_flow_v2()
    try:
        path = save_session(tmp_path / "model", model)
    finally:
        v1.enable_control_flow_v2()
    fixed = cancelled(path, tmp_path / "fixed")
    assert op_types(fixed).count("Transpose") == op_types(path).count("Transpose") / 2
    for x in (noise(2, 4, 5, 3), -noise(2, 4, 5, 3)):
        assert_close([call_in_session(fixed, x)], [call_in_session(path, x)])


def test_other_signatures_can_still_read_and_feed_inner_tensors(tmp_path):
    def model(x):
        read = tf.tanh(convolve(x))
        fed = tf.tanh(convolve(tf.abs(read)))
        y = block(fed)
        return {"serving_default": (x, y), "features": (x, read + 1), "head": (fed, y)}

    path, x = save_session(tmp_path / "model", model), noise(2, 4, 5, 3)
    fixed = cancelled(path, tmp_path / "fixed")
    for name in ("serving_default", "features", "head"):
        assert_close([call(fixed, x, name)], [call(path, x, name)])


def test_what_xla_compiles_is_left_to_it(tmp_path):
    path = save(tf.function(block, jit_compile=True, autograph=False), spec(2, 4, 5, 3), tmp_path / "model")
    assert cancelled(path, tmp_path / "fixed") is None


@pytest.mark.parametrize(("share", "is_major"), [(0.2, True), (0.02, False)])
def test_a_keras_model_is_judged_by_its_profile_and_not_rewritten(tmp_path, share, is_major):
    path = freeze(lambda: block(v1.placeholder(tf.float32, (2, 4, 5, 3), "x")), tmp_path / "traced.pb")
    graph = replace(read_model(path).graph(), network=Network(3, (), False, False))
    rows = [OpTime(op.name, op.type, 1.0, share) for op in graph.ops if op.type == "Transpose"]
    found = RULE.detect(Evidence(graph, "tensorflow", Shapes(), profile=Profile(tuple(rows), "profiler")))
    [finding] = found.findings if is_major else found.notes
    assert (finding.ops, finding.basis) == (("transpose_1", "transpose_2"), "measured")
    assert finding.share == pytest.approx(2 * share)
    assert not finding.fixable and not RULE.propose(graph)


@pytest.mark.parametrize(("effect", "is_major"), [("faster", True), ("same", False), ("unknown", True)])
def test_a_trial_overrules_the_estimate_unless_it_is_inconclusive(tmp_path, effect, is_major):
    path = freeze(lambda: block(v1.placeholder(tf.float32, (2, 4, 5, 3), "x")), tmp_path / "model.pb")
    ratio = 1.5 if effect == "faster" else 1.0
    trials = {RULE.name: Speedup(ratio, ratio - 0.2, ratio + 0.2, effect, ratio, 1.0)}
    found = RULE.detect(Evidence(read_model(path).graph(), "tensorflow", Shapes(), trials=trials))
    [finding] = found.findings if is_major else found.notes
    assert finding.basis == ("predicted" if effect == "unknown" else "measured")


def test_a_pair_beside_a_loop_or_a_flattened_product_is_only_a_note(tmp_path):
    def swapped_twice(x):
        return tf.transpose(tf.tanh(tf.transpose(x, (1, 0, 2))), (1, 0, 2))

    def looped(x):
        weights, start = noise(32, 32), (0, swapped_twice(x))
        return tf.while_loop(lambda at, y: at < 50, lambda at, y: (at + 1, y @ weights), start)[1]

    def flattened(x):
        return tf.matmul(tf.reshape(swapped_twice(x), (-1, 32)), noise(32, 1024))

    for model in (looped, flattened):
        graph = read_model(save(model, spec(None, None, 32), tmp_path / model.__name__)).graph()
        found = RULE.detect(Evidence(graph, "tensorflow", Shapes()))
        assert (len(found.findings), len(found.notes)) == (0, 1)


def test_a_bias_in_a_tensorflow_1_loop_can_be_fused_with_its_convolution(tmp_path):
    def layer(x):
        y = tf.nn.conv2d(last(x), noise(1, 1, 4, 4), 1, "VALID")
        return tf.transpose(y, (0, 3, 1, 2)) + noise(4, 1, 1)

    def build():
        start = (0, v1.placeholder("float32", (1, 4, 8, 8), "x"))
        tf.identity(tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, layer(layer(y))), start)[1], "y")

    v1.disable_control_flow_v2()
    try:
        path, x = freeze(build, tmp_path / "model.pb", add_shapes=True), noise(1, 4, 8, 8)
    finally:
        v1.enable_control_flow_v2()
    fixed = cancelled(path, tmp_path / "fixed.pb")
    assert "BiasAdd" in op_types(fixed)
    assert_close([call_frozen(fixed, x)], [call_frozen(path, x)])
