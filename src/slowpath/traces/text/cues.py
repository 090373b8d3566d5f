"""Searching for many phrases at once. `re` is slow at a long alternation, so most are ruled out first."""

from __future__ import annotations

import re
from collections.abc import Iterable


class Cue:
    """Phrases, in which a space stands for any white space, and patterns, each under a word that it needs.

    Such a word has no space or digit. A pattern is quickest if it starts with a fixed character.
    """

    def __init__(self, phrases: Iterable[str], patterns: dict[str, str]) -> None:
        spaced = [(each.split()[0], r"\s+".join(map(re.escape, each.split(" ")))) for each in phrases]
        self._branches = [*spaced, *patterns.items()]
        self.pattern = re.compile("|".join(branch for _, branch in self._branches))

    def is_in(self, text: str, words: str) -> bool:
        """`words` has every word that `text` has."""
        return any(word in words and re.search(branch, text) for word, branch in self._branches)
