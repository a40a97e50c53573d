import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

from stablecvx import CRLR, DWR
from stablecvx.datasets import make_binary_selection_bias, make_selection_bias


def ratios(make, rates, ours, baseline):
    """Our mean Average_Error, Stability_Error and error in beta_S, over the baseline's."""
    totals = np.zeros((2, 3))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        train, tests = make(random_state=rng), [make(r=r, random_state=rng) for r in rates]
        for total, model in zip(totals, (ours, baseline)):
            model.fit(train.X, train.y)
            binary = hasattr(model, "classes_")
            guesses = [
                model.predict_proba(t.X)[:, 1] if binary else model.predict(t.X) for t in tests
            ]
            errors = [np.sqrt(np.mean((guess - t.y) ** 2)) for guess, t in zip(guesses, tests)]
            beta_error = np.abs(model.coef_.ravel() - train.beta)[train.stable].sum()
            total += np.mean(errors), np.std(errors, ddof=1), beta_error
    return totals[0] / totals[1]


def test_dwr_is_more_stable_than_least_squares():
    rates = [sign * r for sign in (-1, 1) for r in (1.3, 1.5, 1.7, 2, 2.5, 3)]
    average, stability, beta = ratios(make_selection_bias, rates, DWR(), LinearRegression())
    assert average <= 0.9
    assert stability <= 0.25
    assert beta <= 0.33


def test_crlr_is_more_stable_than_logistic_regression():
    rates = np.arange(1, 10) / 10
    average, stability, _ = ratios(make_binary_selection_bias, rates, CRLR(), LogisticRegression())
    assert average <= 0.97
    assert stability <= 0.93
