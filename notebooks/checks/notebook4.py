import cvxpy as cp
import numpy as np
from sklearn.linear_model import LinearRegression

from stablecvx import DWR, Decorrelator, alternate, datasets
from stablecvx.diagnostics import correlations

from .oracles import covariances, least_squares, off_diagonal_squares, search, slopes
from .verdicts import at_most, match, numbers, require, weights


def sample(seed, n=200, p=6, r=1.7):
    data = datasets.make_selection_bias(n, p, r, random_state=seed)
    return data.X + 0.5, data.y


def imbalance(X, W):
    return off_diagonal_squares(covariances(X, W))


def exercise_1(gradient):
    """Centre the rows at the weighted means. The drift then has no first-order effect."""
    X, W = sample(41, 30)[0], np.random.default_rng(41).dirichlet(np.full(30, 5)) * 30
    found = numbers(gradient(X, W), (30,), "The gradient")
    right = slopes(lambda V: imbalance(X, V), W)
    match(found - found.mean(), right - right.mean(), 1e-4, "The gradient along the plane")


def exercise_2(kappa):
    """Square both sides. When is the diagonal that you remove as small as it can be?"""

    def ratio(d):
        return np.sqrt(off_diagonal_squares(np.outer(d, d))) / (d @ d)

    for p in 2, 3, 7:
        worst = ratio(search(lambda d: -ratio(d), np.linspace(1, 2, p)))
        match(kappa(p), worst, 1e-4, f"Kappa at p = {p}")


def exercise_3(feasible):
    """Minimise the left side of the inner constraint, and repeat that around the answer."""
    X = sample(43)[0]
    lambda2 = 0.02 * imbalance(X, np.ones(200))
    lambda3 = 1.02 * np.mean(Decorrelator(lambda2).fit(X).weights_ ** 2)
    W = weights(feasible(X, lambda2, lambda3), 200, total=200)
    at_most(imbalance(X, W), lambda2, 1e-4, "The imbalance")
    at_most(W @ W / 200, lambda3, 1e-4, "The dispersion")


def exercise_4(variant):
    """The standard deviations are weighted too, so they are functions of W."""
    X, y = sample(44)
    found = weights(variant(X, y, 0.5, 2.0), 200, total=200)
    squares = off_diagonal_squares(correlations(X, found).to_numpy())
    at_most(squares, 0.5, 1e-3, "The sum of the squared correlations")
    at_most(found @ found / 200, 2.0, 1e-4, "The dispersion")
    W, v = cp.Variable(200, nonneg=True), cp.Variable(7)
    C = X.T @ cp.multiply(W[:, None], X) / 200 - cp.outer(W @ X / 200, W @ X / 200)
    pairs = [C[j, k] / cp.sqrt(C[j, j] * C[k, k]) for j, k in zip(*np.triu_indices(6, 1))]
    bounds = [2 * cp.sum_squares(cp.hstack(pairs)) <= 0.5, cp.sum_squares(W) <= 400]
    objective = cp.Minimize(W @ cp.square(y - X @ v[1:] - v[0]))
    best = alternate(cp.Problem(objective, [*bounds, cp.sum(W) == 200]), W).objective
    at_most(least_squares(X, y, found), best, 2e-3, "The weighted loss")


def exercise_5(train):
    """The weights need room to move. DWR itself passes, so change it a little at a time."""
    tests, ratios = [sample(45, 1000, r=r) for r in (-3, -1.5, 1.5, 3)], []

    def worst(beta, b):
        return max(np.sqrt(np.mean((y - X @ beta - b) ** 2)) for X, y in tests)

    for seed in 1, 2, 3:
        X, y = sample(450 + seed, 300)
        (beta, b), plain = train(X, y), LinearRegression().fit(X, y)
        found = worst(numbers(beta, (6,), "beta"), numbers(b, (), "b"))
        ratios.append(found / worst(plain.coef_, plain.intercept_))
    fault = f"The worst RMSE is {np.mean(ratios):.0%} of that of least squares, over three seeds."
    require(np.mean(ratios) <= 0.9, fault)


def exercise_6(printed):
    """The means are divided by n, and not by the total weight, which is now free."""
    X, y = sample(46, 2000, 10)
    bounds = {"lambda1": 1.5, "lambda2": 0.05, "lambda3": 1.8, "lambda4": 0.01}
    found = printed(X, y, *bounds.values())
    match(found, DWR(**bounds, fit_intercept=False).fit(X, y).objective_, 1e-3, "The objective")
