"""A self-contained HTML page, on which all text is escaped."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from html import escape

import pandas as pd

from .._common import number

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; }
img { max-width: 100%; height: auto; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e3e3e3; }
td { white-space: nowrap; }
.wrap td, .wrap th { white-space: normal; text-align: left; vertical-align: top; }
.wrap td:last-child { overflow-wrap: anywhere; }
summary { cursor: pointer; }
tbody th { text-align: left; font-weight: 500; vertical-align: top; }
nav a { margin-right: 1rem; }
.warning { border-left: 4px solid #D55E00; background: #fdf1e8; padding: .5rem 1rem; }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._title, self._parts = escape(title), [f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append(f"<h{level}>{escape(text)}</h{level}>")

    def text(self, *paragraphs: str) -> None:
        self._parts += [f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs]

    def warnings(self, notes: Iterable[str]) -> None:
        self._parts += [f'<p class="warning">{escape(note)}</p>' for note in notes]

    def table(self, table: pd.DataFrame, index: bool = True, wrap: bool = False) -> None:
        """With ``wrap``, long text breaks into lines, so that the table fits the page."""
        with pd.option_context("display.max_colwidth", None):
            html = table.to_html(index=index, border=0, na_rep="", float_format=number, escape=True)
        self._parts.append(f'<div class="table{" wrap" * wrap}">{html}</div>')

    @contextmanager
    def folded(self, title: str) -> Iterator[None]:
        """What is added within this is hidden until the reader opens it."""
        self._parts.append(f"<details><summary>{escape(title)}</summary>")
        yield
        self._parts.append("</details>")

    def picture(self, png: bytes, description: str) -> None:
        source = "data:image/png;base64," + base64.b64encode(png).decode()
        self._parts.append(f'<img src="{source}" alt="{escape(description)}">')

    def section(self, name: str) -> str:
        """All but the title, as a part for another page. ``name`` is safe in an attribute."""
        return "\n".join([f'<section id="{name}">', *self._parts[1:], "</section>"])

    def include(self, sections: Mapping[str, str]) -> None:
        if len(sections) > 1:
            links = " ".join(f'<a href="#{name}">{name}</a>' for name in sections)
            self._parts.append(f"<nav>{links}</nav>")
        self._parts += sections.values()

    @staticmethod
    def sections(html: str) -> dict[str, str]:
        """Those that a page includes. Its text is escaped, so none can be mistaken for a tag."""
        found = re.finditer(r'<section id="([\w-]+)">.*?</section>', html, re.DOTALL)
        return {match[1]: match[0] for match in found}

    def __str__(self) -> str:
        return (
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n"
            + "\n".join(self._parts)
            + "\n</body>\n</html>\n"
        )
