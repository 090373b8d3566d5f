"""A runtime that slowpath's source has never heard of gets every verb from its backend alone."""

import json
import runpy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.command import digest, noise, relative_error
from support.litert import plain_convolution, run
from support.numpy_runtime import NUMPY, convert_from, register
from support.patterns import Net
from support.timer import inject

import slowpath

QUICK = {"budget": 20, "threads": 1}
WEIGHTS = noise(8, 16, seed=1), noise(4, 8, seed=2)


@pytest.fixture(autouse=True)
def numpy_is_faster(monkeypatch):
    register(monkeypatch)
    speeds = {"litert": 1.0, "numpy": 3.0}
    inject(monkeypatch, lambda before, after, _: speeds[after.model.runtime] / speeds[before.model.runtime])


@pytest.fixture
def dense(tmp_path):
    net = Net(None, 16)
    return net.save(tmp_path, net.dense(net.dense(net.x, WEIGHTS[0], (None, 8)), WEIGHTS[1], (None, 4)))


@pytest.fixture
def matrix(tmp_path):
    np.save(tmp_path / "model.npy", WEIGHTS[0].T @ WEIGHTS[1].T)
    return tmp_path / "model.npy"


def row_of(report, name):
    return next(row for row in report.tuning.ranking if row.name == name)


def test_tune_converts_verifies_and_ships_it_with_its_loader(dense, tmp_path):
    folder, x = tmp_path / "tuned", noise(5, 16)
    report = slowpath.tune(dense, folder, **QUICK)

    assert row_of(report, "numpy").status == "winner" and report.outputs.verdict == "equal"
    assert json.loads((folder / "settings.json").read_text())["runtime"] == "numpy"
    y = runpy.run_path(str(folder / "load.py"))["predict"]({"x": x})["y"]
    assert relative_error(run(dense, x), y) < 1e-5


def test_a_wrong_conversion_loses_however_fast_it_is(dense, tmp_path, monkeypatch):
    register(monkeypatch, replace(NUMPY, convert_from=partial(convert_from, error=0.01)))
    report = slowpath.tune(dense, tmp_path / "tuned", **QUICK)

    assert row_of(report, "numpy").status == "failed" and "different" in row_of(report, "numpy").reason
    assert digest(tmp_path / "tuned/model.tflite") == digest(dense)


def test_its_refusal_reaches_the_user(tmp_path):
    model = plain_convolution(tmp_path / "conv.tflite")
    with pytest.raises(slowpath.SlowpathError, match="NumPy takes only dense layers"):
        slowpath.tune(model, tmp_path / "tuned", runtime="numpy", **QUICK)


def test_check_fix_and_compare_take_its_models(matrix, dense, tmp_path):
    checked = slowpath.check(matrix, **QUICK)
    assert checked.environment.runtime == "NumPy" and checked.time.ms > 0 and not checked.findings

    slowpath.fix(matrix, output=tmp_path / "fixed.npy", **QUICK)
    assert digest(tmp_path / "fixed.npy") == digest(matrix)

    compared = slowpath.compare(dense, matrix, **QUICK)
    assert (compared.outputs.verdict, compared.speedup.ratio) == ("equal", 3.0)


def test_what_its_backend_leaves_out_is_refused_in_words(matrix, tmp_path):
    with pytest.raises(slowpath.SlowpathError, match=r"xnnpack needs a \.tflite"):
        slowpath.compare(matrix, switch="xnnpack", **QUICK)
    with pytest.raises(slowpath.SlowpathError, match=r"NumPy|matrix"):
        slowpath.cast(matrix, output=tmp_path / "cast.npy", dtype="float32", **QUICK)
    with pytest.raises(slowpath.SlowpathError, match=r"NumPy|matrix"):
        slowpath.check(matrix, target="t4", **QUICK)
