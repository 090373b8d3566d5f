"""Searching for many phrases at once. `re` is slow at a long alternation, so most are ruled out first."""

from __future__ import annotations

import re
from functools import cache

PIECE = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|.", re.DOTALL)
FIRST_WORD = re.compile(r"(?:[A-Za-z_#%](?![?*{]))*")


@cache
def _branches(pattern: str) -> list[tuple[str, str]]:
    """Each top-level alternative, after the fixed letters that it starts with."""
    branches, depth = [""], 0
    for piece in PIECE.findall(pattern):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            branches.append("")
        else:
            branches[-1] += piece
    return [(FIRST_WORD.findall(branch)[0], branch) for branch in branches]


def holds(text: str, words: str, cue: re.Pattern[str]) -> bool:
    """`words` has every run of letters that `text` has."""
    return any(word in words and re.search(branch, text) for word, branch in _branches(cue.pattern))
