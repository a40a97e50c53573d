"""What values at a random point can show about an expression.

Two analytic functions that agree at a random point almost surely agree everywhere. That is false
as soon as an atom is defined in pieces: ``pos(x - 9)`` is 0 at nearly every point that is tried.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._common import Array
from ..boundary import Node, Power, domain_of, variable_ids
from ._tape import Tape
from ._trees import flatten, largest


def is_analytic(expression: Node) -> bool:
    return not largest(expression, _is_piecewise)


def generic_entries(
    expression: Node, inputs: Sequence[Node], values: Sequence[Array], seed: int = 0
) -> Array:
    """The expression's entries, with a random number for each entry of its piecewise parts.

    The rest of the expression is analytic. So if the inputs' values are random too, an entry that
    is 0 here is always 0, and two entries that are equal here are always equal.
    """
    parts, random = largest(expression, _is_piecewise), np.random.default_rng(seed)
    stand_ins = [random.uniform(1, 2, part.shape) for part in parts]
    return flatten([Tape(expression, [*inputs, *parts]).value([*values, *stand_ins])])


def _is_piecewise(node: Node) -> bool:
    if not (node.args and variable_ids(node)):
        return False
    if not node.is_atom_smooth():
        return True
    if isinstance(node, Power) and float(node.p.value).is_integer():
        return False
    # The edge of an atom's domain can cut the rest in two: sqrt(square(x)) is abs(x). It cannot if
    # the arguments are affine, because the domain is then convex.
    return bool(domain_of(node)) and not all(arg.is_affine() for arg in node.args)
