"""A .tflite in the real OpenVINO. No TensorFlow is needed, so the route through ONNX is left out."""

import json
import os
import runpy

import numpy as np
import pytest
from support.command import digest, noise, relative_error, slowpath_command
from support.litert import run
from support.patterns import Net, convolution
from support.runtimes import QUICK, at_home, needs, predicted, rows, with_speeds
from support.steps import offer_steps
from support.timer import inject

import slowpath
from slowpath.backends import optional
from slowpath.backends.openvino import backend
from slowpath.engine.tournament import search
from slowpath.formats.litert import weights

pytestmark = needs("openvino")


def without(monkeypatch, *modules):
    real = optional.lacking
    monkeypatch.setattr(
        optional,
        "lacking",
        lambda python, wanted: [each for each in wanted if each in modules] or real(python, wanted),
    )


@pytest.fixture(autouse=True)
def openvino_is_faster(monkeypatch):
    without(monkeypatch, "tensorflow")
    offer_steps(monkeypatch, [])
    with_speeds(monkeypatch, openvino=3.0)


@pytest.fixture
def model(tmp_path):
    net = Net(None, 64)
    hidden = net.dense(net.x, noise(64, 64, seed=1), (None, 64))
    return net.save(tmp_path, net.dense(hidden, noise(4, 64, seed=2), (None, 4)))


def test_its_loader_answers_in_float32_at_any_batch_and_tells_nobody(model, tmp_path, monkeypatch):
    home, folder = at_home(monkeypatch, tmp_path / "home"), tmp_path / "tuned"
    report = slowpath.tune(model, folder, runtime="any", shape=(4, 64), **QUICK)

    assert rows(report)["openvino"].status == "winner" and not report.outputs.lossy
    assert json.loads((folder / "settings.json").read_text())["runtime"] == "openvino"
    [name] = slowpath.job.read_model(model).graph().outputs
    batches = [noise(size, 64, seed=size) for size in (4, 1, 7, 4)]
    for x, outputs in zip(batches, predicted(folder, *({"x": x} for x in batches)), strict=True):
        assert relative_error(run(model, x), outputs[name]) < 1e-5
    assert not list(home.iterdir())
    for name in ("onnxruntime", "onnx + openvino"):
        assert rows(report)[name].status == "skipped"
        assert "pip install 'slowpath[onnxruntime]'" in rows(report)[name].reason


def test_an_answer_is_not_overwritten_by_the_next(model, tmp_path, monkeypatch):
    home = at_home(monkeypatch, tmp_path / "home")
    slowpath.tune(model, tmp_path / "tuned", runtime="openvino", **QUICK)
    predict = runpy.run_path(str(tmp_path / "tuned/load.py"))["predict"]
    x = np.asfortranarray(noise(3, 64))
    [first], _ = predict(x).values(), predict(noise(3, 64, seed=1))
    assert relative_error(run(model, x), first) < 1e-5 and not list(home.iterdir())


def test_it_gets_more_threads_while_they_gain_and_the_rest_have_rows(model, tmp_path, monkeypatch):
    def speed(runner):
        return (
            {1: 2.0, 2: 4.0, 4: 3.0}[runner.worker.facts["threads"]]
            if runner.model.runtime == "openvino"
            else 1
        )

    monkeypatch.setattr(search, "usable_cores", lambda: 8)
    inject(monkeypatch, lambda before, after, _: speed(after) / speed(before))
    report = slowpath.tune(model, tmp_path / "tuned", runtime="openvino", budget=60, runs=1)
    assert rows(report)["openvino, 2 threads"].status == "winner" and "threads=2," in report.tuning.loader
    assert rows(report)["openvino, 8 threads"].status == "skipped"


def test_without_the_flag_it_is_only_mentioned(model, tmp_path):
    report = slowpath.tune(model, tmp_path / "tuned", **QUICK)
    assert {each.runtime for each in report.tuning.ranking} == {"litert"}
    [line] = [each for each in report.caveats if "--runtime any" in each]
    assert "OpenVINO" in line and "pip install 'slowpath[onnxruntime]'" in line


def test_by_name_a_missing_extra_is_an_error(model, tmp_path, monkeypatch):
    without(monkeypatch, "openvino")
    with pytest.raises(slowpath.SlowpathError) as caught:
        slowpath.tune(model, tmp_path / "tuned", runtime="openvino")
    assert "pip install 'slowpath[openvino]'" in caught.value.next_step
    assert not (tmp_path / "tuned").exists()


def test_a_broken_install_is_a_row_and_the_race_goes_on(model, tmp_path, monkeypatch):
    (tmp_path / "openvino.py").write_text("raise ImportError('libtbb is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    found = rows(slowpath.tune(model, tmp_path / "tuned", runtime="any", **QUICK))
    assert found["openvino"].status == "failed" and "libtbb is missing" in found["openvino"].reason
    assert found["original, XNNPACK off"].outputs.verdict == "equal"


def test_a_wrong_conversion_loses(model, tmp_path, monkeypatch):
    def scrambled(source, *rest):
        return convert(source.edited_copy(weights.randomize, tmp_path / "wrong.tflite"), *rest)

    convert = backend._to_ir
    monkeypatch.setattr(backend, "_to_ir", scrambled)
    row = rows(slowpath.tune(model, tmp_path / "tuned", runtime="any", **QUICK))["openvino"]
    assert row.status == "failed" and "different" in row.reason
    assert digest(tmp_path / "tuned/model.tflite") == digest(model)


def test_lost_resizing_is_a_trade_that_portable_forbids(tmp_path):
    model = convolution(tmp_path, (1, 8, 8, 4), (4, 3, 3, 4))
    report = slowpath.tune(model, tmp_path / "tuned", runtime="any", **QUICK)
    assert [each.kind for each in report.tradeoffs] == ["gpu-delegate", "resizing"]
    with pytest.raises(ValueError, match=r"takes float32 of shape \(1, 8, 8, 4\)"):
        runpy.run_path(str(tmp_path / "tuned/load.py"))["predict"](noise(1, 16, 8, 4))

    report = slowpath.tune(model, tmp_path / "portable", runtime="any", portable=True, **QUICK)
    assert "--portable forbids" in rows(report)["openvino"].reason and not report.tradeoffs


def test_compare_takes_the_folder_and_other_verbs_say_so(model, tmp_path):
    folder = tmp_path / "tuned"
    slowpath.tune(model, folder, runtime="openvino", shape=(4, 64), **QUICK)
    for sides, ratio in (((model, folder), 3), ((folder, model), 1 / 3)):
        report = slowpath.compare(*sides, runs=1)
        assert (report.outputs.verdict, report.speedup.ratio) == ("equal", ratio)
        assert report.environment.shapes == {"x": [4, 64]}

    for path in (folder, folder / "model", folder / "model/model.xml"):
        with pytest.raises(slowpath.SlowpathError, match="an OpenVINO model") as caught:
            slowpath.fix(path, output=tmp_path / "fixed")
        assert f"compare ORIGINAL {folder}`" in caught.value.next_step
    (tmp_path / "foreign.onnx").write_bytes(b"\x08\x08\x12\x07tf2onnx")
    done = slowpath_command("check", tmp_path / "foreign.onnx")
    assert done.returncode == 2 and "an ONNX model" in done.stderr

    (folder / "settings.json").write_text("{}")
    with pytest.raises(slowpath.SlowpathError, match="not as `tune` writes it"):
        slowpath.compare(model, folder)


def test_a_build_that_is_wrong_only_at_batch_1_is_not_shipped(model, tmp_path, monkeypatch):
    def replay(runner, calls, goes_on=False):
        is_spoiled = runner.model.runtime == "openvino" and len(calls[0].feeds["x"]) == 1
        answers = real(runner, calls, goes_on)
        return [{name: -value for name, value in each.items()} for each in answers] if is_spoiled else answers

    real = slowpath.measure.runner.Runner.replay
    monkeypatch.setattr(slowpath.measure.runner.Runner, "replay", replay)
    found = rows(slowpath.tune(model, tmp_path / "tuned", runtime="any", shape=(4, 64), **QUICK))
    assert found["original"].status == "winner" and "At batch 1, output" in found["openvino"].reason
