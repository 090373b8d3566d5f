"""A program written against a release keeps working: each fact in released/surface.txt still holds.

Only public names are used here. At a release, run this file as a script and add what is new to that list.
"""

import dataclasses
import functools
import inspect
import json
import re
import subprocess
import sys
import textwrap
import typing
from collections import defaultdict
from pathlib import Path

import pytest

import slowpath

RELEASED = Path(__file__).parents[1] / "released"
RUN_EACH = """
import contextlib, io, json, runpy, sys
for line in sys.stdin:
    sys.argv[1:], printed, code = json.loads(line), io.TextIOWrapper(io.BytesIO(), "utf-8"), 0
    try:
        with contextlib.redirect_stdout(printed):
            runpy.run_module("slowpath", run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    printed.seek(0)
    print(json.dumps([code, printed.read()]))
"""


def commands(*calls):
    """The exit code and the output of each. They share a process, as the imports are most of their time."""
    lines = "\n".join(json.dumps([str(word) for word in call]) for call in calls)
    answers = subprocess.check_output([sys.executable, "-c", RUN_EACH], input=lines, text=True, timeout=400)
    return [json.loads(line) for line in answers.splitlines()]


def released():
    """Each entry is `kind owner: facts`, continued on indented lines."""
    text = re.sub(r"(?m)^#.*\n|\n(?= )", "", (RELEASED / "surface.txt").read_text(encoding="utf-8"))
    entries = [line.split(": ", 1) for line in text.splitlines() if line]
    return {(*head.split(), fact) for head, facts in entries for fact in facts.split()}


def command_facts():
    def listed_under(heading, page):
        section = page.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
        return re.findall(r"(?m)^  (\S+(?: \S+)*)", section)

    [(_, top)] = commands(["--help"])
    verbs = [line.split()[0] for line in listed_under("Commands", top)]
    *pages, rules = (page for _, page in commands(*([verb, "--help"] for verb in verbs), ["explain"]))
    yield from (("commands", "slowpath", verb) for verb in verbs)
    for verb, page in zip(["slowpath", *verbs], [top, *pages], strict=True):
        for line in listed_under("Options", page):
            flags = re.findall(r"(?:^| )(--?[a-z][\w-]*)", line)
            value = "" if line.endswith(flags[-1]) else "=VALUE"
            yield from (("flags", verb, flag + value) for flag in flags)
    for name in re.findall(r"(?m)^(\S+)  ", rules):
        yield "rules", "explain", name


def parameters_of(name):
    return inspect.signature(getattr(slowpath, name)).parameters.values()


def library_facts():
    for name in slowpath.__all__:
        yield "names", "slowpath", name
        for place, each in enumerate(parameters_of(name) if callable(getattr(slowpath, name)) else ()):
            if each.kind is each.VAR_KEYWORD:
                yield "keywords", name, "**"
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                yield "keywords", name, each.name
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.POSITIONAL_ONLY):
                yield "positions", name, f"{place}={each.name}"
            if each.default is not each.empty and name != "Report":
                yield "defaults", name, f"{each.name}={each.default!r}"
    for each in (slowpath.Options(), slowpath.Report("check", ""), slowpath.SlowpathError("", "")):
        own = set(dir(each)) - set(dir(Exception))
        yield from (("attributes", type(each).__name__, name) for name in own if name[0] != "_")


def type_facts(hint, path):
    """The fields of the objects in a report, and the words that a field can hold."""
    if typing.get_origin(hint) is typing.Literal:
        yield from (("values", path, str(value)) for value in typing.get_args(hint))
    elif dataclasses.is_dataclass(hint):
        for name, inner in fields_of(hint).items():
            yield "attributes", path, name
            yield from type_facts(inner, f"{path}.{name}")
    else:
        for inner in typing.get_args(hint):
            yield from type_facts(inner, path)


def fields_of(kind):
    hints = typing.get_type_hints(kind)
    return {each.name: hints[each.name] for each in dataclasses.fields(kind)}


def filled(hint):
    """A value of this type with no part left out, so that its JSON has every key."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        return hint(**{name: filled(inner) for name, inner in fields_of(hint).items()})
    if origin is typing.Literal:
        return parts[0]
    if isinstance(origin, type) and issubclass(origin, typing.Mapping):
        return {}
    if isinstance(origin, type) and issubclass(origin, typing.Sequence):
        return [filled(parts[0])]
    if parts:
        return filled(next(part for part in parts if part is not type(None)))
    return hint() if hint in (str, int, float, bool) else None


def json_facts(value, path="Report"):
    """Each key with its JSON type."""
    if isinstance(value, list):
        for item in value:
            yield from json_facts(item, path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            kind = "number" if type(inner) in (int, float) else type(inner).__name__
            yield "keys", path, f"{key}={kind}"
            yield from json_facts(inner, f"{path}.{key}")


@functools.cache
def current():
    printed = json.loads(json.dumps(filled(slowpath.Report).to_dict()))
    return [*command_facts(), *library_facts(), *type_facts(slowpath.Report, "Report"), *json_facts(printed)]


@pytest.mark.parametrize("kind", sorted({fact[0] for fact in released()}))
def test_nothing_that_was_released_is_lost(kind):
    assert sorted(fact for fact in released() - set(current()) if fact[0] == kind) == []


@pytest.mark.parametrize("name", sorted(name for kind, _, name in released() if kind == "names"))
def test_a_released_call_needs_no_new_argument(name):
    known = {fact for kind, owner, fact in released() if (kind, owner) == ("keywords", name)}
    variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    needed = {
        each.name for each in parameters_of(name) if each.default is each.empty and each.kind not in variable
    }
    assert needed <= known


def test_a_report_is_still_of_schema_1():
    assert slowpath.Report("check", "").to_dict()["schema"] == 1


@pytest.mark.parametrize(
    ("verb", "holds", "code"),
    [
        ("check", "notes", 0),
        ("check", "findings", 1),
        ("run", "findings", 1),
        ("env", "findings", 1),
        ("fix", "findings", 0),
        ("tune", "findings", 0),
        ("fix", "error", 2),
        ("cast", "outputs=equal", 0),
        ("cast", "outputs=unproven", 0),
        ("cast", "outputs=different", 1),
        ("compare", "outputs=different", 1),
        ("compare", "gate=inconclusive", 0),
        ("compare", "gate=fail", 1),
    ],
)
def test_the_exit_code_of_a_report(verb, holds, code):
    name, _, verdict = holds.partition("=")
    part = getattr(filled(slowpath.Report), name)
    part = dataclasses.replace(part, verdict=verdict) if verdict else part
    assert slowpath.Report(verb, "", **{name: part}).exit_code == code


def test_the_exit_codes_of_the_command(slow_tflite, tmp_path):
    static = ("check", "--static", slow_tflite)
    absent = ("check", tmp_path / "absent.tflite", "--exit-zero")
    assert [code for code, _ in commands(static, (*static, "--exit-zero"), absent)] == [1, 0, 2]


if __name__ == "__main__":
    grouped = defaultdict(dict)
    for kind, owner, fact in current():
        grouped[kind, owner][fact] = None
    for (kind, owner), facts in sorted(grouped.items()):
        line = f"{kind} {owner}: {' '.join(facts if kind == 'positions' else sorted(facts))}"
        print(textwrap.fill(line, 110, subsequent_indent="    ", break_on_hyphens=False))
