"""Solve one composed problem, and judge the verdict by its own expressions and plain CVXPY."""

import time
import warnings

import cvxpy as cp
import numpy as np
from sweep.composed import draw

import stablecvx

#: A certified point may break a constraint, or leave a gain, by this much, relatively.
FEASIBILITY, OPTIMALITY = 1e-5, 1e-5
#: How far each weight may move, where the covariances have to be linearised.
REACH = 0.05


def least(objective, rules):
    """The lowest objective that plain CVXPY reaches at a point that meets the rules."""
    rules = [rule for rule in rules if rule.variables()]
    try:
        cp.Problem(cp.Minimize(objective), rules).solve(solver="CLARABEL")
    except cp.SolverError:
        return np.nan
    if objective.value is None or violation(rules) > FEASIBILITY / 100:
        return np.nan
    return float(objective.value)


def violation(rules):
    return max([0, *(np.max(x.violation()) / max(np.max(x.args[1].value), 0.1) for x in rules)])


def faults_of(recipe, values, scope, reported):
    """What is wrong with a certificate of this scope; and whether CVXPY could check all of it."""
    if recipe.endless:
        return ["an unbounded problem is certified"], True
    W, slopes, intercept, extra = values
    intercept = recipe.at_origin(slopes, intercept)
    fixed, free = [cp.Constant(x) for x in (W, slopes, intercept, extra)], recipe.variables()
    objective, rules = recipe.parts(*fixed, far=False)
    value, faults = float(objective.value), []
    if not violation(rules) <= FEASIBILITY:
        faults.append(f"a constraint is violated by {violation(rules):.1e}")

    lowest = {}
    if recipe.loss != "cost":
        lowest["the coefficients"] = least(*recipe.parts(fixed[0], *free[1:], far=False))
    objective, rules = recipe.parts(free[0], *fixed[1:], far=False, near=W)
    is_linearised = any(term.of in ("covariances", "variances") for term in recipe.terms)
    reach = [cp.abs(free[0] - W) <= REACH] if is_linearised else []
    lowest["the weights"] = least(objective, rules + reach)
    if scope == "global":
        objective, rules = recipe.parts(*free, far=False)
        is_convex = cp.Problem(cp.Minimize(objective), rules).is_dcp()
        # All that is known of a problem that is not convex is that no term is negative.
        lowest["both blocks"] = least(objective, rules) if is_convex else 0.0

    allowed = OPTIMALITY * max(abs(value), 0.1 * len(W))
    faults += [f"{x} gain {value - low:.1e}" for x, low in lowest.items() if value - low > allowed]
    if not abs(reported - value) <= allowed:
        faults.append(f"the objective is {value:.9g}, not {reported:.9g}")
    return faults, not np.isnan(list(lowest.values())).any()


def trial(seed):
    recipe, started = draw(seed), time.process_time()
    variables = recipe.variables()
    objective, rules = recipe.parts(*variables)
    problem, faults, checked = cp.Problem(cp.Minimize(objective), rules), [], True
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            result = stablecvx.alternate(problem, variables[0])
        except stablecvx.StableCVXError as error:
            outcome, detail = "refused", f"{type(error).__name__}: {error}"
            if "infeasible" in str(problem.status):
                faults = ["a feasible problem is called infeasible"]
            elif problem.status == cp.UNBOUNDED and not recipe.endless:
                faults = ["a bounded problem is called unbounded"]
        else:
            outcome, detail = result.certificate.scope, str(result.certificate)
            if result.certificate.converged:
                values = [np.zeros(x.shape) if x.value is None else x.value for x in variables]
                faults, checked = faults_of(recipe, values, outcome, result.objective)
    return {
        "seed": seed,
        "recipe": str(recipe),
        "solvable": not recipe.endless,
        "outcome": outcome,
        "certified": outcome not in ("refused", "none"),
        "checked": checked,
        "faults": faults,
        "detail": detail,
        "seconds": time.process_time() - started,
    }
