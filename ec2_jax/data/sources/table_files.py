"""The text or records in a table's file, once its size is known to be within the limits."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ec2_jax.data import limits
from ec2_jax.errors import UserError

# In order of preference. Left free, or left to rank these, the library misreads short tables.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_ACCENTED = "À-ÏÑ-ÖØ-Üß-ïñ-öø-üŒœ"
_SIGNS = "\u00a0¡¿«»„“”\u2018€£©®™°ºªµ²³±\u00d7½¼¾§•…"
_JOINERS = "\u2019\u00b4\u2013\u2014·"
# Nearly any bytes are valid Windows-1252. Text in another encoding then shows as one of these.
_NOT_WESTERN = re.compile(
    rf"[^\x01-\x7f{_ACCENTED}{_SIGNS}{_JOINERS}]"
    rf"|[{_ACCENTED}]{{3}}|[a-z][À-Ü]"  # Another alphabet.
    rf"|[a-z][¡¿«»„“”\u2018€£ºª³±½¼¾§•][a-z]"  # Central Europe's letters, or an old Mac's.
    rf"|[ÂÃâ][{_SIGNS}{_JOINERS}]"  # UTF-8 in part.
)


def read_text(path: Path) -> io.TextIOWrapper:
    """With any line ending as a newline."""
    limits.check_table_size(path, path.stat().st_size)
    content = path.read_bytes()
    rows = max(content.count(b"\n"), content.count(b"\r"))
    limits.check_table_size(path, len(content), rows, max(map(content.count, b",;\t")))
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    remedy = "Save the file as UTF-8 (in Excel, CSV UTF-8)."
    if match is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")
    if "\0" in (text := str(match)):
        row = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, row {row}, has a NUL character, which text never has. {remedy}")
    if match.encoding == "cp1252" and (odd := _NOT_WESTERN.search(text)):
        row = len(text[: odd.end()].splitlines())
        raise UserError(
            f"{path}, row {row}, is not UTF-8, and as Windows-1252 it would read "
            f"{text[max(odd.start() - 10, 0) : odd.end() + 10]!r}. {remedy}"
        )
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8-sig")


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    metadata = pq.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    limits.check_table_size(path, size, metadata.num_rows, sum(chunk.num_values for chunk in chunks))
    # Parquet stores a repeated text once, so a small file can stand for a huge table.
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    table = pq.ParquetFile(path, read_dictionary=list(texts)).read()
    limits.check_table_size(path, sum(_text_bytes(part) for column in table for part in column.chunks))
    for batch in table.to_batches(1024):
        yield from batch.to_pylist()


def _text_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else 0
