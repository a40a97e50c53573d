"""What the nodes of an expression tree know, and tell only through private methods or slowly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ._internals import Atom, DivExpression, MulExpression

Node = Any  # a CVXPY expression or constraint


class _Ids(frozenset[int]):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()  # a deep copy of a tree has variables with other ids


def variable_ids(node: Node) -> frozenset[int]:
    """CVXPY walks the whole subtree each time it is asked, so the answer is kept on the node."""
    if (ids := getattr(node, "stablecvx_variables", None)) is None:
        own = [node.id] if isinstance(node, cp.Variable) else []
        ids = frozenset(own).union(*map(variable_ids, node.args))
        node.stablecvx_variables = _Ids(ids)
    return ids


def domain_of(node: Node) -> list[cp.Constraint]:
    """The constraints that one atom puts on its own arguments."""
    if not (node.args and variable_ids(node) and isinstance(node, Atom)):
        return []
    # For a sum of squares, CVXPY would slowly build a constraint on a constant.
    is_sum_of_squares = isinstance(node, cp.quad_over_lin) and not variable_ids(node.args[1])
    if is_sum_of_squares or isinstance(node, MulExpression | DivExpression):
        return []
    return [each for each in node._domain() if variable_ids(each)]


def own_gradient(atom: Node, values: Sequence[Any], which: int) -> Any:
    """CVXPY's transposed Jacobian of one atom, in the argument at position ``which``."""
    return atom._grad(list(values))[which]


def own_name(atom: Node, texts: list[str]) -> str:
    """What CVXPY calls an atom, with these texts for its arguments."""
    # The constructor is not called, because an atom such as quad_form checks its arguments.
    shell = object.__new__(type(atom))
    vars(shell).update(vars(atom))
    shell.args = [cp.Parameter(arg.shape, name=text) for arg, text in zip(atom.args, texts)]
    return shell.name()


class Flags(cp.Constant):
    """A large matrix of 0s and 1s, which takes a byte for each entry.

    CVXPY gets floating point whenever it asks for the value. A tape reads ``flags`` itself.
    """

    def __init__(self, flags: Array, name: str) -> None:
        self.flags = flags
        super().__init__(np.broadcast_to(1.0, flags.shape).data, name=name)

    def is_real(self) -> bool:
        return True

    def is_imag(self) -> bool:
        return False

    def is_complex(self) -> bool:
        return False

    @property
    def value(self) -> Array:
        return self.flags.astype(float)
