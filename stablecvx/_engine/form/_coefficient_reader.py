"""Read the block of variables other than the weights: its loss, its two balls, and the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cvxpy as cp

from ..autodiff import add_up, quote, summands
from ..boundary import Node, variable_ids
from ..losses import Ball, Loss
from ..moments import Passes
from ..terms import WeightSpace
from ._coefficients import Coefficients
from ._norms import Norm, Pieces, as_norm, is_scalar_bound, left_side
from ._outside import advice, culprit
from ._scales import Scales


class CoefficientReader:
    """Keeps the last loss, which a fit reads again each time that a bound is chosen."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._losses: dict[object, tuple[Loss, bool]] = {}

    def read(
        self,
        space: WeightSpace,
        scales: Scales,
        n_intercepts: int,
        pieces: Pieces,
        constraints: dict[str, Node],
        sign: float,
        box: tuple[Any, Any],
    ) -> Coefficients:
        """``pieces`` are the parts of the objective that involve the variables, times ``sign``."""
        variables = tuple(scales.variables[1:])
        beta = variables[-1] if len(variables) == n_intercepts + 1 else None
        balls: dict[float, Ball] = {1: Ball(), 2: Ball()}
        others, in_loss = {}, []
        for name, constraint in constraints.items():
            left, bound = left_side(constraint) if is_scalar_bound(constraint) else ([], 0.0)
            norm = as_norm(left)
            if norm is None or not _is_ball(norm, beta) or bound < 0 or balls[norm.order].bounded:
                others[name] = constraint
            else:
                balls[norm.order] = _ball(name, norm, bound)
        for factor, node in pieces:
            norm = as_norm(summands(node, factor))
            if norm is not None and _is_ball(norm, beta) and norm.rooted == (norm.order == 1):
                ball = balls[norm.order]
                penalty = ball.penalty + norm.factor ** (norm.order / 2)
                balls[norm.order] = replace(ball, penalty=penalty)
            elif factor:
                in_loss.append((factor, node))
        key = (*((factor, id(node)) for factor, node in in_loss), *(x.id for x in variables))
        if key not in self._losses:
            loss = Loss(add_up(in_loss), space, variables, n_intercepts, self._passes, box)
            self._losses = {key: (loss, bool(variables) and _checked(loss, sign).is_nonneg())}
        loss, nonnegative = self._losses[key]
        return Coefficients(
            variables,
            n_intercepts,
            loss,
            nonnegative,
            scales,
            balls[1],
            balls[2],
            constraints,
            others,
        )


def intercept_first(
    variables: list[cp.Variable], W: cp.Variable, pieces: Pieces, constraints: list[Node]
) -> tuple[list[cp.Variable], int]:
    """Those but W, starting with any scalar that nothing holds; and whether there is one."""
    penalised = [node for _, node in pieces if W.id not in variable_ids(node)]
    held = set().union(*map(variable_ids, [*constraints, *penalised]))
    intercept = [x for x in variables if not x.shape and x.id not in held][:1]
    rest = [x for x in variables if not any(x is other for other in (W, *intercept))]
    return intercept + rest, len(intercept)


def _checked(loss: Loss, sign: float) -> Node:
    """The loss with the weights fixed. It must be convex in each block."""
    blocks = ["the other variables", "the weights"]
    tested = in_theta = loss.with_weights_fixed()[0]
    if in_theta.is_convex() and loss.rows is None:
        tested, blocks = loss.with_theta_fixed()[0], blocks[::-1]
    if tested.is_convex():
        return in_theta
    part = culprit(loss.expression, tested)
    raise ValueError(
        f"In the objective, {quote(part)} is not {'convex' if sign > 0 else 'concave'} in "
        f"{blocks[0]} by the DCP rules, even with {blocks[1]} fixed.{advice(part)}"
        + " A maximisation needs a concave objective."
        * (sign < 0)
    )


def _is_ball(norm: Norm, beta: cp.Variable | None) -> bool:
    return norm.vector is beta and (norm.order == 2 or (norm.order == 1 and norm.rooted))


def _ball(name: str, norm: Norm, bound: float) -> Ball:
    if norm.order == 1 or not norm.rooted:
        rate = norm.factor ** (-norm.order / 2)
        return Ball(name, bound * rate, rate=rate)
    return Ball(name, bound**2 / norm.factor, rate=2 * bound / norm.factor)
