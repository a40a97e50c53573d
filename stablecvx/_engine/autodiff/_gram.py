"""Weighted Gram products, ``Aᵀ diag(v) B``, in the many ways that they are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import BLOCK_ENTRIES, Array, Matrix, dense_columns
from ..boundary import Node, Sum, diag_vec, transpose, variable_ids
from ._rules import broadcast_source, constant_value, is_matrix_product
from ._trees import summands


@dataclass(frozen=True)
class _Weighted:
    """``factor * vector[i] * rows[i]``, with i along ``axis``. ``rows`` is None for ones."""

    vector: Node
    rows: Matrix | None
    axis: int
    factor: float = 1.0


class GramProduct:
    """Stands in for a node that is ``factor * left.T @ diag(vector) @ right``.

    The matrices are constant, and have a row for each entry of the vector. None stands for a column
    of ones. As written, such a product needs temporaries as large as the data, or with ``diag`` far
    larger. Here it is summed over blocks of rows.
    """

    def __init__(
        self, node: Node, vector: Node, left: Matrix | None, right: Matrix | None, factor: float
    ) -> None:
        self.shape, self.size, self.args = node.shape, node.size, [vector]
        self.left, self.right, self.factor = left, right, factor
        self._sparse = sparse.issparse(left) or sparse.issparse(right)

    @cached_property
    def _sides(self) -> list[Matrix]:
        ones = np.broadcast_to(1.0, (self.args[0].size, 1))
        sides = [ones if side is None else side for side in (self.left, self.right)]
        return [sparse.csr_array(side) for side in sides] if self._sparse else sides

    @cached_property
    def _blocks(self) -> list[slice]:
        size = max(BLOCK_ENTRIES // max(side.shape[1] for side in self._sides), 500)
        return [slice(start, start + size) for start in range(0, self.args[0].size, size)]

    @classmethod
    def match(cls, node: Node) -> GramProduct | None:
        """The product that a node is, if it is one."""
        if isinstance(node, Sum) and (inner := _weighted(node.args[0])):
            if node.args[0].ndim == 1 or node.axis == inner.axis:
                return cls(node, inner.vector, None, inner.rows, inner.factor)
        elif is_matrix_product(node) and all(x.ndim in (1, 2) for x in node.args):
            first, second = node.args
            if not variable_ids(first) and (inner := _weighted(second)) and inner.axis == 0:
                return cls(node, inner.vector, _rows_of(first, -1), inner.rows, inner.factor)
            inner = None if variable_ids(second) else _weighted(first)
            if inner and inner.axis == first.ndim - 1:
                return cls(node, inner.vector, inner.rows, _rows_of(second, 0), inner.factor)
        return None

    @classmethod
    def quicker_than(cls, node: Node) -> GramProduct | None:
        """`match`, except for a plain product of a matrix of numbers and a vector."""
        if (found := cls.match(node)) is None:
            return None
        sides = [side for side in (found.left, found.right) if side is not None]
        plain = any(arg is found.args[0] for arg in node.args)
        return None if plain and all(side.dtype != bool for side in sides) else found

    def numeric(self, values: Sequence[Array]) -> Any:
        (A, B), column = self._sides, values[0].reshape(-1, 1)
        if self._sparse:
            product = (A.T @ (sparse.diags_array(column.ravel()) @ B)).toarray()
        else:
            product = sum(A[rows].T @ (column[rows] * B[rows]) for rows in self._blocks)
        return self.factor * product

    def pull_back(self, values: Sequence[Array], which: int, cotangent: Array) -> Array:
        A, B = self._sides
        gradient = np.empty(B.shape[0])
        cotangent = self.factor * np.ascontiguousarray(cotangent).reshape(-1, B.shape[1])
        if not self._sparse and np.count_nonzero(cotangent) == 1:  # one entry's own gradient
            (j,), (k,) = np.nonzero(cotangent)
            return (cotangent[j, k] * A[:, j] * B[:, k]).reshape(self.args[0].shape)
        for rows in self._blocks:
            left, right = A[rows] @ cotangent, B[rows]
            if self._sparse:
                gradient[rows] = right.multiply(left).sum(axis=1)
            else:
                gradient[rows] = np.einsum("ij,ij->i", left, right)
        return gradient.reshape(self.args[0].shape)

    def jacobian(self, values: Sequence[Array], which: int) -> Any:
        A, B = self._sides
        left = self.factor * sparse.csr_array(A.T, dtype=float)
        columns = dense_columns(B, range(B.shape[1]))
        blocks = [left @ sparse.diags_array(column.astype(float)) for column in columns]
        return sparse.vstack(blocks, "csr").sorted_indices()


def _rows_of(constant: Node, axis: int) -> Matrix:
    """A constant's value, as a matrix whose rows lie along the given axis of it."""
    value = constant_value(constant)
    if constant.ndim == 1:
        return value[:, None]
    return value if axis == 0 else value.T


def _weighted(node: Node) -> _Weighted | None:
    """The vector that scales a node's rows or columns, if the node is constant but for that."""
    if node.ndim not in (1, 2):
        return None
    if len(pieces := summands(node)) == 1 and pieces[0][1] is not node:
        inner = _weighted(pieces[0][1]) if pieces[0][1].shape == node.shape else None
        return inner and replace(inner, factor=inner.factor * pieces[0][0])
    if is_matrix_product(node):
        for axis, (diagonal, constant) in enumerate((node.args, node.args[::-1])):
            if isinstance(diagonal, diag_vec) and not (diagonal.k or variable_ids(constant)):
                return _Weighted(diagonal.args[0], _rows_of(constant, -axis), axis % node.ndim)
    if node.ndim == 1:
        return _Weighted(node, None, 0)
    if isinstance(node, transpose) and node.axes is None and (inner := _weighted(node.args[0])):
        return replace(inner, axis=1 - inner.axis)
    if isinstance(node, cp.multiply):
        for spread, constant in (node.args, node.args[::-1]):
            vector = spread if min(node.shape) == 1 else broadcast_source(spread)
            if vector is None or variable_ids(constant) or constant.shape != node.shape:
                continue
            for axis, shape in enumerate([(node.shape[0], 1), (1, node.shape[1])]):
                if (1, 1, *vector.shape)[-2:] == shape and vector.size > 1:
                    return _Weighted(vector, _rows_of(constant, axis), axis)
    return None
