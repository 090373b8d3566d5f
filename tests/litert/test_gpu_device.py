"""`--device gpu` on a .tflite. The accelerator is the real one, and a software adapter may stand in."""

import json
import runpy
from dataclasses import replace

import pytest
from support.command import noise, relative_error
from support.gpu import hide_adapters, require_adapter
from support.litert import plain_convolution, run
from support.timer import inject

import slowpath
from slowpath.backends.litert import accelerator


@pytest.fixture
def model(tmp_path):
    return plain_convolution(tmp_path / "m.tflite")


def call_the_adapter(monkeypatch, software):
    require_adapter()
    real = accelerator._adapter
    monkeypatch.setattr(
        accelerator, "_adapter", lambda log: real(log) and replace(real(log), is_software=software)
    )


def is_on_gpu(runner):
    return runner.loader == "CompiledModel"


@pytest.fixture
def fast_gpu(monkeypatch):
    call_the_adapter(monkeypatch, software=False)
    inject(monkeypatch, lambda before, after, budget: 3.0 ** (is_on_gpu(after) - is_on_gpu(before)))


def test_the_kinds_of_adapter_are_told_apart():
    line = "Selected adapter: Name (v1, 256 bits), arch=a, vendor=v, backend=Vulkan, adapterType="
    kinds = {
        kind: accelerator._adapter([line + kind]) for kind in ("CPU / Software", "Discrete GPU", "Unknown")
    }
    assert [each.is_software for each in kinds.values()] == [True, False, True]
    assert {each.name for each in kinds.values()} == {"Name (v1, 256 bits)"}


@pytest.mark.parametrize("verb", ["check", "fix", "tune", "compare"])
@pytest.mark.parametrize("adapter", ["software", "no Vulkan"])
def test_only_a_real_gpu_is_timed(model, monkeypatch, verb, adapter):
    call_the_adapter(monkeypatch, software=True) if adapter == "software" else hide_adapters(monkeypatch)
    out = model.with_name("out")
    more = {"check": {}, "fix": {"output": out}, "tune": {"output": out}, "compare": {"other": model}}[verb]
    with pytest.raises(slowpath.SlowpathError, match=f"no GPU to use here.*{adapter}"):
        getattr(slowpath, verb)(model, device="gpu", **more)


def test_check_races_the_gpu_against_the_cpu(model, fast_gpu):
    report = slowpath.check(model, device="gpu", budget=600)
    [switch] = (each for each in report.switches if each.name == "gpu-delegate")
    assert (switch.engaged, switch.effect, switch.basis) == ("yes", "faster", "measured")
    assert report.environment.gpu and report.time and report.delegation.float32.ms


def test_the_gpu_can_win_in_tune_and_its_folder_runs_there(model, fast_gpu, tmp_path):
    folder = tmp_path / "tuned"
    report = slowpath.tune(model, folder, threads=1, budget=600)
    assert (report.tuning.ranking[0].settings.device, report.outputs.verdict) == ("gpu", "equal")
    assert json.loads((folder / "settings.json").read_text())["device"] == "gpu"
    loader, x = runpy.run_path(str(folder / "load.py")), noise(1, 32, 32, 32)
    assert loader["model"].is_fully_accelerated()
    assert relative_error(run(model, x), loader["predict"](x)["conv"]) < 1e-5
    with pytest.raises(ValueError, match="shape"):  # no other size was verified on the GPU
        loader["predict"](noise(1, 16, 16, 32))
    assert slowpath.compare(model, folder).speedup.effect == "faster"


def test_tune_passes_over_a_software_adapter(model, monkeypatch, tmp_path):
    call_the_adapter(monkeypatch, software=True)
    inject(monkeypatch, lambda before, after, budget: 1.0)
    ranking = slowpath.tune(model, tmp_path / "tuned", threads=1, budget=600).tuning.ranking
    rows = [each for each in ranking if each.settings.device == "gpu"]
    assert rows and {(each.status, each.ms) for each in rows} == {("skipped", None)}
