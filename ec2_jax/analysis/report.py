"""The one report: a page that needs no other file."""

import base64
import dataclasses
from collections.abc import Sequence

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


def render_report(title: str, sections: Sequence[Section]) -> str:
    # Escaping keeps users' sentences and names as text.
    loader = jinja2.PackageLoader("ec2_jax", "analysis")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html.jinja").render(title=title, sections=sections)
