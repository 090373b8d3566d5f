"""Folders of images, WAV files and arrays."""

import os
import wave

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from slowpath import Options, SlowpathError
from slowpath.graph.view import Graph, Quantization, Tensor
from slowpath.measure.inputs.workload import Request
from slowpath.results import limits

ORANGE = (255, 102, 0)


def read(path, shape, dtype="float32", quantization=None, **options):
    graph = Graph("", {"x": Tensor("x", dtype, shape, quantization=quantization)}, {}, [])
    if "given_shape" in options:
        options["shape"] = options.pop("given_shape")
    return Request.read(graph, Options(inputs=path, **options))


def first(request):
    return request.samples[0]["x"]


def said(request):
    return " ".join(request.caveats)


def image(path, colour=ORANGE, size=(20, 10), mode="RGB", **saving):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).convert(mode).save(path, **saving)
    return path


def test_a_folder_as_people_have_it(tmp_path):
    image(tmp_path / "cats" / "a.PNG", size=(7, 31))
    image(tmp_path / "cats" / "b.JPG", mode="CMYK")
    image(tmp_path / "dogs" / "deep" / "c.png", mode="RGBA")
    image(tmp_path / "dogs" / "d.png", mode="P")
    image(tmp_path / ".thumbnails" / "e.png", (0, 0, 0))
    for name in ("cats/._a.png", "labels.csv", "README", "dogs/broken.jpg"):
        (tmp_path / name).write_text("no image")
    os.symlink(tmp_path, tmp_path / "dogs" / "loop")
    request = read(tmp_path, (None, 8, 6, 3), input_range=(-1, 1))
    np.testing.assert_allclose(first(request), np.broadcast_to([1, -0.2, -1], (4, 8, 6, 3)), atol=0.02)
    assert (request.rows, first(request).dtype) == (4, np.float32)
    for words in ("4 images as RGB in NHWC", "6 wide by 8 high", "-1 to 1", "broken.jpg", "1 .csv file"):
        assert words in said(request)


@pytest.mark.parametrize(
    ("shape", "called", "pixel"),
    [
        ((1, 3, 8, 6), (1, 3, 8, 6), np.reshape(ORANGE, (3, 1, 1))),
        ((3, 8, 6), (3, 8, 6), np.reshape(ORANGE, (3, 1, 1))),
        ((None, 8, 6, 1), (1, 8, 6, 1), 136),
        ((None, 8, 6), (1, 8, 6), 136),
        ((1, 8, 6, 4), (1, 8, 6, 4), (*ORANGE, 255)),
        ((None, None, None, 3), (1, 10, 20, 3), ORANGE),
        ((None, None, 3), (10, 20, 3), ORANGE),
    ],
)
def test_an_image_takes_the_inputs_layout(tmp_path, shape, called, pixel):
    request = read(image(tmp_path / "a.png"), shape, "uint8")
    np.testing.assert_array_equal(first(request), np.broadcast_to(pixel, called))
    assert "as they are" in said(request)


def test_a_shape_sets_the_size_and_the_batch(tmp_path):
    for number in range(4):
        image(tmp_path / f"{number}.png")
    request = read(tmp_path, (None, None, None, 3), "uint8", given_shape=(2, 5, 4, 3))
    assert [each["x"].shape for each in request.samples] == [(2, 5, 4, 3)] * 2


def test_a_photograph_is_turned_upright(tmp_path):
    picture, exif = Image.new("L", (32, 16)), Image.Exif()
    picture.paste(255, (0, 0, 16, 16))
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    picture.save(tmp_path / "a.jpg", exif=exif)
    [pixels] = first(read(tmp_path, (1, None, None), "uint8"))
    assert pixels.shape == (32, 16) and pixels[:14].min() > 240 and pixels[18:].max() < 15


def test_16_bit_grey_is_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.full((4, 4), 257 * 51, np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_allclose(first(read(tmp_path, (1, 4, 4, 3), input_range="0,1")), 0.2, rtol=1e-6)


def test_a_float_input_asks_for_its_range(tmp_path):
    with pytest.raises(SlowpathError, match="what range") as error:
        read(image(tmp_path / "a.png"), (1, 8, 8, 3))
    assert "--input-range -1,1" in error.value.next_step


@pytest.mark.parametrize("given", ["1", "1,0", "a,b", "0,inf", (0, 1, 2), 5])
def test_what_is_no_range_is_refused(given):
    with pytest.raises(SlowpathError, match="--input-range cannot be"):
        Options(inputs="photos", input_range=given)


def test_a_quantized_input_settles_the_range_unless_one_is_given(tmp_path):
    path, levels = image(tmp_path / "a.png"), Quantization((1 / 128,), (0,))
    request = read(path, (1, 2, 2, 3), "int8", levels)
    assert first(request)[0, 0, 0].tolist() == [127, -26, -128] and "-1 to 0.992" in said(request)
    assert first(read(path, (1, 2, 2, 3), "int8", levels, input_range=(0, 1)))[0, 0, 0].tolist() == [
        127,
        51,
        0,
    ]
    with pytest.raises(SlowpathError, match="not 0 to 255"):
        read(path, (1, 2, 2, 3), "int8", levels, input_range=(0, 255))


@pytest.mark.parametrize(("shape", "calls"), [((None,), 1), ((), 2), ((1,), 2), ((None, 1), 1)])
def test_a_string_input_takes_the_files_bytes(tmp_path, shape, calls):
    files = {image(tmp_path / name).read_bytes() for name in ("a.png", "b.jpg")}
    request = read(tmp_path, shape, "string")
    assert {value for each in request.samples for value in each["x"].ravel()} == files
    assert (len(request.samples), request.rows) == (calls, 2) and "encoded bytes" in said(request)


def test_a_large_folder_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLED_FILES", 5)
    for number in range(50):
        image(tmp_path / f"{number:02}.png", (number,) * 3)
    request = read(tmp_path, (1, 2, 2, 3), "uint8")
    assert sorted(each["x"].max() for each in request.samples) == [0, 10, 20, 30, 40]
    assert request.rows == 50 and "5 were read" in said(request)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a.mp3", "b.MP3", "c.txt"], r"2 \.mp3 files and 1 \.txt file"),
        ([], "no files"),
        (["a.png"], "not a PNG"),
    ],
)
def test_a_folder_with_nothing_to_use_says_what_it_has(tmp_path, names, words):
    for name in names:
        (tmp_path / name).write_text("x")
    with pytest.raises(SlowpathError, match=words) as error:
        read(tmp_path, (1, 8, 8, 3), "uint8")
    assert "WAV" in error.value.next_step


def test_images_are_refused_by_an_input_that_takes_none(tmp_path):
    with pytest.raises(SlowpathError, match=r"x float32 \[\?,784\]"):
        read(image(tmp_path / "a.png"), (None, 784), input_range=(0, 1))


@pytest.mark.parametrize("width", [1, 2, 3, 4, "float"])
def test_any_width_of_sound_has_full_scale_as_1(tmp_path, width):
    path, sound = tmp_path / "a.WAV", np.tile([0.5, -0.25, 0, -1], 5)
    if width == "float":
        wavfile.write(path, 8000, sound.astype(np.float32))
    else:
        levels = (sound * 2 ** (8 * width - 1) + 128 * (width == 1)).astype(int).tolist()
        with wave.open(str(path), "wb") as file:
            file.setparams((1, width, 8000, 0, "NONE", ""))
            file.writeframes(b"".join(each.to_bytes(width, "little", signed=width > 1) for each in levels))
    request = read(tmp_path, (None, 8))
    np.testing.assert_array_equal(first(request), sound[:16].reshape(2, 8))
    assert "8,000 Hz" in said(request) and "-1 to 1" in said(request)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8,), [0.25] * 8),
        ((None,), [0.25] * 8),
        ((8, 1), [[0.25]] * 8),
        ((1, 8, 1, 1), [[[[0.25]]] * 8]),
        ((1, 8, 2), [[[0.5, 0]] * 8]),
        ((None, 2, 8), [[[0.5] * 8, [0] * 8]]),
        ((1, 10), [[0.25] * 8 + [0, 0]]),
    ],
)
def test_stereo_takes_the_inputs_layout(tmp_path, shape, expected):
    wavfile.write(tmp_path / "a.wav", 8000, np.array([[2**14, 0]] * 8, np.int16))
    assert first(read(tmp_path / "a.wav", shape)).tolist() == expected


def test_an_int16_input_takes_the_samples_as_they_are(tmp_path):
    samples = [-32768, -1, 0, 32767]
    wavfile.write(tmp_path / "a.wav", 8000, np.array(samples, np.int16))
    assert first(read(tmp_path, (4,), "int16")).tolist() == samples


def test_other_rates_are_resampled_to_the_first(tmp_path):
    for name, rate in (("a.wav", 8000), ("b.wav", 16000)):
        wavfile.write(tmp_path / name, rate, np.sin(np.arange(rate // 10) * 600 / rate).astype(np.float32))
    request = read(tmp_path, (None, 800))
    np.testing.assert_allclose(*first(request)[:, 50:-50], atol=0.01)
    assert "16,000 Hz were resampled" in said(request)


@pytest.mark.parametrize("stored", [(3,), (1, 3)])
def test_a_folder_of_arrays_has_an_example_in_each(tmp_path, stored):
    for number in range(4):
        np.save(tmp_path / f"{number}.npy", np.full(stored, number))
    np.save(tmp_path / "labels.npy", np.zeros(4))
    request = read(tmp_path, (None, 3))
    assert first(request).tolist() == [[number] * 3 for number in range(4)]
    assert request.rows == 4 and "labels.npy" in said(request)


def test_a_folder_of_arrays_may_have_one_for_each_input(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((5, 2)))
    np.save(tmp_path / "b.npy", np.ones((5, 3)))
    graph = Graph("", {"a": Tensor("a", "float32", (None, 2)), "b": Tensor("b", "int32", (None, 3))}, {}, [])
    [feeds] = Request.read(graph, Options(inputs=tmp_path)).samples
    assert (feeds["a"].shape, feeds["b"].sum()) == ((5, 2), 15)
