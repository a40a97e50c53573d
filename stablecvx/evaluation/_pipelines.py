"""Look inside a fitted pipeline or meta-estimator, for its last model and that model's features."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline


def last_step(model: Any) -> Any:
    while isinstance(model, Pipeline):
        model = model[-1]
    return model


def through_steps(model: Any, X: Any) -> Any:
    """X as a fitted pipeline's last step sees it."""
    while isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    return X


def names_at_last_step(model: Any, X: Any) -> Any:
    """The names of the features that a fitted pipeline's last step sees, if all steps give them."""
    return _through(model, getattr(X, "columns", None))


def _through(model: Any, names: Any) -> Any:
    while isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            names = _names_after(step, names)
        model = model[-1]
    return names


def linear_part(model: Any, X: Any) -> tuple[Any, list[Any]]:
    """The fitted estimator within that has ``coef_``, or None; and the names of its features."""
    names = getattr(X, "columns", None)
    while not hasattr(model, "coef_"):
        if isinstance(model, Pipeline):
            model, names = last_step(model), _through(model, names)
        elif inner := [x for x in ("best_estimator_", "estimator_") if hasattr(model, x)]:
            model = getattr(model, inner[0])
        else:
            return None, []
    count = np.shape(model.coef_)[-1]
    return model, [f"x{j}" for j in range(count)] if names is None else list(names)


def _names_after(step: Any, names: Any) -> Any:
    if step is None or isinstance(step, str):  # "passthrough"
        return names
    try:
        return step.get_feature_names_out(None if hasattr(step, "feature_names_in_") else names)
    except AttributeError:  # this step, or one within it, does not name its output
        return None
