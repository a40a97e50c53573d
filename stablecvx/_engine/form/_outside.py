"""Say why an expression is outside the family, and how it is usually rewritten."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..autodiff import constant_value, quote, walk
from ..boundary import (
    AddExpression,
    MulExpression,
    Node,
    PartialProblem,
    PerspectiveAtom,
    Power,
    SuppFuncAtom,
    indicator,
    variable_ids,
)

_NOT_CONTINUOUS = ("boolean", "integer", "complex", "imag", "hermitian")
#: CVXPY evaluates these by solving a problem, or through the values of variables inside them.
_OPAQUE = indicator, PartialProblem, PerspectiveAtom, SuppFuncAtom


def check_variables(W: cp.Variable, variables: Sequence[cp.Variable]) -> None:
    if not any(variable is W for variable in variables):
        listed = ", ".join(map(quote, variables)) or "none"
        raise ValueError(f"The weights {quote(W)} are not in the problem, which has {listed}.")
    for x in variables:
        if kind := next((name for name in _NOT_CONTINUOUS if x.attributes[name]), None):
            raise ValueError(f"The variable {quote(x)} is {kind}; it must be real and continuous.")


def check_atoms(roots: Sequence[Node]) -> None:
    """Refuse complex numbers, and the atoms whose value is not a function of their arguments'."""
    for node in (node for root in roots for node in walk(root)):
        if isinstance(node, _OPAQUE):
            raise ValueError(
                f"The atom {type(node).__name__} is not supported, because it has no formula to "
                "evaluate. Write out its constraints and its variables."
            )
        if isinstance(node, cp.Constant | cp.Parameter) and node.is_complex():
            raise ValueError("The problem has complex numbers; write it with real ones.")


def check_problem(problem: cp.Problem) -> None:
    """Refuse NaN anywhere, and infinity anywhere but on one side of a constraint."""
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem; got a {type(problem).__name__}.")
    check_atoms([problem.objective, *problem.constraints])
    for node in (node for root in (problem.objective, *problem.constraints) for node in walk(root)):
        for leaf in (arg for arg in node.args if isinstance(arg, cp.Constant | cp.Parameter)):
            if (values := constant_value(leaf)) is None:
                raise ValueError(f"The parameter {quote(leaf)} has no value.")
            values = values.data if sparse.issparse(values) else values
            if missing := np.count_nonzero(np.isnan(values)):
                raise ValueError(
                    f"The data in {quote(node)} have {missing:,} missing (NaN) of their "
                    f"{leaf.size:,} values. Drop those rows, or fill them in."
                )
            if leaf.size > 1 and not isinstance(node, cp.Constraint) and np.isinf(values).any():
                raise ValueError(f"The data in {quote(node)} have values that are not finite.")


def culprit(stated: Node, tested: Node | None = None) -> Node:
    """The smallest part of an expression that breaks the DCP rules, or else all of it.

    The rules are applied to ``tested``, which is the same tree with some parts held fixed.
    """
    tested = stated if tested is None else tested
    for part, tested_part in zip(stated.args, tested.args):
        if not tested_part.is_dcp():
            return culprit(part, tested_part)
    return stated


def advice(node: Node) -> str:
    """A sentence that gives the usual rewrite, with a space before it; or nothing."""
    for part in walk(node):
        inner = part.args[0] if isinstance(part, cp.log) else None
        if isinstance(inner, AddExpression) and any(isinstance(x, cp.exp) for x in inner.args):
            return " Write log(1 + exp(z)) as cp.logistic(z), and a longer sum with cp.log_sum_exp."
        if isinstance(part, MulExpression):
            for logarithm, other in (part.args, part.args[::-1]):
                if isinstance(logarithm, cp.log) and variable_ids(other) & variable_ids(logarithm):
                    return " Write W @ log(W) as -cp.sum(cp.entr(W))."
        is_product = isinstance(part, cp.multiply) and all(map(variable_ids, part.args))
        if is_product and any(isinstance(x, Power) and x.p.value == 0.5 for x in part.args):
            return " Write sum_squares(multiply(sqrt(W), r)) as W @ cp.square(r)."
    return ""


def coupling(constraint: Node) -> ValueError:
    """The error for a constraint on both blocks."""
    bounds_variable = any(isinstance(x, cp.Variable) for x in constraint.args[1:])
    rewrite = " In place of an epigraph's variable, write its term, or cp.maximum of its terms."
    return ValueError(
        f"The constraint {quote(constraint)} couples the weights with the other variables: "
        "those that the weights multiply, those with a structure such as symmetric=True, "
        "and any that constraints tie to those. Unless the whole problem is convex, each "
        "constraint must be on W alone or on the others alone."
        + (rewrite if bounds_variable else "")
    )
