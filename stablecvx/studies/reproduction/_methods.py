"""The studies' methods, by name. Whatever is tuned is tuned on the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import (
    ElasticNetCV,
    HuberRegressor,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from ..._common import Array, l1_logistic, logistic_penalty
from ...baselines import (
    DLR,
    AuthorsCRLR,
    AuthorsDGBR,
    AuthorsDWR,
    AuthorsGBR,
    AuthorsLogistic,
    TwoStep,
)
from ...deep import DGBR
from ...estimators import CRLR, DWR, like
from ...selection import Selected, StableSelector
from ...tuning import CRLRCV, DWRCV
from ...weighting import SRDO, Decorrelator, Reweighted
from ._correlated_lasso import CorrelatedLassoCV
from ._perceptron import Perceptron
from ._study import Split

_FOLDS = KFold(5, shuffle=True, random_state=0)


def _tuned(model: Any) -> GridSearchCV:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    grid = logistic_penalty(np.logspace(-2, 3, 6))
    return GridSearchCV(model, grid, scoring="neg_log_loss", cv=folds)


_BASELINES: dict[str, Callable[[], Any]] = {
    "OLS": LinearRegression,
    "Lasso": lambda: LassoCV(cv=_FOLDS, alphas=30),
    "Ridge": lambda: RidgeCV(np.logspace(-3, 4, 30)),
    "Elastic Net": lambda: ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9], cv=_FOLDS, alphas=30),
    "ULasso": lambda: CorrelatedLassoCV("ulasso"),
    "IILasso": lambda: CorrelatedLassoCV("iilasso"),
    "Huber": lambda: GridSearchCV(
        HuberRegressor(max_iter=500),
        {"epsilon": [1.1, 1.35, 2.0]},
        scoring="neg_mean_absolute_error",
        cv=KFold(3, shuffle=True, random_state=0),
    ),
    "Logistic": lambda: LogisticRegression(max_iter=1000),
    "Logistic, tuned": lambda: _tuned(LogisticRegression(max_iter=1000)),
    "Logistic L1": lambda: _tuned(l1_logistic(max_iter=1000)),
    "SVM": lambda: CalibratedClassifierCV(LinearSVC(), ensemble=False),
    "Perceptron": lambda: Perceptron((32, 32, 32), learning_rate_init=0.01, early_stopping=True),
    "Two-Step": TwoStep,
    "DLR": DLR,
    "DWR, authors": AuthorsDWR,
    "CRLR, authors": AuthorsCRLR,
    "GBR, authors": AuthorsGBR,
    "DGBR, authors": AuthorsDGBR,
    "SRDO, authors": lambda: Reweighted(SRDO("authors"), LinearRegression()),
    "Logistic, authors": AuthorsLogistic,
}


def baseline(name: str) -> Any:
    """An unfitted baseline.

    The regressors are "OLS", "Lasso", "Ridge", "Elastic Net", "ULasso", "IILasso" and "Huber". The
    classifiers are "Logistic" (C = 1), "Logistic, tuned", "Logistic L1", "SVM" (linear, with
    calibrated probabilities), "Perceptron" (three hidden layers), "Two-Step" and "DLR". The
    authors' own algorithms are "DWR, authors", "CRLR, authors", "GBR, authors", "DGBR, authors",
    "SRDO, authors" and "Logistic, authors".

    Parameters
    ----------
    name
        One of the names above.
    """
    if name not in _BASELINES:
        raise ValueError(f"Unknown baseline {name!r}; choose from {'; '.join(_BASELINES)}.")
    return _BASELINES[name]()


def _without_balance(model: Any, split: Split) -> Any:
    """Drop the balance bound, and keep the dispersion bound that goes with it."""
    balance, dispersion = map(model.paper_program.bound_for, ("balance", "dispersion"))
    fitted = clone(model).fit(split.X, split.y)
    bounds = {balance: math.inf, dispersion: fitted.bounds_[dispersion]}
    return like(fitted).set_params(**bounds).fit(split.X, split.y)


class _Truth:
    def __init__(self, split: Split) -> None:
        self.coef_ = np.asarray(split.beta)
        self.intercept_ = float(np.mean(split.y - split.X @ self.coef_))

    def predict(self, X: Array) -> Array:
        return X @ self.coef_ + self.intercept_


#: The KDD paper's way of tuning. It has no margin in favour of the unweighted model.
_AS_IN_KDD: dict[str, Any] = {
    "validation": "resampled",
    "scoring": "average+5*stability",
    "min_gain": 0.0,
}

#: The printed program under the bounds that give its paper's figures.
AS_PUBLISHED = "CRLR, balance and L1"

#: The selector is no paper's method, so its name in the tables says that it is ours.
SELECT_OLS, SELECT_LOGISTIC, SELECT_NETWORK = SELECTORS = tuple(
    f"Selector (ours) + {model}" for model in ("OLS", "logistic", "network")
)


def _selected(model: Any) -> Selected:
    return Selected([("selector", StableSelector()), ("model", model)])


_OURS: dict[str, Any] = {
    "DWR": DWR(),
    "DWR, two-stage": DWR(scheme="two_stage"),
    "DWR, no balance": partial(_without_balance, DWR()),
    "DWR, balance 5%": DWR(imbalance_fraction=0.05),
    "DWR, balance 50%": DWR(imbalance_fraction=0.5),
    "DWR, tuned": DWRCV(
        imbalance_fractions=(0.2, 0.05), dispersion_rooms=(1.25,), schemes=("joint",), **_AS_IN_KDD
    ),
    "DWRCV": DWRCV(),
    "CRLR": CRLR(),
    AS_PUBLISHED: CRLR(imbalance_fraction=1e-4, lambda4="auto"),
    "CRLR, two-stage": CRLR(scheme="two_stage"),
    "CRLR, no balance": partial(_without_balance, CRLR()),
    "CRLR, class share": CRLR(keep_class_share=True),
    "CRLR, balance 20%": CRLR(imbalance_fraction=0.2),
    "CRLR, balance 1%": CRLR(imbalance_fraction=0.01),
    "CRLR, loose": CRLR(dispersion_ratio=1.25),
    "CRLR, loose, class share": CRLR(keep_class_share=True, dispersion_ratio=1.25),
    "CRLR, tuned": CRLRCV(imbalance_fractions=(0.01, 0.001), schemes=("two_stage",), **_AS_IN_KDD),
    "CRLRCV": CRLRCV(),
    "DGBR": DGBR(),
    "SRDO": Reweighted(SRDO(), LinearRegression()),
    "Decorrelator": Reweighted(Decorrelator(), LinearRegression()),
    "Decorrelator, 0.1%": Reweighted(Decorrelator(imbalance_fraction=0.001), LinearRegression()),
    SELECT_OLS: _selected(LinearRegression()),
    SELECT_LOGISTIC: _selected(LogisticRegression(max_iter=1000)),
    SELECT_NETWORK: _selected(MLPClassifier((10,), solver="lbfgs", alpha=3.0)),
    "True beta": _Truth,
}


def named(*names: str) -> dict[str, Any]:
    return {name: _OURS[name] if name in _OURS else baseline(name) for name in names}
