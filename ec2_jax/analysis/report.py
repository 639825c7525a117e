"""The one report: a page that needs no other file."""

import base64
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2


@dataclasses.dataclass(frozen=True)
class Media:
    type: str  # A MIME type: video/mp4 or image/png.
    content: bytes = dataclasses.field(repr=False)

    @property
    def uri(self) -> str:
        return f"data:{self.type};base64,{base64.b64encode(self.content).decode()}"


@dataclasses.dataclass(frozen=True)
class Card:
    media: Media
    title: str
    lines: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figure: Media | None = None
    table: Sequence[Sequence[str]] = ()  # The first row is the header.
    cards: Sequence[Card] = ()
    pairs: Sequence[tuple[Card, Card]] = ()  # Each stays side by side at any width.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a command, or a part of one, has to report."""

    summary: Mapping[str, float]
    details: Mapping[str, Any]
    sections: Sequence[Section]
    products: Sequence[Path] = ()  # A finished run whose product is gone makes it again.

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            {name: value for part in parts for name, value in part.summary.items()},
            {name: value for part in parts for name, value in part.details.items()},
            [section for part in parts for section in part.sections],
            [product for part in parts for product in part.products],
        )


def render_report(title: str, sections: Sequence[Section]) -> str:
    # Escaping keeps users' sentences and names as text.
    loader = jinja2.PackageLoader("ec2_jax", "analysis")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html.jinja").render(title=title, sections=sections)
