"""A LaTeX document of tables, in which all text is escaped. It needs only LaTeX's base packages."""

from __future__ import annotations

import re

import pandas as pd

from .._common import latex_row, latex_text

_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape,margin=15mm]{geometry}
\usepackage{graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
% pdfLaTeX shows the code of a character that it has no glyph for.
\newcommand{\unknown}[2]{\ifdefined\Umathcode\else
  \ifcsname u8:\detokenize{#1}\endcsname\else\DeclareUnicodeCharacter{#2}{[U+#2]}\fi\fi}
"""
#: A longer table is cut into parts, so that each fits a page.
_MOST_ROWS = 30
#: LaTeX can hold only so many tables back while it looks for their places.
_MOST_FLOATS = 12
#: An entry that starts with a number, which has a sign and decimals or not; and what follows that.
_ENTRY = re.compile(r"^(?P<number>-?\d+(?:\.(?P<decimals>\d+))?)(?P<rest>(?:[ ,].*)?)$")


def leading_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The number that each entry starts with, or NaN."""
    numbers = {name: _parts(column)["number"].astype(float) for name, column in table.items()}
    return pd.DataFrame(numbers, table.index)


def _parts(column: pd.Series) -> pd.DataFrame:
    return column.astype(str).str.extract(_ENTRY)


def _column(entries: pd.Series, best: pd.Series) -> tuple[str, str, list[str]]:
    """The layout, the header and the cells. A number and the text after it are two columns."""
    parts, header = _parts(entries), latex_text(entries.name)
    if parts["number"].isna().all() or entries.name == "method":
        return "l", header, [*map(latex_text, entries)]
    places, cells = parts["decimals"].fillna("").str.len(), []
    for entry, number, rest, own, bold in zip(
        entries, parts["number"], parts["rest"], places, best
    ):
        if pd.isna(number):
            cells.append(rf"\multicolumn{{2}}{{l}}{{{latex_text(entry)}}}")
            continue
        digits = number.replace("-", "$-$")
        cell = rf"\textbf{{{digits}}}" if bold else digits
        if missing := places.max() - own:
            cell += rf"\phantom{{{'.' * (not own)}{'0' * missing}}}"
        cells.append(f"{cell} & {'~' * rest.startswith(' ')}{latex_text(rest)}")
    return "r@{}l", rf"\multicolumn{{2}}{{c}}{{{header}}}", cells


class Document:
    def __init__(self, title: str) -> None:
        self._parts = [rf"\section*{{{latex_text(title)}}}"]
        self._tables = 0

    def text(self, *paragraphs: str) -> None:
        self._parts += map(latex_text, paragraphs)

    def table(self, title: str, table: pd.DataFrame, best: pd.DataFrame | None = None) -> None:
        """Numbers are aligned at their decimal points, and those that ``best`` marks are bold."""
        marks = pd.DataFrame(False, table.index, table.columns) if best is None else best
        layouts, headers, columns = zip(*(_column(table[name], marks[name]) for name in table))
        rows = [latex_row(cells) for cells in zip(*columns)]
        for first in range(0, len(rows), _MOST_ROWS):
            self._tables += 1
            lines = [
                r"\begin{table}[!htbp]\centering",
                rf"\caption{{{latex_text(title)}{', continued' * bool(first)}}}\smallskip",
                rf"\fitted{{\begin{{tabular}}{{{''.join(layouts)}}}",
                *(r"\hline", latex_row(headers), r"\hline"),
                *rows[first : first + _MOST_ROWS],
                *(r"\hline", r"\end{tabular}}", r"\end{table}"),
                *[r"\clearpage"] * (self._tables % _MOST_FLOATS == 0),
            ]
            self._parts.append("\n".join(lines))

    def figure(self, title: str, file: str) -> None:
        """``file`` is beside the document, and is left out if the document has been moved."""
        picture = rf"\includegraphics[width=.9\linewidth]{{{file}}}\caption{{{latex_text(title)}}}"
        figure = rf"\begin{{figure}}[!htbp]\centering{picture}\end{{figure}}"
        self._parts.append(rf"\IfFileExists{{{file}}}{{{figure}}}{{}}")

    def __str__(self) -> str:
        body = "\n\n".join(self._parts)
        foreign = sorted(c for c in set(body) if not c.isascii())
        declared = "".join(f"\\unknown{{{c}}}{{{ord(c):04X}}}\n" for c in foreign)
        return f"{_PREAMBLE}{declared}\\begin{{document}}\n{body}\n\\end{{document}}\n"
