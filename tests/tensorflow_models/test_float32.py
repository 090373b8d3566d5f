import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import digest, noise, relative_error
from support.passes import apply_pass
from support.tensorflow_models import (
    call,
    call_frozen,
    call_in_session,
    freeze,
    half_op_types,
    meta_graph,
    save,
    spec,
    v1,
)

from slowpath.formats.recognise import read_model
from slowpath.passes.precision.float32 import to_float32

HALVES = ["float16", "bfloat16"]


@settings(max_examples=25)
@given(
    dtype=st.sampled_from(HALVES),
    size=st.integers(4, 9),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID"]),
)
def test_a_convolution_becomes_its_float32_twin(tmp_path_factory, dtype, size, kernel, stride, padding):
    folder, weights = tmp_path_factory.mktemp("conv"), noise(kernel, kernel, 3, 4)

    def build(compute):
        x = tf.cast(v1.placeholder("float32", (None, size, size, 3), name="x"), compute)
        y = tf.nn.conv2d(x, tf.cast(tf.constant(weights), compute), stride, padding) * 0.5
        tf.identity(tf.cast(y, "float32"), name="y")

    mixed, twin = (freeze(lambda c=each: build(c), folder / f"{each}.pb") for each in (dtype, "float32"))
    assert apply_pass(to_float32(), mixed, folder / "wide.pb")
    x = noise(2, size, size, 3)
    assert relative_error(call_frozen(twin, x), call_frozen(folder / "wide.pb", x)) < 1e-6


@pytest.mark.parametrize("dtype", HALVES)
def test_it_reaches_functions_loops_branches_lists_and_constants(tmp_path, widen, dtype):
    def model(compute):
        weights = tf.Variable(noise(4, 4) / 2)

        @tf.function(autograph=False)
        def step(state):
            dense, listed, filled = np.eye(4) / 4, [0.5, -2, 1, 0.25], tf.constant(0.125, compute, (4,))
            state = state @ tf.cast(weights, compute) + state @ tf.constant(dense, compute)
            return tf.tanh(state * tf.constant(listed, compute) + filled)

        def body(index, state, states):
            state = tf.cond(index % 2 == 0, lambda: step(state), lambda: -state)
            return index + 1, state, states.write(index, state)

        def run(x):
            start = (0, tf.cast(x, compute), tf.TensorArray(compute, size=5))
            return tf.cast(tf.while_loop(lambda index, *_: index < 5, body, start)[2].stack(), "float32")

        return save(run, spec(None, 4), tmp_path / compute, weights=weights)

    wide, x = widen(model(dtype)), noise(3, 4)
    assert half_op_types(wide) == set()
    assert "Cast" not in {op.type for op in read_model(wide).graph().ops}
    expected = call(model("float32"), x)
    assert relative_error(expected, call(wide, x)) < 1e-6
    assert relative_error(expected, call_in_session(wide, x)) < 1e-6


@pytest.mark.parametrize("dtype", HALVES)
def test_variables_assets_and_tables_survive(tmp_path, widen, dtype):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), "string", index.WHOLE_LINE, "int64", index.LINE_NUMBER
    )
    held = {
        "table": tf.lookup.StaticHashTable(words, 0),
        "rows": tf.Variable(tf.cast(noise(2, 4), dtype)),
        "step": tf.Variable(7),
        "note": tf.Variable(b"a\0"),
        "captured": tf.cast(noise(300, 4), dtype),
    }

    def run(x):
        ids = held["table"].lookup(x)
        return tf.cast(tf.gather(held["rows"], ids) + tf.gather(held["captured"], ids), "float32")

    original = save(run, spec(None, dtype="string"), tmp_path / "m", **held)
    before, wide = digest(original), widen(original)
    (tmp_path / "words.txt").unlink()
    loaded = tf.saved_model.load(str(wide))
    assert (loaded.rows.dtype, loaded.step.numpy(), loaded.note.numpy()) == (tf.float32, 7, b"a\0")
    np.testing.assert_array_equal(loaded.rows, tf.cast(held["rows"], "float32"))
    expected = (loaded.rows + tf.cast(held["captured"][:2], "float32"))[::-1]
    np.testing.assert_array_equal(call(wide, ["dog", "cat"]), expected)
    np.testing.assert_array_equal(call_in_session(wide, ["dog", "cat"]), expected)
    assert digest(original) == before
    tf.saved_model.save(loaded, str(tmp_path / "again"))


@pytest.fixture(params=HALVES)
def half_edges(request, tmp_path):
    weights = tf.Variable(noise(4, 4))
    shape = spec(None, 4, dtype=request.param)
    path = save(lambda x: x @ tf.cast(weights, x.dtype), shape, tmp_path / "m", weights=weights)
    return path, tf.cast(noise(2, 4), request.param), weights


def test_16_bit_inputs_and_outputs_keep_their_type_and_names(half_edges, widen):
    path, x, weights = half_edges
    wide = widen(path)
    assert meta_graph(wide).signature_def == meta_graph(path).signature_def
    expected = tf.cast(tf.cast(x, "float32") @ weights, x.dtype).numpy()
    loaded = tf.saved_model.load(str(wide))
    for y in (call(wide, x), call_in_session(wide, x.numpy()), loaded.serve(x)["y"].numpy()):
        np.testing.assert_array_equal(y, expected, strict=True)
    assert loaded.signatures["serving_default"].structured_outputs["y"].shape.as_list() == [None, 4]
    assert "MatMul" not in half_op_types(wide)


def test_they_change_when_asked(half_edges, widen):
    path, _, weights = half_edges
    wide, x = widen(path, keep_io=False), noise(2, 4)
    assert half_op_types(wide) == set()
    loaded = tf.saved_model.load(str(wide))
    for y in (call(wide, x), call_in_session(wide, x), loaded.serve(x)["y"]):
        assert relative_error(x @ weights.numpy(), y) < 1e-6


def test_a_frozen_graph_keeps_every_port_of_a_16_bit_output(tmp_path, widen):
    def build():
        x = v1.placeholder("float16", (2, 5), name="x")
        tf.math.top_k(x * 2, k=2, name="y")
        tf.argmax(x, 1, name="label")

    original, x = freeze(build, tmp_path / "m.pb"), noise(2, 5).astype(np.float16)
    fetches = ["y:0", "y:1", "label:0"]
    for before, after in zip(
        call_frozen(original, x, fetches), call_frozen(widen(original), x, fetches), strict=True
    ):
        np.testing.assert_array_equal(after, before, strict=True)


def test_ops_that_read_bits_still_see_16_of_them(tmp_path, widen):
    def run(x):
        bits = tf.bitcast(tf.cast(x, "float16"), "uint16")
        magnitude = tf.bitcast(tf.bitwise.bitwise_and(bits, 0x7FFF), "float16")
        return tf.cast(magnitude + tf.io.decode_raw(np.float16(2).tobytes(), "float16"), "float32")

    x = np.float32([-1.5, 0.25, 3])
    np.testing.assert_array_equal(call(widen(save(run, spec(3), tmp_path / "m")), x), np.abs(x) + 2)


def test_a_tf1_saved_model_with_16_bit_reference_variables(tmp_path, widen):
    weights = noise(4, 2).astype(np.float16)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float16", (None, 4))
        y = x @ v1.Variable(weights, use_resource=False)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    wide, x = widen(tmp_path / "m"), noise(3, 4).astype(np.float16)
    expected = (x.astype(np.float32) @ weights.astype(np.float32)).astype(np.float16)
    np.testing.assert_array_equal(call_in_session(wide, x), expected, strict=True)


def test_a_float32_model_has_nothing_to_convert(tmp_path):
    assert not apply_pass(to_float32(), save(tf.tanh, spec(2), tmp_path / "m"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_partitioned_variable(tmp_path, widen):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("int32", (None,))
        table = v1.get_variable("table", (6, 2), tf.float16, partitioner=v1.fixed_size_partitioner(3))
        y = v1.nn.embedding_lookup(table, x)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    ids = np.arange(6, dtype=np.int32)
    np.testing.assert_array_equal(
        call_in_session(widen(tmp_path / "m"), ids), call_in_session(tmp_path / "m", ids)
    )
