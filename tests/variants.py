"""Variants of the two programs, each with the same program as plain NumPy for an oracle."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize
from scipy.special import huber, xlogy

from stablecvx.programs import CRLRProgram, DWRProgram


class Huber(DWRProgram):
    def row_losses(self, eta):
        return cp.huber(self.y - eta, 0.5)


class Quantile(DWRProgram):
    def row_losses(self, eta):
        return cp.maximum(0.8 * (self.y - eta), -0.2 * (self.y - eta))


class Poisson(DWRProgram):
    def row_losses(self, eta):
        return cp.exp(eta) - cp.multiply(self.y, eta)


class Entropy(DWRProgram):
    def build_terms(self, W, beta):
        return super().build_terms(W, beta) | {"lambda3": -cp.sum(cp.entr(W)) / self.n}


def covariance(X, W):
    means = X.T @ W / len(X)
    return X.T @ cp.multiply(W[:, None], X) / len(X) - cp.outer(means, means)


class Correlations(DWRProgram):
    def build_terms(self, W, beta):
        C = covariance(self.X, W)
        spread = cp.sqrt(cp.diag(C))
        pairs = cp.multiply(self.balance_mask, C / cp.outer(spread, spread))
        return super().build_terms(W, beta) | {"lambda2": cp.sum_squares(pairs)}


class Squares(DWRProgram):
    def build_terms(self, W, beta):
        pairs = cp.multiply(self.balance_mask, covariance(self.X**2, W))
        return super().build_terms(W, beta) | {"lambda2": cp.sum_squares(pairs)}


class Capped(DWRProgram):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.constraints["cap"] = self.W <= 1.4


class Replaced(DWRProgram):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.constraints["lambda1"] = cp.sum_squares(self.beta[:2]) <= 0.5


class Hinge(CRLRProgram):
    def row_losses(self, eta):
        return cp.pos(1 + cp.multiply(1 - 2 * self.y, eta))


def covariances(X, W):
    return np.cov(X.T, aweights=np.maximum(W, 0), ddof=0)


def off_diagonal(matrix):
    return np.sum(matrix**2) - np.sum(np.diag(matrix) ** 2)


def correlations(X, W):
    C = covariances(X, W)
    return C / np.sqrt(np.outer(np.diag(C), np.diag(C)))


@dataclass
class Plain:
    """A program in W that averages 1, as functions. ``more`` must not be negative."""

    loss: object = lambda y, eta: (y - eta) ** 2
    balance: object = lambda X, W: off_diagonal(covariances(X, W))
    dispersion: object = lambda W: np.mean(W**2)
    more: object = lambda W, beta: [1.0]
    arguments: dict = field(default_factory=dict)

    def objective(self, X, y, W, beta, intercept):
        return W @ self.loss(y, X @ beta + intercept)

    def slacks(self, X, bounds, W, beta):
        relative = [1 - self.balance(X, W) / bounds[0], 1 - self.dispersion(W) / bounds[1]]
        return np.concatenate([relative, self.more(W, beta)])

    def slsqp(self, X, y, bounds, W, beta, intercept):
        """The objective that SLSQP reaches from a point."""
        n = len(W)
        size = abs(self.objective(X, y, W, beta, intercept))
        result = minimize(
            lambda z: self.objective(X, y, z[:n], z[n:-1], z[-1]) / size,
            np.r_[W, beta, intercept],
            method="SLSQP",
            bounds=[(1e-12, None)] * n + [(None, None)] * (len(beta) + 1),
            constraints=[
                {"type": "ineq", "fun": lambda z: self.slacks(X, bounds, z[:n], z[n:-1])},
                {"type": "eq", "fun": lambda z: z[:n].mean() - 1},
            ],
            options={"ftol": 1e-12, "maxiter": 80},
        )
        assert self.slacks(X, bounds, result.x[:n], result.x[n:-1]).min() > -1e-6
        return result.fun * size


PLAIN = {
    Huber: Plain(loss=lambda y, eta: 2 * huber(0.5, y - eta)),
    Quantile: Plain(loss=lambda y, eta: np.maximum(0.8 * (y - eta), -0.2 * (y - eta))),
    Poisson: Plain(loss=lambda y, eta: np.exp(eta) - y * eta),
    Entropy: Plain(dispersion=lambda W: np.mean(xlogy(W, W)), arguments={"lambda3": 0.25}),
    Correlations: Plain(balance=lambda X, W: off_diagonal(correlations(X, W))),
    Squares: Plain(balance=lambda X, W: off_diagonal(covariances(X**2, W))),
    Capped: Plain(more=lambda W, beta: 1.4 - W),
    Replaced: Plain(more=lambda W, beta: [0.5 - beta[:2] @ beta[:2]]),
}
