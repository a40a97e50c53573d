"""Programs as people write them. Each is DWR, but for the change that its name gives."""

import cvxpy as cp
import numpy as np

#: The bounds: a share of the imbalance at uniform weights, and n over the effective sample size.
SHARE, DISPERSION = 0.3, 2.0


def share_for(X):
    """With more pairs than rows, no weights reach the usual share."""
    return SHARE if len(X) > X.shape[1] ** 2 / 2 else 0.5


def covariances(F, W):
    n, p = F.shape
    means = F.T @ W / n
    return cp.multiply(1 - np.eye(p), F.T @ cp.multiply(W[:, None], F) / n - cp.outer(means, means))


def sum_over_features(X, W, weighted):
    """The paper's sum over j. ``weighted(x)`` is a column times the weights."""
    n, total = len(X), 0
    for j, x in enumerate(X.T):
        rest = np.delete(X, j, axis=1)
        total += cp.sum_squares(weighted(x) @ rest / n - (x @ W / n) * (rest.T @ W / n))
    return total


def sum_over_treatments(X, W):
    total = 0
    for j in range(X.shape[1]):
        rest, groups = np.delete(X, j, axis=1), (1.0 * (X[:, j] > 0), 1.0 * (X[:, j] <= 0))
        treated, control = (rest.T @ cp.multiply(W, group) / (W @ group) for group in groups)
        total += cp.sum_squares(treated - control)
    return total


def correlations(X, W):
    deviations = cp.sqrt((X**2).T @ W / len(X) - cp.square(X.T @ W / len(X)))
    return cp.sum_squares(covariances(X, W) / cp.outer(deviations, deviations))


def random_features(X, W):
    """Two cosines of each column, whose covariance with one another is left out."""
    rng, p = np.random.default_rng(0), X.shape[1]
    angles = X.repeat(2, axis=1) * rng.normal(size=2 * p) + rng.uniform(0, 2 * np.pi, 2 * p)
    apart = np.arange(2 * p)[:, None] // 2 != np.arange(2 * p) // 2
    return cp.sum_squares(cp.multiply(apart, covariances(2**0.5 * np.cos(angles), W)))


def usual_balance(X, W):
    return cp.sum_squares(covariances(X, W))


BALANCES = {
    "loop": lambda X, W: sum_over_features(X, W, lambda x: cp.multiply(x, W)),
    "diag": lambda X, W: sum_over_features(X, W, lambda x: x @ cp.diag(W)),
    "crlr loop": sum_over_treatments,
    "correlations": correlations,
    "each pair": lambda X, W: cp.max(cp.abs(covariances(X, W))),
    "fourier": random_features,
}
NAMES = ("readme", *BALANCES, "cap", "entropy", "huber", "poisson", "softmax")
#: Bounds that are relative to the mean weight. The first two take the place of the usual one.
RELATIVE = {
    "variance": lambda W: cp.var(W) <= DISPERSION - 1,
    "deviation": lambda W: cp.std(W) <= (DISPERSION - 1) ** 0.5,
    "relative cap": lambda W: W <= 3 * cp.sum(W) / W.size,
    "relative floor": lambda W: cp.min(W) >= 0.1 * cp.mean(W),
}


def losses_of(name, X, y):
    """Each row's loss, and any constraints on the coefficients."""
    rng, beta = np.random.default_rng(0), cp.Variable(X.shape[1], name="beta")
    noisy = y + rng.logistic(size=len(y))
    if name == "huber":
        return cp.huber(y - X @ beta, 0.2), []
    if name == "poisson":
        return cp.exp(X @ beta) - cp.multiply(rng.poisson(np.exp(y / 2)), X @ beta), []
    if name == "crlr loop":
        return cp.logistic(cp.multiply(-np.sign(noisy), X @ beta)), [cp.sum_squares(beta) <= 4]
    if name == "softmax":
        B, labels = cp.Variable((X.shape[1], 3)), np.eye(3)[np.digitize(noisy, [-0.8, 0.8])]
        chosen = cp.sum(cp.multiply(labels, X @ B), axis=1)
        return cp.log_sum_exp(X @ B, axis=1) - chosen, [cp.sum_squares(B) <= 4]
    return cp.square(y - X @ beta), []


def build(name, X, y):
    """The problem and its weights. The name ``"cap and entropy"`` makes both of those changes."""
    n = len(y)
    W = cp.Variable(n, nonneg=True, name="W")
    balance = BALANCES.get(name, usual_balance)(X, W)
    W.value = np.ones(n)
    constraints = [balance <= share_for(X) * balance.value, cp.sum(W) == n]
    W.value = None
    if "entropy" in name:
        constraints.append(-cp.sum(cp.entr(W)) / n <= 0.5)
    elif name not in ("variance", "deviation"):
        constraints.append(cp.sum_squares(W) / n <= DISPERSION)
    if name in RELATIVE:
        constraints.append(RELATIVE[name](W))
    elif "cap" in name:
        constraints.append(W <= 2.5)
    losses, on_beta = losses_of(name, X, y)
    return cp.Problem(cp.Minimize(W @ losses), constraints + on_beta), W
