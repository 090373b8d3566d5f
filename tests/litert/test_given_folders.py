"""A folder of images, from the command to the report."""

import numpy as np
import pytest
from PIL import Image
from support.command import QUICK, digest, json_report, noise

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder


@pytest.fixture
def model(tmp_path):
    builder = ModelBuilder()
    x, y = builder.tensor("x", (None, 16, 16, 3)), builder.tensor("y", (None, 16, 16, 8))
    builder.convolution("CONV_2D", [x, builder.constant(noise(8, 3, 3, 3)), builder.constant(noise(8))], y)
    return builder.write(tmp_path / "m.tflite", [x], [y])


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(6):
        pixels = np.random.default_rng(seed).integers(0, 256, (20 + seed, 30, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{seed}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize(("flags", "batch"), [((), 1), (("--batch-size", 4), 4)])
def test_photographs_are_compared_at_the_stored_or_the_given_batch(model, photos, flags, batch):
    code, report = json_report(
        "compare", model, model, "--inputs", photos, "--input-range", "-1,1", "--runs", 3, *flags, *QUICK
    )
    assert code == 0 and list(report["environment"]["shapes"].values()) == [[batch, 16, 16, 3]]
    assert report["outputs"]["verdict"] == "equal" and "6 of 6 rows" in str(report["outputs"])
    assert any("scaled to -1 to 1" in each for each in report["caveats"])


@pytest.mark.parametrize("output", ["", "0.png", "new.tflite"])
def test_no_output_changes_the_folder(model, photos, output):
    before = digest(photos)
    with pytest.raises(slowpath.SlowpathError, match="would change the input"):
        slowpath.fix(model, output=photos / output, inputs=photos, input_range=(0, 1), force=True)
    assert digest(photos) == before
