"""The part of the objective that involves variables other than the weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import EPS, SUM_ERROR, Array, fits_in_memory
from ..autodiff import (
    Tape,
    Values,
    add_up,
    affine_map,
    first_kink,
    fix,
    flatten,
    is_matrix_product,
    is_square,
    largest,
    second_derivative,
    summands,
    swap,
    unflatten,
    walk,
)
from ..boundary import MulExpression, Node, Sum, domain_of, variable_ids
from ..moments import Passes
from ..terms import ConvexTerm, LinearTerm, Term, WeightSpace
from ._expansion import Expansion, HessianPart
from ._hessian import Hessian

#: A variable with one of these attributes has fewer unknowns than entries.
STRUCTURES = ("symmetric", "diag", "PSD", "NSD", "sparsity")
_BYTES_PER_ENTRY = 100  # of the Hessian, with its factors and their copies


class Loss:
    """A function of W and of θ, which is all the other variables in one vector.

    θ starts with any *intercept*, which is a scalar that nothing constrains. The expression is cut
    in two: its *predictors*, which are affine in θ, and an outer function of those. The weights
    are within the ``box``.
    """

    def __init__(
        self,
        expression: Node,
        space: WeightSpace,
        variables: Sequence[cp.Variable],
        n_intercepts: int,
        passes: Passes,
        box: tuple[Any, Any],
    ) -> None:
        self.space, self._box, W = space, box, space.W
        self.expression = expression
        self.W = W
        self.variables = variables
        self.n_intercepts = n_intercepts
        pieces = [(factor, _row_losses(node, W)) for factor, node in summands(expression)]
        #: If the loss is a plain weighted sum, the expression that W multiplies.
        self.rows = add_up(pieces) if all(rows is not None for _, rows in pieces) else None
        root = expression if self.rows is None else self.rows
        predictors = largest(root, self._is_predictor)
        self._inner = [Tape(predictor, variables) for predictor in predictors]
        self._outer, self._passes = Tape(root, [W, *predictors]), passes
        self._last: tuple[Array | None, Values] = None, []

    def with_weights_fixed(self) -> tuple[Node, list[tuple[cp.Parameter, Tape]]]:
        """The expression in θ alone, and each parameter with the tape that gives it from W."""
        weights = cp.Variable(self.W.size, nonneg=True)  # W's own sign may be a constraint

        def nonneg(node: Node) -> bool:
            """Whether an affine function is not negative within the box, as ``1 - W`` may be."""
            if not node.is_affine():
                return False
            matrix, offset = affine_map(node, weights)
            entries = sparse.coo_array(self.space.slopes_from_user(matrix))
            lower, upper = (np.broadcast_to(side, weights.size) for side in self._box)
            worst = np.where(entries.data > 0, lower[entries.col], upper[entries.col])
            least = np.bincount(entries.row, entries.data * worst, len(offset)) + offset
            return bool(np.all(least >= -SUM_ERROR * np.abs(offset)))

        in_weights = swap(self.expression, [self.W], [weights])
        expression, fixed = fix(in_weights, [weights], "weights", nonneg)
        return expression, [(parameter, Tape(node, [weights])) for parameter, node in fixed]

    def with_theta_fixed(self) -> tuple[Node, list[tuple[cp.Parameter, Tape]]]:
        """The expression in W alone, and each parameter with the tape that gives it from θ."""
        expression, fixed = fix(self.expression, self.variables, "fixed")
        return expression, [(parameter, Tape(node, self.variables)) for parameter, node in fixed]

    def _on_theta(self, node: Node) -> bool:
        return bool(variable_ids(node) - {self.W.id})

    def _is_predictor(self, node: Node) -> bool:
        return self.W.id not in variable_ids(node) and self._on_theta(node) and node.is_affine()

    @cached_property
    def _curved(self) -> list[Node]:
        """The atoms that are not linear in θ."""

        def is_curved(node: Node) -> bool:
            on_theta = [self._on_theta(arg) for arg in node.args]
            if isinstance(node, MulExpression):
                return all(on_theta)
            return any(on_theta) and not node.is_atom_affine()

        return list(filter(is_curved, walk(self.expression, self._is_predictor)))

    @cached_property
    def linear(self) -> bool:
        """Whether the loss is affine in W, as a weighted sum of row losses is."""
        return self.rows is not None or self.with_theta_fixed()[0].is_affine()

    @cached_property
    def kink(self) -> Node | None:
        """An atom of θ that has no continuous derivative."""
        return first_kink(self.expression, self.variables)

    @cached_property
    def kink_in_both(self) -> bool:
        """Whether an atom that has no continuous derivative involves both W and θ."""
        atoms = filter(self._on_theta, walk(self.expression))
        return any(first_kink(atom, [self.W]) is atom for atom in atoms)

    @cached_property
    def smooth(self) -> bool:
        """Whether `expand` is available."""
        structured = any(x.attributes[name] for x in self.variables for name in STRUCTURES)
        size = sum(variable.size for variable in self.variables)
        return self.kink is None and not structured and fits_in_memory(_BYTES_PER_ENTRY * size**2)

    @cached_property
    def quadratic(self) -> bool:
        """Whether that expansion is exact."""
        return all(map(is_square, self._curved)) and self.hessian is not None

    @cached_property
    def flat(self) -> Node | None:
        """A predictor with an unknown that no curved atom holds. Newton's method cannot take it."""
        held = {id(x) for node in self._curved for x in largest(node, self._is_predictor)}
        predictors = self._outer.inputs[1:]
        if all(id(x) in held for x in predictors):
            return None
        random = np.random.default_rng(0)
        used = [
            flatten(tape.gradient(tape.constants, random.random(x.shape))) != 0
            for x, tape in zip(predictors, self._inner)
        ]
        curved = np.any([mask & (id(x) in held) for x, mask in zip(predictors, used)], axis=0)
        return next((x for x, mask in zip(predictors, used) if np.any(mask & ~curved)), None)

    @cached_property
    def restricted(self) -> Node | None:
        """An atom of θ that is not defined everywhere, as a logarithm is not."""
        return next((node for node in self._curved if domain_of(node)), None)

    def _predictors(self, theta: Array) -> Values:
        if self._last[0] is not theta:
            self._last, fixed = (None, []), unflatten(theta, self.variables)  # frees the last first
            self._last = theta, [tape.value(fixed) for tape in self._inner]
        return self._last[1]

    def at(self, theta: Array) -> Term:
        """The loss as a function of w."""
        if self.rows is not None:
            losses = self._outer.value([None, *self._predictors(theta)])
            return LinearTerm(self.space.slopes_from_user(losses))
        if self.linear:
            values = self._outer.forward([np.zeros(self.W.size), *self._predictors(theta)])
            losses = self.space.slopes_from_user(self._outer.gradient(values)[0])
            return LinearTerm(losses, values[self._outer.root].item())
        fixed, smooth = unflatten(theta, self.variables), self._smooth_in_weights
        return ConvexTerm(self.expression, self._tape, self.space, fixed, smooth=smooth)

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.expression, [self.W, *self.variables])

    @cached_property
    def _smooth_in_weights(self) -> bool:
        return first_kink(self.expression, [self.W]) is None

    @cached_property
    def hessian(self) -> Hessian | None:
        """None unless each curved atom acts directly on a predictor, and has a rule."""
        direct = all(self._is_predictor(node.args[0]) for node in self._curved)
        if not (direct and all(map(Hessian.has_rule, self._curved))):
            return None
        return Hessian(self._curved, self.variables, self.n_intercepts, self._passes)

    def _backward(self, W: Array, theta: Array) -> tuple[Values, Values, Array]:
        """The outer tape's values and cotangents, and the gradient in θ."""
        outer = self._outer
        values = outer.forward([W, *self._predictors(theta)], root=False)
        curved = [outer.position(node) for node in self._curved]
        cotangents = outer.backward(values, 1.0 if self.rows is None else W, keep=curved)
        gradient = np.zeros(len(theta))
        for at, tape in enumerate(self._inner, start=1):
            gradient += flatten(tape.gradient(tape.constants, cotangents[at]))
            cotangents[at] = None
        return values, cotangents, gradient

    def expand(
        self, w: Array, theta: Array, moves: Callable[[], tuple[Array, float]], damping: float = 0.0
    ) -> Expansion:
        """The gradient and the Hessian in θ. ``damping`` adds curvature where a loss is flat.

        If there is no rule for the Hessian, it is differenced along a fraction of some ``moves``.
        """
        W = self.space.to_user(w)
        values, cotangents, gradient = self._backward(W, theta)
        if (hessian := self.hessian) is None:
            root = self._differenced(W, theta, *moves(), damping)
            return Expansion(theta, self.n_intercepts, gradient, root=root)
        parts: list[HessianPart] = []
        for node in self._curved:
            at = self._outer.position(node)
            argument = values[self._outer.arguments[at][0]]
            parts += hessian.parts(node, argument, cotangents[at], damping, W)
        return Expansion(theta, self.n_intercepts, gradient, parts, hessian.means)

    def _differenced(
        self, W: Array, theta: Array, moves: Array, fraction: float, damping: float
    ) -> Array:
        """A square root of the Hessian, from finite differences of the gradient."""
        outer, (values, cotangents, gradient) = self._outer, self._backward(W, theta)
        hubers = [x for x in self._curved if damping and isinstance(x, cp.HuberAtom)]
        arguments = [outer.arguments[outer.position(x)][0] for x in hubers]
        changes, slopes = [], []
        for move in moves:
            moved, _, found = self._backward(W, theta + fraction * move)
            changes.append(moves @ (found - gradient) / fraction)
            slopes.append(flatten((moved[at] - values[at]) / fraction for at in arguments))
        added = flatten(
            cotangents[outer.position(x)]
            * (second_derivative(x, values[at], damping) - second_derivative(x, values[at]))
            for x, at in zip(hubers, arguments)
        )
        hessian = np.nan_to_num(np.array(changes) + (slopes * added) @ np.transpose(slopes))
        scale = np.sqrt(np.maximum(hessian.diagonal(), 0)) + EPS * (hessian.diagonal() <= 0)
        sizes, vectors = np.linalg.eigh((hessian + hessian.T) / 2 / np.outer(scale, scale))
        kept = sizes > fraction * sizes[-1]
        return np.linalg.solve(moves, scale[:, None] * vectors[:, kept] * np.sqrt(sizes[kept])).T


def _row_losses(node: Node, W: cp.Variable) -> Node | None:
    """L, if the node is ``W @ L`` or ``sum(multiply(W, L))`` and L does not involve W."""
    if isinstance(node, Sum) and isinstance(node.args[0], cp.multiply):
        node = node.args[0]
    elif not is_matrix_product(node):
        return None
    for weights, rows in (node.args, node.args[::-1]):
        if weights is W and rows.shape == W.shape and W.id not in variable_ids(rows):
            return rows
    return None
