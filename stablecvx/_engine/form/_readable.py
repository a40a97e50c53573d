"""A CVXPY problem that prints as a formula. CVXPY's own prints every matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cvxpy as cp

from ..autodiff import describe_problem, frozen
from ..boundary import Node
from ._reader import name_constraints


class ReadableProblem(cp.Problem):
    """``formulas`` has the text for some of its expressions."""

    def __init__(
        self,
        objective: Node,
        constraints: Sequence[Node] = (),
        formulas: Sequence[tuple[Node, str]] = (),
    ) -> None:
        super().__init__(objective, list(constraints))
        self.formulas = formulas

    @classmethod
    def as_it_stands(cls, problem: cp.Problem) -> ReadableProblem:
        """A problem in the same variables, whose parameters are fixed at their present values."""
        constraints = [frozen(each).set_label(each.label) for each in problem.constraints]
        return cls(frozen(problem.objective), constraints, getattr(problem, "formulas", ()))

    @property
    def named(self) -> Mapping[str, Node]:
        """Its constraints, under the names that results give them."""
        return name_constraints(self.constraints)

    def __str__(self) -> str:
        names = {id(node): text for node, text in self.formulas}
        return describe_problem(self.objective, self.named, names)

    __repr__ = __str__
