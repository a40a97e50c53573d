import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from stablecvx import ConfounderBalancer

from .oracles import search
from .verdicts import match, numbers, require, weights


def observed(seed, n=500):
    """Confounders, a treatment that depends on them, and each row's effect."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, 3))
    treated = rng.logistic(size=n) < Z @ [1.2, -0.8, 0.5] - 1
    return rng, Z, treated, 1 + Z[:, 1]


def exercise_1(ate):
    """Solve one program for each group, with the same target and no negative weight."""
    rng, Z, treated, effects = observed(21)
    y = treated * effects + Z @ [1, 2, -1] + Z[:, 0] ** 2 + rng.normal(size=len(Z))
    found = ate(Z, treated, y)
    balancer = ConfounderBalancer(0, estimand="ATE").fit(np.c_[treated, Z])
    match(found, balancer.effect(y), 1e-3, "The estimate")


def exercise_2(g):
    """The Lagrangian separates into one parabola for each weight, whose vertex may be negative."""
    rng = np.random.default_rng(22)
    Z0, target = rng.normal(size=(15, 3)), rng.normal(size=3)
    for *theta, nu in rng.normal(size=(4, 4)):

        def lagrangian(w, theta=theta, nu=nu):
            return w @ w + theta @ (w @ Z0 - target) + nu * (w.sum() - 1)

        found = g(np.array(theta), nu, Z0, target)
        least = lagrangian(search(lagrangian, np.ones(15), bounds=[(0, None)] * 15))
        match(found, least, 1e-5, "The value of g")


def exercise_3(entropy_weights):
    """CVXPY's entr(w) is -w log w. The constraints stay as they were."""
    Z0, target = np.random.default_rng(23).normal(size=(30, 3)), np.array([0.4, -0.3, 0.2])
    found = weights(entropy_weights(Z0, target), 30, total=1)
    best = search(
        lambda w: xlogy(w, w).sum(),
        np.full(30, 1 / 30),
        zero=lambda w: np.r_[w @ Z0 - target, w.sum() - 1],
        bounds=[(1e-4, None)] * 30,
    )
    match(found, best, 2e-3, "A weight")


def exercise_4(separator):
    """Among the vectors of length at most 1, maximise the margin. That is a convex problem."""
    rng = np.random.default_rng(24)
    Z0 = rng.normal(size=(200, 1)) + 0.2 * rng.normal(size=(200, 3)) + [5, 0, 0]
    for far in np.array([[6.5, 0.5, 1], [4, -1.5, 0]]):
        a = numbers(separator(Z0, far), (3,), "The vector a")
        margin = far @ a - (Z0 @ a).max()
        require(margin > 1e-6 * np.linalg.norm(a), "Some control row is not below the target.")


def exercise_5(att):
    """The outcome is linear in the confounders, their squares and their products."""
    for seed in 25, 26:
        rng, Z, treated, effects = observed(seed, 1500)
        curved = 3 * Z[:, 0] * Z[:, 1] - 2 * Z[:, 1] * Z[:, 2] - 2 * Z[:, 0] ** 2
        y = treated * effects + Z @ [1, 2, -1] + curved + 0.1 * rng.normal(size=len(Z))
        error = numbers(att(Z, treated, y), (), "The estimate") - effects[treated].mean()
        require(abs(error) <= 0.1, "The estimate is more than 0.1 from the true effect.")


def exercise_6(calibrate):
    """Each squared change is divided by its design weight, and the limits are on w / d."""
    rng = np.random.default_rng(26)
    A, d = np.c_[np.ones(40), rng.random(40) < 0.4, rng.normal(size=40)], rng.uniform(1, 5, 40)
    totals = (d * np.clip(A @ [0.9, 0.3, 0.4], 0.6, 1.5)) @ A
    found = weights(calibrate(A, d, totals, 0.6, 1.5), 40)
    best = search(
        lambda ratio: d @ (ratio - 1) ** 2,
        np.ones(40),
        zero=lambda ratio: (d * ratio) @ A - totals,
        bounds=[(0.6, 1.5)] * 40,
    )
    match(found, d * best, 1e-3, "A weight")


def exercise_7(floor):
    """Multiply out, and take the square root of both sides. Do not assume a total of 1."""
    rng, w = np.random.default_rng(27), cp.Variable(10, nonneg=True)
    for scale in 0.01, 1.0, 50.0:
        w.value = scale * rng.exponential(size=10)
        size = w.value.sum() ** 2 / (w.value @ w.value)
        for k in 0.999 * size, 1.001 * size:
            constraint = floor(w, k)
            require(isinstance(constraint, cp.Constraint), "The answer must be a constraint.")
            require(constraint.is_dcp(), "The constraint is not DCP.")
            fault = f"It is wrong for weights with an ESS of {size:.3f}, when k is {k:.3f}."
            require(constraint.value(1e-12) == (k < size), fault)
