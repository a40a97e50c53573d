import numpy as np
from scipy.stats import multivariate_normal
from sklearn.linear_model import LinearRegression

from .oracles import covariances, search, slopes
from .verdicts import at_most, match, numbers, require, weights


def correlated(n, rho, seed):
    return np.random.default_rng(seed).multivariate_normal([0, 0], [[1, rho], [rho, 1]], n)


def error(X, g, W=None):
    return np.linalg.norm(LinearRegression().fit(X, g, W).coef_)


def exercise_1(size):
    """Only the direction v matters, and along it the feature is normal with variance 1 - rho."""
    for delta, rho in (0.1, 0.5), (2.0, 0.95), (0.5, 0.1):
        found, X = size(delta, rho), correlated(200_000, rho, 61)
        simulated = error(X, delta * np.sign(X @ [1, -1]))
        match(found, simulated, 0.01, f"The error at (delta, rho) = {delta, rho}")


def exercise_2(design):
    """The covariance is about the weighted means. Use the matrix with a 1 added to each row."""
    X = 1 + correlated(40, 0.8, 62)
    found = weights(design(X, 25), 40, total=1)
    at_most(found @ found, 1 / 25, 1e-4, "The sum of the squared weights")

    def volume(W):
        return np.linalg.det(covariances(X, np.maximum(W, 0)))

    best = search(
        lambda W: -np.log(volume(W)),
        np.ones(40),
        zero=lambda W: W.mean() - 1,
        nonnegative=lambda W: 40 / 25 - np.mean(W**2),
        bounds=[(0, None)] * 40,
    )
    match(volume(found), volume(best), 1e-4, "The determinant")


def exercise_3(solution):
    """Shuffling a column keeps its sum. Try a classifier that ignores the features."""
    rng, X = np.random.default_rng(63), 1 + correlated(50, 0.9, 63)
    for k in 1, 2, 5:
        v = numbers(solution(X, k), (3,), "The solution")
        shuffled = np.vstack([rng.permuted(X, axis=0) for _ in range(k)])

        def loss(v, shuffled=shuffled):
            real, made = X @ v[:2] + v[2], shuffled @ v[:2] + v[2]
            return np.logaddexp(0, real).mean() + np.logaddexp(0, -made).sum() / 50

        require(abs(slopes(loss, v)).max() < 1e-4, f"The gradient is not zero there, for k = {k}.")


def exercise_4(share):
    """In the eigenvectors of the covariance, the integral is a product of two Gaussian ones."""
    axis, step = np.linspace(-25, 25, 251, retstep=True)
    grid = np.dstack(np.meshgrid(axis, axis))
    for rho in 0.2, 0.35, -0.45:
        q, ideal = (multivariate_normal(cov=[[1, r], [r, 1]]).logpdf(grid) for r in (rho, 0))
        integral = np.exp(2 * ideal - q).sum() * step**2
        match(share(rho), 1 / integral, 1e-3, f"The share at rho = {rho}")


def exercise_5(guarded):
    """A moment of the features is linear in the weights, so you can bound one in the design."""
    X = correlated(400, 0.9, 65)
    w = weights(guarded(X), 400, total=1)
    at_most(w @ w, 1 / 100, 1e-3, "The sum of the squared weights")
    for name, g in {"sign function": np.sign(X @ [1, -1]), "cubic": X.sum(axis=1) ** 3}.items():
        left = error(X, g, w) / error(X, g)
        require(left <= 0.8, f"For the {name}, {left:.0%} of the error is left.")


def exercise_6(slope):
    """A variance is the least mean square about any centre, and here also in any direction."""
    rng = np.random.default_rng(66)
    X, w = 2 + rng.normal(size=(20, 3)) @ rng.normal(size=(3, 3)), rng.dirichlet(np.full(20, 5))
    found = numbers(slope(X, w), (20,), "The slope")
    right = slopes(lambda v: np.linalg.eigvalsh(covariances(X, v))[0], w)
    match(found - found.mean(), right - right.mean(), 1e-4, "The slope along the plane")
