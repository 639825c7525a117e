"""Numbers as spreadsheets write them: with a decimal point or comma, and with or without thousands marks."""

import re
from collections.abc import Collection, Iterable

_OTHER = {".": ",", ",": "."}
_THOUSANDS = "[{} '\u2019\u00a0\u202f]"  # The other mark, a space or an apostrophe.
# By decimal mark, the numbers that can be written with it.
_FORMS = {
    mark: re.compile(
        rf"[-+\u2212]?(\d*|[1-9]\d{{0,2}}({_THOUSANDS.format(other)}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_TO_PLAIN = {
    mark: str.maketrans(f"{mark}\u2212", ".-", _THOUSANDS.format(other)[1:-1])
    for mark, other in _OTHER.items()
}


class AmbiguousNumber(ValueError):
    """Such as 2,048, where nothing shows whether the comma marks decimals or thousands."""


def decimal_marks(cells: Iterable[object]) -> set[str]:
    """Those that the cells prove: 0,5 and 1.234.567 can only have a decimal comma."""
    possible = (_possible_marks(cell.strip()) for cell in cells if isinstance(cell, str))
    return {marks[0] for marks in possible if len(marks) == 1}


def parse(text: str, marks: Collection[str] = ()) -> float:
    """`marks` are the decimal marks in use around `text`."""
    possible = _possible_marks(text := text.strip())
    if not possible:
        raise ValueError(text)
    if len(possible) > 1 and ("." in text or "," in text):
        possible = list(marks)
        if len(possible) != 1:
            raise AmbiguousNumber(text)
    return float(text.translate(_TO_PLAIN[possible[0]]))


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
