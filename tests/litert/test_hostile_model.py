"""One real command on a model whose names are markup, escape codes and Python."""

import subprocess
import sys

from support.command import QUICK, slowpath_command
from support.litert import upsampler

NAME = "[/b]<img src=x>$\\a$\x1b[2J'''\"\"\"\nopen('ran', 'w')#"


def test_the_names_stay_text_in_the_terminal_the_page_and_the_reproduction(tmp_path):
    model = upsampler(tmp_path / "[red]\x1b[2J.tflite", name=NAME)
    done = slowpath_command("check", model, "--html", "page.html", "--repro", "repro", *QUICK, cwd=tmp_path)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert done.returncode in (0, 1) and "\x1b" not in done.stdout + done.stderr + page
    assert "&lt;img src=x&gt;$\\a$" in page and "<img" not in page and "<svg" in page
    subprocess.run([sys.executable, "repro/repro.py", "0"], check=True, cwd=tmp_path)
    assert not list(tmp_path.rglob("ran")) and "\x1b" not in (tmp_path / "repro/report.md").read_text("utf-8")
