"""Two weighted groups: how alike they are, and how their outcomes differ."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from .._common import (
    Array,
    Matrix,
    check_target,
    dense,
    dense_columns,
    is_constant,
    location_and_scale,
)
from ..metrics import effective_sample_size

GROUPS = ("treated", "control")
LISTED = 3  # columns, in a message
#: A weight below this fraction of its group's mean is 0, to the accuracy of a solver.
_NO_WEIGHT = 1e-5
#: Means that stay this many standard deviations apart cannot be balanced.
_OUT_OF_REACH = 1e-6
#: A row that determines its own fitted value has no residual to correct.
_MOST_LEVERAGE = 0.99


def check_outcome(y: ArrayLike, present: Array) -> Array:
    """The outcomes of the rows that are ``present``, from a plain column of all the rows."""
    values, n = np.asarray(y, dtype=object if isinstance(y, list) else None), len(present)
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"y must have one outcome for each of {n} rows; got shape {values.shape}.")
    values = values[present]
    if gaps := int(pd.isna(values).sum()):
        raise ValueError(
            f"y is missing in {gaps:,} row(s). The weights balance all the rows, so drop those "
            "rows and fit again."
        )
    check_target(values, numeric=True)
    if not np.isfinite(outcome := values.astype(float).ravel()).all():
        raise ValueError("y must be finite.")
    return outcome


def weighted_difference(y: Array, weights: Array, treated: Array) -> float:
    if not (weights[treated].sum() > 0 and weights[~treated].sum() > 0):
        return np.nan
    inside, outside = (np.average(y[g], weights=weights[g]) for g in (treated, ~treated))
    return float(inside - outside)


def largest_differences(balance: pd.DataFrame, above: float) -> str:
    sizes = balance["after"].astype(float).abs().nlargest(LISTED)
    return ", ".join(f"{name!r} by {size:.2g}" for name, size in sizes[sizes > above].items())


@dataclass(frozen=True)
class Groups:
    """The confounders ``X`` of treated and control rows, and how much each row counts.

    If ``copies``, a row stands for that many equal ones. Otherwise it is one draw, however heavy.
    """

    X: Matrix
    names: Sequence[Any]
    treated: Array
    counts: Array
    estimand: str
    copies: bool

    @property
    def _members(self) -> tuple[Array, Array]:
        return self.treated, ~self.treated

    @property
    def _target(self) -> Array:
        """Each row's share of the population that the effect describes."""
        rows = {"ATT": self.treated, "ATC": ~self.treated}.get(self.estimand, True)
        return self.counts * rows / np.sum(self.counts * rows)

    @property
    def _draws(self) -> Array:
        return self.counts if self.copies else np.ones(len(self.counts))

    def _columns(self) -> Iterator[tuple[str, Array]]:
        return zip(self.names, dense_columns(self.X, range(len(self.names))))

    def sizes(self, weights: Array) -> pd.DataFrame:
        found = [
            (self._draws[g].sum(), effective_sample_size(weights[g], self._draws[g]))
            for g in self._members
        ]
        return pd.DataFrame(found, GROUPS, ["rows", "ess"])

    def balance(self, weights: Array) -> pd.DataFrame:
        """Differences are in units of the unweighted groups' pooled standard deviation."""
        records = {}
        for name, x in self._columns():
            variances = [np.cov(x[g], aweights=self.counts[g], ddof=0) for g in self._members]
            flat = is_constant(x.min(), x.max())
            spread = np.inf if flat else np.sqrt(np.mean(variances)) or np.std(x)
            means = [
                np.average(x[g], None, w[g]) for w in (self.counts, weights) for g in self._members
            ]
            records[name] = [*means, *(np.subtract(means[::2], means[1::2]) / spread)]
        columns = ["treated", "control", "treated_weighted", "control_weighted", "before", "after"]
        return pd.DataFrame.from_dict(records, "index", columns=columns)

    def can_balance(self) -> bool:
        """Whether any weights balance exactly. This is far quicker than a fit that fails.

        A group's weighted means fill the convex hull of its rows. Non-negative least squares finds
        the distance from that hull to the target, or to the other group's hull.
        """
        if not self.names:
            return True
        Z = dense(self.X)
        Z = (Z - self._target @ Z) / location_and_scale(Z, self.counts)[1]
        treated, control = (np.vstack([Z[g].T, np.ones(g.sum())]) for g in self._members)
        total = np.append(np.zeros(Z.shape[1]), 1.0)
        if self.estimand == "overlap":
            firsts = np.repeat([1.0, 0.0], [treated.shape[1], control.shape[1]])
            systems = [(np.vstack([np.hstack([treated, -control]), firsts]), np.r_[0 * total, 1])]
        else:
            moved = {"ATT": [control], "ATC": [treated]}.get(self.estimand, [treated, control])
            systems = [(rows, total) for rows in moved]
        return all(nnls(*system)[1] <= _OUT_OF_REACH for system in systems)

    def without_overlap(self) -> Iterator[str]:
        """Why no weights can balance a column, for each column where that is so by itself."""
        moved = {"ATT": [1], "ATC": [0]}.get(self.estimand, [0, 1])
        for name, x in self._columns():
            spans = [(x[g].min(), x[g].max()) for g in self._members]
            words = [
                f"the {g} rows run from {a:.6g} to {b:.6g}" for g, (a, b) in zip(GROUPS, spans)
            ]
            if spans[0][0] > spans[1][1] or spans[1][0] > spans[0][1]:
                yield f"In {name!r}, {' and '.join(words)}."
            elif self.estimand != "overlap":
                mean = np.clip(self._target @ x, x.min(), x.max())
                for k in (k for k in moved if not spans[k][0] <= mean <= spans[k][1]):
                    yield f"In {name!r}, {words[k]}, and they must average {mean:.6g}."

    def standard_error(self, y: Array, weights: Array, exact: bool) -> float:
        """The sandwich estimate, with each residual divided by one less its leverage (HC3).

        Exact balance removes the part of y that is linear in the confounders, so the residuals are
        those of a regression on the rows that keep weight. Otherwise the weights count as fixed.
        """
        Z, counts = dense(self.X)[:, : None if exact else 0], self.counts
        Z = (
            np.divide(Z - (scaling := location_and_scale(Z, counts))[0], scaling[1])
            if Z.size
            else Z
        )
        flags = np.column_stack(self._members).astype(float)
        shares = weights / np.where(self.treated, *(weights @ flags))
        sizes = np.where(self.treated, *(counts @ flags))
        precision = counts * (shares * sizes > _NO_WEIGHT * counts) if exact else shares
        if self.estimand == "overlap":  # the groups share their slopes
            design, precision = np.hstack([flags, Z]), precision / sizes**2
        else:
            design = np.hstack([flags, Z * flags[:, :1], Z * flags[:, 1:]])
        inverse = np.linalg.pinv(design.T @ (design * precision[:, None]), 1e-12, hermitian=True)
        fitted = inverse @ (design.T @ (precision * y))
        each_copy = 1 / self._draws
        leverage = precision * each_copy * np.sum(design @ inverse * design, axis=1)
        residuals = (y - design @ fitted) / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        influence = np.where(self.treated, shares, -shares) * residuals
        if self.estimand != "overlap":  # the target's means are themselves estimates
            gain = Z @ np.subtract(*np.split(fitted[2:], 2))
            influence += self._target * (gain - self._target @ gain)
        return math.sqrt(each_copy @ influence**2)
