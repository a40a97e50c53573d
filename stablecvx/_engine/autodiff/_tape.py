"""Values and derivatives of a CVXPY expression, computed from its own tree.

CVXPY's ``grad`` builds a sparse matrix for every node, which is too slow for a long vector of
weights. A tape applies the chain rule to vectors instead, and builds matrices only on request.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import Array, check_memory, dense
from ..boundary import Node, variable_ids
from . import _rules
from ._gram import GramProduct
from ._trees import flatten

Values = list[Any]  # one for each position on a tape

_BYTES_PER_ENTRY = 50  # of a sparse matrix, with the copies that are made of it


class Tape:
    """``root`` as a function of the subtrees ``inputs``, which must cover all its variables.

    The inputs come first on the tape, then every other node after its arguments.
    """

    def __init__(self, root: Node, inputs: Sequence[Node]) -> None:
        self.inputs, self.nodes = list(inputs), list(inputs)
        #: For each node that is computed from the inputs, by position: its arguments' positions.
        self.arguments: dict[int, list[int]] = {}
        #: The values that need no inputs, which are all that an affine tree's gradient reads.
        self.constants: Values = [None] * len(inputs)
        self._positions = {id(node): at for at, node in enumerate(inputs)}
        self.root = self._add(root)
        self._shapes = [node.shape for node in self.nodes]
        self._last_use = {source: at for at, each in self.arguments.items() for source in each}

    def _add(self, node: Node, keep_sparse: bool = False) -> int:
        if id(node) in self._positions:
            return self._positions[id(node)]
        value, operation = None, node
        if not variable_ids(node):
            value = _rules.constant_value(node)
            value = value if keep_sparse and sparse.issparse(value) else _dense(value, node.shape)
        else:
            operation = GramProduct.quicker_than(node) or node
            arguments = [self._add(x, _rules.is_matrix_product(operation)) for x in operation.args]
            self._positions[id(node)], self.arguments[len(self.nodes)] = len(self.nodes), arguments
        self.nodes.append(operation)
        self.constants.append(value)
        return len(self.nodes) - 1

    def position(self, node: Node) -> int:
        return self._positions[id(node)]

    def value(self, inputs: Sequence[Any]) -> Array:
        return self.forward(inputs, keep=False)[self.root]

    @np.errstate(all="ignore")  # the callers test for values that are not finite
    def forward(self, inputs: Sequence[Any], keep: bool = True, root: bool = True) -> Values:
        """Every node's value. Unless they are kept, each is dropped once it has been used.

        A derivative does not need the ``root``'s own value.
        """
        values = [*inputs, *self.constants[len(inputs) :]]
        for at, arguments in self.arguments.items():
            if root or at != self.root:
                value = _rules.value(self.nodes[at], [values[source] for source in arguments])
                values[at] = _dense(value, self._shapes[at])
            for source in arguments:
                if not keep and self._last_use[source] == at:
                    values[source] = None
        return values

    @np.errstate(all="ignore")
    def backward(
        self, values: Values, cotangent: Any, start: int | None = None, keep: Container[int] = ()
    ) -> Values:
        """The gradient of ``sum(cotangent * node)`` in each input, and in the nodes to ``keep``.

        The node is the root, or the one at position ``start``. A gradient of 0 may be None.
        """
        found: Values = [None] * len(self.nodes)
        start = self.root if start is None else start
        fits = isinstance(cotangent, np.ndarray) and cotangent.shape == self._shapes[start]
        found[start] = cotangent if fits else np.reshape(cotangent, self._shapes[start], order="F")
        for at, arguments in reversed(self.arguments.items()):
            node, args = self.nodes[at], [values[source] for source in arguments]
            for which, source in enumerate(arguments):
                if found[at] is None or self.constants[source] is not None:
                    continue
                rule = GramProduct if type(node) is GramProduct else _rules
                part = rule.pull_back(node, args, which, found[at])
                found[source] = part if found[source] is None else found[source] + part
            found[at] = found[at] if at in keep else None
        return found

    def gradient(self, values: Values, cotangent: Any = 1.0) -> Values:
        """Of ``sum(cotangent * root)``, in each input."""
        found = self.backward(values, cotangent)
        return [np.zeros(x.shape) if g is None else g for g, x in zip(found, self.inputs)]

    @np.errstate(all="ignore")
    def jacobian(self, values: Values, seeds: Sequence[Any] | None = None) -> Any:
        """The root's sparse Jacobian in the inputs. ``seeds`` are theirs in other unknowns."""
        if seeds is None:
            starts = [0, *accumulate(node.size for node in self.inputs)]
            identity = sparse.eye_array(starts[-1], format="csr")
            seeds = [identity[start:end] for start, end in pairwise(starts)]
        found = dict(enumerate(seeds))
        for at, arguments in self.arguments.items():
            node, args = self.nodes[at], [values[source] for source in arguments]
            rule = GramProduct if type(node) is GramProduct else _rules
            parts = [
                _chain(rule.jacobian(node, args, which), found[source])
                for which, source in enumerate(arguments)
                if source in found
            ]
            found[at] = sum(parts[1:], parts[0])
        return found[self.root]

    def pattern(self, seeds: Sequence[Any]) -> Any:
        """A sparse matrix with an entry wherever the `jacobian` of a smooth tree can have one.

        Each atom is given positive arguments of its own, at which no hinge is flat.
        """
        random = np.random.default_rng(0)
        values = [
            random.uniform(1, 2, shape) if constant is None else constant
            for shape, constant in zip(self._shapes, self.constants)
        ]
        return self.jacobian(values, seeds)


def affine_matrix(expression: Node, *variables: Node) -> Any:
    """The sparse matrix A of an affine expression ``A @ flatten(variables) + b``."""
    tape = Tape(expression, variables)
    values = tape.forward([np.zeros(variable.shape) for variable in variables])
    matrix = tape.jacobian(values)
    matrix.eliminate_zeros()
    return matrix


def affine_map(expression: Node, variable: Node) -> tuple[Any, Array]:
    """A and b of ``A @ variable + b``. A is dense if it has one row, and else sparse."""
    tape = Tape(expression, [variable])
    values = tape.forward([np.zeros(variable.shape)])
    offset = flatten([values[tape.root]])
    if expression.size == 1:
        return flatten(tape.gradient(values))[None], offset
    return affine_matrix(expression, variable), offset


def _chain(outer: Any, inner: Any) -> Any:
    """The product of two sparse Jacobians, which can be far larger than either."""
    entries = min(np.diff(inner.indptr)[outer.indices].sum(), outer.shape[0] * inner.shape[1])
    subject = f"An expression has a Jacobian of {outer.shape[0]:,} x {inner.shape[1]:,} entries"
    check_memory(_BYTES_PER_ENTRY * entries, subject, "Write it with fewer entries.")
    return outer @ inner


def _dense(value: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(value if type(value) is np.ndarray else dense(value), dtype=float)
    return array if array.shape == shape else array.reshape(shape)
