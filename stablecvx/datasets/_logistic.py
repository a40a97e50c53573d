"""The simulation of the KDD paper, on GBR and DGBR."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .._common import Array, check_count
from ._generators import STRUCTURES, RandomState, Sample

_LABEL_NOISE, _FEATURE_NOISE = 0.2, 2.0  # standard deviations
_BATCH_ENTRIES, _MOST_ENTRIES = 2**19, 2e9
#: The fewest features that each protocol has room for.
_FEWEST_FEATURES = {"printed": 10, "published": 17}


def make_logistic_selection_bias(
    n: int = 2000,
    p: int = 20,
    r: float = 0.75,
    *,
    structure: str = "independent",
    protocol: str = "printed",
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
    protocol : {"printed", "published"}
        ``"published"`` is the variant that gives the paper's curves, and needs p of at least 17.
        It differs from the printed one in three ways, of which the first two are our inference.

        1. The products' coefficient is p, and not p / 2.
        2. There are always 6 linear features, 2 products and 8 biased features, whatever p is.
        3. Under ``"s_to_v"`` only the biased features depend on S, and on its 0s and 1s:
           ``X[p - 8 + j] = [Xⱼ + Xⱼ₊₁ + N(0, 2²) > 1]``, as in the authors' code. They released
           none for ``"v_to_s"``, so swapping the roles there is a guess.
    random_state
        The seed, or a random number generator.
    """
    if protocol not in _FEWEST_FEATURES:
        raise ValueError(f"protocol must be 'printed' or 'published'; got {protocol!r}.")
    check_count("n", n, 1)
    check_count("p", p, _FEWEST_FEATURES["printed"])
    if p < _FEWEST_FEATURES[protocol]:
        raise ValueError(
            f"The published protocol has 9 stable and 8 biased features, so p={p} is too few. "
            "The printed protocol takes p from 10."
        )
    if not 0 < r < 1:
        raise ValueError(f"The bias rate r must satisfy 0 < r < 1; got {r!r}.")
    if structure not in STRUCTURES:
        raise ValueError(f"structure must be one of {', '.join(STRUCTURES)}; got {structure!r}.")
    rng = np.random.default_rng(random_state)
    design = _Design(p, structure, protocol == "published")
    biased, batches, kept, drawn = design.biased, [], 0, 0
    while kept < n:
        if drawn * p > 20 * _BATCH_ENTRIES and drawn * p * n / max(kept, 1) > _MOST_ENTRIES:
            raise ValueError("Too few rows survive selection with so many features; lower p.")
        # Where nothing depends on the biased features, selection only sets their agreement.
        direct = structure == "independent"
        X = design.features(rng, n if direct else _BATCH_ENTRIES // p)
        label, drawn = (design.signal(X) >= 0)[:, None], drawn + len(X)
        if direct:
            X[:, biased] = (rng.random(X[:, biased].shape) < r) == label
        else:
            chances = np.where(X[:, biased] == label, r, 1 - r) / max(r, 1 - r)
            X = X[rng.random(len(X)) < chances.prod(axis=1)]
        batches.append(X)
        kept += len(X)
    X = np.vstack(batches)[:n]
    y = expit(design.signal(X)) + _LABEL_NOISE * rng.standard_normal(n) >= 0.5
    return Sample(X, y.astype(int), design.alpha, np.arange(p) <= design.paired[-1] + 1)


@dataclass(frozen=True)
class _Design:
    """The part that each column plays."""

    p: int
    structure: str
    published: bool

    def _tenths(self, count: int) -> int:
        """That many tenths of the columns. The published counts are always those of p = 20."""
        return count * (20 if self.published else self.p) // 10

    @property
    def alpha(self) -> Array:
        index = np.arange(self.p)
        return (-1.0) ** index * ((index % 3 + 1) * self.p // 3) * (index < self._tenths(3))

    @property
    def paired(self) -> Array:
        """The columns that multiply their right-hand neighbours."""
        return self._tenths(3) + np.arange(self._tenths(1))

    @property
    def biased(self) -> Array:
        return np.arange(self.p - self._tenths(4), self.p)

    def signal(self, X: Array) -> Array:
        products = (X[:, self.paired] * X[:, self.paired + 1]).sum(axis=1)
        return X @ self.alpha + (self.p if self.published else self.p / 2) * products

    def features(self, rng: np.random.Generator, n: int) -> Array:
        """Rows before selection."""
        gaussians = rng.standard_normal((n, self.p))
        X = (gaussians >= 0).astype(float)
        if self.structure == "independent":
            return X
        stable, noisy = np.split(np.arange(self.p), [self._tenths(4)])
        if self.published:
            noisy = self.biased
        causes, effects = (stable, noisy) if self.structure == "s_to_v" else (noisy, stable)
        if self.published and self.structure == "s_to_v":
            causes = np.arange(len(effects) + 1)  # the last pair takes the column that follows S
        first, second = (causes[(np.arange(len(effects)) + j) % len(causes)] for j in (0, 1))
        source = X if self.published else gaussians
        total = source[:, first] + source[:, second] + _FEATURE_NOISE * gaussians[:, effects]
        X[:, effects] = total > 1
        return X
