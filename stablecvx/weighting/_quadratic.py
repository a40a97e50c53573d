"""SRDO's default classifier, whose penalty is chosen from the features alone."""

from __future__ import annotations

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from .._common import Array, logistic_penalty

#: The weights may multiply the variance of least-squares coefficients by this share of the columns'
#: mean variance inflation factor, within these limits. Collinearity magnifies the bias, so there
#: more variance is worth paying. Elsewhere it only adds noise, if the missed term has heavy tails.
_SHARE_OF_VIF, _LIMITS = 0.8, (2.2, 4.5)
#: The values of C times n that are tried, from the strongest penalty to the weakest.
_PRIORS = 4.0 ** np.arange(-2, 7)
_MOST_PRODUCTS = 4e8


def quadratic_classifier(real: Array, shuffled: Array, counts: Array | None) -> Pipeline:
    """Logistic regression on the features and their products, fitted to tell the two apart.

    A weaker penalty decorrelates more, and leaves the weight on fewer rows. This takes the weakest
    that keeps the variance of weighted least squares within a multiple of the unweighted one.
    ``counts`` has an entry for each real row, and then for each shuffled one.
    """
    n, p = real.shape
    if n * p * p > _MOST_PRODUCTS:
        raise ValueError(
            f"The products of {p} features on {n:,} rows would take about "
            f"{8e-9 * n * p * p:.0f} GB. Pass another classifier."
        )
    rows, labels = np.vstack([real, shuffled]), np.repeat([0, 1], n)
    copies = np.ones(n) if counts is None else counts[:n]
    scaler = StandardScaler().fit(rows, sample_weight=counts)
    scaled, products = scaler.transform(rows), PolynomialFeatures(2, include_bias=False)
    features = products.fit_transform(scaled)
    logistic = LogisticRegression(max_iter=1000, warm_start=True)
    unweighted = _variance(scaled[:n], np.zeros(n), copies)
    allowed = unweighted * np.clip(_SHARE_OF_VIF * unweighted * copies.sum() / p, *_LIMITS)

    def excess(prior: float) -> float:
        """Fit under this prior. Returns the logarithm of the variance over what is allowed."""
        logistic.set_params(**logistic_penalty(prior / copies.sum())).fit(features, labels, counts)
        variance = _variance(scaled[:n], logistic.decision_function(features[:n]), copies)
        return float(np.log(variance / allowed)) if allowed else 0.0

    found: list[float] = []
    for prior in _PRIORS:
        found.append(excess(prior))
        if found[-1] > 0:
            break
    if len(found) > 1 and found[-1] > 0:
        between = np.interp(0, found[-2:], np.sqrt(_PRIORS[: len(found)][-2:]))
        excess(between**2)
    return make_pipeline(scaler, products, logistic)


def _variance(X: Array, log_weights: Array, counts: Array) -> float:
    """The summed variances of the weighted least-squares coefficients, for noise of variance 1."""
    weights = np.exp(log_weights - log_weights.max())
    centred = X - np.average(X, axis=0, weights=counts * weights)
    gram = centred.T @ ((counts * weights)[:, None] * centred)
    influence = weights[:, None] * centred @ np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    return float(counts @ np.sum(influence**2, axis=1))
