"""The scikit-learn estimators. Users import them from ``stablecvx``."""

from ._automatic import LOOSENINGS, Rule
from ._core import (
    Arguments,
    CarriesSolvers,
    ProgramEstimator,
    ProgramMaker,
    Standardised,
    feature_names,
    is_auto,
    keep_arguments,
    like,
    was_standardized,
)
from ._crlr import CRLR
from ._dwr import DWR
from ._inputs import checked, training_data
from ._linear import SharedFits, claimed, classes_of, links_of
from ._link import linked, probabilities
from ._mixins import ClassifierMixin, RegressorMixin
from ._penalized import PenalizedCRLR, PenalizedDWR
from ._posed import Posed
from ._rows import Rows
from ._search import trials
from ._solve import Fit, ProgramSolver, Solution, engine_for
from ._summary import MEANINGS, coefficient_table, ess_fraction
from ._warnings import Baseline, about_classes, about_weights, announce, uniform_imbalance
