"""The searches for DWR and for CRLR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from numpy.typing import ArrayLike

from .._common import Array
from .._engine import SolverLike
from ..estimators import CRLR, DWR, ClassifierMixin, ProgramMaker, RegressorMixin, keep_arguments
from ..weighting import Decorrelator, GlobalBalancer
from ._search import Search


class DWRCV(RegressorMixin, Search):
    """`DWR` with its bounds and scheme chosen by validation, or no reweighting if that is as good.

    With ``groups``, each environment is left out in turn. Without, the splits hold out the two ends
    of the features' leading principal components, and errors are relative to the unweighted
    model's on each split. Reweighting is chosen only if its gain is above ``min_gain``, and above
    its own standard error. On those made-up shifts, both the mean and the median gain must be
    2.5 times ``min_gain``. The choice can still be worse than no reweighting on a new environment.

    Parameters
    ----------
    imbalance_fractions : sequence of float
        Balance bounds, as shares of the imbalance at uniform weights; loosened as ``"auto"`` is.
    dispersion_rooms : sequence of float
        The joint scheme's dispersion bounds, as multiples of the least feasible one.
    schemes : sequence of str
        The schemes to try.
    validation : {"held_out", "resampled"}
        ``"resampled"`` is the KDD paper's way, and takes no groups. The features whose correlation
        with y shrinks most under balancing count as noisy, and are kept in ``noisy_features_``.
        Validation sets are drawn from the training rows so that those features agree with y less
        and more often. Every row's error comes from a fit that did not see it. A candidate
        whose predictions are little better than a constant is never chosen.
    scoring : str or callable
        How the validation sets' RMSEs are combined: ``"average"``, ``"worst"``,
        ``"average+stability"`` or the KDD paper's ``"average+5*stability"``. Or a scikit-learn
        scorer or its name, whose mean over the sets is then maximised.
    n_splits : int
        The number of validation sets, when there are no groups.
    min_gain : float
        The least gain that counts, relative to the unweighted model's score.
    lambda1, lambda2, lambda3, lambda4 : float or "auto"
        A number fixes that bound, and it is not searched. The unweighted model keeps the bounds on
        the coefficients.
    n_jobs
        The number of processes that share the splits.
    random_state
        The seed of the splits.
    solver, fit_intercept, standardize, balance_mask, verbose, program
        As in `stablecvx.DWR`.

    Attributes
    ----------
    choice_ : str
        What was chosen and why.
    reweighted_ : bool
        Whether the search chose a model with weights.
    best_estimator_, best_params_, best_index_
        Index 0 is the unweighted model, which is a `DWR` with uniform weights.
    cv_results_ : DataFrame
        A row for each candidate, with its errors and any failure.

    The chosen model's ``coef_``, ``weights_``, ``certificate_`` and so on are attributes too.
    """

    _model, _balancer = DWR, Decorrelator

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.8, 0.5, 0.2),
        dispersion_rooms: Sequence[float] = (1.05, 1.25),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str | Callable[..., float] = "average",
        n_splits: int = 8,
        min_gain: float = 0.02,
        solver: SolverLike = "auto",
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        balance_mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        validation: str = "held_out",
        lambda1: float = inf,
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        lambda4: float = 0.0,
    ) -> None:
        keep_arguments(self, locals())


class CRLRCV(ClassifierMixin, Search):
    """`CRLR` with its bounds and scheme chosen by validation; see `DWRCV`.

    The error is the RMSE between probability and label, and the unweighted model is ridge logistic
    regression with C = 1. A fixed ``lambda2`` is for all the rows; on a split it is scaled to keep
    the same share of them as the effective sample size.

    Parameters
    ----------
    binarize, keep_class_share
        As in `stablecvx.CRLR`.
    lambda1, lambda2, lambda3, lambda4, lambda5
        As in `stablecvx.CRLR`. A number fixes a bound, which is then not searched.
    l1_fractions : sequence of float
        Under ``validation="resampled"``, each adds a candidate with almost exact balance, and with
        ``lambda4="auto"`` at that ``l1_fraction``. A number for either bound rules them out.
    imbalance_fractions, dispersion_rooms, schemes, scoring, n_splits, min_gain, solver
        As in `stablecvx.DWRCV`.
    fit_intercept, standardize, balance_mask, n_jobs, random_state, verbose, program, validation
        As in `stablecvx.DWRCV`.
    """

    _model, _balancer = CRLR, GlobalBalancer

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.5, 0.05),
        dispersion_rooms: Sequence[float] = (1.0001,),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str | Callable[..., float] = "average",
        n_splits: int = 6,
        min_gain: float = 0.02,
        solver: SolverLike = "auto",
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        balance_mask: ArrayLike | None = None,
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        validation: str = "held_out",
        lambda1: float | str = "auto",
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        lambda4: float | str = inf,
        lambda5: float = 0.0,
        l1_fractions: Sequence[float] = (0.4,),
    ) -> None:
        keep_arguments(self, locals())

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each row of X's probability of each class."""
        return self._best().predict_proba(X)

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds for each row of X."""
        return self._best().decision_function(X)
