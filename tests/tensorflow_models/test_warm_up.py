import numpy as np
import pytest
import tensorflow as tf
from support.command import digest, noise
from support.passes import apply_pass
from support.tensorflow_models import call, call_in_session, save, spec

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.warm_up import has_warm_up
from slowpath.measure.probes import Probes
from slowpath.passes.tensorflow.compile_signature import compile_signature
from slowpath.results.errors import Refusal
from slowpath.results.measurements import FirstRequest
from slowpath.worker.protocol import save_arrays
from slowpath.worker.tensorflow import warm_up

FILE = "assets.extra/tf_serving_warmup_requests"


@pytest.fixture
def always_cold(monkeypatch):
    """Whatever the clock says, so that only the writing is under test."""
    monkeypatch.setattr(Probes, "slow_first_request", FirstRequest(1e6, 1))


def test_a_missing_file_is_a_note_and_check_passes(tmp_path, always_cold):
    report = slowpath.check(save(tf.tanh, spec(None, 3), tmp_path / "model"), budget=4)
    assert report.exit_code == 0
    assert ("slow-first-call", True) in [(note.rule, note.fixable) for note in report.notes]


def test_fix_adds_the_file_and_leaves_the_rest(tmp_path, always_cold):
    path = save(tf.tanh, spec(None, 3), tmp_path / "model")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/labels.txt").write_text("cat")
    (path / "assets.extra").symlink_to(tmp_path / "elsewhere")
    before = digest(path), digest(tmp_path / "elsewhere")
    report = slowpath.fix(path, output=tmp_path / "out", budget=4)
    assert [(each.name, each.kept) for each in report.rewrites] == [("warm-up-file", True)]
    assert report.speedup is None and (digest(path), digest(tmp_path / "elsewhere")) == before
    assert set(before[0]) < set(digest(tmp_path / "out"))
    assert (tmp_path / "out/assets.extra/labels.txt").read_text() == "cat"
    [(signature, feeds)] = warm_up.read(str(tmp_path / "out" / FILE))
    assert (signature, feeds["x"].shape) == ("serving_default", (1, 3))
    assert has_warm_up(tmp_path / "out") and not has_warm_up(path)


def test_a_model_with_state_gets_no_request(tmp_path, always_cold):
    total = tf.Variable(0.0)
    path = save(lambda x: total.assign_add(x), spec(), tmp_path / "model", total=total)
    [outcome] = slowpath.fix(path, output=tmp_path / "out", budget=4).rewrites
    assert not outcome.kept and "state" in outcome.reason and not has_warm_up(tmp_path / "out")


def test_the_record_has_the_bytes_of_a_prediction_log(tmp_path):
    """The expected bytes are from tensorflow-serving-api's own classes."""
    save_arrays(str(tmp_path / "x.npz"), {"x": np.array([b"a\0"], object)})
    source = {"signatures": {"s": {"inputs": {"x": {"dtype": "string"}}}}}
    warm_up.write(source, ["s"], str(tmp_path / "x.npz"), str(tmp_path / "file"))
    [record] = tf.data.TFRecordDataset(str(tmp_path / "file"))
    assert record.numpy().hex() == "321a0a180a031a017312110a0178120c080712041202080142026100"


def compiled(path, target):
    model = read_model(path)
    rewrite = compile_signature(model.graph())
    apply_pass(rewrite, model, target)
    return rewrite


def test_compiling_a_signature(tmp_path):
    path, x = (
        save(lambda x: tf.scan(lambda a, b: tf.tanh(a + b), x), spec(None, 3), tmp_path / "m"),
        noise(5, 3),
    )
    assert "each new input shape" in compiled(path, tmp_path / "out").gives_up
    assert read_model(tmp_path / "out").graph().compiled_ops
    for run in (call, call_in_session):
        np.testing.assert_allclose(run(tmp_path / "out", x), call(path, x), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: tf.debugging.check_numerics(x, ""), "CheckNumerics"),
        (lambda x: x + tf.random.uniform([2]), "RandomUniform"),
        (tf.strings.as_string, "strings"),
    ],
)
def test_what_xla_would_change_is_not_compiled(tmp_path, function, why):
    with pytest.raises(Refusal, match=why):
        compiled(save(function, spec(2), tmp_path / "m"), tmp_path / "out")
