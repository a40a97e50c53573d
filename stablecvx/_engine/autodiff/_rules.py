"""The value and the derivatives of one CVXPY atom.

Common atoms have a rule here, for speed. Any other atom is asked for its own gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.special import softmax

from ..._common import EPS, Array
from ..boundary import (
    AddExpression,
    DivExpression,
    FancyIndex,
    Flags,
    Hstack,
    MulExpression,
    NegExpression,
    Node,
    Power,
    Promote,
    Slice,
    Sum,
    Vstack,
    own_gradient,
    transpose,
    variable_ids,
)
from ._trees import walk

#: Atoms that only move or repeat entries.
_REARRANGEMENTS = {Slice, FancyIndex, cp.reshape, transpose, Promote, cp.broadcast_to}
_REARRANGEMENTS |= {Hstack, Vstack}
#: The step of a finite difference, relative to the argument's size.
DIFFERENCE = math.sqrt(EPS)


#: For atoms that work entry by entry: each entry's derivative in the argument ``x[which]``.
_SLOPES: dict[type, Callable[[Node, Sequence[Any], int], Any]] = {
    AddExpression: lambda node, x, which: 1,
    NegExpression: lambda node, x, which: -1,
    cp.multiply: lambda node, x, which: x[1 - which],
    DivExpression: lambda node, x, which: -x[0] / x[1] ** 2 if which else 1 / x[1],
    Power: lambda node, x, which: float(node.p.value) * x[0] ** (float(node.p.value) - 1),
    cp.logistic: lambda node, x, which: 1 / (1 + np.exp(-x[0])),
    cp.exp: lambda node, x, which: np.exp(x[0]),
    cp.HuberAtom: lambda node, x, which: 2 * np.clip(x[0], -node.M.value, node.M.value),
    cp.maximum: lambda node, x, which: np.argmax(np.broadcast_arrays(*x), axis=0) == which,
    cp.entr: lambda node, x, which: -1 - np.log(x[0]),
    cp.kl_div: lambda node, x, which: 1 - x[0] / x[1] if which else np.log(x[0] / x[1]),
    cp.rel_entr: lambda node, x, which: -x[0] / x[1] if which else np.log(x[0] / x[1]) + 1,
}


@cache
def _kind(atom: type) -> type:
    """The class whose rule an atom follows. CVXPY's classes are slow under ``isinstance``."""
    known = {*_SLOPES, *_REARRANGEMENTS, Sum, cp.quad_over_lin, cp.log_sum_exp}
    return next((base for base in atom.__mro__ if base in known), atom)


def constant_value(node: Node) -> Any:
    """The value of a subtree that has no variables. A sparse matrix or `Flags` stay as they are."""
    if isinstance(node, transpose) and node.ndim == 2 and node.axes is None:
        return constant_value(node.args[0]).T
    return node.flags if isinstance(node, Flags) else node.value


def is_matrix_product(node: Node) -> bool:
    return type(node) is MulExpression  # the entrywise product is a subclass


def is_square(node: Node) -> bool:
    """CVXPY's ``is_quadratic`` would also accept the Huber function, which a QP can hold."""
    kind = _kind(node.__class__)
    return kind is cp.quad_over_lin or (kind is Power and node.p.value == 2)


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
    for node in walk(expression, _is_squared_hinge):
        if _is_squared_hinge(node):
            if (kink := first_kink(node.args[0].args[0], variables)) is not None:
                return kink
        elif not _is_smooth_atom(node) and ids & variable_ids(node):
            return node
    return None


def _is_smooth_atom(node: Node) -> bool:
    return not node.args or node.is_atom_smooth() or isinstance(node, cp.HuberAtom)


def _is_squared_hinge(node: Node) -> bool:
    """``square(pos(x))``, in which the square smooths the kink."""
    if not (is_square(node) and isinstance(hinge := node.args[0], cp.maximum)):
        return False
    return all(x.is_zero() for x in hinge.args[1:]) and not any(map(variable_ids, node.args[1:]))


def value(node: Node, values: Sequence[Any]) -> Any:
    """The atom's value. The common losses are several times quicker as they are written here."""
    kind = _kind(node.__class__)
    if kind is Promote:
        return np.broadcast_to(values[0], node.shape)
    if kind is cp.logistic:
        return np.maximum(values[0], 0) + np.log1p(np.exp(-np.abs(values[0])))
    if kind is Power and node.p.value == 2:
        return np.square(values[0])
    if kind is cp.log_sum_exp:
        largest = values[0].max(node.axis, keepdims=True)
        return largest + np.log(np.exp(values[0] - largest).sum(node.axis, keepdims=True))
    return node.numeric(values)


def pull_back(node: Node, values: Sequence[Any], which: int, cotangent: Array) -> Array:
    """The gradient of ``sum(cotangent * node)`` in the argument at position ``which``."""
    kind, shape = _kind(node.__class__), node.args[which].shape
    if kind in (AddExpression, Promote, cp.broadcast_to):
        return _sum_to(cotangent, shape)
    if kind in _SLOPES:
        return _sum_to(cotangent * _SLOPES[kind](node, values, which), shape)
    if kind is MulExpression and max(arg.ndim for arg in node.args) <= 2:
        other = _other_factor(values, which)
        if which:
            return np.asarray(other.T @ cotangent.reshape(other.shape[0], -1)).reshape(shape)
        return np.asarray(cotangent.reshape(-1, other.shape[1]) @ other.T).reshape(shape)
    if kind is cp.reshape:
        return cotangent.reshape(shape, order=node.order)
    if kind in _REARRANGEMENTS:
        sums = np.bincount(_sources(node, which), cotangent.ravel("F"), math.prod(shape) + 1)
        return sums[1:].reshape(shape, order="F")
    if kind is Sum:
        return along_axis(node, cotangent)
    if kind is cp.quad_over_lin and which == 0:
        return values[0] * along_axis(node, 2 * cotangent / values[1].item())
    if kind is cp.norm_inf and node.size == 1:
        largest = np.abs(values[0]) == np.abs(values[0]).max()
        return cotangent.item() * np.sign(values[0]) * largest / largest.sum()
    if kind is cp.log_sum_exp:
        return softmax(values[0], node.axis) * along_axis(node, cotangent)
    return (jacobian(node, values, which).T @ cotangent.ravel("F")).reshape(shape, order="F")


def jacobian(node: Node, values: Sequence[Any], which: int) -> Any:
    """A sparse matrix, with a row for each entry of the node and a column for the argument's."""
    kind, size = _kind(node.__class__), node.args[which].size
    if kind in _SLOPES and size == node.size:
        slopes = np.full(node.shape, _SLOPES[kind](node, values, which), dtype=float).ravel("F")
        return sparse.csr_array((slopes, np.arange(size), np.arange(size + 1)), (size, size))
    if kind is MulExpression and max(arg.ndim for arg in node.args) <= 2:
        other = _other_factor(values, which)
        identity = sparse.eye_array(size // other.shape[which])
        return sparse.kron(*((identity, other) if which else (other.T, identity)), "csr")
    if kind in _REARRANGEMENTS:
        sources = _sources(node, which)
        rows = np.flatnonzero(sources)
        return sparse.csr_array((np.ones(len(rows)), (rows, sources[rows] - 1)), (node.size, size))
    if kind is Sum and node.size == 1:
        return sparse.csr_array(np.ones((1, size)))
    return _own_jacobian(node, values, which)


@np.errstate(all="ignore")
def second_derivative(node: Node, argument: Array, damping: float = 0.0) -> Any:
    """Of an atom that has one argument and works entry by entry. It is a number for a square.

    The Huber function is flat beyond its threshold. There it is given ``damping`` times the
    curvature of the parabola that lies above it. A damping of 1 is reweighted least squares.
    """
    if is_square(node):
        return 2.0
    if isinstance(node, cp.logistic):
        odds = np.exp(-np.abs(argument))
        return odds / (1 + odds) ** 2
    if isinstance(node, cp.HuberAtom):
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


def _own_jacobian(node: Node, values: Sequence[Any], which: int) -> Any:
    """By the atom's own rule, or by differences if that fails. It is NaN outside the domain."""
    if node.is_atom_affine():  # its gradient needs no value for a variable argument
        values = [np.zeros(a.shape) if v is None else v for a, v in zip(node.args, values)]
    shape, gradient = (node.args[which].size, node.size), None
    if np.isfinite(values[which]).all():
        try:
            gradient = own_gradient(node, values, which)
            if not (gradient is None or sparse.issparse(gradient)):
                gradient = np.reshape(gradient, shape)
        except Exception:  # CVXPY's rules raise errors of many types for the cases that they lack
            gradient = _differences(node, values, which)
    if gradient is None:
        return sparse.eye_array(*shape[::-1], format="csr") * np.nan
    return sparse.csr_array(gradient.T)


def _differences(node: Node, values: Sequence[Any], which: int) -> Array:
    """The transposed Jacobian of an atom that has none of its own, by forward differences."""

    def at(entries: Array) -> Array:
        moved = entries.reshape(np.shape(values[which]), order="F")
        return np.ravel(node.numeric([*values[:which], moved, *values[which + 1 :]]), order="F")

    entries = np.ravel(values[which], order="F")
    slopes = approx_fprime(entries, at, DIFFERENCE * (np.abs(entries).max() or 1.0))
    return slopes.reshape(node.size, -1).T


def _sources(node: Node, which: int) -> Array:
    """For each entry of a rearrangement, its position in the argument counted from 1, or 0."""
    marks = [np.zeros(arg.shape) for arg in node.args]
    marks[which] = np.arange(1.0, marks[which].size + 1).reshape(marks[which].shape, order="F")
    return np.ravel(node.numeric(marks), order="F").astype(np.intp)


def _other_factor(values: Sequence[Any], which: int) -> Any:
    """Of a matrix product, with two dimensions."""
    other = values[1 - which]
    return other if other.ndim == 2 else other.reshape((1, -1) if which else (-1, 1))


def _sum_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded[: array.ndim]) if length == 1)
    return array.sum(axis=axes).reshape(shape)
