"""Keep the features whose tie to y survives balancing."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import t
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._common import (
    Array,
    as_numbers,
    as_plain,
    as_vector,
    check_mask,
    group_codes,
    holds_classes,
    kind_of,
    plain_column,
    quietly,
    warn,
)
from ..diagnostics import dependence
from ..errors import StableCVXError, WeightWarning
from ..estimators import DWR, classes_of, feature_names, training_data
from ..programs import check_size
from ..weighting import GlobalBalancer, fit_weighter
from ._dependence import comes_through_y, explained_by_others, given_targets
from ._ties import Measure, Ties, coefficient_falls, coefficients, correlations, ties, z_scores


class _Rule(NamedTuple):
    measure: Measure
    #: A feature stays if its weighted coefficient is this share of its plain correlation with y.
    share: float
    #: The rows count as balanced if the features keep less than this share of their correlation.
    left: float


#: Classes need the larger share, because balancing pairs of features removes only the linear part
#: of a feature's tie to a label. They also need better balance, because a correlation, unlike a
#: coefficient, does not allow for the imbalance that is left.
_RULES = {
    "regression": _Rule(coefficients, share=0.25, left=0.99),
    "classification": _Rule(correlations, share=0.5, left=0.6),
}
#: A weaker tie than this does little harm if it is spurious, so it is not worth a wrong drop.
_WEAK = 0.1
#: Integers with more distinct values than this are taken as amounts, and not as classes.
_MOST_INTEGER_CLASSES = 10


class StableSelector(SelectorMixin, BaseEstimator):
    """Balance the rows, and drop each feature whose tie to y then largely vanishes.

    A tie is a standardised least-squares coefficient for a regression, and a correlation with the
    label for classes. A feature is a suspect if the first three of these hold, and is dropped
    only if all five do.

    1. Its tie after balancing is below ``threshold`` times its tie before, with ``confidence``.
    2. Its coefficient after balancing is under a quarter of its plain correlation with y, or under
       half for classes. So the other features account for most of that correlation.
    3. Its tie before balancing is at least 0.1.
    4. Its dependence on the other features comes through y. With y known, the share of that
       dependence which it keeps is less than half of the share that is usual in the table. It is
       also nearer, as a ratio, to the least share of any suspect than to the usual one.
    5. Its least-squares coefficient falls under balancing, and the sum of those of all such
       features falls with ``confidence``.

    Correlated causes can be suspects, since they borrow most of their ties from one another. The
    last two conditions keep them.

    Any unweighted model can follow it in a pipeline. The idea is that of Xu, Zhang, Shen, Zhang
    and Cui (ICML 2022), and the rule is our own. If the rows cannot be balanced, or every feature
    is a suspect and none stands out, it keeps them all and warns of the reason.

    Parameters
    ----------
    weighter : object with ``fit`` and ``weights_``, optional
        It is given y as well if its scikit-learn tags require a target. The default is `DWR` for a
        regression, and `GlobalBalancer` with ``imbalance_fraction=1e-4`` for classes, both on
        standardised columns.
    task : {"auto", "regression", "classification"}
        ``"auto"`` takes y for classes if it is text or a category, has two values, or is of an
        integer type with at most ten values.
    threshold : float
        The share of its tie that a feature must keep, between 0 and 1.
    confidence : float
        The one-sided level of the evidence for a fall, from 0.5 up to 1.
    balance_mask : boolean array of shape (p, p), optional
        For the default weighter, as in `DWR`.

    Attributes
    ----------
    ties_ : DataFrame
        For each feature: its tie ``before`` and ``after`` balancing, the latter's ``std_error``,
        the share that is ``retained``, its plain ``correlation`` with y, its ``coefficient`` after
        balancing, and whether it is ``kept``. With three or more classes, each figure is a root
        mean square over them.
    evidence_ : DataFrame
        For each feature: whether it is a ``suspect``, its R² on the other features as
        ``dependence`` and ``dependence_given_y``, and its ``coefficient_fall`` under balancing.
    task_ : str
        ``"regression"`` or ``"classification"``.
    weighter_ : estimator or None
        The fitted weighter, with any warnings of its own. It is None if that found no weights.
    weights_ : ndarray of shape (n,)
        The weight of each row, with mean 1, or with the mean of any ``sample_weight``. A weighter
        with weights for each class gives a row for each.
    warnings_ : list of str
        The reason for keeping every feature, if there is one.
    """

    def __init__(
        self,
        weighter: Any = None,
        *,
        task: str = "auto",
        threshold: float = 0.6,
        confidence: float = 0.99,
        balance_mask: ArrayLike | None = None,
    ) -> None:
        self.weighter = weighter
        self.task = task
        self.threshold = threshold
        self.confidence = confidence
        self.balance_mask = balance_mask

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose among the columns of X, of shape (n, p), for the target y.

        ``sample_weight`` says how many times each row counts, as in `DWR.fit`.
        """
        self._check_arguments()
        X, y = as_plain(X), as_vector(y)
        rows, labels, given = training_data(
            self, X, y, sample_weight, accept_sparse=False, ensure_min_samples=2
        )
        check_size(*rows.shape)
        counts = np.ones(len(labels)) if given is None else given
        is_category = isinstance(y, pd.Series) and kind_of(y) == "category"
        target = plain_column(pd.Series(labels, dtype="category" if is_category else None))
        self.task_ = _task_of(target) if self.task == "auto" else self.task
        targets = _targets(target, self.task_)
        reason = self._balance(X, labels, given, rows, counts)
        self._judge(z_scores(rows, counts), z_scores(targets, counts), counts)
        if reason is None and self.evidence_["suspect"].all() and self.ties_["kept"].all():
            reason = "no feature's tie to y survives balancing"
        self.warnings_ = [f"Every feature is kept, because {reason}."] if reason else []
        for note in self.warnings_:
            self.ties_["kept"] = True
            warn(note, WeightWarning, stacklevel=2)
        return self

    def transform(self, X: ArrayLike) -> Any:
        """The columns of X that are kept."""
        return super().transform(as_plain(X))

    def _check_arguments(self) -> None:
        if self.task not in ("auto", *_RULES):
            raise ValueError(
                f"task must be 'auto', 'regression' or 'classification'; got {self.task!r}."
            )
        if not (isinstance(self.threshold, Real) and 0 < self.threshold < 1):
            raise ValueError(f"threshold must be in the range (0, 1); got {self.threshold!r}.")
        if not (isinstance(self.confidence, Real) and 0.5 <= self.confidence < 1):
            raise ValueError(f"confidence must be in the range [0.5, 1); got {self.confidence!r}.")
        if self.weighter is not None and not hasattr(self.weighter, "fit"):
            raise ValueError(f"weighter must have fit and weights_; got {self.weighter!r}.")
        if self.weighter is not None and self.balance_mask is not None:
            raise ValueError("balance_mask is for the default weighter. Give it to your own.")

    def _weighter(self) -> Any:
        if self.weighter is not None:
            return self.weighter
        if self.task_ == "regression":
            return DWR(standardize=True, balance_mask=self.balance_mask)
        return GlobalBalancer(
            imbalance_fraction=1e-4, standardize=True, balance_mask=self.balance_mask
        )

    def _balance(
        self, X: Any, y: Array, given: Array | None, rows: Array, counts: Array
    ) -> str | None:
        """Set the weights. Returns the reason, if they cannot tell the features apart."""
        self.weighter_, self.weights_ = None, counts
        varying = np.count_nonzero(np.ptp(rows, axis=0))
        if varying < 2:
            return "fewer than two of them vary, which leaves nothing to balance"
        if counts.sum() <= varying + 1:
            return f"there are too few rows to judge {varying} features"
        try:
            with quietly(WeightWarning):  # those are about the weighter's own model
                self.weighter_, self.weights_ = fit_weighter(self._weighter(), X, y, given)
        except StableCVXError as error:
            return f"the rows cannot be balanced. {str(error).rstrip('.')}"
        if (effective := _effective_rows(self.weights_, counts)) <= varying + 1:
            return f"the weights leave about {effective:.0f} rows to judge {varying} features"
        mask = getattr(self.weighter_, "balance_mask", None)
        before = dependence(rows, counts, mask).at["correlation", "after"]
        for W in np.atleast_2d(self.weights_):
            after = dependence(rows, W, mask).at["correlation", "after"]
            if not after < _RULES[self.task_].left * before:
                return (
                    "the rows cannot be balanced well enough: the features' typical correlation "
                    f"is {before:.2g} without the weights, and {after:.2g} with them"
                )
        return None

    def _judge(self, X: Array, targets: Array, counts: Array) -> None:
        """Set ``ties_`` and ``evidence_``, from standardised features and targets."""
        weights = [*np.broadcast_to(self.weights_, targets.T.shape)]
        self.ties_, suspect = self._ties(X, targets, counts, weights)
        mask = check_mask(getattr(self.weighter_, "balance_mask", None), X.shape[1])
        plain = explained_by_others(X, counts, mask)
        given_y = explained_by_others(given_targets(X, targets, counts), counts, mask)
        is_tied = self.ties_["before"].abs().to_numpy() >= _WEAK
        sizes = np.abs(ties(coefficients, X, targets, [counts] * len(weights)).values)
        through_y = comes_through_y(plain, given_y, suspect, importance=sizes * is_tied)
        # One feature's fall is seldom clear, so it is their sum that is tested.
        fall = coefficient_falls(X, targets, counts, weights)
        total = Ties(fall.values @ through_y[:, None], fall.influence @ through_y[:, None])
        dropped = through_y & (fall.values > 0) & self._clearly_positive(total, counts)
        self.ties_["kept"] = ~dropped
        evidence = {
            "suspect": suspect,
            "dependence": plain,
            "dependence_given_y": given_y,
            "coefficient_fall": fall.values,
        }
        self.evidence_ = pd.DataFrame(evidence, self.ties_.index)

    def _ties(
        self, X: Array, targets: Array, counts: Array, weights: list[Array]
    ) -> tuple[pd.DataFrame, Array]:
        """The table of ties, and which features are suspects."""
        measure, share, _ = _RULES[self.task_]
        plain = [counts] * len(weights)
        before, after = (ties(measure, X, targets, each) for each in (plain, weights))
        correlation = ties(correlations, X, targets, plain).values
        coefficient = ties(coefficients, X, targets, weights).values
        vanishes = self._clearly_positive(self._shortfall(after.sizes(), before.sizes()), counts)
        accounted_for = np.abs(coefficient) < share * np.abs(correlation)
        columns = {
            "before": before.values,
            "after": after.values,
            "std_error": _std_error(after.influence, counts),
            "retained": after.values / np.where(before.values == 0, np.nan, before.values),
            "correlation": correlation,
            "coefficient": coefficient,
        }
        table = pd.DataFrame(columns, pd.Index(feature_names(self), name="feature"))
        return table, vanishes & accounted_for & (np.abs(before.values) >= _WEAK)

    def _shortfall(self, after: Ties, before: Ties) -> Ties:
        """The two figures come from the same rows, so it is their difference that is tested."""
        return Ties(
            self.threshold * before.values - after.values,
            self.threshold * before.influence - after.influence,
        )

    def _clearly_positive(self, figures: Ties, counts: Array) -> Array:
        error = _std_error(figures.influence, counts)
        # With few effective rows the standard error is uncertain, and too small.
        rows = _effective_rows(self.weights_, counts)
        freedom = max(rows - self.n_features_in_ - 1, 1.0)
        return figures.values > t.ppf(self.confidence, freedom) * np.sqrt(rows / freedom) * error

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "ties_")
        return self.ties_["kept"].to_numpy(copy=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Selected(Pipeline):
    """A `StableSelector` and then a model. If that is linear, dropped features have ``coef_`` 0."""

    @property
    def coef_(self) -> Array:
        kept = self[-1].coef_
        full = np.zeros((*kept.shape[:-1], self[0].n_features_in_))
        full[..., self[0].get_support()] = kept
        return full

    @property
    def intercept_(self) -> Any:
        return self[-1].intercept_

    @property
    def weights_(self) -> Array:
        return self[0].weights_

    @property
    def warnings_(self) -> list[str]:
        return self[0].warnings_


def _task_of(y: pd.Series) -> str:
    is_few_integers = y.dtype.kind in "iu" and y.nunique() <= _MOST_INTEGER_CLASSES
    return "classification" if holds_classes(y) or is_few_integers else "regression"


def _targets(y: pd.Series, task: str) -> Array:
    """y as columns of numbers: itself, the second of two classes, or each of several."""
    if task == "regression":
        numbers = as_numbers(y)
        if numbers is None or not np.isfinite(numbers).all():
            raise ValueError("For a regression y must hold finite numbers, and it does not.")
        return numbers.to_numpy(float)[:, None]
    codes = group_codes(y)[0]
    classes = classes_of(codes)
    return 1.0 * (codes[:, None] == classes[len(classes) == 2 :])


def _effective_rows(weights: Array, counts: Array) -> float:
    """The effective sample size, or the least of them if each class has its own weights."""
    W = np.atleast_2d(weights)[:, counts > 0]
    return float(np.min(W.sum(axis=1) ** 2 / np.sum(W**2 / counts[counts > 0], axis=1)))


def _std_error(influence: Array, counts: Array) -> Array:
    """A row that counts k times stands for k rows, each with a k-th of its influence."""
    return np.sqrt(np.sum(influence[counts > 0] ** 2 / counts[counts > 0, None], axis=0))
