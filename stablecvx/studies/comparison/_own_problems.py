"""A user's own CVXPY problem, in the form that a comparison takes an estimator and its data."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

import cvxpy as cp
import joblib
from sklearn.base import BaseEstimator

from ..._engine import DEFAULT_ACCURACY, SolverLike, alternate, walk


class Alternation(BaseEstimator):
    """`alternate` as an estimator, whose data are a problem and its weights."""

    def __init__(
        self,
        solver: SolverLike = "auto",
        beta_solver: SolverLike | None = None,
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = DEFAULT_ACCURACY,
        tol: float = 1e-5,
        scheme: str = "joint",
    ) -> None:
        self.solver, self.beta_solver, self.solver_options = solver, beta_solver, solver_options
        self.accuracy, self.tol, self.scheme = accuracy, tol, scheme

    def fit(self, problem: cp.Problem, weights: cp.Variable) -> Self:
        self.result_ = result = alternate(problem, weights, **self.get_params())
        self.objective_, self.certificate_ = result.objective, result.certificate
        self.history_, self.n_iter_ = result.history, len(result.history)
        return self


def fresh_copy(problem: cp.Problem, weights: cp.Variable) -> tuple[cp.Problem, cp.Variable]:
    """Its variables are new, so they cannot share an id with any that this process makes."""
    objective, constraints, weights = deepcopy((problem.objective, problem.constraints, weights))
    return cp.Problem(objective, constraints), weights


def digest_of(problem: cp.Problem, weights: cp.Variable) -> str:
    """It depends on the expressions and their numbers, and is the same in every run."""
    nodes = [node for root in (problem.objective, *problem.constraints) for node in walk(root)]
    positions = {id(node): position for position, node in enumerate(nodes)}

    def contents(node: Any) -> Any:
        if isinstance(node, cp.Variable):
            return node.shape, node is weights, node.attributes
        if isinstance(node, cp.Constant | cp.Parameter):
            return node.value
        if isinstance(node, cp.Constraint):
            return None
        return [x.value if isinstance(x, cp.Expression) else x for x in node.get_data() or []]

    return joblib.hash(
        [
            (
                type(node).__name__,
                [positions[id(x)] for x in node.args],
                joblib.hash(contents(node)),
            )
            for node in nodes
        ]
    )
