"""The DGBR estimator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._common import Array, check_count, check_nonnegative
from .._engine import SolverLike
from ..errors import InfeasibleBoundsError
from ..estimators import (
    Arguments,
    ClassifierMixin,
    ProgramEstimator,
    Rows,
    about_classes,
    about_weights,
    announce,
    checked,
    classes_of,
    feature_names,
    keep_arguments,
    probabilities,
    training_data,
)
from ..programs import DGBRProgram, Network, check_binary, thresholds
from ._alternation import DeepFit
from ._jax import require_jax
from ._training import Parameters, random_network

_MAY_BE_AUTOMATIC = ("lambda1", "lambda2", "lambda3", "lambda4", "lambda7")


class DGBR(ClassifierMixin, ProgramEstimator):
    """Deep Global Balancing Regression, for binary features and two classes::

        minimise    Σᵢ Wᵢ log(1 + exp((1 − 2Yᵢ) φ(Xᵢ)β))
        subject to  Σⱼ ‖treated minus control weighted means of φ(X₋ⱼ)‖² ≤ λ1,
                    Σᵢ Wᵢ² ‖Xᵢ − X̂ᵢ‖² ≤ λ2,   ‖W‖² ≤ λ3,   ‖β‖² ≤ λ4,   ‖β‖₁ ≤ λ5,
                    (Σₖ Wₖ − 1)² ≤ λ6,   Σₖ (‖A⁽ᵏ⁾‖² + ‖Â⁽ᵏ⁾‖²) ≤ λ7,   W ≥ 0

    φ is the sigmoid encoder of an auto-encoder with output X̂ and layer matrices A and Â. Without
    the network this is `CRLR`, which the same paper calls GBR. Fitting needs the ``deep`` extra.

    Parameters
    ----------
    lambda1, lambda2, lambda3, lambda4, lambda5, lambda6, lambda7 : float
        Bounds, not penalties. The automatic ones come from a starting network that is trained with
        weight decay. λ4 and λ7 are its own norms, λ1 and λ3 follow `CRLR`'s rule for it, and λ2 is
        1.25 times its term.
    hidden_layer_sizes : sequence of int
        The encoder's widths. The last is that of φ, and the decoder mirrors them.
    binarize : "auto", float or array of shape (p,), optional
        Thresholds, as in `CRLR`, that turn the features into 0s and 1s. The model sees only those.
        Without this, other values are refused.
    network_steps : int
        The most rounds, each a step of the network and then a solve for W and beta. They
        lower the objective, but on the paper's generator they raise the test error.
    random_state : int, RandomState or None
        Seeds the first network.
    imbalance_fraction, dispersion_ratio, fit_intercept, solver, tol, max_iter
        As in `stablecvx.CRLR`. They apply to each solve for W and beta.

    Attributes
    ----------
    network_ : Network
        The ``encoder`` and the ``decoder``, as lists of (matrix, bias).
    beta_ : ndarray of shape (h,)
        The coefficients of the encoder's outputs.
    intercept_ : float
        The constant in the log odds.
    certificate_ : DeepCertificate
        The checks of the answer.
    history_ : DataFrame
        The objective and the terms, at the start and after each round.
    duals_ : dict
        Of λ1 to λ6, with the network fixed.

    ``classes_``, ``weights_``, ``bounds_``, ``objective_``, ``thresholds_``, ``solver_``,
    ``n_iter_`` and ``warnings_`` are as in `CRLR`.
    """

    paper_program = DGBRProgram
    hidden_layer_sizes: Sequence[int]
    binarize: Any
    network_steps: int
    fit_intercept: bool
    random_state: Any

    def __init__(
        self,
        lambda1: float | str = "auto",
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        lambda4: float | str = "auto",
        lambda5: float = math.inf,
        lambda6: float = 0.0,
        lambda7: float | str = "auto",
        *,
        hidden_layer_sizes: Sequence[int] = (10, 10),
        binarize: str | ArrayLike | None = None,
        imbalance_fraction: float = 0.0001,
        dispersion_ratio: float = 1.0001,
        network_steps: int = 0,
        fit_intercept: bool = True,
        solver: SolverLike = "auto",
        tol: float = 1e-5,
        max_iter: int = 500,
        random_state: Any = None,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the network, the weights and beta from X of shape (n, p) and the labels y.

        ``sample_weight`` says how many times each row counts, as in `CRLR.fit`.
        """
        given, labels, self.sample_weight_ = training_data(
            self, X, y, sample_weight, accept_sparse=False
        )
        if len(classes := classes_of(labels)) > 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(classes)} classes. "
                "Wrap DGBR in scikit-learn's OneVsRestClassifier."
            )
        arguments, (bounds, automatic) = Arguments.of(self), self._bounds()
        check_count("network_steps", self.network_steps, 0)
        target, widths, cuts = 1.0 * (labels == classes[1]), self._widths(), None
        if self.binarize is not None:
            counted = Rows.of(given, target, self.sample_weight_, "keep")
            cuts = thresholds(counted.X, self.binarize, counted.counts)
        merged = Rows.of(_binary(given, cuts), target, self.sample_weight_, "merge")
        rows, target, counts = merged.X, merged.y, merged.counts
        members = {repr(label): target == code for code, label in enumerate(classes.tolist())}
        rule, settings = arguments.rule(list(members.values()), counts), arguments.settings()
        require_jax()
        random = check_random_state(self.random_state)
        first = Parameters(random_network(random, widths), random.normal(size=widths[-1]), 0.0)
        fit = DeepFit(rows, target, counts, bounds, automatic, rule, settings, self.fit_intercept)
        try:
            solution, self.network_ = fit.run(first, self.network_steps)
        except InfeasibleBoundsError as error:
            looser = {k: v for k, v in error.suggested_bounds.items() if k not in automatic}
            asked: dict[str, Any] = {name: getattr(self, name) for name in bounds}
            error.suggested_bounds = asked | looser if looser else {}
            raise
        self.classes_, self.thresholds_, self.weights_ = classes, cuts, merged.spread(solution.W)
        self.beta_, self.intercept_ = solution.beta, solution.intercept
        self.bounds_, self.duals_ = solution.bounds, solution.duals
        self.objective_, self.certificate_ = solution.objective, solution.certificate
        self.history_, self.n_iter_ = solution.history, len(solution.history)
        self.solver_ = solution.solver
        notes = about_weights(solution.W, rows, feature_names(self), counts)
        announce(self, [solution], notes + about_classes(solution.W, target, members, counts))
        return self

    def _bounds(self) -> tuple[dict[str, float], set[str]]:
        bounds, automatic = {}, set()
        for name in (f"lambda{k}" for k in range(1, 8)):
            value, may = getattr(self, name), name in _MAY_BE_AUTOMATIC
            if may and isinstance(value, str) and value == "auto":
                automatic.add(name)
                value = math.inf
            bounds[name] = check_nonnegative(name, value, " or 'auto'" if may else "")
        if not (bounds["lambda2"] and bounds["lambda7"]):
            raise ValueError(
                "lambda2 and lambda7 must be above 0: a sigmoid never reaches 0 or 1, and a "
                "network whose matrices are 0 ignores its input."
            )
        return bounds, automatic

    def _widths(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        if not (isinstance(sizes, Sequence | np.ndarray) and len(sizes)):
            raise ValueError(f"hidden_layer_sizes must list at least one width; got {sizes!r}.")
        for size in sizes:
            check_count("each of hidden_layer_sizes", size, 1)
        return [self.n_features_in_, *sizes]

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds of ``classes_[1]``, for each row of X."""
        check_is_fitted(self, "beta_")
        rows = _binary(checked(self, X, accept_sparse=False), self.thresholds_)
        network: Network = self.network_
        return network.codes(rows) @ self.beta_ + self.intercept_

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each row of X's probability of each class."""
        return probabilities(self.decision_function(X))

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class for each row of X."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # on continuous features, which it sees as bits
        return tags


def _binary(X: Array, cuts: Array | None) -> Array:
    if cuts is not None:
        return (X > cuts).astype(float)
    check_binary(X)
    return X
