"""What follows from a CVXPY problem alone: its two blocks, their derivatives and their steps.

Nothing here knows about DWR or CRLR. These names are for the other packages, not for users.
"""

from ._beta_step import BetaProblem, ModelProblem
from ._counts import Counts
from ._family import Reader
from ._flags import Flags
from ._loss import DerivedLoss, Loss
from ._model import Metric, Model, safe_cholesky, solve_triangular, triangular_factor
from ._printing import quote
from ._problem import Cone, StepProblem, read_dual, write_dual
from ._residual import DerivedNorm
from ._tape import Tape
from ._task import Ball, Coefficients, Limit, Multipliers, Point, Rows, Task
from ._terms import (
    AffineNorm,
    ConvexTerm,
    Dispersion,
    LinearTerm,
    NonConvexNorm,
    SquaredNorm,
    Term,
    affine_map,
    dense,
)
from ._trees import flatten, largest, substitute, summands, swap, unflatten, variable_ids
from ._violation import FEASIBILITY, excess, relative_excess, sides, violation_of
from ._weight_step import StepSolution, WeightProblem, WeightStep, on_weights

__all__ = [
    "FEASIBILITY",
    "AffineNorm",
    "Ball",
    "BetaProblem",
    "Coefficients",
    "Cone",
    "ConvexTerm",
    "Counts",
    "DerivedLoss",
    "DerivedNorm",
    "Dispersion",
    "Flags",
    "Limit",
    "LinearTerm",
    "Loss",
    "Metric",
    "Model",
    "ModelProblem",
    "Multipliers",
    "NonConvexNorm",
    "Point",
    "Reader",
    "Rows",
    "SquaredNorm",
    "StepProblem",
    "StepSolution",
    "Tape",
    "Task",
    "Term",
    "WeightProblem",
    "WeightStep",
    "affine_map",
    "dense",
    "excess",
    "flatten",
    "largest",
    "on_weights",
    "quote",
    "read_dual",
    "relative_excess",
    "safe_cholesky",
    "sides",
    "solve_triangular",
    "substitute",
    "summands",
    "swap",
    "triangular_factor",
    "unflatten",
    "variable_ids",
    "violation_of",
    "write_dual",
]
