import cvxpy as cp
import numpy as np
from sklearn.linear_model import LinearRegression, QuantileRegressor

from .oracles import least_squares, search, slopes
from .verdicts import at_most, match, numbers, require


def exercise_1(slope):
    """A slope is a covariance over a variance. Education's variance has two parts."""
    iq, *noise = np.random.default_rng(11).normal(size=(3, 400_000))
    for a, c, d in (0.5, 0.3, 0.4), (2.0, -1.0, 0.1), (-1.0, 2.0, 0.3):
        edu = a * iq + noise[0]
        simulated = np.polyfit(edu, c * iq + d * edu + noise[1], 1)[0]
        match(slope(a, c, d), simulated, 0.02, f"The slope at (a, c, d) = {a, c, d}")


def exercise_2(coefficient):
    """Education reaches art by two paths, and one of them passes through earnings."""
    iq, *noise = np.random.default_rng(12).normal(size=(4, 400_000))
    edu = 0.5 * iq + noise[0]
    earnings = 0.3 * iq + 0.4 * edu + noise[1]
    for u, v in (1.2, 0.6), (-1.0, 2.0), (3.0, -0.5):
        art = u * edu + v * earnings + noise[2]
        simulated = LinearRegression().fit(np.c_[edu, iq, art], earnings).coef_[0]
        match(coefficient(u, v), simulated, 0.03, f"The coefficient at (u, v) = {u, v}")


def exercise_3(linear_program):
    """An absolute value is the least number that is above both the residual and its negative."""
    rng = np.random.default_rng(13)
    X, W = rng.normal(size=(60, 3)), rng.exponential(2, 60)
    y = X @ [1, -2, 0] + 3 + rng.standard_t(2, 60)
    problem = linear_program(X, y, W)
    require(isinstance(problem, cp.Problem), "The answer must be a cvxpy.Problem.")
    parts = [arg for each in (problem.objective, *problem.constraints) for arg in each.args]
    require(all(part.is_affine() for part in parts), "This is not a linear program.")
    best = W @ abs(y - QuantileRegressor(alpha=0).fit(X, y, W).predict(X))
    match(problem.solve(solver=cp.CLARABEL), best, 1e-5, "The optimal value")


def exercise_4(minimax):
    """An RMSE is a norm over the root of the sample's size, and the sizes differ."""
    rng, samples = np.random.default_rng(14), []
    for n, truth in (30, [2, 0]), (200, [0, 1]), (80, [-1, -1]), (50, [0, 0]):
        X = rng.normal(size=(n, 2))
        samples.append((X, X @ truth + 1 + 0.3 * rng.normal(size=n)))

    def errors(v):
        return np.array([np.sqrt(np.mean((y - X @ v[:2] - v[2]) ** 2)) for X, y in samples])

    beta, b = minimax(samples)
    found = np.r_[numbers(beta, (2,), "beta"), numbers(b, (), "b")]
    best = search(lambda v: v[3], [0, 0, 0, 10], nonnegative=lambda v: v[3] - errors(v))
    at_most(errors(found).max(), errors(best).max(), 1e-4, "The worst RMSE")


def exercise_5(example):
    """Correlation sees only straight lines. Let the second feature depend on the first."""
    x1, x2, g = example()
    require(len(x1) >= 20, "The features need at least 20 rows.")
    require(abs(np.corrcoef(x1, x2)[0, 1]) < 1e-6, "The two features are correlated.")
    share = np.corrcoef(x2, g(x1))[0, 1] ** 2
    require(share >= 0.25, "The second feature explains less than a quarter of g's variance.")


def exercise_6(slope):
    """Fix the coefficients at their best for these weights. What is left is linear in W."""
    rng = np.random.default_rng(16)
    X, y, W = rng.normal(size=(25, 3)), 2 + rng.normal(size=25), rng.uniform(0.1, 3, 25)
    match(slope(X, y, W), slopes(lambda V: least_squares(X, y, V), W), 1e-4, "The slope")
