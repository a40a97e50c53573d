"""Checks of a fit's feasibility and optimality that do not use the package."""

import warnings

import cvxpy as cp
import numpy as np
from sweep.programs import ROLES, groups, weight_terms, zscores


def violations(name, X, y, kwargs, model):
    """value / bound - 1 for each printed constraint; for a bound of 0, a relative square root."""
    W, beta = model.weights_, np.ravel(model.coef_)
    eta = X.astype(np.longdouble) @ beta + np.ravel(model.intercept_)
    loss = (y - eta) ** 2 if name == "DWR" else np.logaddexp(0, (1 - 2 * y) * eta)
    if kwargs.get("standardize"):
        beta = beta * np.where(np.ptp(X, axis=0) > 0, X.std(0), 1)
    values = weight_terms(name, X, W, kwargs) | {"l1": np.abs(beta).sum(), "l2": beta @ beta}
    uniform = weight_terms(name, X, np.full(len(W), 1.0 if name == "DWR" else 1 / len(W)), kwargs)
    found = {"negative": -W.min() / W.mean()}
    for role, key in ROLES[name].items():
        bound = model.bounds_[key]
        if kwargs.get(key, "auto") not in ("auto", bound):
            found["changed " + key] = 1.0
        if bound == 0:
            found[role] = np.sqrt(values[role] / (role == "balance" and uniform[role] or 1))
        elif bound < np.inf:
            found[role] = values[role] / bound - 1
    found["objective"] = abs(W @ loss - model.objective_) / (W @ loss + 1e-9 * W.sum() * y.var())
    return {role: float(value) for role, value in found.items()}


def row_losses(name, y, eta):
    return (y - eta) ** 2 if name == "DWR" else np.logaddexp(0, (1 - 2 * y) * eta)


def seen(X, kwargs):
    """X as the program sees it."""
    return zscores(X, kwargs["fit_intercept"]) if kwargs["standardize"] else X


def negligible(name, y, W):
    return (1e-11 * y.var() if name == "DWR" else 1e-8) * W.sum()


def beta_gain(name, X, y, kwargs, model):
    """The relative gain of the best feasible beta that lstsq or Clarabel finds for the weights."""
    W, Z, centre = model.weights_, seen(X, kwargs), kwargs["fit_intercept"]
    bounds = {role: model.bounds_[key] for role, key in ROLES[name].items()}
    l1, l2 = bounds["l1"], bounds.get("l2", np.inf)
    Z = Z - centre * Z.mean(0)
    size = np.sqrt(np.mean(Z**2, axis=0))
    size[size <= 1e-14 * np.abs(seen(X, kwargs)).max(0)] = np.inf
    A = np.column_stack([Z / size, np.full(len(y), float(centre))])
    root = np.sqrt(W / W.sum())
    shift, spread = (centre * y.mean(), y.std()) if name == "DWR" else (0.0, 1.0)
    target = (y - shift) / spread
    candidates = [np.linalg.lstsq(A * root[:, None], target * root, rcond=1e-11)[0]]
    if name == "CRLR" or l1 < np.inf:
        b, kept = cp.Variable(A.shape[1]), W > 0
        eta, beta = A[kept] @ b, cp.multiply(spread / size, b[:-1])
        rows = cp.square(target[kept] - eta)
        if name == "CRLR":
            rows = cp.logistic(cp.multiply(1 - 2 * y[kept], eta))
        balls = [cp.norm1(beta) <= l1] if l1 < np.inf else []
        balls += [cp.norm(beta) <= np.sqrt(l2)] if l2 < np.inf else []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                cp.Problem(cp.Minimize(100 * root[kept] ** 2 @ rows), balls).solve("CLARABEL")
                candidates += [] if b.value is None else [b.value]
            except cp.SolverError:
                pass
    best = np.inf
    for b in candidates:
        beta = spread * b[:-1] / size
        over = max(np.abs(beta).sum() / (l1 or 1e-300), np.sqrt(beta @ beta / (l2 or 1e-300)), 1)
        eta = shift + spread * A.astype(np.longdouble) @ np.r_[b[:-1] / over, b[-1]]
        best = min(best, float(W @ row_losses(name, y, eta)))
    return max(model.objective_ - best - negligible(name, y, W), 0) / (model.objective_ or 1)


def balance_residuals(name, Z, w, free_total, treated):
    """The printed differences, and their Jacobian in weights that average about 1."""
    n, p = Z.shape
    j, k = np.nonzero(~np.eye(p, dtype=bool))
    if name == "DWR":
        Z = Z if free_total else Z - Z.mean(0)
        m = w @ Z / n
        rows = (Z[:, j] * Z[:, k] - Z[:, j] * m[k] - Z[:, k] * m[j]).T / n
        return w @ (Z[:, j] * Z[:, k]) / n - m[j] * m[k], rows
    j, k, Z = j[treated.any(0)[j]], k[treated.any(0)[j]], Z - Z.mean(0)
    gaps, rows = 0.0, 0.0
    for sign, inside in ((1, treated[:, j]), (-1, ~treated[:, j])):
        mean = w @ (inside * Z[:, k]) / (w @ inside)
        gaps, rows = gaps + sign * mean, rows + sign * (inside * (Z[:, k] - mean) / (w @ inside)).T
    return gaps, rows


def weight_gain(name, X, y, kwargs, model):
    """The relative gain of a projected gradient step in W, after which feasibility is restored.

    It holds each active constraint at the value that it has, so a gain is a real one. A second try
    also holds those that are nearly active, and those whose multipliers have the wrong sign.
    """
    tries = (1e-5, True), (1e-3, False)
    return max(_weight_gain(name, X, y, kwargs, model, *each) for each in tries)


def _weight_gain(name, X, y, kwargs, model, near, release):
    Z, n = seen(X, kwargs), len(y)
    unit, treated = 1.0 if name == "DWR" else 1 / n, groups(Z)
    bounds = {role: model.bounds_[key] for role, key in ROLES[name].items()}
    start = model.weights_ / unit
    losses = row_losses(name, y, X.astype(np.longdouble) @ np.ravel(model.coef_) + model.intercept_)
    losses, staged = losses.astype(float), kwargs["scheme"] == "two_stage"

    def objective(w):
        return w @ w if staged else w @ losses

    def terms(w):
        """By role, the values to hold and their normals."""
        found = {"dispersion": (np.array([w @ w * unit / n]), 2 * w[None] * unit / n)}
        side = np.sign(start.mean() - 1) if bounds["total"] else 1.0
        found["total"] = np.array([side * w.mean()]), np.full((1, n), side / n)
        if bounds["balance"] < np.inf:
            gaps, rows = balance_residuals(name, Z, w, bounds["total"] > 0, treated)
            squared = np.array([gaps @ gaps]), 2 * (gaps @ rows)[None]
            found["balance"] = squared if bounds["balance"] else (gaps, rows)
        return found

    def printed(w):
        return weight_terms(name, X, unit * w, kwargs)

    before, at = printed(start), terms(start)
    held = [role for role in at if before[role] >= bounds[role] * (1 - near)]
    # CRLR keeps a hundredth of a uniform weight in each group.
    lower = np.where((name == "CRLR") & (np.abs(start - 0.01) < 1e-5), start, 0.0)
    slack, gradient = start - lower, 2 * start if staged else losses

    def correction(normals, weights, right):
        scaled = normals * np.sqrt(weights)
        lengths = np.linalg.norm(scaled, axis=1) + 1e-300
        return np.linalg.lstsq(scaled / lengths[:, None], right / lengths, rcond=1e-9)[0]

    while True:
        normals = np.vstack([np.empty((0, n)), *(at[role][1] for role in held)])
        lengths = np.linalg.norm(normals * np.sqrt(slack), axis=1) + 1e-300
        scaled = (normals * np.sqrt(slack) / lengths[:, None]).T
        multipliers = np.linalg.lstsq(scaled, -gradient * np.sqrt(slack), rcond=1e-9)[0] / lengths
        firsts = np.cumsum([0, *(len(at[role][0]) for role in held)])
        wrong = [r for r, first in zip(held, firsts) if bounds[r] and multipliers[first] < 0]
        if not (wrong and release):
            break
        held.remove(wrong[0])
    reduced = gradient + multipliers @ normals
    direction = -reduced * np.where(reduced < 0, np.maximum(slack, 1.0), slack)
    best = objective(start)
    for length in 10.0 ** -np.arange(1, 6):
        w = np.maximum(start + length * direction / (np.abs(direction).max() or 1), lower)
        for _ in range(6 * bool(held)):
            now = terms(w)
            error = np.concatenate([now[role][0] - at[role][0] for role in held])
            if not np.isfinite(error).all():  # the step has emptied a group
                break
            step = correction(np.vstack([now[role][1] for role in held]), w - lower, error)
            w = np.maximum(w - np.sqrt(w - lower) * step, lower)
        after = printed(w)
        most = {role: max(before[role], bounds[role]) * (1 + 1e-12) for role in before}
        most["dispersion"] *= 1 - 0.99e-12  # where it leaves no slack, an error e would gain √e
        zero = {"balance": 1e-26 * printed(np.ones(n))["balance"], "dispersion": 0, "total": 1e-28}
        if all(after[role] <= most[role] + zero[role] for role in before):
            best = min(best, objective(w))
    floor = 0.0 if staged else negligible(name, y, start)
    return max(objective(start) - best - floor, 0) / (objective(start) or 1)
