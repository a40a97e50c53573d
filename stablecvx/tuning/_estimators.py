"""The searches for DWR and for CRLR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from ..common import Array
from ..estimators import CRLR, DWR, ProgramMaker, keep_arguments
from ..solvers import SolverLike
from ..weighting import Decorrelator, GlobalBalancer
from ._search import Search


class DWRCV(RegressorMixin, Search):
    """`DWR` with its bounds and scheme chosen by validation, or no reweighting if that is as good.

    With ``groups``, each environment is left out in turn. Without, the splits hold out the two ends
    of the features' leading principal components, and errors are relative to the unweighted
    model's on each split. Reweighting is chosen only if it lowers the
    score by more than ``min_gain``, and by more than the standard error of that gain.

    Parameters
    ----------
    imbalance_fractions : sequence of float
        Balance bounds, as shares of the imbalance at uniform weights; loosened as ``"auto"`` is.
    dispersion_rooms : sequence of float
        The joint scheme's dispersion bounds, as multiples of the least feasible one.
    schemes : sequence of str
    validation : {"held_out", "resampled"}
        ``"resampled"`` is the KDD paper's way, and takes no groups. The features whose correlation
        with y shrinks most under balancing count as noisy, and are kept in ``noisy_features_``.
        Validation sets are drawn from the training rows so that those features agree with y less
        and more often. Every row's error comes from a fit that did not see it.
    scoring : {"average", "worst", "average+stability", "average+5*stability"}
        How the validation sets' RMSEs are combined. The KDD paper uses the last.
    n_splits : int
        The number of validation sets, when there are no groups.
    min_gain : float

    The rest is as in `DWR` and scikit-learn.

    Attributes
    ----------
    choice_ : str
        What was chosen and why.
    reweighted_ : bool
    best_estimator_, best_params_, best_index_
        Index 0 is the unweighted model, which is a `DWR` with uniform weights.
    cv_results_ : DataFrame

    The chosen model's ``coef_``, ``weights_``, ``certificate_`` and so on are attributes too.
    """

    _model, _balancer = DWR, Decorrelator

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.8, 0.5, 0.2),
        dispersion_rooms: Sequence[float] = (1.05, 1.25),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str = "average",
        n_splits: int = 8,
        min_gain: float = 0.02,
        solver: SolverLike = "auto",
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        validation: str = "held_out",
    ) -> None:
        keep_arguments(self, locals())


class CRLRCV(ClassifierMixin, Search):
    """`CRLR` with its bounds and scheme chosen by validation; see `DWRCV`.

    The error is the RMSE between probability and label, and the unweighted model is ridge logistic
    regression with C = 1.
    """

    _model, _balancer = CRLR, GlobalBalancer

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.5, 0.05),
        dispersion_rooms: Sequence[float] = (1.0001,),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str = "average",
        n_splits: int = 6,
        min_gain: float = 0.02,
        solver: SolverLike = "auto",
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        validation: str = "held_out",
    ) -> None:
        keep_arguments(self, locals())

    def predict_proba(self, X: ArrayLike) -> Array:
        return self._best().predict_proba(X)

    def decision_function(self, X: ArrayLike) -> Array:
        return self._best().decision_function(X)
