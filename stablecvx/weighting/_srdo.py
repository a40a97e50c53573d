"""Sample Reweighted Decorrelation Operator (Shen, Cui, Zhang and Kuang, AAAI 2020)."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, check_cv
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import ClassifierTags, check_random_state
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._common import Array, as_plain, check_count, warn
from ..errors import WeightWarning
from ..estimators import Rows, about_weights, checked, training_data
from ._columns import column_positions
from ._quadratic import quadratic_classifier

_CERTAINTY = 1e-6  # probabilities are kept this far from 0 and 1, so that odds stay finite
_MOST_COPIES = 100_000  # rows that sample_weight may add by repeating them


class SRDO(BaseEstimator):
    """Weights w(x) = P(1 | x) / P(0 | x), from a classifier that tells X (0) from X̃ (1).

    X̃ is X with each column resampled on its own, so its columns are independent.

    Parameters
    ----------
    classifier : "quadratic", "authors" or a scikit-learn classifier with ``predict_proba``
        ``"quadratic"`` is logistic regression on the features and their products, with the weakest
        penalty whose weights multiply the variance of least squares by at most 2.2, or by up to
        4.5 on very collinear columns. ``"authors"`` is their (5, 5) perceptron. A linear one learns
        nothing here.
    resampling : {"auto", "replacement", "permutation"}
        ``"auto"`` draws with replacement as printed, but permutes for ``"authors"``, as they do.
    columns : sequence of int or str, optional
        The columns to make independent. The others stay together, as they are.
    cv : int, splitter or list of splits, optional
        Cross-fit: each row's weight comes from a classifier that did not see it.
    clip : float or (float, float), optional
        Keep the weights within ``[1 / clip, clip]``, or the pair, before scaling them to mean 1.
    n_resamples : int
        Average the weights over this many draws of X̃.
    task : {"regression", "classification"}
        For two classes, the paper divides each weight by p̃ (1 − p̃), where p̃ is the probability
        from a first logistic fit to y. ``fit`` then needs y.
    max_confidence : float, optional
        For classification: a row gets no weight if p̃ or 1 − p̃ is above this. Such rows would
        otherwise get nearly all of it, so 0.95 is a sensible value.
    random_state
        The seed, or a random number generator.

    Attributes
    ----------
    weights_ : ndarray of shape (n,)
        With mean 1, or with the mean of any ``sample_weight``.
    classifiers_ : list
        The fitted classifiers, whose odds give the weights.
    first_fit_ : classifier or None
        What gives p̃.
    warnings_ : list of str
        What the fit warned about.
    """

    def __init__(
        self,
        classifier: Any = "quadratic",
        *,
        resampling: str = "auto",
        columns: Sequence[int | str] | None = None,
        cv: Any = None,
        clip: float | tuple[float, float] | None = None,
        n_resamples: int = 1,
        random_state: Any = None,
        task: str = "regression",
        max_confidence: float | None = None,
    ) -> None:
        self.classifier = classifier
        self.resampling = resampling
        self.columns = columns
        self.cv = cv
        self.clip = clip
        self.n_resamples = n_resamples
        self.random_state = random_state
        self.task = task
        self.max_confidence = max_confidence

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn ``weights_`` for the rows of X. y is used only for classification.

        ``sample_weight`` says how many times each row counts, and ``weights_`` then has the weight
        of all of a row's copies together. Small whole numbers really repeat the rows. Any others
        weight the draws and the classifier, which must then take ``sample_weight``.
        """
        X, labelled = as_plain(X), y is not None and self.task == "classification"
        options = {"ensure_min_samples": 2, "accept_sparse": False} | ({"y": y} if labelled else {})
        given, target, self.sample_weight_ = training_data(
            self, X, sample_weight=sample_weight, **options
        )
        labels, codes = np.unique(target, return_inverse=True) if labelled else (None, target)
        # Given folds number the user's rows. Otherwise the draws must not depend on their order.
        folds = (
            None
            if self.cv is None or isinstance(self.cv, numbers.Number | str)
            else check_cv(self.cv)
        )
        merged = Rows.of(given, codes, self.sample_weight_, "keep" if folds else "merge")
        order = np.arange(len(merged.y))
        if folds is None and merged.counts is not None:
            # Merging sorts by a hash, so the last digit of X would change a seed's draws.
            order = np.lexsort((merged.y, *merged.X.T))
        source, counts = _copies(merged.counts, order, len(given) + _MOST_COPIES)
        rows, y = merged.X[source], None if labels is None else labels[merged.y[source]]
        (n, p), random, limits = rows.shape, check_random_state(self.random_state), self._limits()
        check_count("n_resamples", self.n_resamples, 1)
        if self.cv is not None and folds is None:
            check_count("cv", self.cv, 2)
        columns: Any = range(p)
        if self.columns is not None:
            columns = column_positions(getattr(X, "columns", columns), self.columns, "columns")
        if not columns:
            raise ValueError("columns is empty, so there is nothing to decorrelate.")
        self.first_fit_ = self._first_fit(rows, y, counts)
        permute, everything = self._permutes(), np.arange(n)
        self.classifiers_, odds = [], np.zeros(n)
        for _ in range(self.n_resamples):
            splits = [(everything, everything)]
            if folds is not None:
                splits = _in_copies(folds.split(given), merged, source)
            elif self.cv is not None:
                splits = list(KFold(self.cv, shuffle=True, random_state=random).split(rows))
            for train, test in splits:
                real, shuffled = rows[train], rows[train]
                size, chances, both = len(train), None, None
                if counts is not None:
                    chances = counts[train] / (total := counts[train].sum())
                    both = np.append(counts[train], np.full(size, total / size))
                for j in columns:
                    replace = chances is not None or not permute
                    shuffled[:, j] = random.choice(real[:, j], size, replace, chances)
                classifier = self._classifier(real, shuffled, both, random)
                self.classifiers_.append(classifier)
                odds[test] += _odds(classifier, rows[test]) / self.n_resamples
        odds *= self._for_labels(rows)
        if not odds.any():
            raise ValueError(
                f"max_confidence={self.max_confidence:g} drops every row: the first logistic fit "
                "is more confident than that about all of them."
            )
        self._first_scale = np.average(odds, weights=counts)
        clipped = np.clip(odds / self._first_scale, *limits) * (odds > 0)
        self._second_scale = np.average(clipped, weights=counts)
        weights = clipped / self._second_scale * (1.0 if counts is None else counts)
        self.weights_ = merged.spread(np.bincount(source, weights))
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(p)])
        self.warnings_ = about_weights(weights, rows, names, counts)
        for note in self.warnings_:
            warn(note, WeightWarning, stacklevel=2)
        return self

    def predict_weights(self, X: ArrayLike) -> Array:
        """Weights for the new rows X, on the scale of ``weights_``."""
        check_is_fitted(self, "classifiers_")
        rows = checked(self, X, accept_sparse=False)
        odds = np.mean([_odds(classifier, rows) for classifier in self.classifiers_], axis=0)
        odds *= self._for_labels(rows)
        return np.clip(odds / self._first_scale, *self._limits()) * (odds > 0) / self._second_scale

    def _first_fit(self, X: Array, y: ArrayLike | None, counts: Array | None) -> Any:
        if self.task not in ("regression", "classification"):
            raise ValueError(f"task must be 'regression' or 'classification'; got {self.task!r}.")
        most = self.max_confidence
        if self.task == "regression":
            if most is not None:
                raise ValueError("max_confidence applies only to task='classification'.")
            return None
        if most is not None and not (isinstance(most, numbers.Real) and 0.5 < float(most) <= 1):
            raise ValueError(f"max_confidence must be in the range (0.5, 1]; got {most!r}.")
        if y is None:
            raise ValueError(
                "SRDO for classification requires y to be passed, but the target y is None."
            )
        fitted = _fit(
            make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)), X, y, counts
        )
        if len(fitted.classes_) > 2:
            raise ValueError(f"SRDO takes two classes, and y has {len(fitted.classes_)}.")
        return fitted

    def _for_labels(self, X: Array) -> Array:
        """The factor 1 / (p̃ (1 − p̃)), or 0 for a row that is dropped."""
        if self.first_fit_ is None:
            return np.ones(len(X))
        confidence = np.minimum(self.first_fit_.predict_proba(X).max(axis=1), 1 - _CERTAINTY)
        return (confidence <= (self.max_confidence or 1)) / (confidence * (1 - confidence))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.task == "classification":
            tags.target_tags.required = True
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _permutes(self) -> bool:
        if self.resampling not in ("auto", "replacement", "permutation"):
            raise ValueError(
                "resampling must be 'auto', 'replacement' or 'permutation'; "
                f"got {self.resampling!r}."
            )
        if self.resampling == "auto":
            return self.classifier == "authors"
        return self.resampling == "permutation"

    def _limits(self) -> tuple[float, float]:
        clip: Any = self.clip
        if clip is None:
            return 0.0, np.inf
        if isinstance(clip, numbers.Real) and float(clip) > 1:
            return 1 / float(clip), float(clip)
        if isinstance(clip, tuple | list) and len(clip) == 2 and 0 <= clip[0] < clip[1]:
            return clip[0], clip[1]
        raise ValueError(f"clip must be a number above 1, or a pair (low, high); got {clip!r}.")

    def _classifier(self, real: Array, shuffled: Array, counts: Array | None, random: Any) -> Any:
        """A classifier that is fitted to tell the real rows from the shuffled ones."""
        if self.classifier == "quadratic":
            return quadratic_classifier(real, shuffled, counts)
        classifier = (
            MLPClassifier((5, 5), max_iter=500) if self.classifier == "authors" else self.classifier
        )
        if not hasattr(classifier, "predict_proba"):
            raise ValueError(
                "classifier must be 'quadratic', 'authors' or a scikit-learn classifier with "
                f"predict_proba; got {self.classifier!r}."
            )
        classifier = clone(classifier)
        unseeded = [
            name
            for name, value in classifier.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        classifier.set_params(**{name: random.randint(2**31 - 1) for name in unseeded})
        _fit(classifier, np.vstack([real, shuffled]), np.repeat([0, 1], len(real)), counts)
        return classifier


def _copies(counts: Array | None, order: Array, most: int) -> tuple[Array, Array | None]:
    """The rows to learn from, in that order, and their counts unless each counts once."""
    if counts is None:
        return order, None
    if not np.any(counts % 1) and counts.sum() <= most:
        return np.repeat(order, counts[order].astype(int)), None
    return order, counts[order]


def _in_copies(splits: Any, rows: Rows, source: Array) -> list[tuple[Array, Array]]:
    """Splits of the user's rows, as splits of the rows that are learned from."""
    origin = rows.gather(np.arange(len(rows.spread(rows.y))))[source]
    found = [tuple(np.flatnonzero(np.isin(origin, part)) for part in split) for split in splits]
    tested = np.sort(np.concatenate([test for _, test in found]))
    if not np.array_equal(tested, np.arange(len(source))):
        raise ValueError("cv must hold out every row exactly once, so that each gets a weight.")
    return [(train, test) for train, test in found]


def _fit(classifier: Any, X: Array, y: Any, counts: Array | None) -> Any:
    """In a pipeline, the counts go to every step that takes them."""
    if counts is None:
        return classifier.fit(X, y)
    named = classifier.steps if isinstance(classifier, Pipeline) else [("", classifier)]
    if not has_fit_parameter(named[-1][1], "sample_weight"):
        raise ValueError(f"{type(named[-1][1]).__name__}.fit does not take sample_weight.")
    takers = (name for name, step in named if has_fit_parameter(step, "sample_weight"))
    return classifier.fit(X, y, **{f"{x}__" * bool(x) + "sample_weight": counts for x in takers})


def _odds(classifier: Any, X: Array) -> Array:
    probability = classifier.predict_proba(X)[:, 1]
    if not np.isfinite(probability).all():
        raise ValueError("The classifier returned a probability that is not a number.")
    probability = np.clip(np.asarray(probability, dtype=float), _CERTAINTY, 1 - _CERTAINTY)
    return probability / (1 - probability)
