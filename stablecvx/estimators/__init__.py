"""The scikit-learn estimators. Users import them from ``stablecvx``."""

from ._core import Arguments, ProgramEstimator, ProgramMaker, Scaled, feature_names, keep_arguments
from ._crlr import CRLR
from ._dwr import DWR
from ._linear import claimed, one_against_rest, probabilities
from ._penalized import PenalizedCRLR, PenalizedDWR
from ._summary import MEANINGS, Summary, coefficient_table, number
from ._warnings import about_balancing, about_classes, about_weights, announce, uniform_imbalance

__all__ = [
    "CRLR",
    "DWR",
    "MEANINGS",
    "Arguments",
    "PenalizedCRLR",
    "PenalizedDWR",
    "ProgramEstimator",
    "ProgramMaker",
    "Scaled",
    "Summary",
    "about_balancing",
    "about_classes",
    "about_weights",
    "announce",
    "claimed",
    "coefficient_table",
    "feature_names",
    "keep_arguments",
    "number",
    "one_against_rest",
    "probabilities",
    "uniform_imbalance",
]
