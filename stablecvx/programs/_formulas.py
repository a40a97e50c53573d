"""A program as mathematics: in LaTeX for a notebook, and in plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from .._common import latex_number
from .._engine import Inequality, ReadableProblem, scalar_value

#: What stands for LaTeX's marks in plain text. Any other command is left as its bare name.
_PLAIN = {
    r"\|": "||",
    r"^\top ": "' ",
    r"\odot": "*",
    r"\,": "",
    r"\bar ": "mean_",
    r"\hat ": "hat_",
}


def stated(
    objective: cp.Minimize,
    constraints: Mapping[str, cp.Constraint],
    formulas: Mapping[str, tuple[Any, str]],
) -> ReadableProblem:
    """The problem, with each constraint labelled. ``formulas`` has expressions and their LaTeX."""
    labelled = [each.set_label(name) for name, each in constraints.items()]
    return ReadableProblem(objective, labelled, [(x, _plain(tex)) for x, tex in formulas.values()])


def _plain(latex: str) -> str:
    for mark, text in _PLAIN.items():
        latex = latex.replace(mark, text)
    return re.sub(r"[\\{}]", "", latex)


def _number(bound: cp.Expression) -> str | None:
    value = scalar_value(bound) if not bound.parameters() else None
    return None if value is None else latex_number(f"{value:.6g}")


def as_latex(problem: ReadableProblem, formulas: Mapping[str, tuple[Any, str]]) -> str | None:
    """None if a part of the problem is not one of the paper's, and so has no formula."""
    known = {id(expression): latex for expression, latex in formulas.values()}
    sides = [problem.objective.expr, *(each.args[0] for each in problem.constraints)]
    if not all(id(side) in known for side in sides):
        return None
    lines = []
    for name, constraint in problem.named.items():
        term, bound = constraint.args[0], constraint.args[-1]
        if (right := known.get(id(bound)) or _number(bound)) is None or bound is term:
            return None
        relation = r"\le" if isinstance(constraint, Inequality) else "="
        if isinstance(constraint, Inequality) and re.fullmatch(r"lambda\d", name):
            relation += rf" \lambda_{name[-1]} ="
        lines.append(f"{known[id(term)]} {relation} {right}")
    held = r" \\ & ".join([*lines, r"W \ge 0"])
    return (
        rf"$$\begin{{array}}{{ll}} \text{{minimise}} & {known[id(sides[0])]} \\ "
        rf"\text{{subject to}} & {held} \end{{array}}$$"
    )
