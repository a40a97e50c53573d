"""The Hessian of a loss whose curved atoms act directly on its predictors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._common import Array, Matrix
from ..autodiff import along_axis, second_derivative
from ..boundary import Elementwise, Node, variable_ids
from ..moments import Passes
from ._expansion import HessianPart
from ._predictor import Predictor

#: With more coefficients than this, the maps from θ are quicker as sparse matrices.
_FEW_COEFFICIENTS = 100


class Hessian:
    """Each atom adds one weighted Gram matrix for each column of its predictor.

    A ``log_sum_exp`` adds one for each pair of columns (k, l) instead. With q the softmax of a row,
    its Hessian ``diag(q) − outer(q, q)`` is the sum of ``q[k] q[l] outer(d, d)``, d = e_k − e_l.
    """

    def __init__(
        self,
        atoms: Sequence[Node],
        variables: Sequence[cp.Variable],
        n_intercepts: int,
        passes: Passes,
    ) -> None:
        self._predictors, changes = {}, {}
        for atom in atoms:
            is_softmax = isinstance(atom, cp.log_sum_exp)
            node = atom.args[0].T if is_softmax and atom.axis == 0 else atom.args[0]
            self._predictors[id(atom)] = found = Predictor.of(node, variables, passes, is_softmax)
            differences = [first - second for first, second in combinations(found.maps, 2)]
            changes[id(atom)] = differences if is_softmax else found.maps
        levels = (change[0] for each in changes.values() for change in each)
        level = next((row for row in levels if n_intercepts and row[0]), None)
        size = sum(variable.size for variable in variables)
        #: The intercept takes up the features' means if it is replaced by ``θ[0] + means @ β``.
        self.means = (
            np.zeros(size - n_intercepts) if level is None else level[n_intercepts:] / level[0]
        )
        shear = np.concatenate([np.zeros(n_intercepts), self.means])
        self._changes = {
            key: [(_stored(x), _stored(x - np.outer(x[:, 0], shear))) for x in each]
            for key, each in changes.items()
        }

    @staticmethod
    def has_rule(atom: Node) -> bool:
        if isinstance(atom, cp.log_sum_exp):
            return atom.args[0].ndim == 2 and atom.axis in (0, 1)
        if isinstance(atom, cp.quad_over_lin):
            return not variable_ids(atom.args[1]) and atom.args[0].ndim <= 2
        return isinstance(atom, Elementwise) and len(atom.args) == 1 and atom.ndim <= 2

    def parts(
        self, atom: Node, argument: Array, cotangent: Array, damping: float, W: Array
    ) -> Iterator[HessianPart]:
        """``cotangent`` is the loss's gradient in the atom's value."""
        predictor, changes = self._predictors[id(atom)], self._changes[id(atom)]
        if isinstance(atom, cp.log_sum_exp):
            shares = softmax(argument if atom.axis == 0 else argument.T, axis=0)
            for (first, second), change in zip(combinations(shares, 2), changes):
                weights = np.maximum(cotangent.ravel(), 0) * first * second
                yield HessianPart(predictor.products, *change, weights, 1.0)
            return
        if isinstance(atom, cp.quad_over_lin):
            cotangent, second = along_axis(atom, cotangent), 2 / atom.args[1].value.item()
        else:
            second = second_derivative(atom, argument, damping)
        second = second * predictor.squares
        if cotangent is W and np.ndim(second) == 0:
            yield HessianPart(predictor.products, *changes[0], W, second, reused=True)
            return
        weights = np.fmax(cotangent * second, 0).reshape(-1, len(changes))
        for column, change in zip(weights.T, changes):
            yield HessianPart(predictor.products, *change, np.ascontiguousarray(column), 1.0)


def _stored(matrix: Array) -> Matrix:
    return sparse.csr_array(matrix) if matrix.shape[1] > _FEW_COEFFICIENTS else matrix
