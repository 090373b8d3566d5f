"""TensorFlow's and Keras's console messages, by the table in messages.tsv."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import cast

from slowpath.results.logs import Message, Weight
from slowpath.traces.data import read_table
from slowpath.traces.text.blocks import Block

MOST_VARIANTS = 8  # of one message, by the values in it


@dataclass(frozen=True)
class Known:
    key: str
    weight: Weight
    word: str
    pattern: re.Pattern[str]
    meaning: str


@cache
def known_messages() -> list[Known]:
    """PowerShell wraps long lines at spaces, so any white space may stand for one."""
    return [
        Known(key, cast(Weight, weight), word, re.compile(pattern.replace(" ", r"\s+")), meaning)
        for key, weight, word, pattern, meaning in read_table("text/messages.tsv")
    ]


class MessageReader:
    def __init__(self) -> None:
        self._counts: dict[Known, Counter[tuple[str, ...]]] = {}
        self._lines: dict[tuple[Known, tuple[str, ...]], int] = {}

    def read(self, block: Block) -> None:
        for known in known_messages():
            if known.word not in block.words:
                continue
            counts = self._counts.setdefault(known, Counter())
            for found in known.pattern.finditer(block.text):
                values = found.groups("")
                if values not in counts and len(counts) >= MOST_VARIANTS:
                    values = next(reversed(counts))
                if values not in counts:
                    self._lines[known, values] = block.line_at(found.start())
                counts[values] += 1

    def messages(self) -> list[Message]:
        messages = []
        for (known, raw), line in self._lines.items():
            values = tuple(" ".join(value.split()).replace(",", ".") for value in raw)
            values = (_cudnn_release(values[0]),) if known.key == "cudnn-version" else values
            meaning, count = known.meaning.format(*values), self._counts[known][raw]
            messages.append(Message(known.key, known.weight, meaning, line, count, values))
        return sorted(messages, key=lambda message: message.line)


def _cudnn_release(digits: str) -> str:
    """8907 is 8.9.7, and 90300 is 9.3.0."""
    major, rest = divmod(int(digits), 10_000 if len(digits) > 4 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
