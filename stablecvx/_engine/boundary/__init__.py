"""The one boundary with CVXPY. Nothing else imports from inside it, or writes to its objects.

When a new version of CVXPY moves or changes something, this is the place to mend.
"""

from ._answers import (
    QuietProblem,
    keeping_values,
    read_dual,
    set_value,
    write_answer,
    write_dual,
    write_failure,
)
from ._internals import (
    PSD,
    SOC,
    SOLVER_MAP_CONIC,
    SOLVER_MAP_QP,
    AddExpression,
    ConicInterface,
    CvxpySolution,
    DivExpression,
    DNLPError,
    Elementwise,
    Equality,
    ExpCone,
    FancyIndex,
    Hstack,
    Inequality,
    Interface,
    MulExpression,
    NegExpression,
    NonNeg,
    PartialProblem,
    PerspectiveAtom,
    Pnorm,
    Power,
    Promote,
    Slice,
    SolverStats,
    Sum,
    SuppFuncAtom,
    Vstack,
    ZeroCone,
    cvxpy_settings,
    diag_vec,
    indicator,
    nonneg_wrap,
    nonpos_wrap,
    transpose,
)
from ._nodes import Flags, Node, domain_of, own_gradient, own_name, variable_ids
