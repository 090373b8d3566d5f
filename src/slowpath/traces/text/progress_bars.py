"""Keras 2 and 3 progress bars: which run each belongs to."""

from __future__ import annotations

import re

from slowpath.results.logs import LoggedRun
from slowpath.traces.text.blocks import Block
from slowpath.traces.text.step_times import Bar, BarSeries
from slowpath.traces.text.tables import MOST_RUNS

COUNT = r"\d{1,9}(?:[,.]\d{3}){0,2}"
DASH = r"[-\u2013\u2014]"
PER_STEP = r"(\d{1,9}(?:[.,]\d{1,6})?[ ]?(?:[mµμu]?s))/(step|sample|batch)"
CLOCK = rf"{COUNT}s|\d{{1,6}}(?::\d\d){{1,2}}"
BAR = r"\[[=>.…]{3,200}\]|[^\s\d]{5,200}"
# Every branch starts with a fixed character, which lets the search skip the metrics quickly.
LINE = re.compile(
    (
        r"Epoch +(\d{1,9})/\d"
        rf"|/({COUNT}|Unknown) +((?:{BAR}) +)?(?:{DASH} +)?(ETA: +)?({CLOCK})(?!\w)"
        # With verbose=2, Keras 2 puts the step's time after the metrics, or leaves it out.
        rf"(?: +(?:{DASH} +)?(?(3)|(?:[^\r\n/]{{0,999}}/epoch +{DASH} +)??){PER_STEP}"
        rf"|( +{DASH} +\w{{1,80}}:))?"
        r"|Train on (\d{1,12}) samples"
    ).replace(" +", r"[ \t]+")
)
CUES = ("/step", "/sample", "ETA:", "Epoch", "0/0")


class BarReader:
    def __init__(self) -> None:
        self._series: list[BarSeries] = []
        self._training: BarSeries | None = None
        self._others: dict[str, BarSeries] = {}  # evaluate, predict and one-epoch fits, by their steps
        self._epoch = 0
        self._is_in_epoch = False
        self._samples = ""
        self._last: tuple[BarSeries, str, int] | None = None  # a full bar's series, its text and its end
        self.has_more = False

    def read(self, block: Block) -> None:
        if self.has_more or not any(cue in block.words for cue in CUES):
            return
        text = block.text
        for found in LINE.finditer(text):  # a long log has millions of these, so little is done for each
            epoch, total, _, eta, clock, per_step, unit, metric, samples = found.groups()
            if epoch:
                self._start_epoch(int(epoch), block, found)
            elif samples:
                self._samples = samples
            elif not eta and text.endswith(total, 0, found.start()):
                if per_step or metric:
                    self._add_finished(total, (clock, per_step), unit, block, found)
            elif (per_step or eta) and not (self._training and self._training.bars):
                self._add_unfinished(block, found)

    def _add_finished(
        self, total: str, bar: Bar, unit: str | None, block: Block, found: re.Match[str]
    ) -> None:
        if self._last and self._last[0].total == total and self._is_redrawn(bar, block, found):
            series = self._last[0]
            series.redraw(bar)
        elif new := self._series_of(total, unit, block, found):
            series = new
            series.add(bar, self._epoch if series.is_training else 0)
            if series.is_training:
                self._is_in_epoch = False
            elif series.bars <= 2:
                series.lines.append(block.line_at(found.start()))
        else:
            return
        self._last = (series, block.text, found.end())

    def _is_redrawn(self, bar: Bar, block: Block, found: re.Match[str]) -> bool:
        """Keras 3 draws a full bar again after validation. A log may have put the two on separate lines."""
        assert self._last is not None
        series, text, end = self._last
        if text is block.text:
            breaks = text.count("\n", end, found.start())
        else:
            breaks = text.count("\n", end) + block.text.count("\n", 0, found.start())
        if breaks and series.is_training and breaks <= 2:
            return (
                bar == series.last
                or " val_" in block.text[found.end() : found.end() + 500].partition("\n")[0]
            )
        return not breaks

    def _add_unfinished(self, block: Block, found: re.Match[str]) -> None:
        _, total, _, _, left, per_step, unit, *_ = found.groups()
        before = block.text[max(0, found.start() - 18) : found.start()]
        if before[-1:].isdigit() and (series := self._series_of(total, unit, block, found)):
            series.unfinished = (before, left, per_step)

    def _start_epoch(self, epoch: int, block: Block, found: re.Match[str]) -> None:
        # A repeated heading with no bar between is the same line from several workers.
        is_restart = epoch < self._epoch or (epoch == self._epoch and not self._is_in_epoch)
        if is_restart or not self._epoch:
            self._training = self._new(block.line_at(found.start()), is_training=True)
            self._others = {}
        self._epoch, self._is_in_epoch, self._last = epoch, True, None

    def _series_of(
        self, total: str, unit: str | None, block: Block, found: re.Match[str]
    ) -> BarSeries | None:
        series = self._training
        # A callback's predict can finish inside an epoch, and is told apart by its number of steps.
        if not (series and self._is_in_epoch and series.total in (total, "", "Unknown")):
            series = self._others.get(total) or self._new(block.line_at(found.start()), is_training=False)
        if series and series.total != total:
            series.total = total
            if not series.is_training:
                self._others[total] = series
        if series and (unit == "sample" or total == self._samples):  # standalone Keras calls a sample a step
            series.unit = "sample"
        return series

    def _new(self, line: int, is_training: bool) -> BarSeries | None:
        if len(self._series) >= MOST_RUNS:
            self.has_more = True
            return None
        self._series.append(BarSeries(line, is_training))
        return self._series[-1]

    def runs(self) -> list[LoggedRun]:
        # A bar of unknown length turns into one of known length when it ends.
        has_known = any(series.bars for series in self._series)
        kept = [each for each in self._series if each.is_training or each.total != "Unknown" or not has_known]
        return [run for series in kept for run in series.finish()]
