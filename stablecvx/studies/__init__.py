"""The papers' studies, and comparisons of solvers."""

from .comparison import (
    Instance,
    compare,
    export_steps,
    instances_of,
    ranking_table,
    solver_problems,
)
from .reproduction import (
    SETTING,
    CorrelatedLassoCV,
    Split,
    Study,
    baseline,
    differences_table,
    published,
    published_tables,
    reproduce,
    tally,
)
from .running import StudyResult, read_results

__all__ = [
    "CorrelatedLassoCV",
    "Instance",
    "Split",
    "Study",
    "StudyResult",
    "baseline",
    "compare",
    "export_steps",
    "published",
    "read_results",
    "reproduce",
    "solver_problems",
]
