import cvxpy as cp
import numpy as np

from stablecvx import alternate, datasets
from stablecvx.programs import CRLRProgram

from .oracles import treatment_gaps
from .verdicts import at_most, match, numbers, require, weights


def exercise_1(direction):
    """Write out the second derivative along (u, 1). Your u must grow with w."""
    for point in np.array([[1.0, 0.0], [0.1, 2.0], [5.0, -1.0], [40.0, -2.0]]):
        move = numbers(direction(*point), (2,), "The direction")
        require(move.any(), "The direction must not be zero.")
        step = 1e-2 * move / np.linalg.norm(move)
        f = [w * np.logaddexp(0, t) for w, t in (point - step, point, point + step)]
        fault = f"The curvature is not negative at (w, beta) = {tuple(point.tolist())}."
        require(f[0] + f[2] - 2 * f[1] < -1e-12, fault)


def exercise_2(two_weightings):
    """Mix two pairs of independent coins, such that one coin tells you which pair you have."""
    coins = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    first, second = (weights(each, 4, total=1) for each in two_weightings())
    for W in first, second:
        require(0 < min(W @ coins) <= max(W @ coins) < 1, "Each coin must show both sides.")
        require(treatment_gaps(coins, W, coins == 1) < 1e-9, "One weighting is not balanced.")
    average = treatment_gaps(coins, (first + second) / 2, coins == 1)
    require(average > 1e-6, "The average is balanced too.")


def exercise_3(same_share):
    """The share is a ratio, whose denominator is not always 1. Multiply it out."""
    rng, W = np.random.default_rng(33), cp.Variable(12, nonneg=True)
    Y = 1.0 * (np.arange(12) < 4)
    constraint = same_share(W, Y)
    require(isinstance(constraint, cp.Constraint), "The answer must be a constraint.")
    require(all(side.is_affine() for side in constraint.args), "The constraint is not linear.")
    for total, share in (1, 1 / 3), (0.5, 1 / 3), (1, 0.3), (1, 0.4), (1, 0.5):
        parts = share * rng.dirichlet(np.ones(4)), (1 - share) * rng.dirichlet(np.ones(8))
        W.value = total * np.concatenate(parts)
        fault = f"It is wrong at a total of {total} and a share of {share:.2f}, for Y.mean() = 1/3."
        require(constraint.value() == (share == 1 / 3), fault)


def exercise_4(svm):
    """The hinge is cp.pos of an affine expression. The bound is on the square of the norm."""
    data = datasets.make_binary_selection_bias(200, 5, r=0.75, random_state=34)
    X, Y = data.X, np.where(np.arange(200) % 5 == 0, 1 - data.y, data.y)  # not separable
    bounds = {"lambda1": 0.05, "lambda2": 1.35 / 200, "lambda3": 4.0}
    W, beta, b = svm(X, Y, bounds["lambda1"], bounds["lambda2"])
    W, beta, b = weights(W, 200, total=1), numbers(beta, (5,), "beta"), numbers(b, (), "b")
    at_most(treatment_gaps(X, W, X == 1), bounds["lambda1"], 1e-4, "The imbalance")
    at_most(W @ W, bounds["lambda2"], 1e-4, "The dispersion")
    at_most(beta @ beta, 4, 1e-4, "The squared norm of beta")

    class Hinge(CRLRProgram):
        def row_losses(self, eta):
            return cp.maximum(0, 1 + cp.multiply(1 - 2 * Y, eta))

    program = Hinge(X, Y, **bounds, fit_intercept=True)
    found = W @ program.row_losses(X @ beta + b).value
    at_most(found, alternate(program.problem(), program.W).objective, 2e-3, "The hinge loss")


def exercise_5(fixed_totals):
    """With constant denominators, each gap is linear in the weights."""
    data = datasets.make_binary_selection_bias(200, 5, r=0.75, random_state=35)
    X, found = data.X, weights(fixed_totals(data.X, 0.02), 200, total=1)
    match(found @ X, X.mean(axis=0), 1e-4, "A group's total weight")
    at_most(treatment_gaps(X, found, X == 1), 0.02, 1e-3, "The imbalance")
    program = CRLRProgram(X, data.y)
    W = program.W
    constraints = [program.terms["lambda1"] <= 0.02, W @ X == X.mean(axis=0), cp.sum(W) == 1]
    least = alternate(cp.Problem(cp.Minimize(cp.sum_squares(W)), constraints), W).objective
    at_most(found @ found, least, 1e-3, "The dispersion")


def exercise_6(imbalance):
    """Only the treatment is a 0 or a 1. The other columns keep their values."""
    X, W = 1 + datasets.make_selection_bias(2000, 10, random_state=36).X, cp.Variable(2000)
    expression = imbalance(X, W)
    require(isinstance(expression, cp.Expression), "The answer must be a CVXPY expression.")
    for W.value in np.full(2000, 1 / 2000), np.random.default_rng(36).exponential(size=2000):
        right = treatment_gaps(X, W.value, X > X.mean(axis=0))
        match(expression.value, right, 1e-6, "The imbalance")
