"""Walking and rebuilding CVXPY expression trees."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..boundary import (
    AddExpression,
    DivExpression,
    Equality,
    Inequality,
    MulExpression,
    NegExpression,
    Node,
    Promote,
    variable_ids,
)


def walk(root: Node, stop: Callable[[Node], bool] = lambda node: False) -> Iterator[Node]:
    """Each distinct node, parents first. It does not look inside those that ``stop`` accepts."""
    seen, pending = set(), [root]
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            if not stop(node):
                pending += reversed(node.args)


def largest(root: Node, wanted: Callable[[Node], bool]) -> list[Node]:
    """The largest subtrees that ``wanted`` accepts."""
    return [node for node in walk(root, wanted) if wanted(node)]


def substitute(root: Node, replacement: Callable[[Node], Node | None]) -> Node:
    """Rebuild a tree with some subtrees replaced. The parts that do not change are shared."""
    done: dict[int, Node] = {}

    def rebuild(node: Node) -> Node:
        if id(node) not in done:
            if (new := replacement(node)) is None:
                args = [rebuild(arg) for arg in node.args]
                new = node if all(a is b for a, b in zip(args, node.args)) else node.copy(args)
            done[id(node)] = new
        return done[id(node)]

    return rebuild(root)


def swap(root: Node, old: Iterable[Node], new: Iterable[Node]) -> Node:
    """``substitute``, with the subtrees listed."""
    replacements = dict(zip(map(id, old), new))
    return substitute(root, lambda node: replacements.get(id(node)))


def frozen(root: Node) -> Node:
    """The same tree, with the user's parameters at their present values."""

    def constant(node: Node) -> Node | None:
        if not isinstance(node, cp.Parameter):
            return None
        if node.value is None:
            raise ValueError(f"The parameter `{node.name()}` has no value.")
        return cp.Constant(node.value, name=node.name())

    return substitute(root, constant) if root.parameters() else root


def fix(
    root: Node,
    variables: Sequence[cp.Variable],
    name: str,
    nonneg: Callable[[Node], bool] | None = None,
) -> tuple[Node, list[Any]]:
    """Turn the subtrees that depend on ``variables`` alone into parameters of the same sign.

    ``nonneg`` may know more of their signs than CVXPY does. Returns the new tree, and pairs of a
    parameter and the subtree that it stands for.
    """
    ids = {variable.id for variable in variables}
    subtrees = largest(root, lambda node: set() < variable_ids(node) <= ids)
    parameters = []
    for index, node in enumerate(subtrees):
        positive = node.is_nonneg() or bool(nonneg and nonneg(node))
        signs = {"nonneg": positive, "nonpos": node.is_nonpos() and not positive}
        parameters.append(
            cp.Parameter(node.shape, name + str(index + 1) * (len(subtrees) > 1), **signs)
        )
    return swap(root, subtrees, parameters), list(zip(parameters, subtrees))


def scalar_value(node: Node) -> float | None:
    """The number that a constant holds, if all its entries are that number."""
    if isinstance(node, Promote):
        node = node.args[0]
    if node.size != 1 or variable_ids(node):
        return None
    return float(np.ravel(node.value)[0])


def constant_side(constraint: Node) -> Array | None:
    """The value of the side of a comparison that has no variable, if one has none."""
    sides = constraint.args if isinstance(constraint, Inequality | Equality) else []
    return next((np.asarray(side.value) for side in sides if not variable_ids(side)), None)


def summands(node: Node, factor: float = 1.0) -> list[tuple[float, Node]]:
    """An expression as a sum of numbers times expressions."""
    if not variable_ids(node):
        return [(factor, node)]
    if isinstance(node, AddExpression):
        return [piece for arg in node.args for piece in summands(arg, factor)]
    if isinstance(node, NegExpression):
        return summands(node.args[0], -factor)
    if isinstance(node, DivExpression) and (number := scalar_value(node.args[1])):
        return summands(node.args[0], factor / number)
    if isinstance(node, MulExpression):
        for constant, other in (node.args, node.args[::-1]):
            if other.shape == node.shape and (number := scalar_value(constant)) is not None:
                return summands(other, factor * number)
    return [(factor, node)]


def add_up(pieces: Sequence[tuple[float, Node]]) -> Node:
    """The inverse of ``summands``."""
    scaled = [node if factor == 1 else factor * node for factor, node in pieces]
    return sum(scaled[1:], scaled[0]) if scaled else cp.Constant(0.0)


def flatten(arrays: Iterable[Any]) -> Array:
    """One vector of all the entries, in CVXPY's column-major order."""
    vectors = [np.ravel(array, order="F") for array in arrays]
    return vectors[0] if len(vectors) == 1 else np.concatenate([*vectors, []])


def unflatten(vector: Array, nodes: Sequence[Node]) -> list[Array]:
    """The inverse of ``flatten``, for values of the given expressions."""
    values, start = [], 0
    for node in nodes:
        end = start + math.prod(shape := node.shape)
        values.append(vector[start:end].reshape(shape, order="F"))
        start = end
    return values
