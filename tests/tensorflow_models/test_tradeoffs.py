"""What a result gives up is stated wherever the result is described."""

import json

import numpy as np
import pytest
import tensorflow as tf
from support.command import json_report, noise, slowpath_command
from support.tensorflow_models import call, is_compiled, save, spec
from support.timer import inject

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.passes.tensorflow.compile_signature import compile_signature


def kinds_under_xla(path):
    return [each.kind for each in compile_signature(read_model(path).graph()).tradeoffs]


def test_xla_trades_the_check_of_an_index_only_if_the_caller_sets_it(tmp_path):
    table = tf.constant(noise(10, 4))
    by_id = save(lambda x: tf.gather(table, x + 1), spec(1, 6, dtype="int32"), tmp_path / "ids")
    by_best = save(lambda x: tf.gather(table, tf.argmax(x, 1)), spec(1, 10), tmp_path / "best")

    def by_step(x):
        body = lambda at, total: (at + 1, total + tf.gather(x, at, axis=1))  # noqa: E731
        return tf.while_loop(lambda at, _: at < 6, body, (0, tf.zeros(1)))[1]

    assert kinds_under_xla(by_id) == ["checks"]
    assert kinds_under_xla(by_best) == kinds_under_xla(save(by_step, spec(1, 6), tmp_path / "steps")) == []


def test_tune_lists_what_xla_gives_up(tmp_path, monkeypatch):
    table = tf.Variable(noise(10, 4))
    model = save(lambda x: tf.gather(table, x), spec(1, 6, dtype="int32"), tmp_path / "m", table=table)
    inject(monkeypatch, lambda before, after, _: 2 ** (is_compiled(after) - is_compiled(before)))
    report = slowpath.tune(model, tmp_path / "out", runtime="tensorflow", threads=1, budget=40)
    assert [each.kind for each in report.tradeoffs] == ["checks"]
    assert report.tuning.gains[0].name == "compile-with-xla" and "Rewrites: compile-with-xla 2.00x" in str(
        report
    )
    with pytest.raises(tf.errors.InvalidArgumentError):
        call(model, np.full((1, 6), 99, "int32"))


def test_files_that_conversion_leaves_behind_are_carried_over_or_named(tmp_path):
    weights = tf.constant(noise(8, 8))
    model, out, page = (
        save(lambda x: x @ weights, spec(1, 8), tmp_path / "m"),
        tmp_path / "out",
        tmp_path / "p.html",
    )
    (model / "assets.extra").mkdir()
    (model / "assets.extra" / "labels.txt").write_text("cat\n")
    (model / "LICENSE").write_text("...")
    flags = ("-o", out, "--runtime", "litert", "--threads", 1, "--budget", 8)

    assert (
        "Trade:    files: it leaves behind LICENSE"
        in slowpath_command("tune", model, *flags, "--html", page).stdout
    )
    assert "it leaves behind LICENSE" in page.read_text()
    assert (out / "assets.extra" / "labels.txt").read_text() == "cat\n"
    _, report = json_report("tune", model, *flags, "--force")
    assert report["tradeoffs"] == [{"kind": "files", "message": "it leaves behind LICENSE"}]
    assert json.loads((out / "settings.json").read_text())["tradeoffs"] == report["tradeoffs"]


def test_a_cast_is_within_tolerance_and_never_equal(tmp_path):
    weights = tf.constant(noise(64, 64) / 8)
    model, page = save(lambda x: x @ weights, spec(None, 64), tmp_path / "m"), tmp_path / "p.html"
    flags = ("--dtype", "mixed_float16", "--budget", 4, "--html", page)
    text = slowpath_command("cast", model, "-o", tmp_path / "out", *flags).stdout
    assert "Outputs:  within tolerance: off by" in text and "it computes in float16" in text
    assert "equal" not in text and "Outputs within tolerance" in page.read_text()
