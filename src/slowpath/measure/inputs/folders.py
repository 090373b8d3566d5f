"""Finding the examples in a folder, and reading an even share of them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from slowpath.measure.inputs.dataset import TAKEN, evenly
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count, listed

IMAGE, SOUND, ARRAY = "image", "WAV file", "array file"
KINDS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".webp"), IMAGE),
    **dict.fromkeys((".wav", ".wave"), SOUND),
    **dict.fromkeys((".npy", ".npz"), ARRAY),
}
T = TypeVar("T")


class Unreadable(Exception):
    """One file cannot be used. The message says why."""


@dataclass
class Files:
    """Those of one kind under `root`, or `root` alone. It keeps count of what was read and left out."""

    root: Path
    kind: str
    paths: Sequence[Path]
    others: Sequence[Path] = ()
    tried: int = 0
    unreadable: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def under(cls, folder: Path) -> Files:
        """The most common kind is the data, and the rest are labels, notes and the like."""
        found = sorted(_walk(folder))
        kinds = Counter(filter(None, map(_kind_of, found)))
        if not kinds:
            raise SlowpathError(f"{folder} has no files to use: it holds {kinds_in(found)}.", TAKEN)
        [(kind, _)] = kinds.most_common(1)
        own = [each for each in found if _kind_of(each) == kind]
        return cls(folder, kind, own, [each for each in found if _kind_of(each) != kind])

    @property
    def total(self) -> int:
        return len(self.paths) - len(self.unreadable)

    def first(self, read: Callable[[Path], T]) -> T:
        return next(self._each(self.paths, read))

    def sample(self, read: Callable[[Path], T], most: int, batch: int) -> Iterator[T]:
        chosen = evenly(self.paths, max(batch, min(most, limits.SAMPLED_FILES)))
        self.tried = len(chosen)
        return self._each(chosen, read)

    def caveats(self) -> list[str]:
        said = []
        if self.tried < len(self.paths):
            said.append(
                f"{self.root} holds {len(self.paths):,} {self.kind}s; {self.tried:,} were read, "
                "evenly spaced by name."
            )
        if self.unreadable:
            said.append(f"{count(len(self.unreadable), self.kind)} had to be left out: {self._causes()}.")
        if self.others:
            said.append(f"Also in {self.root}, and not used: {kinds_in(self.others)}.")
        return said

    def _each(self, paths: Iterable[Path], read: Callable[[Path], T]) -> Iterator[T]:
        is_any = False
        for path in paths:
            try:
                limits.GIVEN_INPUTS.check(path.stat().st_size, path)
                yield read(path)
                is_any = True
            except (Unreadable, OSError) as error:
                self.unreadable[path] = str(getattr(error, "strerror", None) or error).rstrip(".")
        if not is_any:
            raise SlowpathError(f"{self.root} has no {self.kind} to use: {self._causes()}.", TAKEN)

    def _causes(self) -> str:
        return listed(f"{path.name} ({cause})" for path, cause in self.unreadable.items())


def kinds_in(paths: Iterable[Path]) -> str:
    """As in '3 .txt files and 1 .json file'."""
    suffixes = Counter(each.suffix.lower() for each in paths).most_common()
    each = (
        count(number, f"{suffix} file") if suffix else f"{count(number, 'file')} with no suffix"
        for suffix, number in suffixes
    )
    return listed(each, most=6) or "no files"


def _kind_of(path: Path) -> str | None:
    return KINDS.get(path.suffix.lower())


def _walk(folder: Path) -> Iterator[Path]:
    """Plain files at any depth, but for hidden ones. Links are followed, to each folder once."""
    seen, entries = {folder.resolve()}, 0

    def is_new(child: Path) -> bool:
        is_seen = child.resolve() in seen
        seen.add(child.resolve())
        return not is_seen and not child.name.startswith((".", "__MACOSX"))

    os.scandir(folder).close()  # os.walk would pass over a folder that cannot be read
    for parent, folders, names in os.walk(folder, followlinks=True):
        entries += len(folders) + len(names)
        limits.INPUT_FILES.check(entries, folder)
        folders[:] = [name for name in sorted(folders) if is_new(Path(parent, name))]
        visible = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, visible)
