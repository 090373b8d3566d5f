"""What users stored with a release still opens. slowpath 0.1.0 wrote the files in released/."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from support.command import json_report, noise, relative_error

import slowpath

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def tuned(tmp_path):
    return shutil.copytree(RELEASED / "tuned", tmp_path / "tuned")


def target_in_the_env_report(*flags):
    model, host = RELEASED / "tuned/model.tflite", RELEASED / "host.json"
    code, report = json_report("check", model, "--target", host, "--exit-zero", *flags)
    assert code == 0
    return report["prediction"]["target"]


def test_an_env_report_still_describes_its_gpu():
    target = target_in_the_env_report()
    assert (target["device"], target["title"], target["compute_capability"]) == ("gpu", "RTX 4090", "8.9")
    assert target["tensorflow"] == "2.22.0" and target["peaks"]
    assert target["tf32_overridden"] and target["sets_amp_variable"]
    assert any("does not see its GPU" in caveat for caveat in target["caveats"])


def test_an_env_report_still_describes_its_cpu():
    target = target_in_the_env_report("--device", "cpu")
    assert (target["device"], target["bfloat16"], target["onednn"]) == ("cpu", "no", False)
    assert "Xeon" in target["title"]


def test_a_tuned_folder_is_still_checked(tuned):
    code, report = json_report("check", tuned, "--static")
    assert (code, report["op_counts"]["CONV_2D"]) == (0, 1)


def predict_with(folder):
    return runpy.run_path(str(folder / "load.py"))["predict"]({"x": noise(1, 64, 1, 4)})


def settings_in(folder):
    return json.loads((folder / "settings.json").read_text(encoding="utf-8"))


def test_tune_replaces_a_tuned_folder_with_one_that_is_used_the_same_way(tuned):
    old, before = settings_in(tuned), predict_with(tuned)
    (tuned / "__pycache__").mkdir()  # as `import load` leaves it
    (tuned / "settings.json").write_text(json.dumps({**old, "threads": 99}))
    slowpath.tune(RELEASED / "tuned/model.tflite", tuned, budget=0.001, threads=1, force=True)

    new, after = settings_in(tuned), predict_with(tuned)
    assert {key: type(new[key]) for key in old} == {key: type(value) for key, value in old.items()}
    same = ("model", "runtime", "signature", "threads")
    assert [new[key] for key in same] == [old[key] for key in same]
    assert new["measured_on"].keys() >= old["measured_on"].keys()
    assert new["measured_on"]["shapes"] == old["measured_on"]["shapes"]
    assert list(after) == list(before) == ["up"]
    assert relative_error(before["up"], after["up"]) < 1e-4
