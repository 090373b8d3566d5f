"""The encoding of text, as editors and PowerShell save it."""

from __future__ import annotations

# A file's start says too little to tell code pages apart, and what slowpath looks for is nearly all ASCII.
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
TERMINAL_CODES = bytes.maketrans(b"\a\b\x1b", b"   ")  # in bulk, these would pass for binary data


def encoding_of(head: bytes) -> str | None:
    """None if the bytes are not text."""
    import chardet  # slow to import, and most models are known without it

    visible = head.translate(TERMINAL_CODES)
    return chardet.detect(visible, include_encodings=UNICODE, no_match_encoding="utf-8")["encoding"]
