"""Values and derivatives of a CVXPY expression, computed from its own tree.

CVXPY's ``grad`` builds a sparse matrix for every node, which is too slow for a long vector of
weights. A tape applies the chain rule to vectors instead, and builds matrices only on request.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from scipy import sparse

from ..common import Array, check_memory, dense
from . import _rules
from ._gram import GramProduct
from ._trees import Node, flatten, variable_ids

Values = list[Any]  # one for each position on a tape

_BYTES_PER_ENTRY = 50  # of a sparse matrix, with the copies that are made of it


class Tape:
    """``root`` as a function of the subtrees ``inputs``, which must cover all its variables.

    The inputs come first on the tape, then every other node after its arguments.
    """

    def __init__(self, root: Node, inputs: Sequence[Node]) -> None:
        self.inputs = list(inputs)
        self.nodes: list[Node] = list(inputs)
        self.arguments: list[list[int]] = [[] for _ in inputs]
        self._constants: dict[int, Any] = {}
        self._positions = {id(node): at for at, node in enumerate(inputs)}
        self._varying: dict[int, list[tuple[int, int]]] = {}
        self._linear_jacobians: dict[tuple[int, int], Any] = {}
        self.root = self._add(root)
        #: The positions of the nodes that are computed from the inputs.
        self.operations = [at for at, arguments in enumerate(self.arguments) if arguments]

    def _add(self, node: Node, keep_sparse: bool = False) -> int:
        if id(node) in self._positions:
            return self._positions[id(node)]
        if not variable_ids(node):
            value = _rules.constant_value(node)
            if not (keep_sparse and sparse.issparse(value)):
                value = _dense(value, node.shape)
            self._constants[len(self.nodes)], operation, arguments = value, node, []
        else:
            operation = GramProduct.quicker_than(node) or node
            keep_sparse = _rules.is_matrix_product(operation)
            arguments = [self._add(arg, keep_sparse) for arg in operation.args]
            self._positions[id(node)] = len(self.nodes)
        self.nodes.append(operation)
        self.arguments.append(arguments)
        return len(self.nodes) - 1

    def varying(self, at: int) -> list[tuple[int, int]]:
        """A node's arguments that depend on the inputs: each one's number and position."""
        if at not in self._varying:
            pairs = enumerate(self.arguments[at])
            self._varying[at] = [pair for pair in pairs if pair[1] not in self._constants]
        return self._varying[at]

    def is_linear(self, at: int) -> bool:
        """Whether a node is affine in its own varying arguments."""
        node, varying = self.nodes[at], [which for which, _ in self.varying(at)]
        if isinstance(node, DivExpression):
            return varying == [0]
        if isinstance(node, MulExpression):
            return len(varying) == 1
        return isinstance(node, GramProduct) or node.is_atom_affine()

    def constants(self) -> Values:
        """The values that need no inputs, which are all that an affine tree's gradient reads."""
        return [self._constants.get(at) for at in range(len(self.nodes))]

    def position(self, node: Node) -> int:
        return self._positions[id(node)]

    def forward(self, inputs: Sequence[Any], root: bool = True) -> Values:
        """Every node's value. A derivative does not need the ``root``'s own."""
        values = [*inputs, *self.constants()[len(inputs) :]]
        for at in self.operations if root else self.operations[:-1]:
            values[at] = self._evaluate(at, values)
        return values

    def value(self, inputs: Sequence[Any]) -> Array:
        """The root's value. Every other is dropped once it has been used, to spare memory."""
        values = [*inputs, *self.constants()[len(inputs) :]]
        for at in self.operations:
            values[at] = self._evaluate(at, values)
            for position in self.arguments[at]:
                if self._last_use[position] == at:
                    values[position] = None
        return values[self.root]

    @cached_property
    def _last_use(self) -> dict[int, int]:
        return {position: at for at in self.operations for position in self.arguments[at]}

    @np.errstate(all="ignore")  # the callers test for values that are not finite
    def _evaluate(self, at: int, values: Values) -> Array:
        node, args = self.nodes[at], [values[position] for position in self.arguments[at]]
        return _dense(_rules.value(node, args), node.shape)

    def backward(self, values: Values, cotangent: Any, start: int | None = None) -> list[Any]:
        """The gradient of ``sum(cotangent * node)`` in each input, or None where it is absent.

        The node is the root, or the one at position ``start``.
        """
        return self.cotangents(values, cotangent, start, keep=False)[: len(self.inputs)]

    def cotangents(
        self, values: Values, cotangent: Any, start: int | None = None, keep: bool = True
    ) -> Values:
        """`backward`, for every node if they are to be kept."""

        def send(at: int, which: int, incoming: Array) -> Array:
            args = [values[position] for position in self.arguments[at]]
            if isinstance(node := self.nodes[at], GramProduct):
                return node.pull_back(incoming)
            return _rules.pull_back(node, args, which, incoming)

        start = self.root if start is None else start
        if np.shape(cotangent) != (shape := self.nodes[start].shape) or not shape:
            cotangent = np.reshape(cotangent, shape, order="F")
        return self._reverse(start, cotangent, send, keep)

    def gradient(self, values: Values, cotangent: Any = 1.0, start: int | None = None) -> Values:
        """``backward``, with zeros for the absent inputs."""
        found = self.backward(values, cotangent, start)
        return [np.zeros(x.shape) if g is None else g for g, x in zip(found, self.inputs)]

    def local_jacobians(self, values: Values) -> dict[tuple[int, int], Any]:
        """Each node's Jacobian in each varying argument, keyed by position and argument number."""
        found = dict(self._linear_jacobians)
        for at in self.operations:
            args = [values[position] for position in self.arguments[at]]
            for which, _ in self.varying(at):
                if (at, which) not in found:
                    found[at, which] = _local_jacobian(self.nodes[at], args, which)
                    if self.is_linear(at):
                        self._linear_jacobians[at, which] = found[at, which]
        return found

    def jacobians(
        self, local: dict[tuple[int, int], Any], seeds: Sequence[Any], earlier: Values | None = None
    ) -> Values:
        """Every node's sparse Jacobian, given those of the inputs.

        ``earlier`` is the result for the same seeds at another point, whose constant parts serve.
        """
        found: Values = [*seeds, *[None] * (len(self.nodes) - len(seeds))]
        for at in self.operations:
            if earlier is not None and at in self._affine:
                found[at] = earlier[at]
                continue
            parts = [_chain(local[at, which], found[source]) for which, source in self.varying(at)]
            found[at] = sum(parts[1:], parts[0])
        return found

    def sensitivities(self, local: dict[tuple[int, int], Any]) -> Values:
        """The root's sparse Jacobian in every node that is not an affine function of the inputs."""
        identity = sparse.eye_array(self.nodes[self.root].size, format="csr")

        def send(at: int, which: int, incoming: Any) -> Any:
            return incoming @ local[at, which]

        return self._reverse(self.root, identity, send, keep=True, skip=self._affine)

    @cached_property
    def _affine(self) -> set[int]:
        found = set(range(len(self.inputs)))
        for at in self.operations:
            if self.is_linear(at) and all(position in found for _, position in self.varying(at)):
                found.add(at)
        return found

    def _reverse(
        self,
        start: int,
        first: Any,
        send: Callable[[int, int, Any], Any],
        keep: bool,
        skip: Container[int] = (),
    ) -> Values:
        found: Values = [None] * len(self.nodes)
        found[start] = first
        with np.errstate(all="ignore"):
            for at in reversed(self.operations):
                if found[at] is not None:
                    for which, position in self.varying(at):
                        if position in skip:
                            continue
                        part = send(at, which, found[at])
                        found[position] = (
                            part if found[position] is None else found[position] + part
                        )
                    found[at] = found[at] if keep else None
        return found


def affine_matrix(expression: Node, *variables: Node) -> Any:
    """The sparse matrix A of an affine expression ``A @ flatten(variables) + b``."""
    tape = Tape(expression, variables)
    values = tape.forward([np.zeros(variable.shape) for variable in variables])
    starts = [0, *accumulate(variable.size for variable in variables)]
    seeds = [
        sparse.eye_array(variable.size, starts[-1], k=start, format="csr")
        for variable, start in zip(variables, starts)
    ]
    matrix = tape.jacobians(tape.local_jacobians(values), seeds)[tape.root]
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


def _local_jacobian(node: Node, values: Values, which: int) -> Any:
    with np.errstate(all="ignore"):
        if isinstance(node, GramProduct):
            return node.jacobian()
        return _rules.jacobian(node, values, which)


def _chain(outer: Any, inner: Any) -> Any:
    """The product of two sparse Jacobians, which can be far larger than either."""
    entries = min(np.diff(inner.indptr)[outer.indices].sum(), outer.shape[0] * inner.shape[1])
    subject = f"An expression has a Jacobian of {outer.shape[0]:,} x {inner.shape[1]:,} entries"
    check_memory(_BYTES_PER_ENTRY * entries, subject, "Write it with fewer entries.")
    return outer @ inner


def _dense(value: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(dense(value), dtype=float)
    return array if array.shape == shape else array.reshape(shape)
