"""Values and derivatives of CVXPY expressions, computed from their own trees."""

from ._analytic import generic_entries, is_analytic
from ._gram import GramProduct
from ._printing import describe, describe_problem, is_lower_bound, quote
from ._rules import (
    DIFFERENCE,
    along_axis,
    broadcast_source,
    constant_value,
    first_kink,
    is_matrix_product,
    is_square,
    second_derivative,
)
from ._tape import Tape, Values, affine_map, affine_matrix
from ._trees import (
    add_up,
    constant_side,
    fix,
    flatten,
    frozen,
    largest,
    scalar_value,
    substitute,
    summands,
    swap,
    unflatten,
    walk,
)
