"""The engine that solves every program. Nothing here is public; docs/architecture.md is its map."""

from .alternation import (
    FIRST_CEILING,
    Aim,
    AlternationResult,
    Engine,
    Found,
    Frontier,
    Settings,
    Start,
    alternate,
    certify,
    check_miss,
    refuse_miss,
    solve_as_method,
    values_of,
)
from .autodiff import Tape, constant_side, first_kink, flatten, scalar_value, swap, walk
from .boundary import (
    Equality,
    Flags,
    Inequality,
    Interface,
    SolverStats,
    keeping_values,
    set_value,
    variable_ids,
)
from .certificate import Certificate, ConstraintCheck
from .form import FEASIBILITY, Form, Joined, Point, ReadableProblem, Reader
from .losses import Ball, Model, triangular_factor
from .moments import row_threads
from .solvers import (
    DEFAULT_ACCURACY,
    Answer,
    ConeProgram,
    MatrixInterface,
    Method,
    QPSolver,
    SolverLike,
    WholeProgram,
    available_solvers,
    choose,
    is_known,
    make,
    name_of,
    raw_result,
    register_solver,
    registered,
    route,
    split_options,
    takes_bounds,
    takes_steps,
)
from .steps import WORK_COLUMNS, BetaProblem, ModelProblem, StepProblem, WeightProblem, Work
from .terms import Balance, ClosedForm, Dispersion, Term
