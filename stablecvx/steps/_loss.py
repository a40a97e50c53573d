"""The part of the objective that involves variables other than the weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.elementwise.elementwise import Elementwise

from ..common import Array
from ._linear_map import LinearMap
from ._model import Model, triangular_factor
from ._rules import is_matrix_product
from ._tape import Tape
from ._terms import ConvexTerm, LinearTerm, Term, is_smooth
from ._trees import Node, fix, flatten, largest, summands, swap, unflatten, variable_ids, walk

#: The step of a finite difference, relative to the argument's size; about the square root of eps.
_DIFFERENCE = 1e-7
#: A variable with one of these attributes has fewer unknowns than entries.
_STRUCTURES = ("symmetric", "diag", "PSD", "NSD", "sparsity")
_BLOCK_ENTRIES = 2**17  # a block of rows and its temporaries stay in cache


class Loss(ABC):
    """A function of W and of θ, which is all the other variables in one vector."""

    smooth: bool  # whether `model` is available
    quadratic: bool  # whether that model is exact

    @abstractmethod
    def at(self, theta: Array) -> Term:
        """The loss as a function of W."""

    @abstractmethod
    def model(self, W: Array, theta: Array) -> Model: ...

    @property
    @abstractmethod
    def stated(self) -> DerivedLoss:
        """The loss that is computed from the program's expression; itself, unless it is a twin."""


class DerivedLoss(Loss):
    """The first ``free`` entries of θ are intercepts: scalars that nothing constrains."""

    def __init__(
        self, expression: Node, W: cp.Variable, variables: Sequence[cp.Variable], free: int
    ) -> None:
        self.expression, self.W, self.variables, self.free = expression, W, variables, free
        pieces = [(factor, _row_losses(node, W)) for factor, node in summands(expression)]
        #: If the loss is a plain weighted sum, the expressions that W multiplies, with factors.
        self.rows = pieces if all(rows is not None for _, rows in pieces) else None

    @property
    def stated(self) -> DerivedLoss:
        return self

    def with_weights_fixed(self) -> tuple[Node, list[tuple[cp.Parameter, Tape]]]:
        """The expression in θ alone, and each parameter with the tape that gives it from W."""
        weights = cp.Variable(self.W.size, nonneg=True)  # W's own sign may be a constraint
        expression, fixed = fix(swap(self.expression, [self.W], [weights]), [weights], "weights")
        return expression, [(parameter, Tape(node, [weights])) for parameter, node in fixed]

    def with_theta_fixed(self) -> tuple[Node, list[tuple[cp.Parameter, Tape]]]:
        """The expression in W alone, and each parameter with the tape that gives it from θ."""
        expression, fixed = fix(self.expression, self.variables, "fixed")
        return expression, [(parameter, Tape(node, self.variables)) for parameter, node in fixed]

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.expression, [self.W, *self.variables])

    @cached_property
    def linear(self) -> bool:
        """Whether the loss is affine in W, as a weighted sum of row losses is."""
        tape = self._tape
        depends = [at == 0 for at in range(len(tape.nodes))]
        for at in tape.operations:
            inside = [which for which, position in tape.varying(at) if depends[position]]
            depends[at] = bool(inside)
            bilinear = isinstance(tape.nodes[at], MulExpression) and len(inside) == 1
            if inside and not (bilinear or tape.is_linear(at)):
                return False
        return True

    def at(self, theta: Array) -> Term:
        fixed = unflatten(theta, self.variables)
        if self.rows is not None:
            parts = (factor * tape.value(fixed) for factor, tape in self._row_tapes)
            return LinearTerm(sum(parts, np.zeros(self.W.size)))
        if not self.linear:
            return ConvexTerm(self.expression, self._tape, fixed, smooth=self._smooth_in_weights)
        values = self._tape.forward([np.zeros(self.W.size), *fixed])
        return LinearTerm(self._tape.gradient(values)[0], values[self._tape.root].item())

    @cached_property
    def _row_tapes(self) -> list[tuple[float, Tape]]:
        return [(factor, Tape(rows, self.variables)) for factor, rows in self.rows or []]

    @cached_property
    def _smooth_in_weights(self) -> bool:
        return is_smooth(self.expression, [self.W])

    @cached_property
    def _curved(self) -> list[Node]:
        """The atoms that are not linear in θ."""

        def is_curved(node: Node) -> bool:
            on_theta = [self._on_theta(arg) for arg in node.args]
            if isinstance(node, MulExpression):
                return all(on_theta)
            return any(on_theta) and not node.is_atom_affine()

        return list(filter(is_curved, walk(self.expression, self._is_predictor)))

    def _on_theta(self, node: Node) -> bool:
        return bool(variable_ids(node) - {self.W.id})

    def _is_predictor(self, node: Node) -> bool:
        return self.W.id not in variable_ids(node) and self._on_theta(node) and node.is_affine()

    @cached_property
    def smooth(self) -> bool:  # type: ignore[override]
        """Each curved atom must act entry by entry on one affine *predictor* of θ."""
        if any(x.attributes[name] for x in self.variables for name in _STRUCTURES):
            return False
        return is_smooth(self.expression, self.variables) and all(
            isinstance(node, Elementwise | cp.quad_over_lin)
            and [self._is_predictor(arg) for arg in node.args if self._on_theta(arg)] == [True]
            for node in self._curved
        )

    @cached_property
    def quadratic(self) -> bool:  # type: ignore[override]
        return all(node.is_quadratic() for node in self._curved)

    @cached_property
    def _predictors(self) -> tuple[list[Tape], Tape]:
        predictors = largest(self.expression, self._is_predictor)
        inner = [Tape(predictor, self.variables) for predictor in predictors]
        return inner, Tape(self.expression, [self.W, *predictors])

    @cached_property
    def _jacobians(self) -> list[LinearMap]:
        return [LinearMap(tape) for tape in self._predictors[0]]

    def model(self, W: Array, theta: Array) -> Model:
        (inner, outer), fixed = self._predictors, unflatten(theta, self.variables)
        predictors = [tape.value(fixed) for tape in inner]

        def slopes() -> Array:
            return flatten(outer.gradient(outer.forward([W, *predictors]))[1:])

        # Each slope depends on its own entry alone, so one difference gives every curvature.
        first = slopes()
        predictors = [x + _DIFFERENCE * (np.abs(x) + (np.abs(x).mean() or 1.0)) for x in predictors]
        second = slopes() - first
        second /= flatten(x - tape.value(fixed) for x, tape in zip(predictors, inner))
        predictors.clear()
        root, gram = np.sqrt(np.maximum(np.nan_to_num(second), 0)), np.zeros((len(theta),) * 2)
        size, gradient = max(_BLOCK_ENTRIES // len(theta), 4 * len(theta)), np.zeros(len(theta))

        def parts() -> Iterator[tuple[slice, Array]]:
            """The predictors' Jacobian in θ, transposed, for some of their entries at a time."""
            offset = 0
            for jacobian in self._jacobians:
                for start in range(0, jacobian.size, size):
                    rows = slice(start, min(start + size, jacobian.size))
                    yield slice(offset + rows.start, offset + rows.stop), jacobian.block(rows)
                offset += jacobian.size

        def blocks() -> Iterator[Array]:
            return ((block * root[rows]).T[root[rows] > 0] for rows, block in parts())

        for rows, block in parts():
            gradient += block @ first[rows]
            block *= root[rows]
            gram += block @ block.T
        return Model.of(theta, triangular_factor(gram, blocks), gradient, self.free)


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
