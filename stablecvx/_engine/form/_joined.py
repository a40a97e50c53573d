"""Variables that are tied only to the weights join their block, as further entries of one vector.

The u of ``abs(W - 1) <= u`` must move with the weights, or neither could move. So the engine is
given the same problem in one non-negative vector, which holds the weights and then these *extras*.
An extra that may have either sign is the difference of two entries. This is a change of variables,
so the constraints keep their values and their dual values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array
from ..autodiff import flatten, frozen, swap, unflatten, walk
from ..boundary import DivExpression, Equality, Inequality, MulExpression, Node, variable_ids
from ..terms import Extras
from ._outside import check_problem, check_variables
from ._reader import Reader
from ._sizes import Sizes, structure_of


class Joined:
    """The ``problem`` and the ``reader`` for the engine. With no extras, that is the given one."""

    def __init__(self, problem: cp.Problem, W: cp.Variable) -> None:
        check_problem(problem)
        self.given, self.W = problem, W
        self.problem, self.reader = problem, Reader(W)
        check_variables(W, problem.variables())
        #: For W and each extra, the matrix that gives its entries from the joined vector.
        self._maps: list[tuple[cp.Variable, Any]] = []
        constraints = [frozen(each) for each in problem.constraints]
        is_convex = all(root.is_dcp() for root in (frozen(problem.objective), *constraints))
        # A convex problem is solved as one, so its blocks do not matter.
        if not is_convex and (extras := _tied_to_weights(problem, W)):
            self._join(W, extras, constraints)

    def _join(self, W: cp.Variable, extras: list[cp.Variable], constraints: list[Node]) -> None:
        unit, variables = _unit_of(W, extras, constraints), [W, *extras]
        sizes = np.r_[np.full(W.size, unit), _sizes_of(variables, unit, constraints)]
        signs = np.repeat([1, *map(_sign_of, extras)], [x.size for x in variables])
        signed = np.flatnonzero(signs == 0)
        first = sparse.diags_array(np.where(signs < 0, -sizes, sizes), format="csc")
        matrix = sparse.hstack([first, -first[:, signed]], format="csr")
        rows = np.split(np.arange(matrix.shape[0]), np.cumsum([x.size for x in variables])[:-1])
        self._maps = [(x, matrix[own]) for x, own in zip(variables, rows)]

        joined = cp.Variable(matrix.shape[1], nonneg=True, name="joined")
        new = [unit * joined[: W.size]]
        new += [cp.reshape(own @ joined, x.shape, order="F") for x, own in self._maps[1:]]
        for stand_in, variable in zip(new, variables):
            stand_in.set_label(variable.name())  # so that messages quote the user's names

        def restated(constraint: Node) -> Node:
            return swap(constraint, variables, new).set_label(constraint.label)

        bounds = [
            each.set_label(f"{x.name()} domain{index}")
            for x in variables
            if x.attributes["bounds"] is not None
            for index, each in enumerate(x.domain)
        ]
        objective = swap(self.problem.objective, variables, new)
        self.problem = cp.Problem(objective, [*map(restated, self.problem.constraints + bounds)])
        self.reader = Reader(joined, unit=1.0, extras=Extras(joined.size - W.size, signed))

    def to_engine(self, values: Mapping[int, Any]) -> Mapping[int, Any]:
        """From values by the ids of the user's variables. A missing extra counts as 0."""
        if not self._maps or values.get(self.W.id) is None:
            return values
        joined = np.zeros(self.reader.W.size)
        for variable, matrix in self._maps:
            if (value := values.get(variable.id)) is not None:
                # Each row of the matrix has ± the entry's size in one place, or in two if it is
                # signed. Of those two places, the value goes to the one that it makes positive.
                sizes = abs(matrix).max(axis=1).toarray()
                entries = (flatten([value]) / sizes**2) @ matrix
                is_signed = matrix.nnz > variable.size
                joined += np.maximum(entries, 0) if is_signed else entries
        return {**values, self.reader.W.id: joined}

    def to_user(self, values: Mapping[int, Array]) -> dict[int, Array]:
        """The inverse of `to_engine`. Each array is a copy."""
        joined = values[self.reader.W.id]
        own = {x.id: unflatten(matrix @ joined, [x])[0] for x, matrix in self._maps}
        return {key: np.array(value) for key, value in values.items()} | own


def _tied_to_weights(problem: cp.Problem, W: cp.Variable) -> list[cp.Variable]:
    """The variables that constraints link to W, unless those also link them to a coefficient."""
    groups: list[frozenset[int]] = []  # of the variables that constraints link to one another
    for ids in (variable_ids(each) - {W.id} for each in problem.constraints):
        linked = [group for group in groups if group & ids]
        groups = [group for group in groups if not group & ids] + [ids.union(*linked)]
    beside_weights = [ids for ids in map(variable_ids, problem.constraints) if W.id in ids]
    # A product with the weights is not convex in both factors, so its variables cannot join them.
    products = [
        variable_ids(node)
        for root in (problem.objective, *problem.constraints)
        for node in walk(root)
        if isinstance(node, MulExpression | DivExpression) and all(map(variable_ids, node.args))
    ]
    apart = set().union(*(ids for ids in products if W.id in ids))
    # Nor can a symmetric or semidefinite matrix, since the joined entries are independent.
    apart |= {x.id for x in problem.variables() if structure_of(x)}
    tied = [group for group in groups if any(group & ids for ids in beside_weights)]
    joining = set().union(*(group for group in tied if not group & apart))
    return [x for x in problem.variables() if x.id in joining]


def _unit_of(W: cp.Variable, extras: list[cp.Variable], constraints: Sequence[Node]) -> float:
    """The mean of uniform weights, by the linear constraints that they meet with every extra at 0.

    The reader also checks here that the weights cannot be negative.
    """
    zeros, alone, tied = [cp.Constant(np.zeros(x.shape)) for x in extras], [], []
    for each in constraints:
        if variable_ids(each) == {W.id} and each.is_dcp():
            alone.append(each)
        elif W.id in variable_ids(each) and isinstance(each, Equality) and each.is_dcp():
            # Summed, an equation such as `W == 1 + X @ theta` gives the weights' total.
            tied.append(cp.sum(swap(each.expr, extras, zeros)) == 0)
        if isinstance(each, Equality | Inequality) and _keeps_above_zero(each, W):
            tied.append(W >= 0)
    held = alone + tied  # the first constraint on the total sets the unit
    return Reader(W).read_problem(cp.Problem(cp.Minimize(cp.sum(W)), held)).space.unit


def _keeps_above_zero(constraint: Node, W: cp.Variable) -> bool:
    """Whether it sets W at or above something that is never negative, as ``W == A @ z`` may."""
    lower, upper = constraint.args
    if isinstance(constraint, Equality) and lower is W:
        lower, upper = upper, lower
    return upper is W and lower.is_nonneg()


def _sizes_of(variables: list[cp.Variable], unit: float, constraints: Sequence[Node]) -> Array:
    """Each extra's typical size, by the constraints that tie it to the weights if any do."""
    W, ids = variables[0], {x.id for x in variables}
    own = [each for each in constraints if variable_ids(each) <= ids]
    own.sort(key=lambda each: W.id not in variable_ids(each))
    sizes = Sizes(
        variables, uniform=lambda: np.full(W.size, unit), objective=cp.Constant(0), constraints=own
    )
    return sizes.of_unknowns


def _sign_of(variable: cp.Variable) -> int:
    """0 if it may have either."""
    return 1 if variable.is_nonneg() else -1 if variable.is_nonpos() else 0
