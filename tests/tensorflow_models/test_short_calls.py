"""A call too short for a profile to explain is timed under XLA, if it has many ops."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.tensorflow_models import call, freeze, is_compiled, save, spec
from support.timer import inject

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.measure.probes import Probes


def chain_of(steps, x):
    for _ in range(steps):
        x = tf.tanh(x) * tf.cos(x)
    return x


@pytest.fixture(autouse=True)
def short_and_faster_compiled(monkeypatch):
    monkeypatch.setattr(Probes, "ms", 0.4)
    inject(monkeypatch, lambda before, after, _: 3 ** (is_compiled(after) - is_compiled(before)))


def test_check_notes_the_gain_and_fix_keeps_it(tmp_path):
    model, out = save(lambda x: chain_of(30, x), spec(1, 16), tmp_path / "m"), tmp_path / "out"
    report = slowpath.check(model, threads=1)
    [note] = [each for each in report.notes if each.rule == "inefficient-op"]
    assert not report.findings and note.fixable and "3.00x faster" in note.message
    slowpath.fix(model, output=out, threads=1)
    assert read_model(out).graph().compiled_ops
    np.testing.assert_allclose(call(out, noise(1, 16)), call(model, noise(1, 16)), rtol=1e-4)


def test_a_few_ops_are_not_compiled(tmp_path):
    model = save(lambda x: chain_of(3, x), spec(1, 16), tmp_path / "m")
    slowpath.fix(model, output=tmp_path / "out", threads=1)
    assert not read_model(tmp_path / "out").graph().compiled_ops


def test_xla_is_not_brought_up_for_a_frozen_graph(tmp_path):
    def build():
        tf.identity(chain_of(30, tf.compat.v1.placeholder("float32", (1, 16), "x")), "y")

    assert "xla" not in str(slowpath.check(freeze(build, tmp_path / "m.pb"), threads=1).caveats).lower()
