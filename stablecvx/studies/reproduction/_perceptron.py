"""The CRLR paper's multi-layer baseline."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neural_network import MLPClassifier

from ..._common import Array
from ...estimators import classes_of


class Perceptron(MLPClassifier):
    """Trains on the classes' numbers, since early stopping fails on text in scikit-learn 1.8."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        labels = np.asarray(y)
        classes = classes_of(labels)
        super().fit(X, np.searchsorted(classes, labels), sample_weight)
        self.classes_ = classes
        return self

    def predict(self, X: ArrayLike) -> Array:
        return self.classes_[super().predict(X)]
