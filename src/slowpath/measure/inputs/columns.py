"""A table's columns as a model's inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from slowpath.graph.view import Array, Graph, Tensor, is_float
from slowpath.measure.inputs.dataset import Dataset, model_takes
from slowpath.measure.inputs.tables import Row, read_table
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count, listed

NOT_FEATURES = ("id", "index", "label", "labels", "target", "class", "y")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
TRUTHS = {"true": "1", "false": "0"}


def read_columns(path: Path, graph: Graph, batch: int) -> Dataset:
    table = read_table(path, any(each.dtype == "string" for each in graph.inputs.values()), batch)
    has_header = _is_header(table.rows, graph)
    rows, total = table.rows[has_header:], table.total - has_header
    if not rows:
        raise SlowpathError(f"{path} has a header and no rows.", "Give a row for each example.")
    header = [cell.strip("#\ufeff \t") if has_header else "" for cell in table.rows[0].cells]
    columns = _Columns(path, header, rows)
    taken = _assigned(columns, graph)
    arrays = {name: columns.values(taken[name], tensor) for name, tensor in graph.inputs.items()}

    head = f"a header in row {table.rows[0].line}" if has_header else "no header"
    gave = listed((f"input {name} got {columns.titles(own)}" for name, own in taken.items()), most=4)
    said = [f"{path} has {head} and {total:,} row{'s' * (total > 1)} of data; {gave}."]
    if unused := [at for at in columns.filled if not any(at in own for own in taken.values())]:
        said.append(f"Not used: {columns.titles(unused)}.")
    for name in (name for name, each in graph.inputs.items() if each.quantization):
        how = "real values, and quantized" if arrays[name].dtype.kind == "f" else "its own integer levels"
        said.append(f"Input {name} is quantized; the numbers were taken as {how}.")
    if table.titles:
        said.append(f"Not used: {count(table.titles, 'line')} above the table.")
    if len(rows) < total:
        said.append(f"{len(rows):,} of the rows were read, evenly spaced.")
    return Dataset(arrays, total, True, tuple(said))


class _Columns:
    def __init__(self, path: Path, header: list[str], rows: list[Row]) -> None:
        self.path, self.header, self.rows = path, header, rows
        self.filled = [at for at, name in enumerate(header) if name or any(x.cells[at].strip() for x in rows)]

    def titles(self, columns: Sequence[int]) -> str:
        names = listed((self.header[at] or str(at + 1) for at in columns), most=6)
        return f"column{'s' * (len(columns) > 1)} {names}"

    def is_index(self, at: int) -> bool:
        """As pandas and R write one."""
        return any(self.header) and (self.header[at].startswith("Unnamed: ") or not (at or self.header[at]))

    def is_text(self, at: int) -> bool:
        return not any(_is_number(row.cells[at]) for row in self.rows)

    def values(self, columns: Sequence[int], tensor: Tensor) -> Array:
        cells = [(row, at) for row in self.rows for at in columns]
        flat = self._texts(cells) if tensor.dtype == "string" else self._numbers(cells, tensor)
        return flat.reshape(len(self.rows), *(_example_shape(tensor, len(columns)) or ()))

    def _texts(self, cells: list[tuple[Row, int]]) -> Array:
        for row, at in cells:
            if "\ufffd" in row.cells[at]:
                raise self._error(row, at, "is not Unicode text", "Save the file as CSV in UTF-8.")
        return np.array([row.cells[at].encode() for row, at in cells], object)

    def _numbers(self, cells: list[tuple[Row, int]], tensor: Tensor) -> Array:
        texts = [_plain(row.cells[at]) for row, at in cells]
        for text, cell in zip(texts, cells, strict=True):
            if not NUMBER.fullmatch(text) or not math.isfinite(float(text.replace(",", "."))):
                raise self._error(*cell, "is not a number", "Put a plain number there, or remove the row.")
        if commas := [at for at, text in enumerate(texts) if "," in text]:
            is_unsure = all(MAY_BE_THOUSANDS.fullmatch(texts[at]) for at in commas)
            if is_unsure or any("." in text for text in texts):
                raise self._error(
                    *cells[commas[0]],
                    "has a comma that may mark decimals or thousands",
                    "Save all numbers with a decimal point and no separators for thousands.",
                )
            texts = [text.replace(",", ".") for text in texts]
        if is_float(tensor.dtype) or tensor.quantization:
            amounts = np.array(texts, np.float64)
            # As in a .npy, integers are a quantized input's own levels, and other numbers are real values.
            are_levels = tensor.quantization and all(text.lstrip("+-").isdecimal() for text in texts)
            return amounts.astype(np.int64) if are_levels else amounts
        ends = np.iinfo(tensor.dtype) if "int" in tensor.dtype else None
        low, high = (ends.min, ends.max) if ends else (0, 1)
        exact = [Decimal(text) for text in texts]  # a float would round a long id
        for value, cell in zip(exact, cells, strict=True):
            if not low <= value <= high or value != int(value):
                raise self._error(*cell, f"does not fit {tensor.dtype}", "Check the columns and their order.")
        return np.array([int(value) for value in exact], tensor.dtype if ends else bool)

    def _error(self, row: Row, at: int, what: str, next_step: str) -> SlowpathError:
        column = f"{at + 1} ({self.header[at]})" if self.header[at] else at + 1
        value = repr(row.cells[at][:40]) if row.cells[at].strip() else "an empty cell"
        return SlowpathError(f"{self.path}, row {row.line}, column {column}: {value} {what}.", next_step)


def _assigned(columns: _Columns, graph: Graph) -> dict[str, list[int]]:
    """Each input's columns: those of its name, or for a lone input all that can be features, in order."""
    owners = [_owner(title, graph) for title in columns.header]
    named = {name: [at for at in columns.filled if owners[at] == name] for name in graph.inputs}
    choices = [named]
    if len(graph.inputs) == 1:
        [(name, tensor)] = graph.inputs.items()
        every = [at for at in columns.filled if not columns.is_index(at)]
        typed = [at for at in every if columns.is_text(at) == (tensor.dtype == "string")]
        features = [at for at in typed if columns.header[at].lower() not in NOT_FEATURES]
        # A label must not pass for a missing feature. Only y is as often a coordinate.
        has_label = any(columns.header[at].lower() in set(NOT_FEATURES) - {"y"} for at in every)
        in_order = [features] if has_label else [every, typed, features]
        # With an open width, a column that is called x may be one of several.
        is_part = (
            len(named[name]) == 1 and tensor.dtype != "string" and None in (tensor.shape or (0, None))[1:]
        )
        choices = [{name: each} for each in ([] if is_part else [named[name]]) + in_order]
    for choice in choices:
        if all(
            own and _example_shape(graph.inputs[name], len(own)) is not None for name, own in choice.items()
        ):
            return choice
    found = count(len(columns.filled), "column")
    found += (
        f" ({listed((columns.header[at] or 'unnamed' for at in columns.filled), most=10)})"
        if any(columns.header)
        else " and no header"
    )
    raise SlowpathError(
        f"{columns.path} has {found}. {model_takes(graph)}",
        "Give a row for each example and a column for each of its values, and remove ids and labels."
        if len(graph.inputs) == 1
        else "Name the columns after the inputs in a header, as NAME, or NAME_0, NAME_1 for several values.",
    )


def _example_shape(tensor: Tensor, width: int) -> tuple[int, ...] | None:
    """How a row of `width` values fills the input: as one of its batch, or else as all of it."""
    if tensor.shape is None:
        return (width,) if width > 1 or tensor.dtype != "string" else ()
    is_vector = len(tensor.shape) == 1 and tensor.shape[0] and tensor.dtype != "string"
    for shape in [tensor.shape] if is_vector else [tensor.shape[1:], tensor.shape]:
        known = math.prod(size or 1 for size in shape)
        if width == known or (shape.count(None) == 1 and width % known == 0):
            return tuple(size or width // known for size in shape)
        if tensor.shape[1:] and tensor.shape[0] is None:  # a row is never several examples
            break
    return None


def _owner(title: str, graph: Graph) -> str | None:
    """The input that a column is named after, alone or with a number."""

    def key(name: str) -> str:
        return re.sub(r"[\s-]+", "_", re.sub(r"^serving_default_|:\d+$", "", name).lower())

    names = {key(name): name for name in graph.inputs}
    if title in graph.inputs:
        return title
    return names.get(key(title)) or names.get(re.sub(r"[_.\[]?\d+\]?$", "", key(title)))


def _is_header(rows: list[Row], graph: Graph) -> bool:
    first = rows[0].cells
    if any(_owner(cell.strip("# "), graph) for cell in first):
        return True
    below = rows[1].cells if len(rows) > 1 else ["0"] * len(first)
    over_numbers = [
        cell.strip() for cell, under in zip(first, below, strict=True) if cell.strip() and _is_number(under)
    ]
    numbers = [cell for cell in over_numbers if _is_number(cell)]
    is_pandas = len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]  # its default names
    is_text = any(each.dtype == "string" for each in graph.inputs.values())
    if not over_numbers:
        return not is_text or any(cell.strip().lower() in (*NOT_FEATURES, "text") for cell in first)
    return is_pandas or not numbers


def _plain(cell: str) -> str:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    return TRUTHS.get(text.lower(), text)


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(_plain(cell)))
