"""The unweighted counterpart of a model."""

from __future__ import annotations

import math
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .._common import as_vector, for_any_model
from ..estimators import like
from ..selection import StableSelector
from ..weighting import Reweighted


def unweighted(model: Any) -> Any:
    """Set a DWR or CRLR to uniform weights: least squares, or logistic regression with C = 1."""
    roles = model.paper_program.roles.items()
    dropped = {name: math.inf for name, role in roles if role in ("balance", "dispersion")}
    exact = {name: 0.0 for name, role in roles if role == "mean"}
    model.set_params(solver="auto", beta_solver=None, solver_options=None)
    return model.set_params(**dropped, **exact, scheme="two_stage", n_restarts=0)


def without_weights(model: Any, X: Any, y: Any) -> Any:
    """The same model fitted with uniform weights, or a pipeline without the selector."""
    X, y = for_any_model(X), as_vector(y)
    if isinstance(model, Pipeline) and isinstance(model[-2], StableSelector):
        return clone(Pipeline([*model.steps[:-2], model.steps[-1]])).fit(X, y)
    if isinstance(model, Reweighted):
        return clone(model.estimator).fit(X, y)
    return unweighted(like(getattr(model, "best_estimator_", model))).fit(X, y)
