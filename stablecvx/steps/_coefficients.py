"""Read the block of variables other than the weights: its loss, its two balls, and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cvxpy as cp

from ..autodiff import Node, add_up, quote, summands, variable_ids
from ..losses import Ball, Loss
from ..moments import Passes
from ..terms import Counts
from ._norms import Norm, Pieces, as_norm, is_scalar_bound, left_side
from ._split import Coefficients


class CoefficientReader:
    """Keeps the last loss, which a fit reads again each time that a bound is chosen."""

    def __init__(self, W: cp.Variable, counts: Counts, passes: Passes) -> None:
        self.W, self._counts, self._passes = W, counts, passes
        self._losses: dict[object, tuple[Loss, bool]] = {}

    def read(
        self,
        variables: list[cp.Variable],
        pieces: Pieces,
        constraints: dict[str, Node],
        sign: float,
        unit: float,
    ) -> Coefficients:
        """``pieces`` are the parts of the objective that involve the variables, times ``sign``."""
        penalised = [node for _, node in pieces if self.W.id not in variable_ids(node)]
        held = set().union(*map(variable_ids, [*constraints.values(), *penalised]))
        intercept = [x for x in variables if not x.shape and x.id not in held][:1]
        rest = [x for x in variables if not any(x is free for free in intercept)]
        beta = rest[0] if len(rest) == 1 else None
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
        ordered = (*intercept, *rest)
        loss, nonnegative = self._loss(in_loss, ordered, len(intercept), sign)
        held_by = balls[1], balls[2], constraints, others
        free = len(intercept)
        return Coefficients(ordered, free, loss, nonnegative, unit, self._counts, *held_by)

    def _loss(
        self, pieces: Pieces, variables: Sequence[cp.Variable], free: int, sign: float
    ) -> tuple[Loss, bool]:
        """The loss, and whether it is never negative."""
        key = (*((factor, id(node)) for factor, node in pieces), *(x.id for x in variables))
        if key not in self._losses:
            loss = Loss(add_up(pieces), self.W, variables, free, self._passes)
            in_theta = loss.with_weights_fixed()[0]
            if not in_theta.is_convex() or not (
                loss.rows is not None or loss.with_theta_fixed()[0].is_convex()
            ):
                block = "the weights" if in_theta.is_convex() else "the other variables"
                fixed = "the other variables" if in_theta.is_convex() else "the weights"
                stated = add_up([(sign * factor, node) for factor, node in pieces])
                raise ValueError(
                    f"The objective {quote(stated)} is not {'convex' if sign > 0 else 'concave'} "
                    f"in {block} by the DCP rules, even with {fixed} fixed."
                    + " A maximisation needs a concave objective."
                    * (sign < 0)
                )
            self._losses = {key: (loss, in_theta.is_nonneg())}
        return self._losses[key]


def _is_ball(norm: Norm, beta: cp.Variable | None) -> bool:
    return norm.vector is beta and (norm.order == 2 or (norm.order == 1 and norm.rooted))


def _ball(name: str, norm: Norm, bound: float) -> Ball:
    if norm.order == 1 or not norm.rooted:
        rate = norm.factor ** (-norm.order / 2)
        return Ball(name, bound * rate, rate=rate)
    return Ball(name, bound**2 / norm.factor, rate=2 * bound / norm.factor)
