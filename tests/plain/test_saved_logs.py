"""Logs as people really save them, and text that is no log at all."""

import html
import json
import re
import tracemalloc
from functools import reduce
from itertools import repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import logs
from support.logs import check_text

import slowpath
from slowpath.traces.text.reader import read_text

SAMPLES = {
    "benchmark": logs.benchmark_log(start=True),
    "benchmark csv": logs.benchmark_log(csv=True),
    "nsys": logs.nsys_table(groups=","),
    "nsys csv": logs.nsys_table(separator=","),
    "nvprof": logs.nvprof_table(),
    "ruy": logs.ruy_tree(),
    "keras 2": logs.fit_log(style="keras 2"),
    "keras 3": logs.fit_log(),
    "console": logs.console("Compiled cluster using XLA!", "TF_ENABLE_AUTO_MIXED_PRECISION has no effect."),
}


def each_line(pattern):
    return lambda text: "".join(pattern.format(line, n) + "\n" for n, line in enumerate(text.splitlines(), 8))


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "double spaced": lambda text: text.replace("\n", "\r\r\n\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "wrong code page": lambda text: text.encode().decode("cp437"),
    "colours": lambda text: re.sub(r"(\d+s?) ", "\x1b[1m\\1\x1b[0m ", text),
    "colours without the escape": lambda text: re.sub(r"(\d+s?) ", "[1m\\1[0m ", text),
    "backspaces": lambda text: text.replace("e", "xy\b\be"),
    "tabs to spaces": lambda text: text.expandtabs(4),
    "collapsed": lambda text: re.sub(r"[ \t]+", " ", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "no-break spaces, misdecoded": lambda text: text.replace(" ", "\xa0").encode().decode("cp850"),
    "a stray byte": lambda text: b"caf\xe9\n" + text.encode(),
    "rubbed out": lambda text: ("\b" * 900 + "\r\n" + text).encode("utf-16-be"),
    "numbered entities": lambda text: html.escape(text).replace("%", "&#37;"),
    "fenced": lambda text: f"### My title, 2 of 3\n\n```text\n{text}```\nAny idea why it takes 5s?\n",
    "inline code": each_line("`{}`"),
    "html": lambda text: f"<pre>{html.escape(text, quote=False)}</pre>",
    "quoted": each_line("> > {}"),
    "timestamps": each_line("2031-04-05T06:07:{1:02}.123Z {0}"),
    "bracketed times": each_line("[06:07:{1:02}] {0}"),
    "logcat": each_line("04-05 06:07:08.{1:03}  41  42 I tflite  : {0}"),
    "brief logcat": each_line("I/tflite  (  41): {0}"),
    "info": each_line("INFO: {0}"),
    "line numbers": each_line("{1:6}\t{0}"),
    "containers": each_line("trainer-1  | {0}"),
    "decimal commas": lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", text),
}
NUMBERS = {
    "commas": lambda found: f"{int(found[0]):,}",
    "spaces": lambda found: f"{int(found[0]):,}".replace(",", " "),
    "narrow spaces, misdecoded": lambda found: f"{int(found[0]):,}".replace(
        ",", "\u202f".encode().decode("cp437")
    ),
    "narrow spaces, lost": lambda found: f"{int(found[0]):,}".replace(",", "?"),
}


def essence(report):
    verdicts = [(each.rule, each.share) for each in report.findings], logs.switches(report)
    return report.time, report.ops, report.tensor_core_share, verdicts, report.caveats, len(report.log.runs)


@pytest.mark.parametrize(
    ("sample", "way"),
    [(sample, way) for sample in SAMPLES for way in SAVED if way != "decimal commas" or "nsys" not in sample],
)
def test_a_saved_log_reads_like_the_clean_one(tmp_path, sample, way):
    clean = SAMPLES[sample]
    assert essence(check_text(tmp_path, SAVED[way](clean))) == essence(check_text(tmp_path, clean))


@pytest.mark.parametrize("groups", NUMBERS)
@pytest.mark.parametrize("sample", ["benchmark", "nvprof"])
def test_grouped_thousands(tmp_path, sample, groups):
    grouped = re.sub(r"(?<![\w.])\d{4,}(?![\d/])", NUMBERS[groups], SAMPLES[sample])
    assert grouped != SAMPLES[sample]
    assert essence(check_text(tmp_path, grouped)) == essence(check_text(tmp_path, SAMPLES[sample]))


@pytest.mark.parametrize("page", ["utf-8", "cp437", "cp850", "cp866", "cp1252"])
@pytest.mark.parametrize("sign", "µμ")
def test_a_micro_sign_in_any_code_page(tmp_path, sign, page):
    for clean in (SAMPLES["nvprof"].replace("ms", "us"), "Epoch 1/1\n900/900 - 0s - 250us/step - loss: 1\n"):
        saved = re.sub(r"(?<=\d)us", f"{sign}s", clean).encode().decode(page)
        assert saved != clean
        assert essence(check_text(tmp_path, saved)) == essence(check_text(tmp_path, clean))


def test_a_reference_in_a_kernels_name_is_no_entity(tmp_path):
    name = "void scale(Shape const&params)"
    report = check_text(tmp_path, f"Time(%),Total Time (ns),Instances,Name\n100.0,5000000,10,{name}\n")
    assert [kernel.name for kernel in report.log.runs[0].kernels] == [name]


def test_a_spreadsheets_row_numbers_are_not_taken_for_shares(tmp_path):
    for sample in (SAMPLES["nsys csv"], "\n".join(logs.node_table(csv=True).splitlines()[1:])):
        numbered = "\n".join(f"{n or ''},{line}" for n, line in enumerate(sample.strip().splitlines()))
        assert check_text(tmp_path, numbered).ops == check_text(tmp_path, sample).ops


def test_unquoted_decimal_commas_in_a_csv_are_refused(tmp_path):
    with pytest.raises(slowpath.SlowpathError, match=r"Line 2 .*commas are unquoted"):
        check_text(tmp_path, SAVED["decimal commas"](SAMPLES["nsys csv"]))


@given(size=st.integers(1, 300), encoding=st.sampled_from(["utf-8", "utf-16"]))
@settings(max_examples=15)
def test_where_the_blocks_end_changes_nothing(size, encoding):
    content = "".join(SAMPLES.values()).replace("\n", "\r\n").encode(encoding)
    chunks = [content[at : at + size] for at in range(0, len(content), size)]
    assert read_text(chunks, encoding) == read_text([content], encoding)


@given(
    sample=st.sampled_from(list(SAMPLES)),
    ways=st.tuples(
        st.sampled_from(["tabs to spaces", "collapsed", "colours", "backspaces"]),
        st.sampled_from(["timestamps", "logcat", "containers", "info"]),
        st.sampled_from(["fenced", "quoted", "inline code", "html"]),
        st.sampled_from(["crlf", "bom", "utf-16"]),
    ),
)
def test_ways_of_saving_combine(tmp_path_factory, sample, ways):
    folder, text = tmp_path_factory.getbasetemp(), SAMPLES[sample]
    saved = reduce(lambda so_far, way: SAVED[way](so_far), ways, text)
    assert essence(check_text(folder, saved)) == essence(check_text(folder, text))


LINES = sorted({line for text in SAMPLES.values() for line in text.splitlines()})
DEBRIS = st.sampled_from(
    [*'0 9,.;|%"\t\n\r\b\0/[]()=e٣²', "0.000", "1e+99", "9" * 400, "\x1b[", "-1", "100.0"]
)


@st.composite
def damaged_logs(draw):
    text = draw(
        st.sampled_from(list(SAMPLES.values())) | st.lists(st.sampled_from(LINES), max_size=30).map("\n".join)
    )
    for _ in range(draw(st.integers(0, 8))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(DEBRIS) + text[at + draw(st.integers(0, 12)) :]
    return text


@given(first=damaged_logs() | st.text(), second=damaged_logs())
@settings(max_examples=300)
def test_any_text_gives_a_result_or_a_clear_error(tmp_path_factory, first, second):
    folder = tmp_path_factory.getbasetemp()
    (folder / "second.log").write_bytes(second.encode())
    for verb in (
        lambda: check_text(folder, first),
        lambda: slowpath.compare(folder / "second.log", folder / "pasted.log", fail_if_slower=10),
    ):
        try:
            report = verb()
        except slowpath.SlowpathError as error:
            assert error.message and error.next_step
        else:
            assert json.dumps(report.to_dict(), allow_nan=False)
            assert all(0 <= op.share <= 1 and op.ms >= 0 for op in report.ops)


@pytest.mark.parametrize("piece", [b"x", b"12/99 [=>..] - ETA: 5s" + b" - loss: 1.0" * 20, b"some words\n"])
def test_memory_does_not_grow_with_the_text(piece):
    chunk, end = piece * (2**20 // len(piece)), b"\n" + logs.fit_log().encode()
    peaks = []
    for megabytes in (4, 12):
        tracemalloc.start()
        reading = read_text([*repeat(chunk, megabytes), end])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert reading.runs[-1].time.ms == 40
    assert peaks[1] < peaks[0] + 2**21
