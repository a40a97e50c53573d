"""Stable learning by explicit constrained programs."""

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
from .alternation import AlternationResult, Certificate, ConstraintCheck, alternate
from .common import __version__
from .deep import DGBR, DeepCertificate
from .errors import InfeasibleBoundsError, SolverFailure, StableCVXError, WeightWarning
from .estimators import CRLR, DWR, PenalizedCRLR, PenalizedDWR
from .evaluation import Evaluation, bootstrap, evaluate
from .io import TableModel, load, save
from .reporting import report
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
    "TableModel",
    "WeightWarning",
    "__version__",
    "alternate",
    "baselines",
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
