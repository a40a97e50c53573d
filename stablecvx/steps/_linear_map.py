"""The Jacobian of an affine expression, a block of rows at a time.

A predictor such as ``X @ beta + intercept`` has X itself for most of its Jacobian. Reading the
blocks from X spares a copy of it, which for a sparse X would be dense.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.promote import Promote
from scipy import sparse

from ..common import Array
from ._rules import constant_value, is_matrix_product
from ._tape import Tape
from ._terms import dense
from ._trees import Node, flatten, summands, unflatten, variable_ids

#: Adds its part of the Jacobian's given rows, transposed, to a block.
_Part = Callable[[slice, Array], None]


class LinearMap:
    """``tape`` has the expression as its root, and the variables as its inputs."""

    def __init__(self, tape: Tape) -> None:
        self._variables, root = tape.inputs, tape.nodes[tape.root]
        ends = list(accumulate(variable.size for variable in tape.inputs))
        self._places = {x.id: slice(end - x.size, end) for x, end in zip(tape.inputs, ends)}
        self.size, self._width = root.size, ends[-1]
        self._parts = self._read(root, np.ones(1))

    def block(self, rows: slice) -> Array:
        """Those rows of the Jacobian, transposed."""
        block = np.zeros((self._width, rows.stop - rows.start))
        for part in self._parts:
            part(rows, block)
        return block

    def _read(self, root: Node, scale: Array) -> list[_Part]:
        """``scale`` multiplies the rows, and has one entry or one for each."""
        parts = []
        for factor, node in summands(root):
            scaled = scale if factor == 1 else factor * scale
            if not variable_ids(node):
                continue
            if isinstance(node, cp.multiply) and all(x.shape == (self.size,) for x in node.args):
                values, inner = sorted(node.args, key=lambda x: bool(variable_ids(x)))
                values = dense(values.value)
                parts += self._read(inner, values if np.all(scaled == 1) else scaled * values)
            else:
                parts.append(self._part(node, np.broadcast_to(scaled, self.size)))
        return parts

    def _part(self, node: Node, scale: Array) -> _Part:
        place: Any = slice(None)
        if is_matrix_product(node) and node.ndim == 1 and _is_vector(node.args[1]):
            matrix, place = constant_value(node.args[0]), self._places[node.args[1].id]
            matrix = matrix.tocsr() if sparse.issparse(matrix) else matrix
        else:
            node = node.args[0] if isinstance(node, Promote) else node
            matrix = np.broadcast_to(self._whole(node), (self.size, self._width))
            if node.size == 1:
                place = np.flatnonzero(matrix[0])
                matrix = np.broadcast_to(matrix[0, place], (self.size, len(place)))

        def add(rows: slice, block: Array) -> None:
            block[place] += dense(matrix[rows]).T * scale[rows]

        return add

    def _whole(self, node: Node) -> Array:
        tape = Tape(node, self._variables)
        if node.size == 1:
            return flatten(tape.gradient(tape.constants()))[None]
        columns = (
            flatten([tape.forward(unflatten(unit, self._variables), linear_part=True)[tape.root]])
            for unit in np.eye(self._width)
        )
        return np.column_stack(list(columns))


def _is_vector(node: Node) -> bool:
    return isinstance(node, cp.Variable) and node.ndim == 1
