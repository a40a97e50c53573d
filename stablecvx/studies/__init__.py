"""The papers' studies, and comparisons of solvers."""

from ._compare import compare
from ._correlated_lasso import CorrelatedLassoCV
from ._experiments import SETTING as SETTING
from ._methods import baseline
from ._reproduce import STUDIES as STUDIES
from ._reproduce import reproduce
from ._result import StudyResult
from ._store import read_results
from ._trial import KINDS as KINDS

__all__ = ["CorrelatedLassoCV", "StudyResult", "baseline", "compare", "read_results", "reproduce"]
