"""Fit one random program, and list what is wrong with the outcome."""

import time
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sweep.checks import beta_gain, violations, weight_gain
from sweep.programs import ROLES, draw, weight_terms

import stablecvx

FEASIBILITY, OPTIMALITY = 1e-6, 1e-6


def attempt(name, X, y, kwargs):
    """The fitted model or the error, and any warnings that are not the package's own."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = getattr(stablecvx, name)(**kwargs).fit(X, y)
        except (stablecvx.StableCVXError, ValueError) as error:
            result = error
    ours = stablecvx.WeightWarning, ConvergenceWarning
    return result, [str(each.message) for each in caught if not issubclass(each.category, ours)]


def known_feasible(name, X, kwargs, mode):
    """Whether the bounds are automatic, or are met by weights that the generator knows."""
    balance, dispersion = (kwargs.get(ROLES[name][r], "auto") for r in ("balance", "dispersion"))
    if mode == "witness" or balance == "auto":
        return True
    uniform = weight_terms(name, X, np.full(len(X), 1 if name == "DWR" else 1 / len(X)), kwargs)
    return balance >= uniform["balance"] and (
        dispersion == "auto" or dispersion >= uniform["dispersion"]
    )


def faults_of_fit(name, X, y, kwargs, mode, model):
    faults = []
    if model.certificate_.converged:
        with np.errstate(all="ignore"):
            found = violations(name, X, y, kwargs, model)
            gains = {"beta": beta_gain, "W": weight_gain}
            gains = {block: gain(name, X, y, kwargs, model) for block, gain in gains.items()}
        faults += [
            f"false certificate: {k} {v:.1e}" for k, v in found.items() if not v <= FEASIBILITY
        ]
        faults += [
            f"false certificate: {k} gains {v:.1e}" for k, v in gains.items() if v > OPTIMALITY
        ]
    elif mode == "default":
        faults.append("a default fit is not certified")
    if name == "CRLR" and mode == "default":
        shares = [model.weights_[y == label].mean() / model.weights_.mean() for label in (0, 1)]
        faults += ["a class keeps under a quarter of its share"] * bool(min(shares) < 0.25)
    if any(kwargs.get(key, "auto") == "auto" for key in model.bounds_ if key in automatic(name)):
        again = attempt(name, X, y, kwargs | model.bounds_)[0]
        faults += [f"wrong refusal: bounds_, {again}"] * isinstance(again, Exception)
    return faults


def automatic(name):
    return [key for role, key in ROLES[name].items() if role in ("balance", "dispersion", "l2")]


def trial(seed):
    name, X, y, kwargs, mode, _ = draw(seed)
    started = time.process_time()
    result, raw = attempt(name, X, y, kwargs)
    seconds, faults = time.process_time() - started, [f"raw warning: {text}" for text in raw[:1]]
    if isinstance(result, stablecvx.InfeasibleBoundsError):
        outcome = "refused as infeasible"
        faults += ["wrong refusal: known to be feasible"] * bool(
            known_feasible(name, X, kwargs, mode)
        )
        again = attempt(name, X, y, kwargs | result.suggested_bounds)[0]
        failed = isinstance(again, Exception) and "separable" not in str(again)
        faults += [f"wrong refusal: suggested_bounds, {again}"] * failed
    elif isinstance(result, Exception):
        outcome = "refused as separable" if "separable" in str(result) else "failed"
        faults += [f"{type(result).__name__}: {result}"] * (outcome == "failed")
    else:
        outcome = "certified" if result.certificate_.converged else "uncertified"
        faults += faults_of_fit(name, X, y, kwargs, mode, result)
    detail = str(result.certificate_ if hasattr(result, "certificate_") else result)
    row = {
        "seed": seed,
        "program": name,
        "n": len(X),
        "p": X.shape[1],
        "mode": mode,
        "outcome": outcome,
    }
    return row | {"seconds": seconds, "faults": faults, "detail": detail}
