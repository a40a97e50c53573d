"""What a user should hear about a fit that is valid but perhaps not what they wanted."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..alternation import CLASS_FLOOR, Solution
from ..common import Array, is_constant
from ..errors import WeightWarning
from ..metrics import effective_sample_size
from ..programs import Covariances, MeanDifferences, Program, structure_of
from ..steps import Model, Tape, triangular_factor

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
_SHIFT, _RELATIVE_SHIFT = 0.15, 0.35
#: A class with less than this fraction of its share left is gone.
_GONE = 0.01
#: Scales differ if they span this factor and a few columns make up this fraction of the imbalance.
_SCALE_SPAN, _DOMINANT = 10, 0.99
#: A column takes part in a dependence if it has this fraction of the null space.
_INVOLVED = 1e-6
_LISTED, _BLOCK_ROWS = 5, 4096


def announce(estimator: Any, solutions: Sequence[Solution], notes: Sequence[str]) -> None:
    """Keep the notes in ``warnings_``, and warn of each, and of any fit that is not certified."""
    estimator.warnings_ = list(dict.fromkeys(notes))
    for note in estimator.warnings_:
        warnings.warn(note, WeightWarning, stacklevel=4)
    for certificate in (solution.certificate for solution in solutions):
        if not certificate.converged:
            message = f"{type(estimator).__name__} did not converge. {certificate}"
            if not getattr(estimator, "standardize", True):
                message += " If columns are far from 0 or differ in scale, try standardize=True."
            estimator.warnings_.append(message)
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _variances(X: Array, W: Array) -> tuple[Array, Array]:
    """Each column's, without the weights and with them."""
    first, second = np.zeros((2, 2, X.shape[1]))
    for start in range(0, len(W), _BLOCK_ROWS):
        block, part = X[start : start + _BLOCK_ROWS] - X[0], W[start : start + _BLOCK_ROWS]
        both = np.array([np.ones(len(part)), part])
        first += both @ block
        second += both @ (block * block)
    totals = np.array([[len(W)], [W.sum()]])
    before, after = second / totals - (first / totals) ** 2
    return before * ~is_constant(X[0], X[0] + np.sqrt(np.abs(before))), after


def about_weights(
    W: Array, X: Array, names: Sequence[str], variances: tuple[Array, Array] | None = None
) -> list[str]:
    n, notes, size = len(W), [], effective_sample_size(W)
    if size < _COLLAPSED * n:
        notes.append(
            f"The effective sample size collapsed to {size:.0f} of {n} rows, so the coefficients "
            "are noisy. Tighten the dispersion bound or loosen the balance bound."
        )
    elif size > _UNMOVED * n:
        notes.append(
            f"The weights barely move (effective sample size {size / n:.1%} of the rows), so this "
            "is nearly the unweighted fit."
        )
    before, after = variances or _variances(X, W)
    if (crushed := np.flatnonzero((after < _CRUSHED * before) & (before > 0))).size:
        listed = _listed(
            [f"{names[j]} ({max(after[j] / before[j], 0):.0%})" for j in crushed.tolist()]
        )
        notes.append(
            f"The weights crush the variance of {listed}; the figures are the share left. "
            "Those coefficients rest on little data."
        )
    return notes


def _imbalance_at_uniform(program: Program) -> tuple[float, Any, Array | None]:
    """The balance term; and if it is the paper's, its mark and the squares that it sums."""
    term = program.terms.get(program.bound_for("balance"))
    if term is None or any(variable is not program.W for variable in term.variables()):
        return math.nan, None, None
    uniform = [np.full(program.n, program.uniform_weight)]
    structure = structure_of(term.args[0]) if term.args else None
    tape = Tape(term, [program.W])
    values = tape.forward(uniform)
    squares = None if structure is None else values[tape.arguments[tape.root][0]] ** 2
    return values[tape.root].item(), structure, squares


def uniform_imbalance(program: Program) -> float:
    return _imbalance_at_uniform(program)[0]


def about_balancing(
    program: Program, solution: Solution, names: Sequence[str], standardized: bool
) -> tuple[float, list[str]]:
    """The imbalance at uniform weights, and notes on the weights that a program has found."""
    imbalance, structure, squares = _imbalance_at_uniform(program)
    if solution.bounds[program.bound_for("balance")] == math.inf and np.ptp(solution.W) == 0:
        return imbalance, []  # uniform weights are what was asked for
    variances = _variances(program.X, solution.W)
    notes = about_weights(solution.W, program.X, names, variances)
    if squares is not None and not standardized:
        assert isinstance(structure, Covariances | MeanDifferences)
        shares = squares.sum(axis=0) + (
            squares.sum(axis=1) if isinstance(structure, Covariances) else 0
        )
        notes += _about_scales(shares, np.sqrt(np.maximum(variances[0], 0)), names)
    return imbalance, notes


def _about_scales(shares: Array, scale: Array, names: Sequence[str]) -> list[str]:
    """Whether a few large columns make up the balance term."""
    used = (shares > 0) & (scale > 0)
    if used.sum() < 2 or scale[used].max() < _SCALE_SPAN * scale[used].min():
        return []
    order = np.argsort(shares)[::-1]
    count = int(np.searchsorted(np.cumsum(shares[order]), _DOMINANT * shares.sum())) + 1
    if count >= used.sum():
        return []
    return [
        f"The column scales differ so much that {_listed([names[j] for j in order[:count]])} make "
        "up 99% of the balance term. Use standardize=True."
    ]


def about_classes(W: Array, y: Array, classes: Mapping[str, Array]) -> list[str]:
    """``classes`` marks the rows of each class by its name. y is this program's 0/1 target."""
    left = {label: float(W[rows].mean() / W.mean()) for label, rows in classes.items()}
    if short := {label: kept for label, kept in left.items() if kept < CLASS_FLOOR}:
        return [
            f"The weights shift the class shares so far that class {label} "
            f"{'is gone: it keeps' if kept < _GONE else 'keeps only'} {kept:.1%} of its share, so "
            "the model knows little of it. Loosen the balance bound, or tighten the dispersion "
            "bound."
            for label, kept in short.items()
        ]
    before, after = float(y.mean()), float(W @ y / W.sum())
    if abs(after - before) <= min(_SHIFT, _RELATIVE_SHIFT * min(before, 1 - before)):
        return []
    return [
        f"The weights shift the class shares: the positive class goes from {before:.0%} to "
        f"{after:.0%}, which biases the probabilities. Set keep_class_share=True."
    ]


def about_outcome(W: Array, y: Array) -> list[str]:
    """Whether the weights have dropped the tails of Y."""
    (before,), (after,) = _variances(y[:, None], W)
    kept = y[W >= NO_WEIGHT * W.mean()]
    lost = [end for end in (y.min(), y.max()) if not kept.min() <= end <= kept.max()]
    level_lost = any(np.count_nonzero(y == end) >= _LEVEL for end in lost)
    if not (before > 0 and (level_lost or after < _OUTCOME_COLLAPSED * before)):
        return []
    return [
        f"The weights collapse the spread of y: {max(after / before, 0):.0%} of its variance is "
        f"left. They drop {len(y) - len(kept):,} rows, and those that remain run from "
        f"{kept.min():.4g} to {kept.max():.4g}, against {y.min():.4g} to {y.max():.4g} in the "
        "data. The model says little about the tails. Tighten the dispersion bound, or use "
        "scheme='two_stage'."
    ]


def about_columns(X: Array, fit_intercept: bool, names: Sequence[str]) -> list[str]:
    """Which columns are exact linear combinations of others. Constant ones are left out."""
    varying = np.flatnonzero(~is_constant(X.min(axis=0), X.max(axis=0)))
    free, size = int(fit_intercept), int(fit_intercept) + len(varying)
    if len(varying) < 2 or len(X) < size:  # with too few rows every column is
        return []

    def blocks() -> Iterator[Array]:
        for start in range(0, len(X), _BLOCK_ROWS):
            block = X[start : start + _BLOCK_ROWS, varying]
            yield np.column_stack([np.ones((len(block), free)), block])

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
