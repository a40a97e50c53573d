"""What the baselines for two classes share."""

from __future__ import annotations

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._common import Array
from ..estimators import ClassifierMixin, checked, classes_of, probabilities, training_data


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """A subclass gives ``_fit``, for y of 0s and 1s, and ``_log_odds``."""

    def _fit(self, X: Array, y: Array) -> None:
        raise NotImplementedError

    def _log_odds(self, X: Array) -> Array:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the features X and the labels y, of two classes."""
        rows, labels, _ = training_data(self, X, y, accept_sparse=False)
        classes = classes_of(labels)
        target = 1.0 * (labels == classes[-1])
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(classes)} classes."
            )
        self._fit(rows, target)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds for each row of X."""
        check_is_fitted(self, "classes_")
        return self._log_odds(checked(self, X, accept_sparse=False))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each row of X's probability of each class."""
        return probabilities(self.decision_function(X))

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class for each row of X."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class LinearClassifier(BinaryClassifier):
    coef_: Array
    intercept_: Array

    def _log_odds(self, X: Array) -> Array:
        return X @ self.coef_[0] + self.intercept_[0]
