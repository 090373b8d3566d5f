"""Paths as people give them: archives, folders, links and odd names."""

import gzip
import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
from functools import partial

import pytest
from support import stored
from support.command import digest, slowpath_command

import slowpath
from slowpath.formats.output import Destination
from slowpath.processes.scratch import MARK, locked_folder

WRITERS = {
    "tflite": stored.tflite,
    "savedmodel": stored.saved_model,
    "graphdef": stored.frozen,
    "keras": stored.keras_archive,
    "h5": stored.hdf5,
}
check = partial(slowpath.check, static=True)


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


def tar_of(path, *members):
    """Each member is a name with its bytes, or with the type and the target of a link."""
    with tarfile.open(path, "w:gz") as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
                archive.addfile(info)
            else:
                info.size = len(rest[0])
                archive.addfile(info, io.BytesIO(rest[0]))
    return path


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("name", ["modèle final", "MODEL.BIN"])
def test_a_model_is_known_by_its_content_and_through_a_link(tmp_path, kind, name):
    (tmp_path / "link").symlink_to(WRITERS[kind](tmp_path / name))
    for path in (tmp_path / name, tmp_path / "link"):
        report = check(path)
        assert (report.environment.format, report.input) == (kind, str(path))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("packing", "inside", "name"),
    [("gztar", "", "m.TGZ"), ("zip", "a/b c", "m.zip"), ("tar", "é", "download"), ("xztar", "", "m.tar.xz")],
)
def test_a_model_is_found_in_an_archive(tmp_path, kind, packing, inside, name):
    top = tmp_path / "top"
    (top / inside).mkdir(parents=True)
    suffix = {"savedmodel": "", "graphdef": ".pb"}.get(kind, f".{kind}")
    WRITERS[kind](top / inside / (f"m{suffix}" if suffix else "."))
    (top / "README.md").write_text("Read me.")
    (top / "__MACOSX").mkdir()
    (top / "__MACOSX/._m.tflite").write_bytes(b"\0\5")
    os.rename(shutil.make_archive(tmp_path / "packed", packing, top), tmp_path / name)
    report = check(tmp_path / name)
    assert (report.environment.format, report.input) == (kind, str(tmp_path / name))


def test_wrappings_around_one_model_are_seen_through(tmp_path):
    content = stored.tflite(tmp_path / "m.tflite").read_bytes()
    (tmp_path / "m.tflite.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "twice.zip", "w") as archive:
        archive.write(tar_of(tmp_path / "inner.tgz", ("/m.tflite", content)), "inner.tgz")
    tar_of(tmp_path / "linked.tgz", ("m.tflite", tarfile.SYMTYPE, ".blobs/1"), (".blobs/1", content))
    tar_of(tmp_path / "with data.tgz", ("m.tflite", content), ("photos.zip", b"PK\3\4"))
    for name in ("m.tflite.gz", "twice.zip", "linked.tgz", "with data.tgz"):
        assert check(tmp_path / name).op_counts == {"TRANSPOSE_CONV": 1}
    shutil.unpack_archive(stored.keras_archive(tmp_path / "m.keras"), tmp_path / "unzipped", "zip")
    assert check(tmp_path / "unzipped").environment.format == "keras"
    stored.saved_model(tmp_path / "export/model/7", "SAVED_MODEL.PBTXT")
    assert check(tmp_path / "export").environment.format == "savedmodel"


@pytest.mark.parametrize(
    "members",
    [
        [("../../escaped", b"x")],
        [("a\\..\\..\\..\\escaped", b"x")],
        [("up", tarfile.SYMTYPE, "../.."), ("up/escaped", b"x")],
        [("up", tarfile.SYMTYPE, "{scratch}"), ("up/escaped", b"x")],
        [("copy", tarfile.LNKTYPE, "../../other")],
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(tmp_path, scratch, members):
    members = [(*each[:2], *(target.format(scratch=scratch) for target in each[2:])) for each in members]
    with pytest.raises(slowpath.SlowpathError, match="leads outside the archive"):
        check(tar_of(tmp_path / "m.tgz", *members))


@pytest.mark.parametrize(("name", "mode"), [("../../escaped", stat.S_IFREG), ("up", stat.S_IFLNK)])
def test_nor_can_a_zip(tmp_path, name, mode):
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        member = zipfile.ZipInfo(name)
        member.external_attr = mode << 16
        archive.writestr(member, "../..")
    with pytest.raises(slowpath.SlowpathError, match="leads outside the archive"):
        check(tmp_path / "m.zip")


def test_an_archive_that_gives_no_one_model_says_why(tmp_path):
    content = stored.tflite(tmp_path / "m.tflite").read_bytes()
    for members, words in [
        ([("labels.txt", b"cat")], r"m\.tgz is an archive with no model"),
        ([("a.tflite", content), ("b.tflite", content)], "2 models: a.tflite and b.tflite. Unpack it"),
        ([("in/m.tflite", content[:200])], r"m\.tgz/in/m\.tflite is a .tflite file that is cut off"),
    ]:
        with pytest.raises(slowpath.SlowpathError, match=words):
            check(tar_of(tmp_path / "m.tgz", *members))


def test_a_wrong_checksum_is_noticed(tmp_path):
    path = tar_of(tmp_path / "m.tgz", ("m.tflite", stored.tflite(tmp_path / "m").read_bytes()))
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)
    with pytest.raises(slowpath.SlowpathError, match="damaged"):
        check(path)


def test_an_address_is_not_fetched():
    with pytest.raises(slowpath.SlowpathError, match="never uses the network"):
        check("https://hub.invalid/model.tar.gz")


def test_no_output_replaces_an_archive_or_what_a_model_links_to(tmp_path):
    archive = tar_of(tmp_path / "m.tgz", ("m.tflite", stored.tflite(tmp_path / "blob").read_bytes()))
    with pytest.raises(slowpath.SlowpathError, match="would change the input"):
        slowpath.fix(archive, output=archive, force=True)
    model = stored.saved_model(tmp_path / "model")
    (model / "variables/data").symlink_to(tmp_path / "blob")
    with pytest.raises(slowpath.SlowpathError, match="would change the input"):
        Destination(tmp_path / "blob", [model], force=True, is_folder=True)


@pytest.mark.parametrize(("kind", "name"), [("savedmodel", "out.tar.gz"), ("tflite", "OUT.ZIP")])
def test_an_output_named_as_an_archive_is_one(tmp_path, kind, name):
    model = WRITERS[kind](tmp_path / "m")
    Destination(tmp_path / name, [model], force=False, is_folder=model.is_dir()).publish(model)
    assert (tarfile.is_tarfile if model.is_dir() else zipfile.is_zipfile)(tmp_path / name)
    assert check(tmp_path / name).op_counts == check(model).op_counts


def test_a_read_only_model_with_a_looping_link_gives_a_writable_copy(tmp_path):
    model = stored.saved_model(tmp_path / "m")
    (model / "variables/up").symlink_to(model)
    (model / "saved_model.pb").chmod(0o444)
    (tmp_path / "out").mkdir()
    Destination(tmp_path / "out", [model], force=False, is_folder=True).publish(model)
    assert digest(tmp_path / "out") == digest(model)
    assert (tmp_path / "out/saved_model.pb").stat().st_mode & stat.S_IWUSR


@pytest.fixture
def many(tmp_path):
    folder = tmp_path / "models"
    stored.saved_model(folder / "served/1")
    stored.saved_model(folder / "served/2")
    (folder / "a broken.tflite").write_bytes(stored.tflite(folder / "slow.tflite").read_bytes()[:200])
    (folder / "notes.txt").write_text("Not a model.")
    (folder / "label_map.pbtxt").write_text("item { id: 1 }")
    (folder / "again").symlink_to(folder)
    return folder


def test_check_on_a_folder_goes_on_past_a_failure_and_sums_up(many):
    done = slowpath_command("check", many, "--static")
    assert done.returncode == 2
    assert "a broken.tflite is a .tflite file that is cut off" in done.stderr
    assert done.stdout.endswith("Summary of 3 models: 1 with findings, 1 with nothing found, 1 failed.\n")
    lines = slowpath_command("check", many, "--static", "--json", "--html", many / "all.html").stdout
    assert [(each["input"], bool(each["error"])) for each in map(json.loads, lines.splitlines())] == [
        (str(many / name), name.startswith("a ")) for name in ("a broken.tflite", "served", "slow.tflite")
    ]
    assert "a broken.tflite" in (many / "all.html").read_text()


def test_other_verbs_list_what_such_a_folder_holds(many, tmp_path):
    with pytest.raises(slowpath.SlowpathError, match=r"holds 3 models: a broken\.tflite, served and slow"):
        slowpath.fix(many, output=tmp_path / "out")


@pytest.mark.parametrize(
    ("page", "words"),
    [("slow.tflite", "change the input"), ("notes.txt", "already exists"), ("out", "would both write")],
)
def test_a_bad_place_for_the_page_is_refused_first(many, page, words):
    before = digest(many)
    done = slowpath_command("fix", many / "slow.tflite", "-o", many / "out", "--html", many / page)
    assert (done.returncode, done.stdout, digest(many)) == (2, "", before)
    assert words in done.stderr


def test_only_the_working_folders_of_dead_processes_are_swept(tmp_path):
    for name in ("work-dead", "work-foreign"):
        (tmp_path / name).mkdir()
    (tmp_path / "work-dead" / MARK).touch()
    with locked_folder(tmp_path, "work-") as first, locked_folder(tmp_path, "work-") as second:
        assert set(tmp_path.iterdir()) == {first, second, tmp_path / "work-foreign"}
