"""scikit-learn's linear models as plain data, which other versions of scikit-learn can take."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

_FITTED = ("coef_", "intercept_", "classes_", "n_features_in_", "feature_names_in_")


def is_linear_model(model: Any) -> bool:
    return getattr(linear_model, type(model).__name__, None) is type(model)


def check_linear(reweighted: Any) -> None:
    """Refuse an estimator whose predictions would not follow from its coefficients alone."""
    check_is_fitted(reweighted, "estimator_")
    model = reweighted.estimator_
    linear = is_linear_model(model) and hasattr(model, "coef_")
    if linear and is_classifier(model):
        linear = isinstance(model, linear_model.LogisticRegression)
    elif linear:
        X = np.eye(3, model.n_features_in_)
        names = getattr(model, "feature_names_in_", None)
        found = model.predict(X if names is None else pd.DataFrame(X, columns=names))
        linear = np.allclose(found, X @ model.coef_.T + model.intercept_)
    if not linear:
        raise ValueError(
            f"Cannot save Reweighted around a {type(model).__name__}, only around logistic "
            "regression or a linear regressor from sklearn.linear_model. Use pickle for others."
        )


def state_of(model: Any) -> list[dict[str, Any]]:
    """The arguments that are not defaults, less any that are objects, and the coefficients."""
    defaults, arguments = type(model)().get_params(), {}
    for name, value in model.get_params(deep=False).items():
        if not isinstance(
            value, str | float | int | np.generic | np.ndarray | list | tuple | dict | None
        ):
            warnings.warn(f"The {name} is not saved; set it again to refit.", stacklevel=2)
        elif repr(value) != repr(defaults[name]):
            arguments[name] = value
    return [arguments, {name: getattr(model, name) for name in _FITTED if hasattr(model, name)}]


def restored(name: str, arguments: dict[str, Any], fitted: dict[str, Any]) -> Any:
    if name not in linear_model.__all__ or not isinstance(
        kind := getattr(linear_model, name), type
    ):
        raise ValueError(f"it names the unknown model {name!r}")
    model = kind()
    known = arguments.keys() & model.get_params().keys()
    for argument in arguments.keys() - known:
        warnings.warn(
            f"This scikit-learn's {name} has no argument {argument!r}. Predictions are as they "
            "were, but a refit will differ.",
            stacklevel=2,
        )
    vars(model).update({key: fitted[key] for key in _FITTED if key in fitted})
    return model.set_params(**{key: arguments[key] for key in known})
