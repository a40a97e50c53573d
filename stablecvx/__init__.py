"""Stable learning by explicit constrained programs."""

from . import datasets, metrics, programs, solvers
from ._version import __version__
from .alternation import Certificate, ConstraintCheck
from .errors import InfeasibleBoundsError, SolverFailure, StableCVXError, WeightWarning
from .estimators._crlr import CRLR
from .estimators._dwr import DWR
from .estimators._penalized import PenalizedCRLR, PenalizedDWR
from .tuning import *
from .weighting import *
from ._evaluation import evaluate, bootstrap
