"""The alternating loop, its start and its certificate. `alternate` and the estimators call it."""

from ._alternate import AlternationResult, alternate
from ._bounds import CLASS_FLOOR, PROVISIONAL, Rule, kept_shares
from ._certificate import Certificate, ConstraintCheck
from ._fit import Solution, Start, solve
from ._frontier import least_imbalances
from ._memory import Shared
from ._settings import Settings

__all__ = [
    "CLASS_FLOOR",
    "PROVISIONAL",
    "AlternationResult",
    "Certificate",
    "ConstraintCheck",
    "Rule",
    "Settings",
    "Shared",
    "Solution",
    "Start",
    "alternate",
    "kept_shares",
    "least_imbalances",
    "solve",
]
