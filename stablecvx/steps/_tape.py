"""Values and derivatives of a CVXPY expression, computed from its own tree.

CVXPY's ``grad`` builds a sparse matrix for every node, which is too slow for a long vector of
weights. A tape applies the chain rule to vectors instead, and builds matrices only on request.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from scipy import sparse

from ..common import Array
from . import _rules
from ._trees import Node, variable_ids

Values = list[Any]  # one for each position on a tape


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
            operation = _rules.CrossProduct.match(node) or node
            keep_sparse = _rules.is_matrix_product(operation)
            arguments = [self._add(arg, keep_sparse) for arg in operation.args]
            self._positions[id(node)] = len(self.nodes)
        self.nodes.append(operation)
        self.arguments.append(arguments)
        return len(self.nodes) - 1

    def varying(self, at: int) -> list[tuple[int, int]]:
        """A node's arguments that depend on the inputs: each one's number and position."""
        return [pair for pair in enumerate(self.arguments[at]) if pair[1] not in self._constants]

    def is_linear(self, at: int) -> bool:
        """Whether a node is affine in its own varying arguments."""
        node, varying = self.nodes[at], [which for which, _ in self.varying(at)]
        if isinstance(node, DivExpression):
            return varying == [0]
        if isinstance(node, MulExpression):
            return len(varying) == 1
        return isinstance(node, _rules.CrossProduct) or node.is_atom_affine()

    def constants(self) -> Values:
        """The values that need no inputs, which are all that an affine tree's gradient reads."""
        return [self._constants.get(at) for at in range(len(self.nodes))]

    def forward(self, inputs: Sequence[Any], linear_part: bool = False) -> Values:
        """Every node's value. ``linear_part`` leaves out an affine tree's constant terms."""
        values = [*inputs, *self.constants()[len(inputs) :]]
        with np.errstate(all="ignore"):  # the callers test for values that are not finite
            for at in self.operations:
                node, arguments = self.nodes[at], self.arguments[at]
                args = [values[position] for position in arguments]
                if linear_part and isinstance(node, (AddExpression, *_rules.REARRANGEMENTS)):
                    args = [0 * a if p in self._constants else a for a, p in zip(args, arguments)]
                values[at] = _dense(node.numeric(args), node.shape)
        return values

    def value(self, inputs: Sequence[Any]) -> Array:
        return self.forward(inputs)[self.root]

    def backward(self, values: Values, cotangent: Any, start: int | None = None) -> list[Any]:
        """The gradient of ``sum(cotangent * node)`` in each input, or None where it is absent.

        The node is the root, or the one at position ``start``.
        """

        def send(at: int, which: int, incoming: Array) -> Array:
            args = [values[position] for position in self.arguments[at]]
            return _rules.pull_back(self.nodes[at], args, which, incoming)

        start = self.root if start is None else start
        first = np.reshape(cotangent, self.nodes[start].shape, order="F")
        return self._reverse(start, first, send, keep=False)[: len(self.inputs)]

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
                    with np.errstate(all="ignore"):
                        found[at, which] = _rules.jacobian(self.nodes[at], args, which)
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
            parts = [local[at, which] @ found[position] for which, position in self.varying(at)]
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


def affine_matrix(expression: Node, variable: Node) -> Any:
    """The sparse matrix A of an affine expression ``A @ variable + b``."""
    tape = Tape(expression, [variable])
    values = tape.forward([np.zeros(variable.shape)])
    identity = sparse.eye_array(variable.size, format="csr")
    matrix = tape.jacobians(tape.local_jacobians(values), [identity])[tape.root]
    matrix.eliminate_zeros()
    return matrix


def _dense(value: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=float)
    return array if array.shape == shape else array.reshape(shape)
