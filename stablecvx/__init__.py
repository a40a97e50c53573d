"""Stable learning by explicit constrained programs."""

from . import (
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
from ._evaluation import Evaluation, bootstrap, evaluate
from ._version import __version__
from .alternation import Certificate, ConstraintCheck
from .errors import InfeasibleBoundsError, SolverFailure, StableCVXError, WeightWarning
from .estimators._crlr import CRLR
from .estimators._dwr import DWR
from .estimators._penalized import PenalizedCRLR, PenalizedDWR
from .io._model_file import load, save
from .io._table_model import TableModel
from .reporting import report
from .tuning import CRLRCV, DWRCV
from .weighting import SRDO, ConfounderBalancer, Decorrelator, GlobalBalancer, Reweighted

__all__ = [
    "CRLR",
    "CRLRCV",
    "DWR",
    "DWRCV",
    "SRDO",
    "Certificate",
    "ConfounderBalancer",
    "ConstraintCheck",
    "Decorrelator",
    "Evaluation",
    "GlobalBalancer",
    "InfeasibleBoundsError",
    "PenalizedCRLR",
    "PenalizedDWR",
    "Reweighted",
    "SolverFailure",
    "StableCVXError",
    "TableModel",
    "WeightWarning",
    "__version__",
    "bootstrap",
    "datasets",
    "diagnostics",
    "evaluate",
    "load",
    "metrics",
    "programs",
    "report",
    "reporting",
    "save",
    "solvers",
    "studies",
    "tuning",
    "weighting",
]
