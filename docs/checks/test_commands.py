"""Runs the manual's shell and Python blocks, page by page, on the files that examples.py builds."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from manual import PAGES, ROOT, RULE_PAGES, blocks_of, name_of
from support.warm.warm_workers import switch_on

RUN = {page: [each for each in blocks_of(page) if each.language in ("sh", "python")] for page in PAGES}
RUN = {page: [each for each in blocks if not each.not_run] for page, blocks in RUN.items()}
RUN = {page: blocks for page, blocks in RUN.items() if blocks and page.parent != RULE_PAGES}
# The one change to a command is a smaller budget. One that the command gives comes later, and wins.
TIMED = re.compile(r"\bslowpath (check|fix|cast|compare|tune|run) ")
OLD_ENVIRONMENT = ROOT / ".venv-tf2.15"


def path_with_tests():
    return os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    builder = [sys.executable, Path(__file__).with_name("examples.py"), folder]
    subprocess.run(builder, check=True, env={**os.environ, "PYTHONPATH": path_with_tests()})
    (folder / "new-env").symlink_to(sys.prefix)
    (folder / "old-env").symlink_to(OLD_ENVIRONMENT if (OLD_ENVIRONMENT / "bin").exists() else sys.prefix)
    return folder


@pytest.fixture(scope="session", autouse=True)
def environment():
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        if sys.platform == "linux":
            switch_on(folder)
        yield


def steps_of(block):
    if block.language == "python":
        return [(["env", f"PYTHONPATH={path_with_tests()}", sys.executable, "-c", block.text], {0})]
    commands = (TIMED.sub(r"\g<0>--budget 8 ", command) for command in block.commands)
    shells = (["bash", "-o", "pipefail", "-c", command] for command in commands)
    return zip(shells, block.exit_codes, strict=True)


@pytest.mark.parametrize("page", RUN, ids=name_of)
def test_the_commands_exit_as_the_page_says(page, examples, tmp_path):
    shutil.copytree(examples, tmp_path, symlinks=True, dirs_exist_ok=True)
    for block in RUN[page]:
        for command, codes in steps_of(block):
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
            print(f"$ {command[-1]}\n{done.stdout}{done.stderr}")
            assert done.returncode in codes, f"{name_of(page)}:{block.line}: {command[-1]}"
            assert "Traceback" not in done.stderr
