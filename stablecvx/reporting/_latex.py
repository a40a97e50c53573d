"""A LaTeX document of tables, in which all text is escaped. It needs only LaTeX's base packages."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

#: In Unicode's order. LaTeX has no omicron, as that is an o.
_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "mathit{o}", "pi", "rho", "varsigma", "sigma", "tau", "upsilon"),
    *("phi", "chi", "psi", "omega"),
)
_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {mark: f"{mark}{{}}" for mark in "-<>,'`"}  # a pair of these would become one sign
    | {"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "→": r"$\to$"}
    | {chr(ord("α") + index): f"$\\{name}$" for index, name in enumerate(_GREEK)}
)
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
_MOST_ROWS = 36


def _escape(text: object) -> str:
    plain = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return plain.translate(_ESCAPES).replace(",{} ", ", ")


class Document:
    def __init__(self, title: str) -> None:
        self._parts = [rf"\section*{{{_escape(title)}}}"]

    def text(self, *paragraphs: str) -> None:
        self._parts += map(_escape, paragraphs)

    def table(self, title: str, table: pd.DataFrame) -> None:
        def line(cells: Iterable[object]) -> str:
            text = " & ".join(map(_escape, cells))
            return ("{}" if text.startswith(("[", "*")) else "") + text + r" \\"

        for first in range(0, len(table), _MOST_ROWS):
            lines = [
                r"\begin{minipage}{\linewidth}",
                rf"\textbf{{{_escape(title)}}}\par\smallskip",
                rf"\fitted{{\begin{{tabular}}{{{'l' * table.shape[1]}}}",
                *(r"\hline", line(table.columns), r"\hline"),
                *map(line, table.to_numpy()[first : first + _MOST_ROWS]),
                *(r"\hline", r"\end{tabular}}", r"\end{minipage}\bigskip"),
            ]
            self._parts.append("\n".join(lines))

    def __str__(self) -> str:
        body = "\n\n".join(self._parts)
        foreign = sorted(c for c in set(body) if not c.isascii())
        declared = "".join(f"\\unknown{{{c}}}{{{ord(c):04X}}}\n" for c in foreign)
        return f"{_PREAMBLE}{declared}\\begin{{document}}\n{body}\n\\end{{document}}\n"
