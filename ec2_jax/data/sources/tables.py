"""Tables of labels or numbers, as programs and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet
from jaxtyping import Float

from ec2_jax import files
from ec2_jax.errors import UserError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_DELIMITERS = ",;\t"
_TITLE_ROWS = 50


class Table(NamedTuple):
    path: Path
    columns: list[str]
    rows: dict[int, dict[str, Any]]  # By the line that an editor shows.
    decimal_comma: bool = False

    def where(self, row: int) -> str:
        return f"{self.path}, row {row}"

    def texts(self, row: int, columns: Sequence[str]) -> list[str]:
        cells = [self.rows[row].get(column) for column in columns]
        values = [value for cell in cells for value in (cell if isinstance(cell, list) else [cell])]
        return ["" if value is None or value != value else str(value).strip() for value in values]

    def numbers(self, column: str) -> Float[np.ndarray, "row *width"]:
        values = []
        for row, cells in self.rows.items():
            cell = cells.get(column)
            try:
                if isinstance(cell, str):  # A list is how pandas writes a vector.
                    cell = (
                        json.loads(cell)
                        if "[" in cell
                        else cell.replace(",", "." if self.decimal_comma else ",")
                    )
                values.append(np.array(cell, np.float32))
                if not np.isfinite(values[-1]).all() or values[-1].shape != values[0].shape:
                    raise ValueError
            except (TypeError, ValueError):
                raise UserError(
                    f"{self.where(row)} has {cells.get(column)!r} under {column}. "
                    "Give every row finite numbers, as many as the first has."
                ) from None
        return np.array(values)


def read_table(path: Path, is_key: Callable[[str], Any], needs: str) -> Table:
    """The header is the first row with a name that `is_key` accepts. Names come in lower case."""
    with files.reading(path):
        if path.suffix.lower() == ".parquet":
            table = _from_records(path, enumerate(pyarrow.parquet.read_table(path).to_pylist(), start=1))
        elif path.suffix.lower() == ".jsonl":
            table = _from_records(path, json_lines(path))
        else:
            table = _from_csv(path, is_key)
    if not any(map(is_key, table.columns)):
        raise UserError(f"{path} needs {needs}, but its columns are: {', '.join(table.columns) or 'none'}.")
    return table


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for row, line in enumerate(_text(path).split("\n"), start=1):
        if line.strip():
            with files.reading(f"{path}, row {row}"):
                record = dict(json.loads(line))
            yield row, record


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object[: error.start].count(b"\n") + 1
        raise UserError(
            f"{path}, row {row}, is not UTF-8. Save the file as UTF-8 (in Excel, CSV UTF-8)."
        ) from None


def _name(header: str) -> str:
    name = re.sub(r"[\s-]+", "_", header.strip().lower())
    return re.sub("file_?name", "file_name", name)


def _from_records(path: Path, records: Any) -> Table:
    rows = {row: {_name(key): value for key, value in record.items()} for row, record in records}
    return Table(path, list(dict.fromkeys(name for cells in rows.values() for name in cells)), rows)


def _find_header(lines: list[str], is_key: Callable[[str], Any]) -> tuple[int, str]:
    """How many lines precede the header, and its delimiter. A title may hold a key's name too."""

    def merit(choice: tuple[int, str]) -> tuple[bool, int, bool]:
        skipped, delimiter = choice
        names = [_name(cell) for cell in next(csv.reader([lines[skipped]], delimiter=delimiter))]
        above_data = bool("".join(lines[skipped + 1 : skipped + 2]).strip(_DELIMITERS + " "))
        return (
            (True, len(list(filter(None, names))), above_data)
            if any(map(is_key, names))
            else (False, 0, False)
        )

    return max(itertools.product(range(min(len(lines), _TITLE_ROWS)), _DELIMITERS), key=merit)


def _from_csv(path: Path, is_key: Callable[[str], Any]) -> Table:
    lines = _text(path).split("\n")
    skipped, delimiter = _find_header(lines, is_key)
    body = io.StringIO("\n".join(lines[skipped:]))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    header, rows, row = list(map(_name, next(reader, []))), {}, reader.line_num + skipped + 1
    if not any(map(is_key, header)):
        return Table(path, header, {})
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]}. Rename or remove one.")
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, row {row}, has {len(cells)} cells under {len(header)} headings. "
                    f"Put quotes round any text that holds {delimiter!r}."
                )
            if any(map(str.strip, cells)):
                rows[row] = dict(zip(header, cells, strict=False))
            row = reader.line_num + skipped + 1
    except csv.Error as error:
        raise UserError(f"{path}, row {row}, has a stray quote ({error}). Close it, or double it.") from None
    decimal_comma = delimiter != "," and not re.search(r"\d\.\d", "\n".join(lines[skipped + 1 :]))
    return Table(path, list(filter(None, header)), rows, decimal_comma)
