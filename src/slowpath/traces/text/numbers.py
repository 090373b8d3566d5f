"""Numbers as locales and spreadsheets write them."""

from __future__ import annotations

import re

NUMBER = r"\d[\d.,'\u2019]{0,24}(?:[eE][-+]?\d{1,2})?"
SPELLINGS = {
    ".": re.compile(r"(\d{1,20}|[1-9]\d{0,2}(?:,\d{3}){1,6}|[1-9]\d?(?:,\d\d){1,6},\d{3})(?:\.(\d{1,20}))?"),
    ",": re.compile(r"(\d{1,20}|[1-9]\d{0,2}(?:\.\d{3}){1,6})(?:,(\d{1,20}))?"),
}
EXPONENT = re.compile(r"(.*?)([eE][-+]?\d{1,2})?", re.DOTALL)
ALWAYS_GROUPS = re.compile(r"[ '\u2019](?=\d{3}(?!\d))")
MS_PER = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
# Consoles garble or drop what is not ASCII, so a micro sign and a thin space are known by where they stand.
MICRO = r"[^\x00-\x7f]{1,2}"
MICROSECONDS = re.compile(rf"(?<![^\d\s(,;_\"]){MICRO}(?=s(?:ec\w*)?\b)")
GROUP_GAP = re.compile(r"(?<=\d)(?:[?\ufffd]|[^\x00-\x7f]{2,3})(?=\d{3}(?!\d))")


class Unreadable(Exception):
    """Text that looks like evidence and cannot be read for certain. The argument names the cause."""


def legible(text: str) -> str:
    """With `us` for microseconds, and a space between thousands."""
    return text if text.isascii() and "?" not in text else GROUP_GAP.sub(" ", MICROSECONDS.sub("u", text))


def readings(text: str) -> dict[str, float]:
    """The number's value under each decimal mark that fits it."""
    parts = EXPONENT.fullmatch(ALWAYS_GROUPS.sub("", text.strip()))
    assert parts is not None
    values = {}
    for mark, spelling in SPELLINGS.items():
        if found := spelling.fullmatch(parts[1]):
            values[mark] = float(f"{re.sub('[.,]', '', found[1])}.{found[2] or 0}{parts[2] or ''}")
    return values


def is_number(text: str) -> bool:
    return text[:1].isdigit() and bool(readings(text))


def decimal_mark(percentage: str) -> str | None:
    """A percentage is too small to be grouped, so its mark tells how the rest of its row is written."""
    return next((mark for mark in ".," if mark in percentage), None)


def number(text: str, mark: str | None = None) -> float:
    """Where 1,234 could be either number, `mark` decides. Without it, a point is the tools' own mark."""
    values = readings(text)
    if not values:
        raise Unreadable(f"{text[:30]!r} is not a number")
    if len(set(values.values())) > 1 and not mark and "," in text:
        raise ambiguous(text)
    return values.get(mark or ".", next(iter(values.values())))


def whole_number(text: str) -> int:
    values = [value for value in readings(text).values() if value.is_integer()]
    if not values:
        raise Unreadable(f"{text[:30]!r} is not a count")
    # 1.000 as a count is a grouped thousand: no tool prints counts with three decimals.
    return int(max(values))


def percentage(text: str) -> float:
    digits = text.strip().removesuffix("%")
    value = number(digits, decimal_mark(digits))
    if value > 100.5:
        raise Unreadable(f"{text[:30]!r} is not a share of the run")
    return min(1.0, round(value / 100, 10))


def ambiguous(text: str) -> Unreadable:
    return Unreadable(f"the comma in {text} could be a decimal mark or group thousands")
