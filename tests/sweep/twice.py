"""Solve one random CVXPY problem in two sets of units, and list what is wrong with the outcomes."""

import time
import warnings

import numpy as np
from sweep.meanings import draw
from sweep.spellings import Spelling, Units

import stablecvx

#: By a certificate's scope: the blocks that an independent search may move together, and how far.
SEARCHES = {
    "global": (["wb"], 10.0),
    "local": (["wb", "b"], 0.02),
    "stationary": (["w", "b"], 0.02),
    "partial": (["w", "b"], 0.02),
}
FEASIBILITY, OPTIMALITY, SAME = 1e-5, 1e-6, 1e-5


def solve(meaning, seed, units):
    """The scope, or the error's name; the objective per row; any faults; and the certificate."""
    spelt = Spelling(meaning, seed, units)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            certificate = stablecvx.alternate(spelt.problem, spelt.W).certificate
        except (stablecvx.StableCVXError, ValueError) as error:
            return type(error).__name__, np.nan, [f"wrong refusal: {error}"], ""
        w, b = spelt.answer()
        blocks, reach = SEARCHES.get(certificate.scope, ([], 0))
        gain = max((meaning.gain(w, b, moving, reach) for moving in blocks), default=0.0)
    value, violation = meaning.objective(w, b) / len(w), meaning.violation(w, b)
    faults = [f"infeasible answer: {violation:.1e}"] * (not violation <= FEASIBILITY)
    faults += [f"false certificate: {gain:.1e}"] * bool(gain > OPTIMALITY * max(abs(value), 1))
    return certificate.scope, value, faults, "" if certificate.converged else str(certificate)


def trial(seed):
    meaning, started = draw(seed), time.process_time()
    first, second = (solve(meaning, seed, units) for units in (Units(), Units.draw(seed)))
    scopes = first[0], second[0]
    return {
        "seed": seed,
        "kinds": " / ".join(meaning.kinds.values()),
        "scope": scopes[0],
        "scope in other units": scopes[1],
        "certified": all(scope in SEARCHES for scope in scopes),
        "same answer": bool(np.isclose(first[1], second[1], rtol=SAME, atol=SAME)),
        "faults": first[2] + [f"in other units, {fault}" for fault in second[2]],
        "detail": first[3] or second[3],
        "seconds": time.process_time() - started,
    }
