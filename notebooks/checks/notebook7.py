import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from stablecvx import DWR, datasets

from .oracles import search
from .verdicts import at_most, match, numbers, require, weights


def first_step(seed, n=120):
    """The data, the feasible start, and the numbers of the weight step around it."""
    data = datasets.make_selection_bias(n, 6, random_state=seed)
    start = DWR(scheme="two_stage").fit(data.X, data.y)
    losses, Z = (data.y - start.predict(data.X)) ** 2, data.X - start.weights_ @ data.X / n
    r, rho = np.sqrt([start.bounds_["lambda2"], n * start.bounds_["lambda3"]])
    return data, start, (losses, Z, r, rho)


def matrices(Z):
    n, p = Z.shape
    return np.einsum("ij,ik->jki", Z, Z)[~np.eye(p, dtype=bool)] / n, Z.T / n


def optimum(losses, Z, r, rho):
    (A, B), W = matrices(Z), cp.Variable(len(Z), nonneg=True)
    within = [cp.norm(A @ W) + cp.sum_squares(B @ W) <= r, cp.norm(W) <= rho, cp.sum(W) == len(Z)]
    return cp.Problem(cp.Minimize(losses @ W), within).solve(solver=cp.CLARABEL)


def exercise_1(half):
    """Keep each pair once. A norm adds squares, so what factor makes up for the other copy?"""
    Z = np.random.default_rng(71).normal(size=(20, 5))
    H, A = numbers(half(Z), (10, 20), "The matrix"), matrices(Z)[0]
    match(H.T @ H, A.T @ A, 1e-9, "The squared norm of some product")


def exercise_2(dual):
    """Only the negative part of the costs counts, and the factor of eta in part 1 matters."""
    for seed in 72, 73:
        losses, Z, r, rho = first_step(seed)[2]
        problem = dual(losses, *matrices(Z), r, rho)
        require(isinstance(problem, cp.Problem), "The answer must be a cvxpy.Problem.")
        require(isinstance(problem.objective, cp.Maximize), "The dual is a maximisation.")
        size = sum(variable.size for variable in problem.variables())
        require(0 < size < len(Z), "The dual has fewer unknowns than the data have rows.")
        match(problem.solve(solver=cp.CLARABEL), optimum(losses, Z, r, rho), 1e-4, "The optimum")


def exercise_3(closed_form):
    """Set the Lagrangian's gradient to zero, and choose the total's multiplier last."""
    g = np.random.default_rng(73).normal(size=8)
    for tau in 0.7, 3.0:
        found = weights(closed_form(g, tau), 8, total=8)
        best = search(
            lambda W, tau=tau: g @ W + tau * xlogy(W, W).sum(),
            np.ones(8),
            zero=lambda W: W.sum() - 8,
            bounds=[(1e-4, None)] * 8,
        )
        match(found, best, 1e-3, "A weight")


def exercise_4(solve):
    """Centre the features again in every round, and go on until nothing moves."""
    data, start, (_, _, r, rho) = first_step(74)
    found = solve(data.X, data.y, start.weights_, r, rho)
    match(found, DWR(**start.bounds_).fit(data.X, data.y).coef_, 2e-3, "A coefficient")


def exercise_5(slack_step):
    """A penalty on the distance from the last weights makes the dual smooth again."""
    losses, Z, r, _ = first_step(75)[2]
    (A, B), W = matrices(Z), weights(slack_step(losses, Z, r), len(Z), total=len(Z))
    at_most(np.linalg.norm(A @ W) + np.sum((B @ W) ** 2), r, 1e-3, "The imbalance")
    at_most(losses @ W, optimum(losses, Z, r, len(Z)), 0.01, "The objective")
