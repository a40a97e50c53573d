"""The printed programs as plain loops, and small problems on which every bound is active."""

import copy
import functools
import math

import numpy as np
import pytest

from stablecvx import CRLR, DWR
from stablecvx.programs import CRLRProgram, DWRProgram
from stablecvx.solvers import available_solvers

ESTIMATOR = {"dwr": DWR, "crlr": CRLR}
PROGRAM = {"dwr": DWRProgram, "crlr": CRLRProgram}
BALANCE = {"dwr": "lambda2", "crlr": "lambda1"}
DISPERSION = {"dwr": "lambda3", "crlr": "lambda2"}
both = pytest.mark.parametrize("kind", ["dwr", "crlr"])


def needs(solver):
    if solver not in available_solvers():
        pytest.skip(f"{solver} is not installed")


def dwr_terms(X, y, W, beta, intercept, mask=None):
    n, p = X.shape
    balance = 0.0
    for j in range(p):
        for k in range(p):
            if j != k and (mask is None or mask[j][k]):
                product = np.sum(W * X[:, j] * X[:, k]) / n
                balance += (product - np.sum(W * X[:, j]) / n * np.sum(W * X[:, k]) / n) ** 2
    return {
        "objective": np.sum(W * (y - X @ beta - intercept) ** 2),
        "lambda1": sum(abs(b) for b in beta),
        "lambda2": balance,
        "lambda3": np.sum(W**2) / n,
        "lambda4": (np.sum(W) / n - 1) ** 2,
    }


def crlr_terms(X, y, W, beta, intercept, mask=None, thresholds=None):
    p, balance = X.shape[1], 0.0
    for j in range(p):
        treated = X[:, j] > (0 if thresholds is None else thresholds[j])
        for k in range(p):
            if j != k and treated.any() and not treated.all() and (mask is None or mask[j][k]):
                means = [np.sum(W[g] * X[g, k]) / np.sum(W[g]) for g in (treated, ~treated)]
                balance += (means[0] - means[1]) ** 2
    return {
        "objective": np.sum(W * np.logaddexp(0, (1 - 2 * y) * (X @ beta + intercept))),
        "lambda1": balance,
        "lambda2": np.sum(W**2),
        "lambda3": sum(b * b for b in beta),
        "lambda4": sum(abs(b) for b in beta),
        "lambda5": (np.sum(W) - 1) ** 2,
    }


TERMS = {"dwr": dwr_terms, "crlr": crlr_terms}


def terms_of(model, X, y):
    point = model.weights_, np.ravel(model.coef_), np.ravel(model.intercept_)[0]
    if hasattr(model, "classes_"):
        return crlr_terms(X, y * 1.0, *point, model.balance_mask, model.thresholds_)
    return dwr_terms(X, y, *point, model.balance_mask)


def assert_solved(model, X, y):
    assert model.certificate_.converged
    assert model.weights_.min() >= 0
    terms = terms_of(model, X := np.asarray(X, dtype=float), y)
    bounds = dict(model.bounds_)
    if bounds.pop("standardize", False):  # then they are bounds on z-scores
        mean, spread = X.mean(axis=0), np.where(np.ptp(X, axis=0), X.std(axis=0), 1.0)
        scaled = copy.copy(model)
        scaled.coef_, scaled.intercept_ = (
            model.coef_ * spread,
            model.intercept_ + model.coef_ @ mean,
        )
        if hasattr(model, "classes_"):
            scaled.thresholds_ = (model.thresholds_ - mean) / spread
        terms = terms_of(scaled, (X - mean) / spread, y)
    assert terms["objective"] == pytest.approx(model.objective_, rel=1e-8, abs=1e-12)
    for name, bound in bounds.items():
        assert terms[name] <= (bound * (1 + 1e-6) if bound else 1e-14), name


def uncentred(kind, n=60, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1)) + rng.uniform(0.2, 0.6, p)
    y = X @ np.resize([1.5, -0.8, 0.4], p) + rng.standard_t(5, n)
    return X, y if kind == "dwr" else (y > np.median(y)).astype(float)


@functools.cache
def all_active(kind):
    """Data, and bounds that are all active at the solution."""
    X, y = uncentred(kind)
    n = len(X)
    start = TERMS[kind](X, y, np.ones(n), np.zeros(3), 0)[BALANCE[kind]]
    if kind == "dwr":
        return X, y, {"lambda1": 1.5, "lambda2": 0.3 * start, "lambda3": 1.3, "lambda4": 1e-3}
    bounds = {"lambda1": 0.4 * start, "lambda2": 1.15 / n, "lambda3": 0.6, "lambda4": math.inf}
    bounds["lambda5"] = 1e-3
    beta = CRLR(**bounds, solver="DUAL").fit(X, y).coef_
    return X, y, {**bounds, "lambda4": 0.97 * np.abs(beta).sum()}
