"""The effect of one treatment, from weights that balance its confounders."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import norm
from sklearn.utils.validation import check_is_fitted

from ..common import Array, check_sample_weight, dense_columns
from ..estimators import (
    Arguments,
    Posed,
    ProgramEstimator,
    announce,
    checked,
    feature_names,
    keep_arguments,
)
from ..programs import CRLRProgram, check_estimand, thresholds
from ..solvers import SolverLike
from ._balancers import column_positions
from ._comparison import Groups, check_outcome, largest_differences, weighted_difference
from ._effect_weights import EffectWeights
from ._treatment import Treatment, code_labels, split

#: A group has collapsed if its effective sample size is below this fraction of its rows.
_COLLAPSED = 0.1
#: A standardised difference above this is the usual sign that a confounder is not balanced.
_UNBALANCED = 0.1


class ConfounderBalancer(ProgramEstimator):
    """Weights under which a treatment's two groups have the same means of all the other columns.

    They solve `stablecvx.programs.ConfounderProgram`, which is convex, so the solution is global.
    `effect` is causal only if those columns hold every confounder.

    Parameters
    ----------
    treatment : int or str
        The column, by position or by name. It has two values, which may be text.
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
    standardize: bool

    def __init__(
        self,
        treatment: int | str = 0,
        lambda1: float | str = 0.0,
        lambda2: float | str = inf,
        *,
        estimand: str = "overlap",
        threshold: float | None = None,
        treated: Any = None,
        solver: SolverLike = "auto",
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        standardize: bool = False,
        binarize: str | ArrayLike = "auto",
        tol: float = 1e-5,
        max_iter: int = 500,
        imbalance_fraction: float = 0.05,
        dispersion_ratio: float = 1.0001,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn ``weights_``. X holds the treatment and its confounders, and y is ignored.

        ``sample_weight`` says how many times each row counts, as in `stablecvx.DWR.fit`.
        """
        check_estimand(self.estimand)
        given, j, counts, found = self._read(X, sample_weight)
        self.treated_, names = found.rows, feature_names(self)
        others = np.delete(np.arange(len(names)), j)
        groups = Groups(
            given[:, others], [names[k] for k in others], found.rows, counts, self.estimand
        )
        arguments = Arguments.of(self)
        posed = Posed(arguments, given, found.rows.astype(float), self.sample_weight_)
        self.thresholds_ = thresholds(posed.rows.X, self.binarize, posed.rows.counts)
        self.thresholds_[j] = found.cut
        problem = EffectWeights(arguments, posed, j, groups, names[j])
        solution = problem.solve()
        self.weights_ = posed.rows.spread(solution.W)
        self.solver_, self.n_iter_ = solution.solver, solution.rounds
        self.bounds_, self.duals_ = solution.bounds, solution.duals
        self.certificate_, self.uniform_imbalance_ = solution.certificate, problem.uniform_imbalance
        self.groups_, self.balance_ = groups.sizes(self.weights_), groups.balance(self.weights_)
        self._groups = groups
        announce(self, [solution], [*found.notes, *self._notes(names[j])])
        return self

    def _read(self, X: Any, sample_weight: ArrayLike | None) -> tuple[Any, int, Array, Treatment]:
        """X as numbers, the treatment's position in it, the rows' counts, and the groups."""
        threshold, treated = self.threshold, self.treated
        notes: list[str] = []
        if threshold is not None and treated is not None:
            raise ValueError("Give threshold or treated, and not both.")
        table = X if isinstance(X, pd.DataFrame) or sparse.issparse(X) else np.asarray(X)
        if isinstance(table, np.ndarray) and table.dtype.kind in "OU" and table.ndim == 2:
            table = pd.DataFrame(table)
        if isinstance(table, pd.DataFrame):
            (j,) = column_positions(table.columns, [self.treatment], "treatment")
            values, name = table.iloc[:, j], str(table.columns[j])
            if pd.to_numeric(values.astype(object), errors="coerce").isna().any():
                if threshold is not None and values.notna().all():
                    raise ValueError(
                        f"The treatment {name!r} is text; use treated=, not threshold=."
                    )
                codes, notes = code_labels(values, name, treated)
                X, treated = table.copy(), None
                X.isetitem(j, codes)
        given = checked(self, X, ensure_min_samples=2)
        self.sample_weight_ = check_sample_weight(sample_weight, given.shape[0])
        counts = np.ones(given.shape[0]) if self.sample_weight_ is None else self.sample_weight_
        (j,) = column_positions(self, [self.treatment], "treatment")
        if threshold is None and treated is None and not isinstance(self.binarize, str):
            threshold = thresholds(given, self.binarize)[j]
        column, name = next(dense_columns(given, [j])), feature_names(self)[j]
        found = split(column, counts, name, threshold, treated)
        return given, j, counts, Treatment(found.rows, found.cut, notes + found.notes)

    def _notes(self, treatment: str) -> list[str]:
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
                + ("." if self.standardize else ", or use standardize=True.")
            )
        return notes

    def effect(self, y: ArrayLike) -> float:
        """The treated rows' weighted mean of the outcome y, minus the control rows'."""
        check_is_fitted(self, "weights_")
        outcome = check_outcome(y, len(self.weights_))
        return weighted_difference(outcome, self.weights_, self.treated_)

    def effect_interval(self, y: ArrayLike, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for `effect` on the outcome y, with coverage ``level``.

        It is normal, with a sandwich standard error that allows for the weights' being estimated.
        It covers sampling error only, and no bias from imbalance or from a missing confounder.
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be in the range (0, 1); got {level!r}.")
        effect, outcome = self.effect(y), check_outcome(y, len(self.weights_))
        error = self._groups.standard_error(outcome, self.weights_, self.bounds_["lambda1"] == 0)
        half = float(norm.ppf((1 + level) / 2)) * error
        return effect - half, effect + half
