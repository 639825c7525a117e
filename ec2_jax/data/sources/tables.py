"""Tables of labels or numbers, as programs and spreadsheets save them."""

import collections
import csv
import functools
import itertools
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ec2_jax.data import limits
from ec2_jax.data.sources import numerals, table_files
from ec2_jax.errors import UserError
from ec2_jax.storage import files

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
LOOSE_SUFFIXES = (".txt", ".json")  # These may hold a table, or anything else.
TITLE_ROWS = 50
_DELIMITERS = ",;\t"
Row = tuple[int, dict[str, Any]]


class Table(NamedTuple):
    path: Path
    columns: list[str]
    rows: dict[int, dict[str, Any]]  # By the line that an editor shows.
    delimiter: str = ","

    def where(self, row: int) -> str:
        return f"{self.path}, row {row}"

    def texts(self, row: int, columns: Sequence[str]) -> list[str]:
        cells = [self.rows[row].get(column) for column in columns]
        values = [value for cell in cells for value in (cell if isinstance(cell, list) else [cell])]
        texts = ["" if value is None or value != value else str(value).strip() for value in values]
        if any(len(text) > limits.CELL_CHARACTERS for text in texts):
            raise _long_cell(self.where(row))
        return texts

    def numbers(self, columns: Sequence[str]) -> dict[str, Float[np.ndarray, "row *width"]]:
        @functools.cache
        def marks(*names: str) -> set[str]:
            return numerals.decimal_marks(cells.get(name) for name in names for cells in self.rows.values())

        def number(cell: str, column: str) -> float:
            try:
                return numerals.parse(cell)
            except numerals.AmbiguousNumber:
                # Its own column settles 2,048 first. Any other may hold a date or a version, so it can
                # only confirm that the mark is a decimal one. With commas between cells, a point is.
                elsewhere = marks(*self.columns) or ({"."} if self.delimiter == "," else set())
                confirmed = elsewhere if elsewhere <= set(cell) else set()
                return numerals.parse(cell, marks(column) or marks(*columns) or confirmed)

        return {column: self._numbers(column, number) for column in columns}

    def _numbers(self, column: str, number: Callable[[str, str], float]) -> Float[np.ndarray, "row *width"]:
        values = []
        for row, cells in self.rows.items():
            try:
                value = cell = cells.get(column)
                if isinstance(cell, str):  # A list is how pandas writes a vector.
                    value = json.loads(cell) if "[" in cell else number(cell, column)
                values.append(np.array(value, np.float32))
                if not np.isfinite(values[-1]).all() or values[-1].shape != values[0].shape:
                    raise ValueError
            except numerals.AmbiguousNumber:
                raise UserError(
                    f"{self.where(row)} has {cell!r} under {column}, which is ambiguous: its mark may set "
                    "off thousands or decimals. Save the numbers without thousands marks, or, if these are "
                    "decimals, with four places."
                ) from None
            except (TypeError, ValueError):
                raise UserError(
                    f"{self.where(row)} has {reprlib.repr(cell)} under {column}. "
                    "Give every row finite numbers, as many as the first has."
                ) from None
        return np.array(values)


def read_table(path: Path, is_key: Callable[[str], Any], needs: str, per_frame: bool = False) -> Table:
    """The header is the first row with a name that `is_key` accepts. Names come in lower case."""
    header: list[str] = []
    delimiter, rows = ",", {}
    with files.reading(path):
        match path.suffix.lower():
            case ".parquet":
                found = _named(path, enumerate(table_files.parquet_records(path), start=1))
            case ".json" | ".jsonl" | ".ndjson":
                found = _named(path, _json_records(path))
            case _:
                header, delimiter, found = _from_csv(path, is_key)
        for row, cells in found:
            rows[row] = cells
            if per_frame:
                limits.check_clip_length(len(rows), path)
    columns = list(filter(None, dict.fromkeys(itertools.chain(header, *rows.values()))))
    if not any(map(is_key, columns)):
        raise UserError(f"{path} needs {needs}, but its columns are: {', '.join(columns)[:500] or 'none'}.")
    return Table(path, columns, rows, delimiter)


def column_name(heading: str) -> str:
    name = re.sub(r"[\s-]+", "_", heading.replace("\ufeff", "").strip().lower())
    return re.sub("file_?name", "file_name", name)


def json_lines(path: Path) -> Iterator[Row]:
    for row, line in enumerate(table_files.read_text(path), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise _bad_json(path, row, error) from None
            if not isinstance(record, dict):
                raise UserError(f"{path}, row {row}, is not a JSON object. Put one on each line.")
            yield row, record


def _json_records(path: Path) -> Iterable[Row]:
    """JSON lines, a list of records or an object of columns. People mix up the two suffixes."""
    text = table_files.read_text(path).read()
    if path.suffix.lower() != ".json" and not re.match(r"\s*\[", text):
        return json_lines(path)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return json_lines(path)
        raise _bad_json(path, error.lineno, error) from None
    if isinstance(content, dict):
        content = _by_row(path, content)
    if not isinstance(content, list) or not all(isinstance(record, dict) for record in content):
        raise UserError(f"{path} is not a table. Save it as a list with one object for each row.")
    return enumerate(content, start=1)


def _by_row(path: Path, columns: dict[str, Any]) -> list[Any]:
    if all(isinstance(cells, dict) for cells in columns.values()):  # As pandas writes by default.
        index = dict.fromkeys(itertools.chain(*columns.values()))
        limits.check_table_size(path, 0, cells=len(index) * len(columns))
        return [{name: cells.get(row) for name, cells in columns.items()} for row in index]
    lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
    if len(lengths := set(map(len, lists.values())) or {1}) > 1:
        raise UserError(f"{path} has lists of different lengths. Give each one value for every row.")
    if len(lists) == 1 and all(isinstance(cell, dict) for cell in itertools.chain(*lists.values())):
        return next(iter(lists.values()))  # Records under a name, such as "videos".
    limits.check_table_size(path, 0, rows=max(lengths), cells=max(lengths) * len(columns))
    return [columns | {name: cells[row] for name, cells in lists.items()} for row in range(max(lengths))]


def _named(path: Path, records: Iterable[Row]) -> Iterator[Row]:
    keys, names = None, []
    for row, record in records:
        if keys != (keys := list(record)):
            names = _column_names(path, keys)
        yield row, dict(zip(names, record.values(), strict=True))


def _column_names(path: Path, headings: Iterable[str]) -> list[str]:
    names = list(map(column_name, headings))
    if repeated := [name for name, count in collections.Counter(names).items() if name and count > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]}. Rename or remove one.")
    return names


def _bad_json(path: Path, row: int, error: json.JSONDecodeError) -> UserError:
    return UserError(
        f"{path}, row {row}, is not valid JSON ({error.msg} at column {error.colno}). "
        "Mend that line, or copy the file again if it is cut short."
    )


def _long_cell(where: str) -> UserError:
    return UserError(
        f"{where}, has a cell of more than {limits.CELL_CHARACTERS:,} characters. "
        "Shorten it, or close the quote that it opens."
    )


def _find_header(lines: list[str], is_key: Callable[[str], Any]) -> tuple[int, str]:
    """How many lines precede the header, and its delimiter. A title may hold a key's name too."""

    def merit(choice: tuple[int, str]) -> tuple[bool, int, bool]:
        skipped, delimiter = choice
        cells = next(csv.reader([lines[skipped][: limits.CELL_CHARACTERS]], delimiter=delimiter))
        names = list(map(column_name, cells))
        above_data = bool("".join(lines[skipped + 1 : skipped + 2]).strip(_DELIMITERS + " \n"))
        return (
            (True, len(list(filter(None, names))), above_data)
            if any(map(is_key, names))
            else (False, 0, False)
        )

    choices = itertools.product(range(min(len(lines), TITLE_ROWS)), _DELIMITERS)
    return max(choices, key=merit, default=(0, ","))


def _from_csv(path: Path, is_key: Callable[[str], Any]) -> tuple[list[str], str, Iterator[Row]]:
    lines = table_files.read_text(path).readlines()
    skipped, delimiter = _find_header(lines[: TITLE_ROWS + 1], is_key)
    records = _csv_records(path, lines, skipped, delimiter)
    _, headings, text = next(records, (0, [], ""))
    header = list(map(column_name, headings))
    if not any(map(is_key, header)):
        return header, delimiter, iter(())
    header = _column_names(path, header)
    first = next(index for index, name in enumerate(header) if name)  # pandas' index has no heading.
    spaced = f"{delimiter} " in text

    def rows() -> Iterator[Row]:
        for row, cells, text in records:
            under = itertools.zip_longest(header[first:], cells[first:], fillvalue="")
            if any(cell.strip() for name, cell in under if not name):
                raise UserError(
                    f"{path}, row {row}, has {len(cells)} cells under {sum(map(bool, header))} headings. "
                    f"Put quotes round any text that holds {delimiter!r}, and give every column a heading."
                )
            if not spaced and (rest := _cut_sentence(text, delimiter)):
                raise UserError(
                    f"{path}, row {row}, seems to have a sentence that {delimiter!r} cuts before "
                    f"{reprlib.repr(rest)}. Put quotes round the sentence, or remove the space there."
                )
            if any(map(str.strip, cells[first:])):
                yield row, dict(zip(header, cells, strict=False))

    return header, delimiter, rows()


def _csv_records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str], str]]:
    """Each record's first line, its cells, and its text."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    done = start
    try:
        for cells in reader:
            yield done + 1, cells, "".join(lines[done : start + reader.line_num])
            done = start + reader.line_num
    except csv.Error as error:
        where = f"{path}, row {done + 1}"
        if "field limit" in str(error):
            raise _long_cell(where) from None
        raise UserError(f"{where}, has a stray quote ({error}). Close it, or double it.") from None


def _cut_sentence(text: str, delimiter: str) -> str:
    """What spilt into the next column from `open it, then close it`. Only prose has that space."""
    if delimiter == "\t" or f"{delimiter} " not in text:
        return ""
    cells = re.sub(r'"[^"]*"', '""', text).strip().split(delimiter)
    if all(cell.startswith(" ") for cell in cells[1:] if cell):  # The row was typed so throughout.
        return ""
    for before, cell in itertools.pairwise(cells):
        is_prose = re.search(r"[^\W\d]$", before) and not re.search(r"\.\w+$", before)
        if is_prose and re.match(r" [^\W\d]", cell):
            return cell.strip()
    return ""
