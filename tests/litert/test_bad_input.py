import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import digest, slowpath_command

import slowpath
from slowpath.formats import output
from slowpath.formats.output import Destination


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("missing.tflite", None, "does not exist"),
        ("empty.tflite", b"", "is empty"),
        ("cut.tflite", slice(0, 900), "cut off"),
        ("notes.txt", b"hello\n", "not a model"),
        ("image.tflite", b"\x89PNG\r\n\x1a\n" + bytes(99), "not a model"),
        ("model.h5", b"\x89HDF\r\n", "not a whole Keras model"),
        ("pointer.tflite", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
@pytest.mark.parametrize("verb", ["check", "fix", "cast"])
def test_a_bad_file_gets_one_line_and_exit_2(tmp_path, slow_tflite, verb, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(
            slow_tflite.read_bytes()[content] if isinstance(content, slice) else content
        )
    done = slowpath_command(verb, tmp_path / name, *([] if verb == "check" else ["-o", tmp_path / "out"]))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert words in done.stderr
    assert not (tmp_path / "out").exists()


@settings(max_examples=150)
@given(data=st.data())
def test_a_cut_or_corrupted_file_is_read_or_refused(tmp_path_factory, slow_tflite, data):
    content = bytearray(slow_tflite.read_bytes())
    places = st.one_of(st.integers(8, 300), st.integers(len(content) - 500, len(content) - 1))
    for place in data.draw(st.lists(places, max_size=3)):
        content[place] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.mktemp("broken") / "m.tflite"
    path.write_bytes(content[: data.draw(st.none() | st.integers(8, len(content)))])
    try:
        assert slowpath.check(path, static=True).error is None
    except slowpath.SlowpathError as error:
        assert error.next_step


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (1, 2)}, "fits no input"),
        ({"shape": {"z": (1, 2048, 1, 32)}}, r"takes x \[1,2048,1,32\]"),
        ({"signature": "serve"}, "no signature called"),
        ({"ignore": ["slow-transpose-conv"]}, "Did you mean slow-transposed-conv"),
        ({"threads": 0}, "above zero"),
        ({"device": "tpu"}, "cpu or gpu"),
        ({"device": "gpu"}, "no GPU"),
        ({"inputs": "nowhere.npy"}, "cannot be read"),
    ],
)
def test_a_bad_option_names_the_way_out(slow_tflite, options, words):
    with pytest.raises(slowpath.SlowpathError, match=words):
        slowpath.check(slow_tflite, **options)


def test_cast_sends_a_tflite_back_to_its_saved_model(slow_tflite, tmp_path):
    with pytest.raises(slowpath.SlowpathError, match="Cast its SavedModel"):
        slowpath.cast(slow_tflite, output=tmp_path / "out")


@pytest.fixture
def folder_model(tmp_path):
    (tmp_path / "models/m/variables").mkdir(parents=True)
    (tmp_path / "models/m/variables/data").write_text("weights")
    return tmp_path / "models/m"


@pytest.mark.parametrize("target", ["models/m", "models/m/inside", "models", "link"])
def test_not_even_force_writes_over_the_input(tmp_path, folder_model, target):
    (tmp_path / "link").symlink_to(folder_model)
    with pytest.raises(slowpath.SlowpathError, match="would change the input"):
        Destination(tmp_path / target, [folder_model], force=True, is_folder=True)


def test_an_existing_path_needs_force_and_is_then_replaced_whole(tmp_path, folder_model):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/stale").touch()
    with pytest.raises(slowpath.SlowpathError, match="--force"):
        Destination(tmp_path / "out", [folder_model], force=False, is_folder=True)
    Destination(tmp_path / "out", [folder_model], force=True, is_folder=True).publish(folder_model)
    assert digest(tmp_path / "out") == digest(folder_model)


def test_a_path_taken_during_the_work_is_left_alone(tmp_path, folder_model):
    destination = Destination(tmp_path / "out", [folder_model], force=False, is_folder=True)
    (tmp_path / "out").write_text("mine")
    with pytest.raises(slowpath.SlowpathError, match="already exists"):
        destination.publish(folder_model)
    assert (tmp_path / "out").read_text() == "mine"


def test_a_full_disk_leaves_the_old_output_and_no_scraps(tmp_path, folder_model, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(output.os, "fsync", fail)
    with pytest.raises(slowpath.SlowpathError, match="No space left"):
        Destination(tmp_path / "out", [folder_model], force=True, is_folder=True).publish(folder_model)
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["models", "out"]


@pytest.mark.parametrize(("held", "is_folder"), [("notes.txt", False), ("other/saved_model.pb", True)])
def test_force_does_not_empty_a_folder_that_was_meant_to_hold_the_output(
    tmp_path, folder_model, held, is_folder
):
    (tmp_path / "mine" / held).parent.mkdir(parents=True)
    (tmp_path / "mine" / held).touch()
    with pytest.raises(slowpath.SlowpathError, match="names a folder"):
        Destination(tmp_path / "mine", [folder_model], force=True, is_folder=is_folder)
