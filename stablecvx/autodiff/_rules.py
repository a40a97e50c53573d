"""The value and the derivatives of one CVXPY atom.

Common atoms have a rule here, for speed. Any other atom is asked for its own gradient.
"""

from __future__ import annotations

import math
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

from ..common import EPS, Array
from ._flags import Flags
from ._trees import Node, variable_ids, walk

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
#: ``cp.huber`` is a class in CVXPY 1.9, and a function from 1.10.
Huber = type(cp.huber(cp.Variable()))
#: The step of a finite difference, relative to the argument's size.
DIFFERENCE = math.sqrt(EPS)


def constant_value(node: Node) -> Any:
    """The value of a subtree that has no variables. A sparse matrix or `Flags` stay as they are."""
    if isinstance(node, transpose) and node.ndim == 2 and node.axes is None:
        return constant_value(node.args[0]).T
    return node.flags if isinstance(node, Flags) else node.value


def is_matrix_product(node: Node) -> bool:
    return isinstance(node, MulExpression) and not isinstance(node, cp.multiply)


def broadcast_source(node: Node) -> Node | None:
    """What a node repeats. CVXPY broadcasts a row or a column by a product with ones."""
    if isinstance(node, Promote | cp.broadcast_to):
        return node.args[0]
    if is_matrix_product(node) and all(x.ndim == 2 for x in node.args):
        for ones, source in (node.args, node.args[::-1]):
            is_outer = node.args[0].shape[1] == 1 and isinstance(ones, cp.Constant)
            if is_outer and not sparse.issparse(ones.value) and np.all(ones.value == 1):
                return source
    return None


def first_kink(expression: Node, variables: Sequence[cp.Variable]) -> Node | None:
    """An atom on the given variables that has no continuous derivative, if there is one."""
    ids = {variable.id for variable in variables}
    for node in walk(expression):
        smooth = not node.args or node.is_atom_smooth() or isinstance(node, Huber)
        if not smooth and ids & variable_ids(node):
            return node
    return None


def value(node: Node, values: Sequence[Any]) -> Any:
    """The atom's own value. The common losses are several times quicker as they are written here."""
    if isinstance(node, Promote):
        return np.broadcast_to(values[0], node.shape)
    if isinstance(node, cp.logistic):
        return np.maximum(values[0], 0) + np.log1p(np.exp(-np.abs(values[0])))
    if isinstance(node, Power) and node.p.value == 2:
        return np.square(values[0])
    if isinstance(node, cp.log_sum_exp):
        largest = values[0].max(node.axis, keepdims=True)
        return largest + np.log(np.exp(values[0] - largest).sum(node.axis, keepdims=True))
    return node.numeric(values)


def pull_back(node: Node, values: Sequence[Any], which: int, cotangent: Array) -> Array:
    """The gradient of ``sum(cotangent * node)`` in the argument at position ``which``."""
    shape = node.args[which].shape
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
    if isinstance(node, Sum):
        return along_axis(node, cotangent)
    if isinstance(node, cp.quad_over_lin) and which == 0:
        return values[0] * along_axis(node, 2 * cotangent / values[1].item())
    if isinstance(node, cp.log_sum_exp):
        return _softmax(values[0], node.axis) * along_axis(node, cotangent)
    return (jacobian(node, values, which).T @ cotangent.ravel("F")).reshape(shape, order="F")


def jacobian(node: Node, values: Sequence[Any], which: int) -> Any:
    """A sparse matrix, with a row for each entry of the node and a column for the argument's."""
    size = node.args[which].size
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
        return exponent * (values[0] if exponent == 2 else values[0] ** (exponent - 1))
    if isinstance(node, cp.logistic):
        return 1 / (1 + np.exp(-values[0]))
    if isinstance(node, cp.exp):
        return np.exp(values[0])
    if isinstance(node, Huber):
        return 2 * np.clip(values[0], -node.M.value, node.M.value)
    if isinstance(node, cp.entr):
        return -1 - np.log(values[0])
    if isinstance(node, cp.kl_div | cp.rel_entr) and which == 0:
        return np.log(values[0] / values[1]) + isinstance(node, cp.rel_entr)
    return None


@np.errstate(all="ignore")
def second_derivative(node: Node, argument: Array, damping: float = 0.0) -> Any:
    """Of an atom that has one argument and works entry by entry. It is a number for a square.

    The Huber function is flat beyond its threshold. There it is given ``damping`` times the
    curvature of the parabola that lies above it, so that a damping of 1 is reweighted least squares.
    """
    if isinstance(node, Power) and node.p.value == 2:
        return 2.0
    if isinstance(node, cp.logistic):
        odds = np.exp(-np.abs(argument))
        return odds / (1 + odds) ** 2
    if isinstance(node, Huber):
        size, threshold = np.abs(argument), node.M.value
        return np.where(size <= threshold, 2.0, 2 * damping * threshold / size)
    step = DIFFERENCE * (np.abs(argument) + (np.abs(argument).mean() or 1.0))
    ones = np.ones(node.shape)
    after, before = (pull_back(node, [x], 0, ones) for x in (argument + step, argument))
    return (after - before) / step


def along_axis(node: Node, values: Array) -> Array:
    """One value for each result of a reduction, repeated for all the entries that it reduces."""
    if node.axis is not None and not node.keepdims:
        values = np.expand_dims(values, node.axis)
    return np.broadcast_to(values, node.args[0].shape)


def _softmax(scores: Array, axis: Any) -> Array:
    powers = np.exp(scores - scores.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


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
