"""Text as LaTeX, in which nothing that a user wrote can act as a command."""

from __future__ import annotations

import re
from collections.abc import Iterable

#: In Unicode's order. LaTeX has no omicron, as that is an o.
_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "mathit{o}", "pi", "rho", "varsigma", "sigma", "tau", "upsilon"),
    *("phi", "chi", "psi", "omega"),
)
_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {mark: f"{mark}{{}}" for mark in "-,'`"}  # a pair of these would become one sign
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "→": r"$\to$"}
    | {chr(ord("α") + index): f"$\\{name}$" for index, name in enumerate(_GREEK)}
)


def latex_text(text: object) -> str:
    plain = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return plain.translate(_ESCAPES).replace(",{} ", ", ")


def latex_number(text: str) -> str:
    """A formatted number, for mathematics mode."""
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text.replace(",", "{,}"))
    return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")


def latex_row(cells: Iterable[str]) -> str:
    text = " & ".join(cells)
    return ("{}" if text.startswith(("[", "*")) else "") + text + r" \\"
