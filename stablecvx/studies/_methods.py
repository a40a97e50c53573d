"""The studies' methods. Baselines are tuned by cross-validation on the training rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import (
    ElasticNetCV,
    HuberRegressor,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

from ..common import Array
from ..estimators import CRLR, DWR
from ..tuning import CRLRCV, DWRCV
from ..weighting import SRDO, Decorrelator, Reweighted
from ._correlated_lasso import CorrelatedLassoCV

_FOLDS = KFold(5, shuffle=True, random_state=0)


def _logistic(**options: Any) -> GridSearchCV:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    model = LogisticRegression(max_iter=1000, **options)
    return GridSearchCV(model, {"C": np.logspace(-2, 3, 6)}, scoring="neg_log_loss", cv=folds)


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
    "Logistic, tuned": _logistic,
    "Logistic L1": lambda: _logistic(l1_ratio=1.0, solver="liblinear", random_state=0),
}


def baseline(name: str) -> Any:
    """An unfitted baseline.

    The regressors are "OLS", "Lasso", "Ridge", "Elastic Net", "ULasso", "IILasso" and "Huber". The
    classifiers are "Logistic" (C = 1), "Logistic, tuned" and "Logistic L1".
    """
    if name not in _BASELINES:
        raise ValueError(f"Unknown baseline {name!r}; choose from {'; '.join(_BASELINES)}.")
    return _BASELINES[name]()


def fit_method(
    name: str, X: Array, y: Array, seed: int, mask: Array | None, fitted: dict[str, Any]
) -> Any:
    """``fitted`` holds the methods that have been fitted to these rows so far."""
    options: dict[str, Any] = {"balance_mask": mask}
    ours: dict[str, Callable[[], Any]] = {
        "DWR": lambda: DWR(**options),
        "DWR, two-stage": lambda: DWR(scheme="two_stage", **options),
        "DWR, no balance": lambda: DWR(
            lambda2=math.inf, lambda3=fitted["DWR"].bounds_["lambda3"], **options
        ),
        "DWR, balance 5%": lambda: DWR(imbalance_fraction=0.05, **options),
        "DWR, balance 50%": lambda: DWR(imbalance_fraction=0.5, **options),
        "DWRCV": lambda: DWRCV(**options),
        "CRLR": lambda: CRLR(**options),
        "CRLR, two-stage": lambda: CRLR(scheme="two_stage", **options),
        "CRLR, no balance": lambda: CRLR(
            lambda1=math.inf, lambda2=fitted["CRLR"].bounds_["lambda2"], **options
        ),
        "CRLR, class share": lambda: CRLR(keep_class_share=True, **options),
        "CRLR, balance 20%": lambda: CRLR(imbalance_fraction=0.2, **options),
        "CRLR, balance 1%": lambda: CRLR(imbalance_fraction=0.01, **options),
        "CRLR, loose": lambda: CRLR(dispersion_ratio=1.25, **options),
        "CRLR, loose, class share": lambda: CRLR(
            keep_class_share=True, dispersion_ratio=1.25, **options
        ),
        "CRLRCV": lambda: CRLRCV(**options),
        "SRDO": lambda: Reweighted(SRDO(random_state=seed), LinearRegression()),
        "SRDO, authors": lambda: Reweighted(SRDO("authors", random_state=seed), LinearRegression()),
        "Decorrelator": lambda: Reweighted(Decorrelator(**options), LinearRegression()),
    }
    model = (ours[name]() if name in ours else baseline(name)).fit(X, y)
    return model.best_estimator_ if isinstance(model, GridSearchCV) else model
