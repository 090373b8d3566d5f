"""The file that --html names."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slowpath.formats.output import ANOTHER_PATH, Destination
from slowpath.formats.recognise import SAVED_MODEL_FILES
from slowpath.processes.scratch import scratch_folder
from slowpath.results.errors import SlowpathError, reading_from
from slowpath.results.report import Report

INPUT_FLAGS = ("other", "trace", "inputs", "custom_objects", "target")
PAGE_SUFFIXES, PAGE_START = (".html", ".htm"), b"<!doctype html"


class Page:
    """Checks the path at once, so that a bad one is refused before the long work."""

    def __init__(self, path: str, inputs: Sequence[str], flags: Mapping[str, Any]) -> None:
        given = [*inputs, *(flags.get(name) for name in INPUT_FLAGS)]
        for name in ("output", "repro"):
            if flags.get(name) and Path(flags[name]).resolve().is_relative_to(Path(path).resolve()):
                raise SlowpathError(f"--html and --{name} would both write {path}.", ANOTHER_PATH)
        sources = [Path(each) for each in given if each and os.path.exists(each)]
        sources += [each.parent for each in sources if each.name.lower() in SAVED_MODEL_FILES]
        self._destination = Destination(path, sources, flags.get("force") or _is_page(path), is_folder=False)

    def write(self, reports: Sequence[Report], flags: Sequence[str]) -> None:
        from slowpath.report.html import write_page

        try:
            with scratch_folder() as scratch:
                draft = scratch / "page.html"
                write_page(reports, draft, flags)
                self._destination.publish(draft)
        except OSError as error:
            raise self._destination.failure(error) from None


def _is_page(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with reading_from(path), open(path, "rb") as file:
        return path.lower().endswith(PAGE_SUFFIXES) or PAGE_START.startswith(
            file.read(len(PAGE_START)).lower()
        )
