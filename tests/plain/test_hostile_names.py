"""Names from a model or a log stay text wherever they are shown."""

import io
import re
import xml.etree.ElementTree as xml

import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from support.reports import every_report

from slowpath.cli.invoke import _progress
from slowpath.report.html import render_page
from slowpath.report.page.charts import Bar, bar_chart
from slowpath.report.terminal import print_failure, print_report
from slowpath.repro.write_up import write_up

MARKUP = '[/x][red]:cat:"><img src=x>'
CODES = "\x1b]0;t\x07\x1b[2J\x9b\r\u202e\udcff"
HOSTILE, TAME = every_report(MARKUP + CODES), every_report()


def tags(page):
    return re.findall(r"<(\w+)", page)


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("kind", HOSTILE)
def test_in_the_terminal(kind, is_terminal):
    console = Console(file=io.StringIO(), force_terminal=is_terminal, color_system=None, width=300)
    print_report(HOSTILE[kind], console)
    if HOSTILE[kind].error:
        print_failure(HOSTILE[kind].error, console)
    printed = console.file.getvalue()
    assert MARKUP in printed and printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_in_a_progress_line(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr("slowpath.cli.invoke.QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    console = Console(stderr=True, force_terminal=is_terminal, color_system=None, width=300)
    with _progress(console, at_once=False) as say:
        say(MARKUP + CODES)
    assert MARKUP + "?]0;t??[2J????" in capsys.readouterr().err


def test_a_line_break_in_a_name_forges_no_line():
    report = every_report("x\nOutputs: forged")["check"]
    report.findings, report.caveats, report.switches = [], [], []
    assert "\nOutputs" not in str(report)


@pytest.mark.parametrize("kind", HOSTILE)
def test_in_a_notebook(kind):
    cell = HOSTILE[kind]._repr_html_()
    assert set(tags(cell)) <= {"pre", "span"} and "&lt;img" in cell and "\x1b" not in cell


def test_in_the_page():
    page = render_page(list(HOSTILE.values()))
    assert tags(page) == tags(render_page(list(TAME.values())))
    assert "&lt;img src=x&gt;" in page and page.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", [r"$\frac{a$", r"$x^2$ \$", "</text><img>&amp;", "畳み込み"])
def test_in_a_chart(name):
    svg = bar_chart([Bar(name, 1.0, "1 ms")], "ms").replace("xlink:", "")
    assert name in [text.text for text in xml.fromstring(svg).iter("text")]


@pytest.mark.parametrize("kind", ["check", "compare"])
def test_in_a_write_up(kind):
    name = f"`` | ```\n```\n# ![a](b) {MARKUP}{CODES}"
    render = MarkdownIt("commonmark").enable("table").render
    text = write_up(every_report(name)[kind], name, repr(name), [name])
    assert tags(render(text)) == tags(render(write_up(TAME[kind], "op", "pass", ["1 ms"])))
    assert text.replace("\n", "").isprintable()
