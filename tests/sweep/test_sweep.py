"""Quick slices of ``benchmarks/random_programs.py`` and ``benchmarks/random_problems.py``."""

import copy

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sweep import composed, judge, meanings, spellings, twice
from sweep.checks import beta_gain, row_losses, violations, weight_gain
from sweep.programs import draw
from sweep.trial import trial

import stablecvx

HARD = {
    "nearly dependent columns": [102, 252, 286, 298, 442],
    "narrow feasible sets and rare classes": [13, 35, 101, 121, 145, 221, 225, 254, 313, 427, 547],
    "large means": [76, 180, 190, 288, 550],
    "flags that lose all their weight": [148, 328, 465, 472, 790, 862],
    "slack or tiny bounds": [244, 355, 425, 457, 1657],
    "hard starts": [1322, 1470],
    "losses that are tiny, or vanish": [634, 37, 1297],
    "a saddle beside a group's floor": [715, 1209],
    "a narrow interval for the total": [872],
    "a β-step that stops just short, after a first stage": [1965],
    "an imbalance that cannot move": [405],
    "a set so narrow that a rough step cannot be projected": [493],
}


def slow(seeds):
    return [pytest.param(seed, marks=pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize(
    "seed",
    [*range(6, 26), *slow([*range(26, 66), *range(10_000, 10_020), 116, 205, 263, 273, 420])],
)
def test_no_false_certificate_and_no_wrong_refusal(seed):
    assert trial(seed)["faults"] == []


@pytest.mark.parametrize(
    "seed", [seed for first, *rest in HARD.values() for seed in (first, *slow(rest))]
)
def test_hard_programs_are_certified(seed):
    found = trial(seed)
    assert (found["outcome"], found["faults"]) == ("certified", [])


@pytest.mark.parametrize("seed", [2, 4, 17])
def test_the_checks_notice_a_point_that_is_not_a_solution(seed):
    name, X, y, kwargs, *_ = draw(seed)
    kwargs |= {"scheme": "joint"}
    with pytest.warns(ConvergenceWarning):
        early = getattr(stablecvx, name)(**kwargs, max_iter=1).fit(X, y)
    assert weight_gain(name, X, y, kwargs, early) > 1e-5
    wrong = copy.deepcopy(early)
    wrong.coef_ = 0.9 * early.coef_
    eta = X @ np.ravel(wrong.coef_) + wrong.intercept_
    wrong.objective_ = wrong.weights_ @ row_losses(name, y, eta)
    assert beta_gain(name, X, y, kwargs, wrong) > 1e-4 > beta_gain(name, X, y, kwargs, early)
    wrong.weights_ = 1.001 * early.weights_
    assert violations(name, X, y, kwargs, wrong)["total"] > 1e-4


@pytest.mark.parametrize("seed", [*range(6), 136, 392, 591, 958, *slow([*range(6, 30), 123, 160])])
def test_a_cvxpy_problem_gets_one_verdict_in_any_units(seed):
    found = twice.trial(seed)
    assert found["certified"] and found["faults"] == []
    assert found["scope"] == found["scope in other units"] and found["same answer"]


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_the_checks_of_a_cvxpy_problem_notice_a_wrong_point(seed):
    meaning = meanings.draw(seed)
    spelt = spellings.Spelling(meaning, seed, spellings.Units())
    with pytest.warns(ConvergenceWarning):
        stablecvx.alternate(spelt.problem, spelt.W, max_iter=1)
    w, b = spelt.answer()
    assert meaning.violation(w, b) < twice.FEASIBILITY < meaning.violation(2 * w, b)
    assert meaning.gain(w, b, "wb", 0.02) > 100 * twice.OPTIMALITY


COMPOSED = {
    "a Huber loss far from the origin, with no rule for its Hessian": [65, 102, 124],
    "a bound that has no slope or curvature at uniform weights": [57, 58, 113],
    "columns far from the origin, under a bound on the coefficients": [198, 192, 225, 443],
    "an optimum of 0 inside a band": [175, 297, 378],
    "a match that can be exact": [977, 414],
    "an exponential bound on the coefficients, with an outlier": [1203],
    "a variable that grows for ever": [99, 562],
}


@pytest.mark.parametrize(
    "seed", [seed for first, *rest in COMPOSED.values() for seed in (first, *slow(rest))]
)
def test_a_composed_problem_is_certified_just_if_it_has_a_solution(seed):
    found = judge.trial(seed)
    assert (found["certified"], found["faults"]) == (found["solvable"], [])


@pytest.mark.parametrize("seed", [57, 198])
def test_the_judge_notices_a_wrong_point(seed):
    recipe = composed.draw(seed)
    variables = recipe.variables()
    objective, rules = recipe.parts(*variables)
    with pytest.warns(ConvergenceWarning):
        stablecvx.alternate(cp.Problem(cp.Minimize(objective), rules), variables[0], max_iter=1)
    W, slopes, intercept = (variable.value for variable in variables[:3])

    def faults(W, intercept, scope="local"):
        return " ".join(judge.faults_of(recipe, [W, slopes, intercept, 0.0], scope, np.nan)[0])

    assert "the weights gain" in faults(W, intercept)
    assert "coefficients" not in faults(W, intercept) and "both" not in faults(W, intercept)
    assert "the coefficients gain" in faults(W, intercept + 0.5)
    assert "both blocks gain" in faults(W, intercept, "global")
    assert "violated" in faults(1.001 * W, intercept)
