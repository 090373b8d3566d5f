"""Zip and tar files. Only plain files are ever made from one, so nothing can lead out of its folder."""

from __future__ import annotations

import gzip
import lzma
import os
import posixpath
import shutil
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path
from stat import S_ISLNK
from typing import IO

from slowpath.results import limits
from slowpath.results.errors import SlowpathError

if sys.version_info >= (3, 12):
    import tarfile as filters
else:  # early releases of 3.10 and 3.11, such as Debian 12's, have no filters
    from backports import tarfile as filters

ZIP, GZIP = b"PK\x03\x04", b"\x1f\x8b"
COMPRESSED = (GZIP, b"BZh9", b"\xfd7zXZ")
PACKINGS = {
    ".zip": "zip",
    ".tar": "tar",
    ".tar.gz": "gztar",
    ".tgz": "gztar",
    ".tar.bz2": "bztar",
    ".tar.xz": "xztar",
}
# zipfile raises RuntimeError for a password, and NotImplementedError, which is one, for unknown methods.
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, ValueError, RuntimeError, OverflowError, OSError),
)
BLOCK, LONGEST_LINK = 2**20, 4096


def is_packed(head: bytes) -> bool:
    return head.startswith((ZIP, *COMPRESSED)) or head[257:262] == b"ustar"


def packing_of(name: str) -> str | None:
    """shutil's word for the kind of archive that a name promises."""
    return next((kind for suffix, kind in PACKINGS.items() if name.lower().endswith(suffix)), None)


def check_zip(archive: zipfile.ZipFile, path: Path) -> None:
    """zipfile never yields more of a member than the directory declares."""
    members = archive.infolist()
    limits.check_unpacking(path, path.stat().st_size, sum(each.file_size for each in members), len(members))


class Unpacker:
    """Holds an archive, and those inside it, to one set of limits."""

    def __init__(self, outermost: Path) -> None:
        self._title, self._packed = outermost, outermost.stat().st_size
        self._bytes = self._members = 0

    def unpack(self, path: Path, folder: Path) -> None:
        """Raises one of DAMAGE for a bad archive, and OSError for a full disk too."""
        with path.open("rb") as file:
            head = file.read(len(ZIP))
        folder.mkdir()
        if head == ZIP:
            self._link(self._unzip(path, folder))
        elif head.startswith(GZIP) and not tarfile.is_tarfile(path):
            with gzip.open(path) as source, (folder / path.stem).open("wb") as target:
                while block := source.read(BLOCK):
                    self._count(len(block), members=0)
                    target.write(block)
        else:
            self._link(self._untar(path, folder))

    def _unzip(self, path: Path, folder: Path) -> dict[Path, Path]:
        links = {}
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            self._count(sum(each.file_size for each in members), len(members))
            for member in members:
                target = self._place(folder, member.filename)
                if member.filename.endswith(("/", "\\")):
                    target.mkdir(parents=True, exist_ok=True)
                    continue
                with archive.open(member) as source:
                    if S_ISLNK(member.external_attr >> 16):
                        leads_to = os.fsdecode(source.read(LONGEST_LINK))
                        links[target] = self._place(folder, member.filename, leads_to)
                    else:
                        _write(source, target)
        return links

    def _untar(self, path: Path, folder: Path) -> dict[Path, Path]:
        links = {}
        with tarfile.open(path) as archive:
            for member in archive:
                self._count(max(member.size, 0))
                target = self._place(folder, member.name)
                if member.isdir():
                    target.mkdir(parents=True, exist_ok=True)
                elif member.issym():
                    links[target] = self._place(folder, member.name, member.linkname)
                elif member.islnk():
                    links[target] = self._place(folder, member.linkname)
                elif member.isfile() and (source := archive.extractfile(member)):
                    _write(source, target)
            while block := archive.fileobj.read(BLOCK):  # the checksum of a compressed tar is at its very end
                self._count(len(block), members=0)
        return links

    def _link(self, links: dict[Path, Path]) -> None:
        """A link becomes a copy, and one that leads nowhere is left out."""
        for target, source in links.items():
            for _ in range(limits.FOLDER_DEPTH.most):
                source = links.get(source, source)
            for file in [source] if source.is_file() else list(filter(Path.is_file, source.rglob("*"))):
                self._count(file.stat().st_size)
                with file.open("rb") as content:
                    _write(content, target / file.relative_to(source))

    def _count(self, size: int, members: int = 1) -> None:
        self._bytes, self._members = self._bytes + size, self._members + members
        limits.check_unpacking(self._title, self._packed, self._bytes, self._members)

    def _place(self, folder: Path, name: str, leads_to: str = "") -> Path:
        """Where a member goes, or where its link leads. tarfile's filter judges a zip's names too."""
        member = filters.TarInfo(posixpath.normpath(name.replace("\\", "/")).lstrip("/"))
        place: str = member.name
        if leads_to:
            member.type, member.linkname = tarfile.SYMTYPE, posixpath.normpath(leads_to.replace("\\", "/"))
            place = posixpath.normpath(posixpath.join(posixpath.dirname(place), member.linkname))
        limits.FOLDER_DEPTH.check(place.count("/") + 1, self._title)
        try:
            filters.data_filter(member, str(folder))
        except filters.FilterError:
            raise SlowpathError(
                f"{self._title} holds {name[:200]}, which leads outside the archive.",
                "Get the model from a source that you trust, or pack it again without that entry.",
            ) from None
        return (folder / place).resolve()


def _write(source: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(source, file, BLOCK)
