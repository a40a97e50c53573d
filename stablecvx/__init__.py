"""Stable learning by explicit constrained programs."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import wrapt

from .about import __version__

if TYPE_CHECKING:
    from . import (
        baselines,
        datasets,
        diagnostics,
        metrics,
        programs,
        reporting,
        solvers,
        studies,
        tuning,
        weighting,
    )
    from ._engine import AlternationResult, Certificate, ConstraintCheck, alternate, certify
    from .deep import DGBR, DeepCertificate
    from .errors import InfeasibleBoundsError, SolverFailure, StableCVXError, WeightWarning
    from .estimators import CRLR, DWR, PenalizedCRLR, PenalizedDWR
    from .evaluation import Evaluation, bootstrap, evaluate
    from .model_files import load, save
    from .programs import one_hot_mask
    from .reporting import report
    from .selection import StableSelector
    from .tables import TableModel
    from .tuning import CRLRCV, DWRCV
    from .weighting import SRDO, ConfounderBalancer, Decorrelator, GlobalBalancer, Reweighted

__all__ = [
    "CRLR",
    "CRLRCV",
    "DGBR",
    "DWR",
    "DWRCV",
    "SRDO",
    "AlternationResult",
    "Certificate",
    "ConfounderBalancer",
    "ConstraintCheck",
    "Decorrelator",
    "DeepCertificate",
    "Evaluation",
    "GlobalBalancer",
    "InfeasibleBoundsError",
    "PenalizedCRLR",
    "PenalizedDWR",
    "Reweighted",
    "SolverFailure",
    "StableCVXError",
    "StableSelector",
    "TableModel",
    "WeightWarning",
    "__version__",
    "alternate",
    "baselines",
    "bootstrap",
    "certify",
    "datasets",
    "diagnostics",
    "evaluate",
    "load",
    "metrics",
    "one_hot_mask",
    "programs",
    "report",
    "reporting",
    "save",
    "solvers",
    "studies",
    "tuning",
    "weighting",
]

#: Where the public classes and functions are. They are imported on first use, which takes seconds.
_HOMES = (
    *("errors", "programs", "_engine", "evaluation", "estimators", "weighting", "tuning"),
    *("deep", "selection", "tables", "model_files", "reporting"),
)


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and find_spec(f".{name}", __name__):
        return import_module(f".{name}", __name__)
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f".{home}", __name__), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


@wrapt.when_imported("cvxpy")
def _register_methods(cvxpy: Any) -> None:
    """Give ``problem.solve`` our two methods, whichever package is imported first."""

    def dual(problem: Any, **options: Any) -> float:
        return __getattr__("solvers").solve_step(problem, **options).value

    def alternate(problem: Any, solver: Any = None, **keywords: Any) -> float:
        return import_module("._engine", __name__).solve_as_method(problem, solver, **keywords)

    cvxpy.Problem.register_solve("DUAL", dual)
    cvxpy.Problem.register_solve("ALTERNATE", alternate)
