"""The simulation of the KDD paper, on GBR and DGBR."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from ..common import Array, check_count
from ._generators import STRUCTURES, RandomState, Sample

_LABEL_NOISE, _FEATURE_NOISE = 0.2, 2.0  # standard deviations
_BATCH_ENTRIES, _MOST_ENTRIES = 2**19, 2e9


def make_logistic_selection_bias(
    n: int = 2000,
    p: int = 20,
    r: float = 0.75,
    *,
    structure: str = "independent",
    random_state: RandomState = None,
) -> Sample:
    """Binary features, of which selection ties the last 0.4 p to the label (Kuang et al., 2018).

    With k = 0.3 p and columns counted from 0::

        z = Σᵢ αᵢ Xᵢ over i < k  +  (p / 2) Σⱼ Xⱼ Xⱼ₊₁ over k <= j < k + 0.1 p
        αᵢ = (−1)ⁱ ⌊(i mod 3 + 1) p / 3⌋,      y = [sigmoid(z) + N(0, 0.2²) >= 0.5]

    Each biased feature keeps a row with probability r if it equals ``[z >= 0]``, and else 1 − r.
    The paper prints y there, but its curves come from its code, which uses this noise-free label.
    ``beta`` holds α, and ``stable`` marks the columns that z depends on.

    Parameters
    ----------
    n, p : int
        Rows and features; p is at least 10, and its fractions are rounded down.
    r : float
        The bias rate, with 0 < r < 1. At 0.5 there is no bias.
    structure : {"independent", "s_to_v", "v_to_s"}
        S is the first 0.4 p features and V the rest. A feature is 1 where the Gaussian behind it
        is at least 0. Under ``"s_to_v"``, Vⱼ is instead 1 where the Gaussians behind Sⱼ and Sⱼ₊₁
        and N(0, 2²) add up to more than 1. ``"v_to_s"`` swaps the roles.
    random_state
        The seed, or a random number generator.
    """
    check_count("n", n, 1)
    check_count("p", p, 10)
    if not 0 < r < 1:
        raise ValueError(f"The bias rate r must satisfy 0 < r < 1; got {r!r}.")
    if structure not in STRUCTURES:
        raise ValueError(f"structure must be one of {', '.join(STRUCTURES)}; got {structure!r}.")
    rng, index = np.random.default_rng(random_state), np.arange(p)
    k, end, biased = 3 * p // 10, 3 * p // 10 + p // 10, slice(p - 4 * p // 10, p)
    alpha = (-1.0) ** index * ((index % 3 + 1) * p // 3) * (index < k)

    def signal(X: Array) -> Array:
        return X @ alpha + p / 2 * (X[:, k:end] * X[:, k + 1 : end + 1]).sum(axis=1)

    batches, kept, drawn = [], 0, 0
    while kept < n:
        if drawn * p > 20 * _BATCH_ENTRIES and drawn * p * n / max(kept, 1) > _MOST_ENTRIES:
            raise ValueError("Too few rows survive selection with so many features; lower p.")
        # Where nothing depends on the biased features, selection only sets their agreement.
        direct = structure == "independent"
        X = _features(rng, n if direct else _BATCH_ENTRIES // p, p, structure)
        label, drawn = (signal(X) >= 0)[:, None], drawn + len(X)
        if direct:
            X[:, biased] = (rng.random(X[:, biased].shape) < r) == label
        else:
            chances = np.where(X[:, biased] == label, r, 1 - r) / max(r, 1 - r)
            X = X[rng.random(len(X)) < chances.prod(axis=1)]
        batches.append(X)
        kept += len(X)
    X = np.vstack(batches)[:n]
    y = expit(signal(X)) + _LABEL_NOISE * rng.standard_normal(n) >= 0.5
    return Sample(X, y.astype(int), alpha, index <= end)


def _features(rng: np.random.Generator, n: int, p: int, structure: str) -> Array:
    gaussians = rng.standard_normal((n, p))
    X = gaussians >= 0
    if structure != "independent":
        stable, noisy = np.split(np.arange(p), [4 * p // 10])
        causes, effects = (stable, noisy) if structure == "s_to_v" else (noisy, stable)
        first, second = (causes[(np.arange(len(effects)) + j) % len(causes)] for j in (0, 1))
        total = gaussians[:, first] + gaussians[:, second] + _FEATURE_NOISE * gaussians[:, effects]
        X[:, effects] = total > 1
    return X.astype(float)
