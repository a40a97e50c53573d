import warnings

import cvxpy as cp
import numpy as np

from stablecvx import DWR, PenalizedDWR, datasets

from .oracles import search
from .verdicts import match, numbers, require, weights


def exercise_1(recover):
    """Either a row's weight is zero, or its multiplier s is."""
    cost = np.random.default_rng(51).normal(size=12)
    for mu3 in 3.0, 20.0:
        found = recover(cost, mu3)

        def lagrangian(W, mu3=mu3):
            return cost @ W + mu3 * np.mean(W**2)

        match(found, search(lagrangian, np.ones(12), bounds=[(0, None)] * 12), 1e-4, "A weight")


def exercise_2(increase):
    """To first order, each change in a bound moves the objective by its multiplier times itself."""
    data = datasets.make_selection_bias(200, 6, random_state=52)
    for lambda2, lambda3 in (0.06, 2.0), (0.15, 1.6):
        fit = DWR(lambda2=lambda2, lambda3=lambda3).fit(data.X, data.y)
        mu2, mu3 = fit.duals_["lambda2"], fit.duals_["lambda3"]
        change = float(numbers(increase(lambda2, mu2, mu3), (), "The increase"))
        require(0 < change < 1, "The increase must be small and positive.")
        moved = DWR(lambda2=0.99 * lambda2, lambda3=lambda3 + change).fit(data.X, data.y)
        left = abs(moved.objective_ - fit.objective_) / (0.01 * lambda2 * mu2)
        require(left < 0.05, "Over 5% of the change in the objective is left.")


def exercise_3(penalised):
    """The penalties are the left sides of the bounds, just as they stand in the Lagrangian."""
    data = datasets.make_selection_bias(200, 6, random_state=53)
    found = weights(penalised(data.X, data.y, 150.0, 15.0), 200, total=200)
    match(found, PenalizedDWR(mu2=150.0, mu3=15.0).fit(data.X, data.y).weights_, 5e-3, "A weight")


def exercise_4(multiplier):
    """Write W as 1 + D. No weight reaches zero, so D points against the centred losses."""
    rng = np.random.default_rng(54)
    for n, epsilon in (10, 1e-2), (40, 1e-3):
        losses, W = 3 * rng.random(n) ** 2, cp.Variable(n, nonneg=True)
        found, bound = multiplier(losses, epsilon), cp.sum_squares(W - 1) / n <= epsilon
        cp.Problem(cp.Minimize(losses @ W), [bound, cp.sum(W) == n]).solve(solver=cp.CLARABEL)
        match(found, np.squeeze(bound.dual_value), 0.01, "The multiplier")


def exercise_5(relaxation):
    """Only the product of the means is not linear. Give it a matrix variable of its own."""
    n, bounds = 80, {"lambda2": 0.15, "lambda3": 2.0}
    data = datasets.make_selection_bias(n, 6, random_state=55)
    W = cp.Variable(n, nonneg=True)
    relaxed = list(relaxation(W, data.X, *bounds.values()))
    require(all(each.is_dcp() for each in relaxed), "A constraint is not DCP.")

    def least(objective, constraints):
        with warnings.catch_warnings(action="ignore"):  # an inaccurate answer is close enough here
            return cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)

    # Other targets give other feasible weights, and the squares push their means far apart.
    targets = [data.y, *(np.exp(sign * data.X[:, :3].sum(axis=1) / 2) for sign in (1, -1))]
    fits = [DWR(**bounds).fit(data.X, y) for y in targets]
    for fit in fits:
        distance = least(cp.norm(W - fit.weights_), relaxed)
        fault = "Some feasible weights break your constraints, so their value is no lower bound."
        require(distance <= 1e-3, fault)
    losses = (data.y - fits[0].predict(data.X)) ** 2
    easy = least(losses @ W, [cp.norm(W) <= np.sqrt(n * bounds["lambda3"]), cp.sum(W) == n])
    closed = (least(losses @ W, relaxed) - easy) / (fits[0].objective_ - easy)
    require(closed >= 0.5, "Your bound closes less than half of the gap.")


def exercise_6(descent):
    """Both linear functions must fall. Ask that each falls at the same rate."""
    for a, c in np.array([[[1, -2], [-2, 1]], [[5, -1], [-1, 0.1]], [[-1, 3], [0.1, -0.4]]]):
        d = numbers(descent(a, c), (2,), "The direction")
        fault = f"The function does not fall for a = {a.tolist()} and c = {c.tolist()}."
        require(max(a @ d, c @ d) < -1e-9 * np.linalg.norm(d), fault)
