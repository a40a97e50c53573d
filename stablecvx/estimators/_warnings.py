"""What a user should hear about a fit that is valid but perhaps not what they wanted."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from .._common import Array, Matrix, column_ranges, dense_blocks, is_constant, number, option, warn
from .._engine import Balance, ClosedForm, Model, Tape, triangular_factor
from ..errors import WeightWarning
from ..metrics import effective_sample_size
from ..programs import CRLRProgram, DWRProgram, Program
from ._automatic import CLASS_FLOOR, kept_shares
from ._core import was_standardized
from ._solve import Solution

#: A weight below this fraction of the mean one is 0, to the accuracy of an interior-point solver.
NO_WEIGHT = 1e-6
#: The fractions of the rows below which the effective sample size has collapsed, and above which
#: the weights have barely moved.
_COLLAPSED, _UNMOVED = 0.1, 0.995
#: A feature with less than this fraction of its variance left is crushed.
_CRUSHED = 0.1
#: The outcome's spread has collapsed if its variance falls below this fraction, or if its least or
#: greatest value is a level that this many rows share, and all are dropped.
_OUTCOME_COLLAPSED, _LEVEL = 0.5, 5
#: A class's share has shifted if it moves by this much, or by this fraction of the smaller share.
_SHIFT, RELATIVE_SHIFT = 0.15, 0.35
#: A class with less than this fraction of its share left is gone.
_GONE = 0.01
#: Scales differ if they span this factor and a few columns make up this fraction of the imbalance.
_SCALE_SPAN, _NEARLY_ALL = 10, 0.99
#: A column takes part in a dependence if it has this fraction of the null space.
_INVOLVED = 1e-6
#: A relative difference this small is rounding error.
_NOISE = 1e-14
_LISTED, _BLOCK_ROWS = 5, 4096


def announce(estimator: Any, solutions: Sequence[Any], notes: Sequence[str]) -> None:
    """Keep the notes in ``warnings_``, and warn of each, and of any fit that is not certified."""
    estimator.warnings_ = list(dict.fromkeys(notes))
    for note in estimator.warnings_:
        warn(note, WeightWarning, stacklevel=4)
    for certificate in (solution.certificate for solution in solutions):
        if not certificate.converged:
            message = f"{type(estimator).__name__} did not converge. {certificate}"
            if hasattr(estimator, "standardize") and not was_standardized(estimator):
                scaling = option("standardize", True)
                message += f" If columns are far from 0 or differ in scale, try {scaling}."
            estimator.warnings_.append(message)
            warn(message, ConvergenceWarning, stacklevel=4)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _variances(X: Matrix, W: Array, counts: Array | None) -> tuple[Array, Array]:
    """Each column's, without the weights and with them."""
    both = np.array([np.ones(len(W)) if counts is None else counts, W])
    origin = np.zeros(X.shape[1])
    if sparse.issparse(X):
        first, second = both @ X, both @ (X * X)
    else:
        origin, (first, second) = X[0], np.zeros((2, 2, X.shape[1]))
        for rows, block in dense_blocks(X):
            block = block - origin
            first += both[:, rows] @ block
            second += both[:, rows] @ np.square(block, out=block)
    totals = both.sum(axis=1, keepdims=True)
    before, after = second / totals - (first / totals) ** 2
    varies = ~is_constant(origin, origin + np.sqrt(np.abs(before))) & (
        before > _NOISE * second[0] / totals[0]
    )
    return before * varies, after


def _crushed(before: Array, after: Array, margin: float = 0.0) -> Array:
    return np.flatnonzero((after < (_CRUSHED - margin) * before) & (before > 0))


def about_weights(
    W: Array,
    X: Matrix,
    names: Sequence[str],
    counts: Array | None = None,
    variances: tuple[Array, Array] | None = None,
) -> list[str]:
    n, notes = len(W) if counts is None else counts.sum(), []
    size = effective_sample_size(W, counts)
    if size < _COLLAPSED * n:
        notes.append(
            f"The effective sample size collapsed to {size:.0f} of {n:.0f} rows, so the "
            "coefficients are noisy. Tighten the dispersion bound or loosen the balance bound."
        )
    elif size > _UNMOVED * n:
        notes.append(
            f"The weights barely move (effective sample size {size / n:.1%} of the rows), so this "
            "is nearly the unweighted fit."
        )
    before, after = variances or _variances(X, W, counts)
    if (crushed := _crushed(before, after)).size:
        listed = _listed(
            [f"{names[j]} ({max(after[j] / before[j], 0):.0%})" for j in crushed.tolist()]
        )
        notes.append(
            f"The weights crush the variance of {listed}; the figures are the share left. "
            "Those coefficients rest on little data."
        )
    return notes


def uniform_imbalance(program: Program) -> float:
    """The balance term at uniform weights."""
    name = program.bound_for("balance")
    if isinstance(term := program.term(name), Balance):
        return term.value(term.at_uniform)
    stated = program.terms.get(name)
    if stated is None or any(variable is not program.W for variable in stated.variables()):
        return math.nan
    counts = np.ones(program.n) if program.sample_weight is None else program.sample_weight
    return Tape(stated, [program.W]).value([program.uniform_weight * counts]).item()


class Baseline:
    """A program's balance term at uniform weights, which its fits' weights are judged against."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._last: tuple[weakref.ref[Array], tuple[Array, Array]] | None = None

    def _variances(self, W: Array) -> tuple[Array, Array]:
        """The last are kept, since the fit that passes the safeguards is then described."""
        if self._last is None or self._last[0]() is not W:
            self._last = weakref.ref(W), _variances(self._program.X, W, self._program.sample_weight)
        return self._last[1]

    def crushes(self, W: Array, margin: float = 0.0) -> bool:
        """Whether a coefficient is left with next to no data. CRLR's L2 bound holds such a one."""
        if margin >= _CRUSHED or not isinstance(self._program, DWRProgram):
            return False
        return bool(_crushed(*self._variances(W), margin).size)

    @cached_property
    def imbalance(self) -> float:
        return uniform_imbalance(self._program)

    @cached_property
    def _shares(self) -> Array | None:
        """If the term is the paper's, each column's part in it."""
        program = self._program
        printed = type(program).build_terms in (DWRProgram.build_terms, CRLRProgram.build_terms)
        term = program.term(program.bound_for("balance")) if printed else None
        if not isinstance(term, ClosedForm):
            return None
        squares = term.matrix_at(term.at_uniform) ** 2
        return squares.sum(axis=0) + (squares.sum(axis=1) if term.moment_map.symmetric else 0)

    def notes(self, solution: Solution, names: Sequence[str], standardized: bool) -> list[str]:
        program, W, counts = self._program, solution.W, self._program.sample_weight
        uniform = np.ptp(W if counts is None else W / counts) <= _NOISE * program.uniform_weight
        if solution.bounds[program.bound_for("balance")] == math.inf and uniform:
            return []  # uniform weights are what was asked for
        variances = self._variances(W)
        notes = about_weights(W, program.X, names, counts, variances)
        if large := not standardized and self.dominant_columns(np.sqrt(variances[0])):
            notes.append(
                f"The column scales differ so much that {_listed([names[j] for j in large])} make "
                f"up 99% of the balance term. Use {option('standardize', True)}."
            )
        return notes

    def dominant_columns(self, spreads: Array) -> list[int]:
        """The few large columns that make up the balance term, if some do."""
        if not scales_differ(spreads) or (shares := self._shares) is None:
            return []
        used, order = (shares > 0) & (spreads > 0), np.argsort(shares)[::-1]
        count = int(np.searchsorted(np.cumsum(shares[order]), _NEARLY_ALL * shares.sum())) + 1
        return order[:count].tolist() if scales_differ(spreads[used]) and count < used.sum() else []


def column_spreads(X: Matrix, counts: Array | None) -> Array:
    """Standard deviations, which are 0 for constant columns."""
    return np.sqrt(_variances(X, np.ones(X.shape[0]), counts)[0])


def scales_differ(spreads: Array) -> bool:
    varying = spreads[spreads > 0]
    return len(varying) > 1 and varying.max() >= _SCALE_SPAN * varying.min()


def about_classes(
    W: Array,
    y: Array,
    classes: Mapping[str, Array],
    counts: Array | None,
    unbiased: Callable[[], bool] = lambda: False,
) -> list[str]:
    """``classes`` marks the rows of each class by its name. y is this program's 0/1 target.

    A shift in the shares matters only if the mean probability is not ``unbiased`` all the same.
    """
    left = dict(zip(classes, kept_shares(W, classes.values(), counts)))
    if short := {label: kept for label, kept in left.items() if kept < CLASS_FLOOR}:
        return [
            f"The weights shift the class shares so far that class {label} "
            f"{'is gone: it keeps' if kept < _GONE else 'keeps only'} {kept:.1%} of its share, so "
            "the model knows little of it. Loosen the balance bound, or tighten the dispersion "
            "bound."
            for label, kept in short.items()
        ]
    before, after = float(np.average(y, weights=counts)), float(W @ y / W.sum())
    if abs(after - before) <= min(_SHIFT, RELATIVE_SHIFT * min(before, 1 - before)) or unbiased():
        return []
    return [
        f"The weights shift the class shares: the positive class goes from {before:.0%} to "
        f"{after:.0%}, which biases the probabilities. Set {option('keep_class_share', True)}."
    ]


def _span(values: Array) -> str:
    return f"{number(values.min(), 4)} to {number(values.max(), 4)}"


def about_outcome(W: Array, y: Array, counts: Array | None) -> list[str]:
    """Whether the weights have dropped the tails of Y."""
    (before,), (after,) = _variances(y[:, None], W, counts)
    counts = np.ones(len(y)) if counts is None else counts
    dropped = W < NO_WEIGHT * W.sum() / counts.sum() * counts
    kept = y[~dropped]
    lost = [end for end in (y.min(), y.max()) if not kept.min() <= end <= kept.max()]
    level_lost = any(counts @ (y == end) >= _LEVEL for end in lost)
    if not (before > 0 and (level_lost or after < _OUTCOME_COLLAPSED * before)):
        return []
    harm = f"collapse the spread of y: {max(after / before, 0):.0%} of its variance is left"
    return [
        f"The weights {harm if after < before else 'cut off one end of y'}. They drop "
        f"{counts @ dropped:,.0f} rows, and those that remain run from "
        f"{_span(kept)}, against {_span(y)} in the data. The model says little about the tails. "
        f"Tighten the dispersion bound, or use {option('scheme', 'two_stage')}."
    ]


def _last_indicators(X: Matrix, mask: Array, low: Array, high: Array) -> list[int]:
    """One column of each full set of indicators that the mask exempts from one another."""
    _, variables, sizes = np.unique(mask, axis=0, return_inverse=True, return_counts=True)
    last = []
    for variable in np.flatnonzero(sizes > 1):
        own = (variables.ravel() == variable) & ~is_constant(low, high)
        to_unit = np.divide(1, high - low, out=np.zeros(len(own)), where=own)
        if np.allclose(X @ to_unit - low @ to_unit, 1):
            last.append(int(np.flatnonzero(own)[-1]))
    return last


def about_columns(X: Matrix, program: Program, names: Sequence[str]) -> list[str]:
    """Which columns are exact linear combinations of others.

    Constant ones are left out. So is the fact that a declared category's indicators add up to 1.
    """
    low, high = column_ranges(X)
    varying, free = np.flatnonzero(~is_constant(low, high)), int(program.fit_intercept)
    if free:
        varying = np.setdiff1d(varying, _last_indicators(X, program.balance_mask, low, high))
    size = free + len(varying)
    if len(varying) < 2:
        return []
    if X.shape[0] < size:
        return [
            f"There are {len(varying):,} varying columns and only {X.shape[0]:,} distinct rows, so "
            "the data do not determine the separate coefficients."
        ]

    def blocks() -> Iterator[Array]:
        for _, block in dense_blocks(X, _BLOCK_ROWS):
            yield np.column_stack([np.ones((len(block), free)), block[:, varying]])

    gram = sum((block.T @ block for block in blocks()), np.zeros((size, size)))
    factor = triangular_factor(gram, blocks)
    model = Model.of(np.zeros(size), factor, np.zeros(size), free)
    involved = varying[np.sum((model.null / model.scale) ** 2, axis=0) > _INVOLVED]
    if not involved.size:
        return []
    return [
        f"The columns {_listed([names[j] for j in involved])} are exactly dependent, so the data "
        "do not determine their separate coefficients. Predictions are not affected while new rows "
        "obey the same relation."
    ]
