"""SavedModels as hubs and serving systems have them: callables, encoded inputs, assets and tables."""

import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from support.command import QUICK, digest, json_report, noise, relative_error
from support.passes import apply_pass
from support.tensorflow_models import meta_graph, spec

from slowpath.backends.registry import BACKENDS
from slowpath.formats.recognise import read_model
from slowpath.measure.inputs import input_shapes
from slowpath.measure.inputs.generate import generate
from slowpath.measure.inputs.workload import Request, establish
from slowpath.measure.pool import open_pool
from slowpath.measure.runner import Runner
from slowpath.measure.verify.reference import Reference
from slowpath.passes.tensorflow.freeze import freeze_weights
from slowpath.results.options import Options

WORDS = np.array([b"fast", b"good", b"other"], object)


class Callable(tf.Module):
    """Its variables share one name, and its arguments are not in the order of theirs."""

    def __init__(self, vocabulary):
        self.layers = [tf.Variable(noise(4, 4, seed=seed).astype(np.float16), name="w") for seed in (1, 2)]
        self.named = {"a/b.c": tf.Variable(noise(4, seed=3), name="w")}
        self.offset = tf.constant(noise(100, 4, seed=4))
        lines = tf.lookup.TextFileIndex
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(
                str(vocabulary), "string", lines.WHOLE_LINE, "int64", lines.LINE_NUMBER
            ),
            9,
        )

    @tf.function(autograph=False)
    def __call__(self, x, a_word, training=False):
        y = tf.cast(tf.cast(x, "float16") @ self.layers[0] @ self.layers[1], "float32") + self.named["a/b.c"]
        return y * (0.0 if training else 1.0), tf.gather(self.offset, self.table.lookup(a_word)) + x


@pytest.fixture(scope="module")
def hub_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    (folder / "words.txt").write_text("good\nfast\n")
    module = Callable(folder / "words.txt")
    for training in (True, False):
        module.__call__.get_concrete_function(spec(None, 4), tf.TensorSpec([None], "string"), training)
    tf.saved_model.save(module, str(folder / "model"))
    (folder / "model/assets.extra").mkdir()
    (folder / "model/assets.extra/tf_serving_warmup_requests").write_bytes(b"warm")
    return (folder / "model").rename(folder / "modèle [v2]")


def plain_copy(path, folder):
    return tf.saved_model.load(str(shutil.copytree(path, folder / "plain")))


def in_session(source, signature, feeds):
    layout = source["signatures"][signature]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.saved_model.loader.load(session, source["tags"], source["path"])
        return session.run(layout["outputs"], {layout["inputs"][k]["tensor"]: v for k, v in feeds.items()})


def test_a_callable_answers_alike_by_its_made_signature_in_both_loaders(hub_model, tmp_path):
    model, feeds = read_model(hub_model), {"x": noise(3, 4), "a_word": WORDS}
    assert model.signatures == ["__call__"]
    assert [op.inputs[1].shape for op in model.graph().heavy_ops] == [(4, 4), (4, 4)]
    expected = plain_copy(hub_model, tmp_path)(feeds["x"], tf.constant(WORDS))
    source = model.source(tmp_path / "runnable")
    eager = tf.saved_model.load(source["path"]).signatures["__call__"]
    for actual in (
        eager(**{k: tf.constant(v) for k, v in feeds.items()}),
        in_session(source, "__call__", feeds),
    ):
        assert relative_error(expected[0], actual["output_0"]) < 2e-3
        np.testing.assert_array_equal(expected[1], actual["output_1"])


def test_casting_a_hub_archive_keeps_the_callable_its_table_and_its_assets(hub_model, tmp_path):
    archive = shutil.make_archive(tmp_path / "hub", "gztar", hub_model)
    code, report = json_report("cast", archive, "-o", tmp_path / "out", *QUICK)
    assert (code, report["input"], report["outputs"]["verdict"]) == (0, archive, "equal")
    assert set(meta_graph(tmp_path / "out").signature_def) == set(meta_graph(hub_model).signature_def)
    for name in ("assets", "assets.extra"):
        assert digest(tmp_path / "out" / name) == digest(hub_model / name)
    before, after = plain_copy(hub_model, tmp_path), tf.saved_model.load(str(tmp_path / "out"))
    assert after.layers[0].dtype == tf.float32
    for old, new in zip(*(each(noise(3, 4), tf.constant(WORDS)) for each in (before, after)), strict=True):
        assert relative_error(old, new) < 2e-3


def test_variables_are_widened_under_a_name_that_tensorflow_takes_for_a_pattern(hub_model, widen):
    assert tf.saved_model.load(str(widen(hub_model))).layers[1].dtype == tf.float32


def test_a_rewrite_reaches_the_callable_that_users_call(hub_model, worker, tmp_path):
    model = read_model(hub_model)
    apply_pass(freeze_weights(model.graph()), model, tmp_path / "frozen", worker)
    frozen, feeds = tf.saved_model.load(str(tmp_path / "frozen")), (noise(3, 4), tf.constant(WORDS))
    frozen.layers[0].assign(tf.zeros((4, 4), "float16"))
    assert relative_error(plain_copy(hub_model, tmp_path)(*feeds)[0], frozen(*feeds)[0]) < 2e-3


def parse(examples):
    features = tf.io.parse_example(
        examples,
        {
            "size": tf.io.FixedLenFeature([2, 3], tf.float32),
            "id": tf.io.FixedLenFeature([], tf.int64),
            "photo": tf.io.FixedLenFeature([], tf.string),
            "tags": tf.io.VarLenFeature(tf.string),
            "clicks": tf.io.RaggedFeature(tf.int64),
        },
    )
    photo = tf.reduce_mean(tf.cast(tf.io.decode_png(features["photo"][0]), "float32"))
    return tf.reduce_sum(features["size"]) + photo + tf.gather(noise(50), features["id"])


@pytest.mark.parametrize(
    ("shape", "decode"),
    [
        (None, parse),
        ([], lambda text: tf.audio.decode_wav(text, 2, 800).audio),
        ([None], lambda texts: tf.map_fn(tf.io.decode_jpeg, texts, fn_output_signature=tf.uint8)),
    ],
    ids=["examples", "wav", "images"],
)
def test_generated_strings_are_what_the_graph_decodes(tmp_path, shape, decode):
    declared = tf.TensorSpec([None] if shape is None else shape, "string", "x")
    function = tf.function(decode, input_signature=[declared], autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path), function)
    graph = read_model(tmp_path).graph()
    graph.inputs["x"].shape = None if shape is None else graph.inputs["x"].shape
    shapes = input_shapes.complete(graph, {}, batch=3, size=1)
    first, second = (function(tf.constant(generate(graph, shapes, seed)["x"])).numpy() for seed in (0, 1))
    assert first.size and not np.array_equal(first, second)


def test_a_change_to_a_signature_that_cannot_be_called_is_unproven(tmp_path):
    def save(name, unpack):
        functions = {
            "serving_default": (lambda x: x * 2, spec(2)),
            "any_rank": (lambda x: x + 1, tf.TensorSpec(None, "float32", "x")),
            "packed": (lambda x: unpack(tf.io.parse_tensor(x, "float32")), spec(dtype="string")),
        }
        traced = {
            key: tf.function(f, input_signature=[s], autograph=False) for key, (f, s) in functions.items()
        }
        tf.saved_model.save(tf.Module(), str(tmp_path / name), traced)
        return read_model(tmp_path / name)

    original, changed = save("original", tf.tanh), save("changed", tf.sin)
    with open_pool(Options(python=sys.executable, budget=8), BACKENDS, "tensorflow") as pool:
        runner, same, other = (
            Runner(pool, each, pool.spare_worker()) for each in (original, original, changed)
        )
        reference = Reference(runner, establish(runner, original.graph(), Request()))
        assert list(reference.skipped) == ["packed"]
        assert reference.check(same, 1e-4).verdict == "equal"
        outputs = reference.check(other, 1e-4)
    assert outputs.verdict == "unproven"
    assert "signature packed changes too" in outputs.reason
