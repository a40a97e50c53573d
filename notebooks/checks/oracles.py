"""Slow and plain ways to the quantities that several checks need."""

import numpy as np
from scipy.optimize import minimize


def least_squares(X, y, W):
    """The least weighted sum of squares, with an intercept."""
    design = np.sqrt(W)[:, None] * np.c_[X, np.ones(len(y))]
    return np.linalg.lstsq(design, np.sqrt(W) * y)[1].item()


def covariances(X, W):
    return np.cov(X.T, aweights=W, ddof=0)


def off_diagonal_squares(matrix):
    return np.sum(matrix**2) - np.sum(np.diag(matrix) ** 2)


def treatment_gaps(X, W, treatments):
    """The imbalance of global balancing, one pair of features at a time."""
    total = 0.0
    for j, rows in enumerate(treatments.T):
        for x in np.delete(X, j, axis=1).T:
            means = [np.average(x[group], weights=W[group]) for group in (rows, ~rows)]
            total += (means[0] - means[1]) ** 2
    return total


def slopes(function, point, step=1e-6):
    """The gradient, by central differences."""
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / 2 / step


def search(objective, start, zero=None, nonnegative=None, bounds=None):
    """A small smooth problem's minimiser, by SciPy's SLSQP."""
    given = {"eq": zero, "ineq": nonnegative}
    constraints = [{"type": kind, "fun": function} for kind, function in given.items() if function]
    settings = {"method": "SLSQP", "jac": "3-point", "options": {"ftol": 1e-12, "maxiter": 500}}
    return minimize(objective, start, bounds=bounds, constraints=constraints, **settings).x
