"""The manual's pages, and the code in them."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
DOCS, RULE_PAGES = ROOT / "docs", ROOT / "docs" / "rules"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
MARKER = re.compile(r"<!-- (exits|not run): (.+) -->")
PARSER = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    """A fenced block. `exits` and `not_run` come from the marker just above it."""

    language: str
    text: str
    line: int
    exits: str = ""
    not_run: str = ""

    @property
    def commands(self):
        return [line for line in self.text.replace("\\\n", " ").splitlines() if line.strip()]

    @property
    def exit_codes(self):
        """Each command's allowed codes: '0|1, 0' is 0 or 1 for the first, and 0 for the second."""
        codes = self.exits.split(",") if self.exits else ["0"] * len(self.commands)
        return [set(map(int, each.split("|"))) for each in codes]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def tokens_of(page):
    return PARSER.parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    tokens, found = tokens_of(page), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            marker = before and before.type == "html_block" and MARKER.fullmatch(before.content.strip())
            marks = {marker[1].replace(" ", "_"): marker[2]} if marker else {}
            found.append(Block(token.info.strip(), token.content, token.map[0] + 1, **marks))
    return found


def inline(page, kind):
    return [child for token in tokens_of(page) for child in token.children or () if child.type == kind]


def slowpath_calls(command):
    """The arguments of each slowpath in a shell line."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, calls, arguments = True, [], None
    for word in lexer:
        if set(word) <= set("|&;<>"):
            arguments = None
        elif arguments is not None:
            arguments.append(word)
        elif re.fullmatch(r"(.*/bin/)?slowpath", word):
            calls.append(arguments := [])
    return [call for call in calls if call]


def table_rows(page):
    """Each row of each table, as the Markdown of its cells."""
    rows, is_inside = [], False
    for token in tokens_of(page):
        if token.type in ("tr_open", "tr_close"):
            is_inside = token.type == "tr_open"
            rows += [[]] if is_inside else []
        elif is_inside and token.type == "inline":
            rows[-1].append(token.content)
    return rows


def code_in(markdown):
    return re.findall(r"`([^`]+)`", markdown)
