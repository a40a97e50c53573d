"""The derivative of one CVXPY atom in one of its arguments.

Common atoms have a rule here, for speed. Any other atom is asked for its own gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.power import Power
from scipy import sparse
from scipy.special import expit

from ..common import Array, Matrix, dense_columns
from ._flags import Flags
from ._trees import Node, variable_ids

#: Atoms that only move or repeat entries.
REARRANGEMENTS = (
    index,
    special_index,
    cp.reshape,
    transpose,
    Promote,
    cp.broadcast_to,
    Hstack,
    Vstack,
)
_BLOCK_ENTRIES = 2**16  # a block of rows and its temporaries stay in cache


class CrossProduct:
    """Stands in for ``A @ multiply(column, B)``, with A and B constant and the column broadcast.

    Evaluated as written, that product needs two temporaries as large as B. ``Flags.T @ vector`` is
    taken to be one too, which spares a copy of the flags in floating point.
    """

    def __init__(self, node: Node, column: Node, A: Matrix, B: Matrix) -> None:
        self.shape, self.size, self.args = node.shape, node.size, [column]
        self.sparse = sparse.issparse(A) or sparse.issparse(B)
        #: The transpose of A, which has the same rows as B.
        self.T, self.B = (sparse.csr_array(x) if self.sparse else x for x in (A.T, B))
        rows = max(_BLOCK_ENTRIES // max(node.shape), 500)
        self.blocks = [slice(start, start + rows) for start in range(0, B.shape[0], rows)]

    @classmethod
    def match(cls, node: Node) -> CrossProduct | None:
        if not is_matrix_product(node):
            return None
        A, product = node.args
        if isinstance(A, transpose) and isinstance(A.args[0], Flags) and product.ndim == 1:
            return cls(node, product, constant_value(A), np.broadcast_to(1.0, (product.size, 1)))
        if not isinstance(product, cp.multiply):
            return None
        for spread, B in (product.args, product.args[::-1]):
            column = broadcast_source(spread)
            if column is None or column.shape != (B.shape[0], 1) or A.ndim != 2:
                continue
            if not (variable_ids(A) or variable_ids(B)):
                return cls(node, column, constant_value(A), constant_value(B))
        return None

    def numeric(self, values: Sequence[Array]) -> Any:
        if self.sparse:
            return self.T.T @ (sparse.diags_array(values[0].ravel()) @ self.B)
        column = values[0].reshape(-1, 1)
        return sum(self.T[rows].T @ (column[rows] * self.B[rows]) for rows in self.blocks)

    def pull_back(self, cotangent: Array) -> Array:
        gradient, cotangent = (
            np.empty(self.B.shape[0]),
            np.ascontiguousarray(cotangent).reshape(-1, self.B.shape[1]),
        )
        for rows in self.blocks:
            left, right = self.T[rows] @ cotangent, self.B[rows]
            if self.sparse:
                gradient[rows] = right.multiply(left).sum(axis=1)
            else:
                gradient[rows] = np.einsum("ij,ij->i", left, right)
        return gradient.reshape(self.args[0].shape)

    def jacobian(self) -> Any:
        A, columns = (
            sparse.csr_array(self.T.T, dtype=float),
            dense_columns(self.B, range(self.B.shape[1])),
        )
        return sparse.vstack([A @ sparse.diags_array(x) for x in columns], "csr").sorted_indices()


def constant_value(node: Node) -> Any:
    """The value of a subtree that has no variables. A sparse matrix or `Flags` stay as they are."""
    if isinstance(node, transpose) and node.ndim == 2 and node.axes is None:
        return constant_value(node.args[0]).T
    return node.flags if isinstance(node, Flags) else node.value


def is_matrix_product(node: Node) -> bool:
    return isinstance(node, MulExpression) and not isinstance(node, cp.multiply)


def broadcast_source(node: Node) -> Node | None:
    """What a node repeats. CVXPY broadcasts a column by multiplying it by a row of ones."""
    if isinstance(node, cp.broadcast_to):
        return node.args[0]
    if is_matrix_product(node) and isinstance(ones := node.args[1], cp.Constant):
        is_row = ones.ndim == 2 and ones.shape[0] == 1 and not sparse.issparse(ones.value)
        return node.args[0] if is_row and np.all(ones.value == 1) else None
    return None


def pull_back(node: Node, values: Sequence[Any], which: int, cotangent: Array) -> Array:
    """The gradient of ``sum(cotangent * node)`` in the argument at position ``which``."""
    shape = node.args[which].shape
    if isinstance(node, CrossProduct):
        return node.pull_back(cotangent)
    if (slopes := _slopes(node, values, which)) is not None:
        return _sum_to(cotangent if slopes is _ONE else cotangent * slopes, shape)
    if is_matrix_product(node) and max(arg.ndim for arg in node.args) <= 2:
        left, right = _as_matrices(node, values, which)
        cotangent = cotangent.reshape(left.shape[0], right.shape[1])
        return np.asarray(left.T @ cotangent if which else cotangent @ right.T).reshape(shape)
    if isinstance(node, Promote | cp.broadcast_to):
        return _sum_to(cotangent, shape)
    if isinstance(node, cp.reshape):
        return cotangent.reshape(shape, order=node.order)
    if isinstance(node, REARRANGEMENTS):
        sources = _sources(node, which)
        return np.bincount(sources, cotangent.ravel("F"), node.args[which].size + 1)[1:].reshape(
            shape, order="F"
        )
    if isinstance(node, Sum) and node.size == 1:
        return np.broadcast_to(cotangent.item(), shape)
    if isinstance(node, cp.quad_over_lin) and node.size == 1 and which == 0:
        return values[0] * (2 * cotangent.item() / values[1].item())
    return (jacobian(node, values, which).T @ cotangent.ravel("F")).reshape(shape, order="F")


def jacobian(node: Node, values: Sequence[Any], which: int) -> Any:
    """A sparse matrix, with a row for each entry of the node and a column for the argument's."""
    size = node.args[which].size
    if isinstance(node, CrossProduct):
        return node.jacobian()
    if size == node.size and (slopes := _slopes(node, values, which)) is not None:
        diagonal = np.broadcast_to(slopes, node.shape).ravel("F").astype(float)
        return sparse.csr_array((diagonal, np.arange(size), np.arange(size + 1)), (size, size))
    if is_matrix_product(node) and max(arg.ndim for arg in node.args) <= 2:
        return _product_jacobian(*_as_matrices(node, values, which), which)
    if isinstance(node, REARRANGEMENTS):
        sources = _sources(node, which)
        rows = np.flatnonzero(sources)
        return sparse.csr_array((np.ones(len(rows)), (rows, sources[rows] - 1)), (node.size, size))
    if isinstance(node, Sum) and node.size == 1:
        return sparse.csr_array(np.ones((1, size)))
    return _own_jacobian(node, values, which)


def _product_jacobian(left: Any, right: Any, which: int) -> Any:
    """I ⊗ left, or rightᵀ ⊗ I. With a dense factor, indexing is far faster than ``kron``."""
    (rows, inner), columns = left.shape, right.shape[1]
    if sparse.issparse(left if which else right):
        factors = (sparse.eye_array(columns), left) if which else (right.T, sparse.eye_array(rows))
        return sparse.kron(*factors, "csr")
    j, i, k = np.indices((columns, rows, inner)).reshape(3, -1)
    entries, at = (left[i, k], j * inner + k) if which else (right[k, j], k * rows + i)
    shape = rows * columns, inner * (columns if which else rows)
    matrix = sparse.csr_array((entries, at, np.arange(0, len(at) + 1, inner)), shape)
    matrix.eliminate_zeros()
    return matrix


_ONE = np.float64(1.0)


def _slopes(node: Node, values: Sequence[Any], which: int) -> Any:
    """The derivative of each entry, for an atom that works entry by entry and has a rule."""
    if isinstance(node, AddExpression):
        return _ONE
    if isinstance(node, NegExpression):
        return -_ONE
    if isinstance(node, cp.multiply):
        return values[1 - which]
    if isinstance(node, DivExpression):
        return -values[0] / values[1] ** 2 if which else 1 / values[1]
    if isinstance(node, Power):
        exponent = float(node.p.value)
        return exponent * values[0] ** (exponent - 1)
    if isinstance(node, cp.logistic):
        return expit(values[0])
    return None


def _own_jacobian(node: Node, values: Sequence[Any], which: int) -> Any:
    """From a copy of the atom on a fresh variable. It is NaN outside the atom's domain."""
    if node.is_atom_affine():  # its gradient needs no value for a variable argument
        values = [np.zeros(a.shape) if v is None else v for a, v in zip(node.args, values)]
    args = [cp.Constant(value) for value in values]
    args[which] = variable = cp.Variable(node.args[which].shape)
    gradient = None
    if np.isfinite(values[which]).all():
        variable.value = values[which]
        gradient = node.copy(args).grad[variable]
    if gradient is None:
        return sparse.eye_array(node.size, variable.size, format="csr") * np.nan
    if not sparse.issparse(gradient):
        gradient = np.reshape(gradient, (variable.size, node.size))
    return sparse.csr_array(gradient.T)


def _sources(node: Node, which: int) -> Array:
    """For each entry of a rearrangement, its position in the argument counted from 1, or 0."""
    marks = [np.zeros(arg.shape) for arg in node.args]
    marks[which] = np.arange(1.0, marks[which].size + 1).reshape(marks[which].shape, order="F")
    return np.ravel(node.numeric(marks), order="F").astype(np.intp)


def _as_matrices(node: Node, values: Sequence[Any], which: int) -> tuple[Any, Any]:
    """Both factors, with two dimensions each. Only the shape of factor ``which`` is kept."""
    blank = np.broadcast_to(0.0, node.args[which].shape)
    left, right = (values[0], blank) if which else (blank, values[1])
    return (
        left if left.ndim == 2 else left.reshape(1, left.size),
        right if right.ndim == 2 else right.reshape(right.size, 1),
    )


def _sum_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded[: array.ndim]) if length == 1)
    return array.sum(axis=axes).reshape(shape)
