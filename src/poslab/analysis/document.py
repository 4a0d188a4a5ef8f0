"""The parts of a report, and their HTML and Markdown forms. All of their text stays text."""

import base64
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from poslab.analysis.style import to_png


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the others hold numbers, and are set flush right


@dataclass(frozen=True)
class Picture:
    name: str  # of its file
    caption: str
    figure: Figure

    @cached_property
    def png(self) -> bytes:
        return to_png(self.figure)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[str | Table | Picture]
    summary: dict[str, Any] = field(default_factory=dict)  # its figures, for summary.json


def spread(by_seed: Any, digits: int = 2) -> str:
    """Mean ± standard deviation over seeds."""
    mean = f"{np.mean(by_seed):z.{digits}f}"
    return f"{mean} ± {np.std(by_seed, ddof=1):.{digits}f}" if len(by_seed) > 1 else mean


def render(template: str, title: str, sections: list[Section]) -> str:
    html = template.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("poslab.analysis"),
        autoescape=html,
        finalize=None if html else _escape_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.get_template(template).render(title=title, sections=sections)


def _escape_markdown(value: object) -> str:
    text = " ".join(str(value).split())
    # An underscore inside a word is no markup. A colon or dot is, where it would start a link.
    text = re.sub(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
