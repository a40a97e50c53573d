"""Seeded generators of the papers' simulation studies."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from .._common import Array, check_count

RandomState = int | np.random.Generator | None

_STABLE_BETA = (1 / 3, -2 / 3, 1, -1 / 3, 2 / 3, -1)
_COLLINEAR_BETA = (0.2, -0.4, 0.6, -0.8, 1, -0.2, 0.4, -0.6, 0.8, -1)
STRUCTURES = ("independent", "s_to_v", "v_to_s")
_MOST_DRAWS = 2e9


@dataclass(frozen=True)
class Sample:
    """Generated rows and the truth behind them.

    Attributes
    ----------
    X : ndarray of shape (n, p)
        The features.
    y : ndarray of shape (n,)
        The target.
    beta : ndarray of shape (p,)
        The true coefficients. Those of the unstable features are 0.
    stable : boolean ndarray of shape (p,)
        Which features are stable.
    """

    X: Array
    y: Array
    beta: Array
    stable: Array


def _truth(n: int, p: int, least: int) -> tuple[Array, Array]:
    check_count("n", n, 1)
    check_count("p", p, least)
    stable = np.arange(p) < p // 2
    return np.resize(_STABLE_BETA, p) * stable, stable


def make_selection_bias(
    n: int = 2000,
    p: int = 10,
    r: float = 1.7,
    *,
    structure: str = "independent",
    outcome: str = "poly",
    noise: float = 0.3,
    random_state: RandomState = None,
) -> Sample:
    """DWR's study: selection ties the last max(1, p // 10) features to the outcome.

    With S the first half of the features, ``f = S @ beta + S₁S₂S₃`` (or its exponential), and a
    row is kept with probability ``Π |r| ** (-5 |f - sign(r) Vᵢ|)``.

    Parameters
    ----------
    n, p : int
        Rows and features; p is at least 6.
    r : float
        The bias rate, with 1 < |r| <= 3. Its sign is that of the spurious correlation.
    structure : {"independent", "s_to_v", "v_to_s"}
        Which half of the features causes the other.
    outcome : {"poly", "exp"}
        Whether the product enters as it is, or through its exponential.
    noise : float
        The standard deviation of ``y - f``.
    random_state
        The seed, or a random number generator.
    """
    beta, stable = _truth(n, p, 6)
    if not 1 < abs(r) <= 3:
        raise ValueError(f"The bias rate r must satisfy 1 < |r| <= 3; got {r!r}.")
    if structure not in STRUCTURES:
        raise ValueError(f"structure must be one of {', '.join(STRUCTURES)}; got {structure!r}.")
    if outcome not in ("poly", "exp"):
        raise ValueError(f"outcome must be 'poly' or 'exp'; got {outcome!r}.")
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise must be a standard deviation, 0 or more; got {noise!r}.")
    rng, biased = np.random.default_rng(random_state), max(1, p // 10)

    def signal(causes: Array) -> Array:
        product = causes[:, :3].prod(axis=1)
        return causes[:, 3] + (product if outcome == "poly" else np.exp(np.minimum(product, 100)))

    # X is Gaussian, and selection sees only these few combinations of it. So they alone are drawn
    # and tested, and the rest of X is filled in for the rows that are kept.
    mixing = _mixing(p, structure)
    seen = np.vstack([np.eye(p)[:3], beta, np.eye(p)[p - biased :]]) @ mixing
    values = _select(rng, n, seen, signal, r)
    latent = rng.standard_normal((n, p + 1))
    latent += (values - latent @ seen.T) @ np.linalg.pinv(seen, rcond=1e-10).T
    y = signal(values) + noise * rng.standard_normal(n)
    return Sample(latent @ mixing.T, y, beta, stable)


def _select(
    rng: np.random.Generator, n: int, seen: Array, signal: Callable[[Array], Array], r: float
) -> Array:
    """Draw the four causes of f and the biased features, for rows that survive selection.

    Given the causes, the biased features' density is a Gaussian times a Laplace around ±f.
    Proposing from either factor and accepting by the other is exact; the narrower wastes less.
    """
    basis, rate, count = orth(seen[:4].T), 5 * math.log(abs(r)), len(seen) - 4
    if basis.shape[1] == 3:  # rounding picks the last vector's sign, which varies by processor
        basis[:, 2] *= -np.sign(np.linalg.det(seen[:3] @ basis))
    own = seen[4:] - seen[4:] @ basis @ basis.T
    root = np.linalg.cholesky(own @ own.T)
    whiten = np.linalg.inv(root)
    laplace = np.prod(rate * root.diagonal() * math.sqrt(math.pi / 2)) > 1
    kept, total, drawn = [], 0, 0
    while total < n:
        if drawn > 1e6 and drawn * n / max(total, 1) > _MOST_DRAWS:
            raise ValueError("Too few rows survive selection with so many features; lower p.")
        values = rng.standard_normal((2**13, basis.shape[1])) @ (seen @ basis).T
        centre = np.sign(r) * signal(values)[:, None]
        if laplace:
            biased = centre + rng.laplace(0, 1 / rate, (len(values), count))
            cost = np.square((biased - values[:, 4:]) @ whiten.T).sum(axis=1) / 2
        else:
            biased = values[:, 4:] + rng.standard_normal((len(values), count)) @ root.T
            cost = rate * np.abs(biased - centre).sum(axis=1)
        values[:, 4:] = biased
        kept.append(values[rng.standard_exponential(len(values)) > cost])
        total, drawn = total + len(kept[-1]), drawn + len(values)
    return np.vstack(kept)[:n]


def _mixing(p: int, structure: str) -> Array:
    """The matrix that turns p + 1 independent standard normals into a row of X."""
    s, v = p // 2, p - p // 2
    S, V = np.eye(p + 1)[:s], np.eye(p + 1)[s + 1 :]
    if structure == "v_to_s":
        j = np.arange(s)
        return np.vstack([S + 0.2 * V[j % v] + 0.8 * V[(j + 1) % v], V])
    S = 0.8 * S + 0.2 * np.eye(p + 1)[1 : s + 1]
    if structure == "s_to_v":
        j = np.arange(v)
        V = V + 0.8 * S[j % s] + 0.2 * S[(j + 1) % s]
    return np.vstack([S, V])


def make_binary_selection_bias(
    n: int = 2000, p: int = 10, r: float = 0.85, *, random_state: RandomState = None
) -> Sample:
    """Fair coins, of which the first half decide the label. This generator is our own.

    ``y = [(2S - 1) @ beta + 0.01 + N(0, 0.1²) > 0]``. Each of the last max(1, p // 10) features
    keeps a row with probability r if it equals y, and 1 - r if not, where 0 < r < 1.

    Parameters
    ----------
    n
        The number of rows.
    p
        The number of features.
    r
        The bias rate.
    random_state
        The seed, or a random number generator.
    """
    beta, stable = _truth(n, p, 2)
    if not 0 < r < 1:
        raise ValueError(f"The bias rate r must satisfy 0 < r < 1; got {r!r}.")
    rng, biased = np.random.default_rng(random_state), max(1, p // 10)
    X = rng.integers(0, 2, (n, p)).astype(float)
    y = ((2 * X - 1) @ beta + 0.01 + 0.1 * rng.standard_normal(n) > 0).astype(int)
    # Whatever the other features are, a row survives with the same probability. So selection only
    # makes each biased feature agree with y at the rate r, which can be drawn directly.
    X[:, p - biased :] = np.where(rng.random((n, biased)) < r, y[:, None], 1 - y[:, None])
    return Sample(X, y, beta, stable)


def make_collinear(
    n: int = 4000,
    p: int = 10,
    rho: float = 0.8,
    *,
    block_size: int = 2,
    random_state: RandomState = None,
    bias_term: str = "product",
) -> Sample:
    """SRDO's study: blocks with correlation rho, and ``y = X @ beta + b + N(0, 1)``.

    Parameters
    ----------
    n
        The number of rows.
    p
        The number of features.
    rho
        The correlation within a block.
    bias_term : {"product", "linear", "sign"}
        With v the unit eigenvector of the smallest eigenvalue of XᵀX, b is X₁X₂X₃, Xv or
        0.5 sign(Xv). The paper prints Xv, which no weights can mend, as it is linear. The sign
        gives the pattern of its table. The product is from its authors' later code.
    block_size
        The number of features in a block.
    random_state
        The seed, or a random number generator.
    """
    if bias_term not in ("product", "linear", "sign"):
        raise ValueError(f"bias_term must be 'product', 'linear' or 'sign'; got {bias_term!r}.")
    check_count("n", n, 1)
    check_count("p", p, 3 if bias_term == "product" else 2)
    check_count("block_size", block_size, 2)
    rng = np.random.default_rng(random_state)
    X = _correlated(rng, n, p, rho, block_size)
    beta = np.resize(_COLLINEAR_BETA, p)
    if bias_term == "product":
        b = X[:, :3].prod(axis=1)
    else:
        v = np.linalg.eigh(X.T @ X)[1][:, 0]
        b = X @ v * np.sign(v[0])  # libraries differ in which sign they give an eigenvector
        b = b if bias_term == "linear" else 0.5 * np.sign(b)
    return Sample(X, X @ beta + b + rng.standard_normal(n), beta, np.ones(p, dtype=bool))


def make_collinear_toy(
    n: int = 1000, rho: float = 0.9, *, noise: float = 0.1, random_state: RandomState = None
) -> Sample:
    """Two features and the worst bias for them: ``y = X @ (beta + v) + noise``.

    v is the unit eigenvector of the covariance's smallest eigenvalue. The bias ``X @ v`` is small,
    yet it moves the estimate by all of v. It is linear, so no reweighting can mend it.

    Parameters
    ----------
    n
        The number of rows.
    rho
        The correlation of the two features.
    noise
        The standard deviation of the noise.
    random_state
        The seed, or a random number generator.
    """
    check_count("n", n, 1)
    rng = np.random.default_rng(random_state)
    X, beta = _correlated(rng, n, 2, rho, 2), np.array([1.0, 1.0])
    v = np.array([1.0, -1.0 if rho >= 0 else 1.0]) / math.sqrt(2)
    return Sample(X, X @ (beta + v) + noise * rng.standard_normal(n), beta, np.ones(2, dtype=bool))


def _correlated(rng: np.random.Generator, n: int, p: int, rho: float, block_size: int) -> Array:
    least = -1 / (min(block_size, p) - 1)
    if not least < rho < 1:
        raise ValueError(
            f"rho={rho!r} makes no covariance matrix: in blocks of {block_size} the correlation "
            f"must satisfy {least:g} < rho < 1."
        )
    block = np.arange(p) // block_size
    covariance = np.where(block[:, None] == block, rho, 0.0) + (1 - rho) * np.eye(p)
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(covariance).T
