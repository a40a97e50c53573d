"""What a user should hear about a fit that is valid but perhaps not what they wanted."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..alternation._fit import Solution
from ..metrics import effective_sample_size
from ..programs._design import Array


def about_weights(W: Array, X: Array, names: Sequence[str]) -> list[str]:
    n, notes = len(W), []
    w, size = W / W.sum(), effective_sample_size(W)
    if size < 0.1 * n:
        notes.append(
            f"The effective sample size collapsed to {size:.0f} of {n} rows, so the coefficients "
            "are noisy. Tighten the dispersion bound or loosen the balance bound."
        )
    elif size > 0.995 * n:
        notes.append(
            f"The weights barely move (effective sample size {size / n:.1%} of the rows), so this "
            "is nearly the unweighted fit."
        )
    moments, plain = np.zeros((2, 2, X.shape[1]))
    for start in range(0, n, 4096):
        block, part = X[start : start + 4096] - X[0], w[start : start + 4096]
        for power, values in enumerate((block, block * block)):
            moments[power] += part @ values
            plain[power] += np.full(len(part), 1 / n) @ values
    before, after = plain[1] - plain[0] ** 2, moments[1] - moments[0] ** 2
    crushed = np.flatnonzero((after < 0.1 * before) & (before > 0))
    if crushed.size:
        listed = ", ".join(f"{names[j]} ({max(after[j] / before[j], 0):.0%})" for j in crushed[:5])
        more = f" and {len(crushed) - 5} more" if len(crushed) > 5 else ""
        notes.append(
            f"The weights crush the variance of {listed}{more}; the figures are the share left. "
            "Those coefficients rest on little data."
        )
    return notes


def about_classes(W: Array, y: Array) -> list[str]:
    before, after = float(y.mean()), float(W @ y / W.sum())
    if abs(after - before) <= min(0.15, 0.35 * min(before, 1 - before)):
        return []
    return [
        f"The weights shift the class shares: the positive class goes from {before:.0%} to "
        f"{after:.0%}, which biases the probabilities. Set keep_class_share=True."
    ]


def about_scales(solution: Solution, names: Sequence[str]) -> list[str]:
    """Whether a few large columns make up the balance term."""
    shares, scale = solution.balance_by_feature, solution.column_scale
    used = shares > 0
    if used.sum() < 2 or scale[used].max() < 10 * scale[used].min():
        return []
    order = np.argsort(shares)[::-1]
    count = int(np.searchsorted(np.cumsum(shares[order]), 0.99 * shares.sum())) + 1
    if count >= used.sum():
        return []
    listed = ", ".join(names[j] for j in order[: min(count, 5)])
    return [
        f"The column scales differ so much that {listed}"
        f"{' and a few more' if count > 5 else ''} make up 99% of the balance term. "
        "Use standardize=True."
    ]
