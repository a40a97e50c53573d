"""Any weighter, paired with any estimator that takes sample weights."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._common import Array, as_vector, check_sample_weight, for_any_model, take_rows


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _weight_argument(estimator: Any) -> str:
    """The keyword that takes weights through an estimator's ``fit`` to the model within it."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__" * (not _routing()) + _weight_argument(last)
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if not any(x.kind is x.VAR_KEYWORD for x in signature(estimator.fit).parameters.values()):
        raise ValueError(f"{type(estimator).__name__}.fit does not take sample_weight.")
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    return "sample_weight" if inner is None else _weight_argument(inner)


def fit_weighter(weighter: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array]:
    """A fitted clone, and its weights, which have mean 1 or the mean of ``sample_weight``."""
    fitted = clone(weighter, safe=False)
    needs_y = isinstance(fitted, BaseEstimator) and get_tags(fitted).target_tags.required
    given = {} if sample_weight is None else {"sample_weight": sample_weight}
    if given and not has_fit_parameter(fitted, "sample_weight"):
        raise ValueError(f"{type(fitted).__name__}.fit does not take sample_weight.")
    fitted.fit(X, *[y] * needs_y, **given)
    weights = np.asarray(fitted.weights_, dtype=float)
    mean = np.mean(np.asarray(given.get("sample_weight", 1.0), dtype=float))
    return fitted, weights / weights.mean(axis=-1, keepdims=True) * mean


def _without_absent_rows(
    X: Any, y: Any, params: dict[str, Any], counts: Array
) -> tuple[Any, Any, dict[str, Any]]:
    """Other estimators would still count those rows' labels among their classes, or their gaps."""
    rows = np.flatnonzero(counts)
    for_each_row = [name for name, value in params.items() if np.shape(value)[:1] == counts.shape]
    taken = {name: take_rows(as_vector(params[name]), rows) for name in for_each_row}
    X = X.tocsr() if sparse.issparse(X) else X
    return _safe_indexing(X, rows), take_rows(y, rows), params | taken


class Reweighted(MetaEstimatorMixin, BaseEstimator):
    """Learn weights from X, then fit ``estimator`` with them.

    Both happen in ``fit``, so cross-validation learns the weights again inside each fold. They are
    scaled to mean 1, or to the mean of any ``sample_weight``, which leaves the strength of the
    estimator's own penalty as it was.

    Parameters
    ----------
    weighter : object with ``fit(X)`` and ``weights_``
        It is given y as well if its scikit-learn tags require a target.
    estimator : regressor or classifier that takes ``sample_weight``
        Or a pipeline or meta-estimator around one. Under scikit-learn's metadata routing, the steps
        that request ``sample_weight`` get the weights.

    Attributes
    ----------
    weighter_, estimator_ : estimator
        The fitted clones.
    weights_ : ndarray of shape (n,)
        The weight of each training row.
    """

    def __init__(self, weighter: Any, estimator: Any) -> None:
        self.weighter = weighter
        self.estimator = estimator

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Learn the weights, and fit the estimator with them.

        Parameters
        ----------
        X
            The features, of shape (n, p).
        y
            The target, of shape (n,).
        sample_weight
            How many times each row counts. It goes to the weighter, whose ``weights_`` must include
            it.
        **params
            Arguments of the estimator's ``fit``, such as a grid search's ``groups``.
        """
        argument = _weight_argument(self.estimator)
        if _routing():
            params = process_routing(self, "fit", **params).estimator.fit
        X, y, sample_weight = for_any_model(X), as_vector(y), as_vector(sample_weight)
        self.weighter_, self.weights_ = fit_weighter(self.weighter, X, y, sample_weight)
        params = {**params, argument: self.weights_}
        counts = check_sample_weight(sample_weight, self.weights_.shape[-1])
        if counts is not None and not counts.all():
            X, y, params = _without_absent_rows(X, y, params, counts)
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, y, **params)
        for name in ("classes_", "coef_", "intercept_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def _fitted(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def predict(self, X: ArrayLike) -> Array:
        """The prediction for each row of X."""
        return self._fitted().predict(for_any_model(X))

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each row of X's probability of each class."""
        return self._fitted().predict_proba(for_any_model(X))

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: ArrayLike) -> Array:
        """The estimator's decision function for each row of X."""
        return self._fitted().decision_function(for_any_model(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The estimator's own score on X and y, with each row counted ``sample_weight`` times."""
        inner = self._fitted()
        X, y, sample_weight = for_any_model(X), as_vector(y), as_vector(sample_weight)
        if sample_weight is None:
            return inner.score(X, y)
        if hasattr(inner, "scorer_") and not _routing():  # a search, whose score takes no weights
            return inner.scorer_(inner.best_estimator_, X, y, sample_weight=sample_weight)
        return inner.score(X, y, sample_weight=sample_weight)

    def get_metadata_routing(self) -> MetadataRouter:
        """It uses ``sample_weight`` itself, and routes other metadata to the estimator's fit."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        for name in ("estimator_type", "target_tags", "classifier_tags", "regressor_tags"):
            setattr(tags, name, getattr(inner, name))
        takes = (
            isinstance(self.weighter, BaseEstimator) and get_tags(self.weighter).input_tags.sparse
        )
        tags.input_tags.sparse = takes and inner.input_tags.sparse
        return tags
