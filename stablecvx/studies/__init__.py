"""The papers' studies, and comparisons of solvers."""

from ._compare import compare
from ._comparison_report import ranking_table as ranking_table
from ._correlated_lasso import CorrelatedLassoCV
from ._instances import Instance, solver_problems
from ._instances import instances_of as instances_of
from ._methods import baseline
from ._published import published
from ._reproduce import reproduce
from ._result import StudyResult
from ._store import read_results
from ._study import SETTING as SETTING
from ._study import Split, Study
from ._tables import published_tables as published_tables
from ._tables import tally as tally

__all__ = [
    "CorrelatedLassoCV",
    "Instance",
    "Split",
    "Study",
    "StudyResult",
    "baseline",
    "compare",
    "published",
    "read_results",
    "reproduce",
    "solver_problems",
]
