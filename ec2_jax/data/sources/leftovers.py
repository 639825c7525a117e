"""Refuses a folder of videos if a file that is not read seems to hold its labels or its actions."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet

from ec2_jax.data.sources import tables
from ec2_jax.errors import UserError
from ec2_jax.storage import files

_TEXTS = (*tables.SUFFIXES, *tables.LOOSE_SUFFIXES, ".yaml", ".yml")
# These are never opened, so only a name can tell what one holds.
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_ARRAYS = (".npy", ".npz", ".pkl", ".pickle", ".pt", ".mat", ".h5", ".hdf5", ".feather", ".arrow")
_SENTENCE = re.compile(r"(text|instruction|caption|sentence|description|task|label|annotation|prompt)s?")
_ACTION = re.compile(r"actions?(?![a-z])")
_FILE_NAME = re.compile(r"\b[\w-]{1,100}\.\w+")  # Its end, if it has spaces.
_GLANCE_BYTES = 65_536


def check_labels(unread: Sequence[Path], videos: Sequence[Path], labelled: Sequence[Path]) -> None:
    """`labelled` are the folders whose table of labels is read."""
    beside = {video.with_suffix("") for video in videos}
    names = {name for video in videos for name in _FILE_NAME.findall(video.name.lower())}
    for path in unread:
        suffix = path.suffix.lower()
        if suffix not in (*_TEXTS, *_SHEETS) or not set(path.parents).isdisjoint(labelled):
            continue
        is_beside = path.with_suffix("") in beside
        is_named = any(word == "metadata" or _SENTENCE.fullmatch(word) for word in _words(path))
        if suffix in _SHEETS or not path.exists() or not path.stat().st_size:
            holds_labels = is_named and not is_beside
        else:
            has_sentences = any(map(_SENTENCE.fullmatch, headings(path)))
            text = _glance(path)
            names_a_video = not names.isdisjoint(_FILE_NAME.findall(text))
            is_prose = suffix == ".txt" and bool(re.search(r"[^\W\d]{2}", text))
            holds_labels = (
                (has_sentences or is_prose or names_a_video)
                if is_named
                else (has_sentences and (is_beside or names_a_video)) or (is_beside and is_prose)
            )
        if holds_labels:
            raise UserError(
                f"{path} seems to hold labels, but is not read. Save them as metadata.csv, with the columns "
                "file_name and text. To do without it, move it away, or set reader.sentence, or set "
                "reader.instruction to none."
            )


def check_actions(unread: Sequence[Path], videos: Sequence[Path], bare: Sequence[Path]) -> None:
    """`bare` are the videos that are read without actions."""
    beside = {video.with_suffix("") for video in bare}
    others = {video.with_suffix("") for video in videos} - beside
    for path in unread if bare else ():
        suffix, name = path.suffix.lower(), path.with_suffix("")
        if suffix not in (*_TEXTS, *_SHEETS, *_ARRAYS) or name in others:
            continue
        is_named = any(map(_ACTION.match, (*_words(path), path.parent.name.lower())))
        if suffix not in _TEXTS or not path.exists():
            holds_actions = name in beside or is_named
        else:
            only_numbers = re.fullmatch(r"[-+.,;e\s\[\]\d]+", _glance(path).strip())
            has_actions = any(map(_ACTION.match, headings(path, of_numbers=True)))
            holds_actions = has_actions or bool(only_numbers and (name in beside or is_named))
        if holds_actions:
            raise UserError(
                f"{path} seems to hold actions, but is not read. Save them as a CSV file beside their video "
                f"and with its name, such as {bare[0].with_suffix('.csv').name}, under headings such as "
                "action_0. To do without it, move it away or set reader.action to none."
            )


def headings(path: Path, of_numbers: bool = False) -> list[str]:
    """What might be column names, from a look at the start of a file that need not be a table."""
    match path.suffix.lower():
        case ".parquet":
            with files.reading(path):
                names = pyarrow.parquet.read_schema(path).names
        case ".json" | ".jsonl" | ".ndjson":
            names = re.findall(r'"([^"]{1,100})"\s*:' + r"\s*[-\d\[{]" * of_numbers, _glance(path))
        case ".yaml" | ".yml":
            names = re.findall(r"(?m)^[- ]*(\w+):", _glance(path))
        case _:
            lines = _glance(path).splitlines()[: tables.TITLE_ROWS]
            cells = (cell.strip('" ') for line in lines for cell in re.split("[,;\t]", line))
            names = [cell for cell in cells if len(cell.split()) <= 2]  # More words are prose.
    return list(map(tables.column_name, names))


def _words(path: Path) -> list[str]:
    return re.findall("[a-z]+", path.stem.lower())


def _glance(path: Path) -> str:
    """Right for ASCII in any encoding that tables come in, which is all that headings need."""
    if path.suffix.lower() == ".parquet":
        return ""
    with files.reading(path), path.open("rb") as file:
        return file.read(_GLANCE_BYTES).decode(errors="ignore").replace("\0", "").lstrip("\ufeff").lower()
