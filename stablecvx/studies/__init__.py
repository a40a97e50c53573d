"""The papers' studies, and comparisons of solvers."""

from ._compare import compare
from ._correlated_lasso import CorrelatedLassoCV
from ._methods import baseline
from ._reproduce import StudyResult, reproduce
from ._store import read_results

__all__ = ["CorrelatedLassoCV", "StudyResult", "baseline", "compare", "read_results", "reproduce"]
