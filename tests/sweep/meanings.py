"""Seeded random problems, as NumPy functions of weights ``w`` with mean 1 and coefficients ``b``.

Every bound is set from a known point, so each problem is feasible. `spellings` writes the same
problems in CVXPY.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize
from scipy.special import xlogy

#: Each row's loss, from its target and its prediction.
LOSSES = {
    "square": lambda y, eta: (y - eta) ** 2,
    "huber": lambda y, eta: np.where(abs(y - eta) < 1, (y - eta) ** 2, 2 * abs(y - eta) - 1),
    "absolute": lambda y, eta: abs(y - eta),
    "quantile": lambda y, eta: np.maximum(0.8 * (y - eta), 0.2 * (eta - y)),
    "logistic": lambda y, eta: np.logaddexp(0, -np.sign(y) * eta),
    "squared hinge": lambda y, eta: np.maximum(1 - np.sign(y) * eta, 0) ** 2,
    "poisson": lambda y, eta: np.exp(eta) - np.ceil(abs(y)) * eta,
}
#: These are convex in both blocks together.
CONVEX = "cost", "worst gap"
#: The power of y's unit that each objective has. The others' targets have no unit.
DEGREES = {"square": 2, "huber": 2, "absolute": 1, "quantile": 1, "cost": 1, "worst gap": 1}


@dataclass
class Meaning:
    X: np.ndarray
    y: np.ndarray
    kinds: dict
    bounds: dict = field(default_factory=dict)

    def objective(self, w, b):
        """The last entry of ``b`` is the intercept."""
        loss, X, y = self.kinds["loss"], self.X, self.y
        if loss == "cost":
            return y @ w
        if loss == "worst gap":  # of weighted means from their targets, after a common shift
            return len(w) * abs(X.T @ w / len(w) + b[-1] - X[0]).max()
        total = w @ LOSSES[loss](y, X @ b[:-1] + b[-1])
        if self.kinds["beta"] == "barrier":
            total -= np.log(max(b[0] + 0.2, 1e-300))
        return total

    def imbalance(self, w):
        kind, n, X = self.kinds["balance"], len(w), self.X
        if kind == "means":
            return np.array([np.sum((X.T @ w / n - 0.1) ** 2)])
        if kind == "groups":
            first, rest = w * (X[:, 0] > 0), w * (X[:, 0] <= 0)
            return np.array([np.sum((X[:, 1:].T @ (first / first.sum() - rest / rest.sum())) ** 2)])
        moments = (X.T * w) @ X / n - np.outer(X.T @ w / n, X.T @ w / n)
        pairs = moments[np.triu_indices(X.shape[1], 1)]
        return {"norm": [2 * pairs @ pairs], "pairs": [*pairs, *-pairs], "exact": pairs[:1]}[kind]

    def dispersion(self, w):
        entropy = xlogy(w, np.maximum(w, 0)) - w + 1
        return {"squares": [w @ w / len(w)], "entropy": [entropy.mean()], "cap": w}[
            self.kinds["dispersion"]
        ]

    def size_of_beta(self, b):
        kind, b = self.kinds["beta"], b[:-1]
        sizes = {"l1": [abs(b).sum()], "l2": [b @ b], "box": [*b, *-b], "sign": 0.5 - b}
        return np.array(sizes.get(kind, []))

    def equalities(self, w):
        """These must be 0."""
        found = [w.mean() - 1] * (self.kinds["total"] == "fixed")
        if self.kinds["balance"] == "exact":
            found.append(self.imbalance(w)[0] - self.bounds["balance"])
        return np.array(found)

    def slacks(self, w, b):
        """These must not be negative. Each is relative to its bound."""
        found = [1 - np.array(self.dispersion(w)) / self.bounds["dispersion"]]
        found.append(1 - self.size_of_beta(b) / 0.5)
        if self.kinds["balance"] not in ("none", "exact"):
            found.append(1 - np.array(self.imbalance(w)) / self.bounds["balance"])
        totals = {"at least": [w.mean() - 1], "near": [1.1 - w.mean(), w.mean() - 0.9]}
        return np.concatenate([*found, totals.get(self.kinds["total"], [])])

    def violation(self, w, b):
        return max(-w.min(), *-self.slacks(w, b), *abs(self.equalities(w)))

    def gain(self, w, b, moving, reach):
        """How far SLSQP lowers the objective, per row, by moving some blocks within ``reach``."""
        n, start = len(w), np.r_[w, b]
        free = np.r_[["w" in moving] * n, ["b" in moving] * len(b)]
        allowed, first = max(self.violation(w, b), 0) + 1e-8, self.objective(w, b)
        lowest = [first]

        def point(x):
            return np.split(start + np.bincount(np.flatnonzero(free), x, len(start)), [n])

        def objective(x):
            value = self.objective(*point(x))
            if value < lowest[0] and self.violation(*point(x)) <= allowed:
                lowest[0] = value
            return value

        rules = [{"type": "ineq", "fun": lambda x: self.slacks(*point(x))}]
        if "w" in moving and self.equalities(w).size:
            rules.append({"type": "eq", "fun": lambda x: self.equalities(point(x)[0])})
        below = np.r_[np.minimum(np.maximum(w, 0), reach), np.full(len(b), reach)][free]
        box, options = [(-each, reach) for each in below], {"maxiter": 25, "ftol": 1e-12}
        nudge = np.random.default_rng(0).uniform(0, 2e-3, free.sum())  # off a saddle
        minimize(objective, nudge, method="SLSQP", bounds=box, constraints=rules, options=options)
        return (first - lowest[0]) / n


def draw(seed):
    random = np.random.default_rng([seed, 1])

    def pick(*options):
        return options[random.integers(len(options))]

    half, p = random.integers(10, 21), random.integers(2, 5)
    X = random.normal(size=(2 * half, p)) + 0.7 * random.normal(size=(2 * half, 1))
    y = X @ random.normal(size=p) / 2 + random.standard_t(6, 2 * half)
    kinds = {
        "data": pick("plain", "plain", "mirrored rows", "mirrored targets", "repeated rows"),
        "loss": pick(*LOSSES, "square", "square", *CONVEX),
        "balance": pick("none", "norm", "norm", "pairs", "exact", "means", "groups"),
        "dispersion": pick("squares", "squares", "entropy", "cap"),
        "total": pick("fixed", "fixed", "fixed", "at least", "near"),
        "beta": pick("none", "none", "l1", "l2", "box", "sign", "barrier"),
    }
    if kinds["data"] != "plain":
        X[half:] = -X[:half] if kinds["data"] == "mirrored rows" else X[:half]
        y[half:] = y[:half] if kinds["data"] == "repeated rows" else -y[:half]
    if kinds["loss"] in CONVEX:
        kinds["beta"], kinds["balance"] = "none", pick("none", "means", kinds["balance"])
    elif kinds["loss"] not in DEGREES and kinds["beta"] in ("none", "sign", "barrier"):
        kinds["beta"] = "l2"  # or else the classes that keep their weight may be separable
    meaning = Meaning(X, y, kinds)
    known = np.exp(0.1 * random.normal(size=2 * half) - 0.1 * np.tanh(X[:, 0] * X[:, 1]))
    known /= known.mean()
    if kinds["balance"] != "none":
        room = 1.0 if kinds["balance"] == "exact" else pick(1.01, 1.2)
        meaning.bounds["balance"] = room * max(meaning.imbalance(known))
    room = pick(2, 5) if kinds["dispersion"] == "entropy" else pick(1.05, 1.25)
    meaning.bounds["dispersion"] = room * max(meaning.dispersion(known))
    assert meaning.violation(known, np.zeros(p + 1)) < 1e-12
    return meaning
