"""The effect of one treatment, from weights that balance its confounders."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import norm
from sklearn.utils.validation import check_is_fitted, validate_data

from .._common import Array, Matrix, as_plain, check_memory, check_sample_weight, take_rows
from .._engine import SolverLike
from ..estimators import (
    Arguments,
    Posed,
    ProgramEstimator,
    announce,
    keep_arguments,
    was_standardized,
)
from ..programs import CRLRProgram, check_estimand, thresholds
from ._columns import aligned, by_levels, index_of, table_of
from ._comparison import Groups, check_outcome, largest_differences, weighted_difference
from ._effect_weights import EffectWeights
from ._treatment import coded_treatment, split, treatment_column

#: A group has collapsed if its effective sample size is below this fraction of its rows.
_COLLAPSED = 0.1
#: A standardised difference above this is the usual sign that a confounder is not balanced.
_UNBALANCED = 0.1
#: The interval inverts a matrix that has a slope in each group for each column.
_BYTES_PER_PAIR = 100


class ConfounderBalancer(ProgramEstimator):
    """Weights under which a treatment's two groups have the same means of all the other columns.

    They solve `stablecvx.programs.ConfounderProgram`, which is convex, so the solution is global.
    `effect` is causal only if those columns hold every confounder.

    Parameters
    ----------
    treatment : int or str
        The column, by its label or else by its position. It has two values, which may be text.
    lambda1 : float or "auto"
        The bound on the squared differences of the means. The default of 0 balances exactly.
    lambda2 : float or "auto"
        The bound on ‖W‖².
    estimand : {"ATT", "ATC", "ATE", "overlap"}
        Whom the effect describes: the treated, the controls, or everyone. ``"overlap"`` moves both
        groups to wherever they meet most cheaply, so it describes people who could well have been
        in either. That can be far from all three of the others.
    threshold : float, optional
        For a treatment with more than two values: rows above this are treated. Without it the
        column is cut as `stablecvx.CRLR` would cut it, with a warning that names the cut.
    treated : optional
        The value that marks the treated rows. The default is the greater of two numbers, or the
        label that is not a usual word for a control, such as "control", "placebo" or "no".
    binarize : "auto", float or array of shape (p,)
        Thresholds for all columns. The treatment's is used if ``threshold`` is not given.
    solver, solver_options, accuracy, standardize, tol, max_iter
        As in `stablecvx.CRLR`.
    imbalance_fraction, dispersion_ratio : float
        The rule behind ``"auto"``, as in `stablecvx.CRLR`.
    weight_type : {"sampling", "counts"}
        What ``sample_weight`` holds. Sampling weights, as in a survey, matter only in proportion to
        one another. Counts say how many equal rows each stands for, and so narrow the interval.

    Attributes
    ----------
    weights_ : ndarray of shape (n,)
        They sum to 1, and each group keeps its share of the rows.
    treated_ : ndarray of shape (n,)
        Marks the treated rows.
    groups_ : DataFrame
        Each group's number of ``rows`` and effective sample size, ``ess``.
    balance_ : DataFrame
        For each confounder: the groups' means without and with the weights, and their standardised
        difference ``before`` and ``after``. `stablecvx.reporting.plot_balance` draws it.
    bounds_, duals_, certificate_, warnings_, thresholds_
        As in `stablecvx.CRLR`.
    """

    paper_program = CRLRProgram
    treatment: int | str
    estimand: str
    threshold: float | None
    treated: Any
    binarize: Any
    weight_type: str

    def __init__(
        self,
        treatment: int | str = 0,
        lambda1: float | str = 0.0,
        lambda2: float | str = inf,
        *,
        estimand: str = "ATT",
        threshold: float | None = None,
        treated: Any = None,
        solver: SolverLike = "auto",
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        standardize: bool | str = "auto",
        binarize: str | ArrayLike = "auto",
        tol: float = 1e-5,
        max_iter: int = 500,
        imbalance_fraction: float = 0.05,
        dispersion_ratio: float = 1.0001,
        weight_type: str = "sampling",
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn ``weights_``. X holds the treatment and its confounders, and y is ignored.

        A column of text or of categories is balanced level by level. ``sample_weight`` gives each
        row's weight in the population, as ``weight_type`` says. A row of weight 0 is absent.
        """
        check_estimand(self.estimand)
        if self.weight_type not in ("sampling", "counts"):
            raise ValueError(
                f"weight_type must be 'sampling' or 'counts'; got {self.weight_type!r}."
            )
        self._index, table = index_of(X), table_of(X := as_plain(X))
        counts = self._counts(sample_weight, table.shape[0] if table.ndim else 0)
        self._present = present = counts > 0
        table, j, treated, notes = coded_treatment(
            table, self.treatment, self.threshold, self.treated, present
        )
        given, names, source = by_levels(
            table if present.all() else take_rows(table, np.flatnonzero(present))
        )
        _check_width(given)
        own_names = isinstance(X, pd.DataFrame) and all(isinstance(x, str) for x in table)
        validate_data(
            self, table if own_names else np.empty((0, source[-1] + 1)), skip_check_array=True
        )
        cuts = self.binarize if np.ndim(self.binarize) == 0 else _spread(self.binarize, source)
        at, threshold = int(np.searchsorted(source, j)), self.threshold
        if threshold is None and treated is None and not isinstance(cuts, str):
            threshold = thresholds(given, cuts)[at]
        found = split(treatment_column(table, j), counts, names[at], threshold, treated)
        self.treated_, others = found.rows, np.flatnonzero(source != j)
        counts = counts[present]
        groups = Groups(
            given[:, others],
            [names[k] for k in others],
            found.rows[present],
            counts,
            self.estimand,
            copies=self.weight_type == "counts",
        )
        arguments = Arguments.of(self)
        arguments = replace(arguments, given={**arguments.given, "binarize": cuts})
        posed = Posed(arguments, given, groups.treated.astype(float), counts)
        by_level = thresholds(posed.rows.X, cuts, posed.rows.counts)
        self.thresholds_ = np.where(np.bincount(source) == 1, np.bincount(source, by_level), np.nan)
        self.thresholds_[j] = found.cut
        problem = EffectWeights(arguments, posed, at, groups, names[at])
        with posed.completing_refusals():
            solution = problem.solve()
        weights = posed.rows.spread(solution.W)
        self.weights_ = np.zeros(len(present))
        self.weights_[present] = weights
        self.solver_, self.n_iter_ = solution.solver, solution.rounds
        self.bounds_, self.duals_ = solution.bounds | posed.scaling, solution.duals
        self.certificate_, self.uniform_imbalance_ = solution.certificate, problem.uniform_imbalance
        self.groups_, self.balance_ = groups.sizes(weights), groups.balance(weights)
        self._groups = groups
        announce(self, [solution], [*notes, *found.notes, *self._notes(names[at])])
        return self

    def _counts(self, sample_weight: Any, n: int) -> Array:
        """Sampling weights are brought to a mean of 1."""
        given = aligned(sample_weight, self._index, "sample_weight")
        self.sample_weight_ = counts = check_sample_weight(given, n)
        if counts is None:
            return np.ones(n)
        return counts if self.weight_type == "counts" else counts / counts[counts > 0].mean()

    def _notes(self, treatment: Any) -> list[str]:
        notes = [
            f"The effective sample size of the {group} rows of {treatment!r} collapsed to "
            f"{ess:,.0f} of {rows:,.0f}, so the effect rests on those few."
            + (
                " It describes neither group; for the effect on the treated, use estimand='ATT'."
                * (self.estimand == "overlap")
            )
            for group, rows, ess in self.groups_.itertuples()
            if ess < _COLLAPSED * rows
        ]
        if left := largest_differences(self.balance_, _UNBALANCED):
            notes.append(
                f"The groups of {treatment!r} still differ in {left} standard deviations, which "
                "biases the effect. Tighten lambda1"
                + ("." if was_standardized(self) else ", or use standardize=True.")
            )
        return notes

    def effect(self, y: ArrayLike) -> float:
        """The treated rows' weighted mean of the outcome y, minus the control rows'.

        If X was a pandas frame and y is a series, they are matched by their index.
        """
        outcome = self._outcome(y)
        return weighted_difference(outcome, self.weights_[self._present], self._groups.treated)

    def _outcome(self, y: ArrayLike) -> Array:
        check_is_fitted(self, "weights_")
        return check_outcome(aligned(y, self._index, "y"), self._present)

    def effect_interval(self, y: ArrayLike, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for `effect` on the outcome y, with coverage ``level``.

        It is normal, with a sandwich standard error that allows for the weights' being estimated.
        It covers sampling error only, and no bias from imbalance or from a missing confounder.
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be in the range (0, 1); got {level!r}.")
        effect, outcome = self.effect(y), self._outcome(y)
        weights, is_exact = self.weights_[self._present], self.bounds_["lambda1"] == 0
        error = self._groups.standard_error(outcome, weights, is_exact)
        half = float(norm.ppf((1 + level) / 2)) * error
        return effect - half, effect + half


def _check_width(X: Matrix) -> None:
    """For a dense X, the test of overlap and the interval hold square matrices of its columns."""
    if not sparse.issparse(X):
        n, p = X.shape
        subject = f"X is too large: its {n:,} rows have {p - 1:,} confounders to balance"
        check_memory(_BYTES_PER_PAIR * p * p, subject, "Select fewer, or pool rare categories.")


def _spread(cuts: Any, source: Array) -> Array:
    """A threshold for each of the user's columns, as one for each level. An indicator's is 1/2."""
    if np.shape(cuts) != (source[-1] + 1,):
        raise ValueError(f"binarize must be 'auto', a number or {source[-1] + 1} numbers.")
    return np.where(np.bincount(source)[source] == 1, np.asarray(cuts, dtype=float)[source], 0.5)
