"""scikit-learn's two kinds of model, with a ``score`` that reads columns as ``fit`` does."""

from __future__ import annotations

from numpy.typing import ArrayLike
from sklearn import base

from .._common import as_vector, require_link


class RegressorMixin(base.RegressorMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions for X against y, with each row counted ``sample_weight`` times."""
        require_link(self)
        return super().score(X, as_vector(y), as_vector(sample_weight))


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of X's rows whose class is y, with each counted ``sample_weight`` times."""
        return super().score(X, as_vector(y), as_vector(sample_weight))
