"""The Jacobian of a predictor, such as ``y − (X @ beta + intercept)``, without a copy of X."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array, Matrix, check_memory, dense
from ..autodiff import affine_matrix, broadcast_source, constant_value, is_matrix_product, summands
from ..boundary import Node, variable_ids
from ..moments import Passes, Products

_BYTES_PER_ENTRY = 50  # of a Jacobian that has to be formed, with the copies that are made of it


@dataclass(frozen=True)
class Predictor:
    """An affine function of θ, with a row for each row of the data and one or more columns.

    With f the standardised features of row i, the gradient of entry (i, k) is a multiple of
    ``(1, *f) @ maps[k]``. The square of that multiple is ``squares``, a number or an array.
    Features that are constant are left out of f.
    """

    products: Products
    maps: list[Array]
    squares: Any

    @classmethod
    def of(
        cls, node: Node, variables: Sequence[cp.Variable], passes: Passes, plain: bool = False
    ) -> Predictor:
        """If ``plain``, the multiples are all 1."""
        found = _on_data(node, variables, plain)
        X, maps, scale = found or _on_jacobian(node, variables)
        products = passes.over(X)
        design, squares = products.f, np.square(scale)
        standardised = [
            np.vstack([level + design.mean @ slopes, (design.scale * slopes.T).T[design.varies]])
            for level, slopes in maps
        ]
        return cls(products, standardised, squares.max() if np.ptp(squares) == 0 else squares)


#: X; for each column, the Jacobians of its intercept and of its coefficients; and a multiple.
_Reading = tuple[Matrix, list[tuple[Array, Array]], Any]


def _on_data(node: Node, variables: Sequence[cp.Variable], plain: bool) -> _Reading | None:
    """For ``scale * (X @ coefficients + intercepts) + constant``, with one or more matrices X."""
    if node.ndim not in (1, 2):
        return None
    scale: Any = 1.0
    pieces = _varying(node)
    while len(pieces) == 1 and isinstance(pieces[0][1], cp.multiply) and not plain:
        numbers, inner = sorted(pieces[0][1].args, key=lambda x: bool(variable_ids(x)))
        scale, pieces = scale * pieces[0][0] * dense(numbers.value), _varying(inner)
    columns = node.size // node.shape[0]
    level = np.zeros((columns, sum(variable.size for variable in variables)))
    matrices, slopes = [], []
    for factor, piece in pieces:
        source = broadcast_source(piece)
        source = piece if source is None else source
        if source.size == 1 or (node.ndim == 2 and source.shape in [(columns,), (1, columns)]):
            level += factor * _jacobian(source, variables)
        elif _is_data_times_coefficients(piece) and piece.shape == node.shape:
            matrices.append(constant_value(piece.args[0]))
            slopes.append(np.split(factor * _jacobian(piece.args[1], variables), columns))
        else:
            return None
    if not matrices:
        return None
    stack = sparse.hstack if all(map(sparse.issparse, matrices)) else _dense_hstack
    X = matrices[0] if len(matrices) == 1 else stack(matrices)
    return X, [(level[k], np.vstack([each[k] for each in slopes])) for k in range(columns)], scale


def _on_jacobian(node: Node, variables: Sequence[cp.Variable]) -> _Reading:
    """For any affine expression. Its whole Jacobian serves as the data."""
    size = sum(variable.size for variable in variables)
    subject = f"The loss has {node.size:,} terms in {size:,} coefficients"
    check_memory(_BYTES_PER_ENTRY * node.size * size, subject, "Write its predictor as X @ beta.")
    columns = node.size // node.shape[0] if node.ndim else 1
    X = np.hstack(np.split(_jacobian(node, variables), columns))
    used = np.flatnonzero(X.any(axis=0)) if X.any() else np.zeros(1, dtype=int)
    owner, place = np.divmod(used, size)
    maps = [(owner == k)[:, None] * np.eye(size)[place] for k in range(columns)]
    return X[:, used], [(np.zeros(size), each) for each in maps], 1.0


def _varying(node: Node) -> list[tuple[float, Node]]:
    return [piece for piece in summands(node) if variable_ids(piece[1])]


def _is_data_times_coefficients(node: Node) -> bool:
    return is_matrix_product(node) and node.args[0].ndim == 2 and not variable_ids(node.args[0])


def _dense_hstack(matrices: Sequence[Matrix]) -> Array:
    return np.hstack([dense(matrix) for matrix in matrices])


def _jacobian(node: Node, variables: Sequence[cp.Variable]) -> Array:
    if isinstance(node, cp.Variable):
        blocks = [np.eye(node.size, x.size) * (x.id == node.id) for x in variables]
        return np.hstack(blocks)
    return affine_matrix(node, *variables).toarray()
