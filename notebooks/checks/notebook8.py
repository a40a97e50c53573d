import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from stablecvx import datasets, evaluate

from .verdicts import match, require


def exercise_1(standard_error):
    """The two results of one seed are correlated. Also mind the degrees of freedom."""
    rng = np.random.default_rng(81)
    for seeds in 5, 12:
        first, second = rng.normal(size=seeds) + 0.3 * rng.normal(size=(2, seeds))
        without = [np.delete(first, k).mean() - np.delete(second, k).mean() for k in range(seeds)]
        jackknife = np.sqrt((seeds - 1) * np.var(without))
        match(standard_error(first, second), jackknife, 1e-6, "The standard error")


def exercise_2(best_fits):
    """Choose by one column and report another, within each setting and for SRDO alone."""
    rng, rows, planted = np.random.default_rng(82), [], []
    for setting in (500, 10, 0.9), (1000, 10, 0.9), (1000, 10, 0.5):
        errors, stabilities = rng.uniform(1, 2) + np.arange(6) / 10, rng.uniform(0.1, 0.4, 6)
        planted.append(stabilities[0])
        for seed, error, stability in zip(rng.permutation(6), errors, stabilities):
            rows.append([*setting, seed, "SRDO", error, stability])
            rows.append([*setting, seed, "OLS", rng.uniform(0, 3), rng.uniform(0.3, 0.6)])
    columns = ["n", "p", "bias", "seed", "method", "beta_error", "stability"]
    table = pd.DataFrame(rows, columns=columns).sample(frac=1, random_state=0, ignore_index=True)
    match(best_fits(table), np.mean(planted), 1e-9, "The mean stability")


def exercise_3(factor):
    """Write out the estimate for one feature. Doubling all the weights must change nothing."""
    rng = np.random.default_rng(83)
    x = rng.normal(size=200_000)
    for W in rng.exponential(3, len(x)), rng.random(len(x)), rng.binomial(1, 0.2, len(x)):
        influence, plain = W * x / (W @ x**2), x / (x @ x)
        match(factor(W), influence @ influence / (plain @ plain), 0.03, "The factor")


def exercise_4(make):
    """The rows that the model misses most should count less than their squares."""
    rates, scores = [-3, -2, -1.5, 1.5, 2, 3], []
    models = {"yours": make(), "least squares": LinearRegression()}
    tests = [datasets.make_selection_bias(r=r, random_state=84) for r in rates]
    X, y = np.vstack([t.X for t in tests]), np.concatenate([t.y for t in tests])
    for seed in 841, 842, 843:
        train = datasets.make_selection_bias(random_state=seed)
        for name, model in models.items():
            model.fit(train.X, train.y)
            score = evaluate(model, X, y, np.repeat(rates, 2000))
            scores.append({"name": name, "average": score.average, "stability": score.stability})
    means = pd.DataFrame(scores).groupby("name").mean()
    ratio = means.loc["yours"] / means.loc["least squares"]
    require(ratio.average <= 1, f"The average error is {ratio.average:.0%} of least squares'.")
    require(ratio.stability <= 0.9, f"The stability error is {ratio.stability:.0%} of theirs.")


def exercise_5(should_reweight):
    """Weights can help only if the linear model misses something. Look at its residuals."""
    for seed in range(850, 854):
        data = datasets.make_selection_bias(random_state=seed)
        require(should_reweight(data.X, data.y), "It says no where the model is wrong.")
        noise = np.random.default_rng(seed).normal(0, 0.3 * (seed - 849), len(data.y))
        linear = data.X @ data.beta + noise
        require(not should_reweight(data.X, linear), "It says yes where the model is right.")
