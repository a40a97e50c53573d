"""A shortcut may only make a solve quicker. When one is wrong, the certificate is not fooled."""

from dataclasses import replace
from pkgutil import resolve_name

import cvxpy as cp
import numpy as np
import pytest

import stablecvx
from stablecvx._engine.autodiff import is_analytic
from stablecvx._engine.terms._divergence import Divergence

pytestmark = pytest.mark.filterwarnings("ignore")

n, p = 60, 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(n, p)) + 0.6 * RANDOM.normal(size=(n, 1))
y = X @ [1, -1, 0.5] + X[:, 0] * X[:, 1] + RANDOM.normal(size=n)
FLOOR = X.var(axis=0) * [0.7, 0.1, 0.1]


def covariances(W):
    return X.T @ cp.multiply(W[:, None], X) / n - cp.outer(X.T @ W / n, X.T @ W / n)


def imbalance(W):
    return cp.sum_squares(cp.multiply(1 - np.eye(p), covariances(W)))


def group_gaps(W):
    first, rest = 1.0 * (X[:, 0] > 0), 1.0 * (X[:, 0] <= 0)
    means = [X[:, 1:].T @ cp.multiply(W[:, None], g[:, None]) / (W @ g) for g in (first, rest)]
    return cp.sum_squares(means[0] - means[1])


def fit(rules=lambda W, beta: [], penalty=lambda W: 0, spread=True, **options):
    W, beta = cp.Variable(n, nonneg=True), cp.Variable(p)
    usual = [cp.sum(W) == n] + [cp.sum_squares(W) <= 1.8 * n] * spread
    loss = W @ cp.square(y - X @ beta) + penalty(W)
    problem = cp.Problem(cp.Minimize(loss), [*rules(W, beta), *usual])
    return stablecvx.alternate(problem, W, **{"max_iter": 60} | options)


def falls(W):
    """It is 0 unless the first variance falls by 30%, which it does at few random weights."""
    return cp.square(cp.pos(FLOOR - cp.diag(covariances(W))))


PROGRAMS = {
    "covariances": lambda: fit(lambda W, beta: [imbalance(W) <= 0.05]),
    "pairs": lambda: fit(lambda W, beta: [cp.abs(covariances(W)[0, 1:]) <= [0.05, 0.1]]),
    "groups": lambda: fit(lambda W, beta: [group_gaps(W) <= 0.02]),
    "hinge": lambda: fit(penalty=lambda W: 3000 * cp.sum_squares(falls(W))),
    "huber": lambda: fit(lambda W, beta: [cp.sum(cp.huber(W - 1, 2)) <= 3 * n], spread=False),
    "entropy": lambda: fit(lambda W, beta: [-cp.sum(cp.entr(W)) <= 0.3 * n], spread=False),
    "variance": lambda: fit(lambda W, beta: [cp.var(W) <= 0.5], spread=False),
    "ball": lambda: fit(lambda W, beta: [cp.norm(beta) <= 0.8]),
    "kink": lambda: fit(lambda W, beta: [imbalance(W) <= 0.05, cp.norm1(W - 1) <= 0.4 * n]),
}


def always(answer):
    return lambda real: lambda *arguments, **options: answer


def changed(change):
    return lambda real: lambda *arguments, **options: change(real(*arguments, **options))


def first_only(entries):
    return entries * (np.arange(len(entries)) == np.flatnonzero(entries)[0])


def tilted(multiples):
    return multiples * np.linspace(1, 3, multiples.size).reshape(multiples.shape)


# Each lie is where a recognition is defined, its name, what it becomes, and a program that uses it.
LIES = {
    "a hinge is analytic": (
        "stablecvx._engine.autodiff._analytic",
        "_is_piecewise",
        always(False),
        "hinge",
    ),
    "Huber is analytic": ("stablecvx._engine.terms._convex", "is_analytic", always(True), "huber"),
    "an entropy is a square": (
        Divergence,
        "matching",
        always(Divergence(1.0, 1.0, least=0.0)),
        "entropy",
    ),
    "entries are 0": (
        "stablecvx._engine.terms._written",
        "generic_entries",
        changed(first_only),
        "pairs",
    ),
    "entries are equal": (
        "stablecvx._engine.terms._written",
        "generic_entries",
        changed(np.ones_like),
        "pairs",
    ),
    "entries cannot move": (
        "stablecvx._engine.form._composite",
        "_level_and_spread",
        changed(lambda x: (-np.abs(x[0]), first_only(x[1]))),
        "pairs",
    ),
    "a covariance's multiples": (
        "stablecvx._engine.terms._recognition._Probe",
        "merged",
        changed(tilted),
        "covariances",
    ),
    "a covariance's multiples, at a kink": (
        "stablecvx._engine.terms._recognition._Probe",
        "merged",
        changed(tilted),
        "kink",
    ),
    "a mean difference's multiples": (
        "stablecvx._engine.terms._recognition._Probe",
        "merged",
        changed(tilted),
        "groups",
    ),
    "no moment is curved": (
        "stablecvx._engine.terms._general.GeneralBalance",
        "_find_curved",
        changed(lambda x: x[:1]),
        "pairs",
    ),
    "a source's slopes": (
        "stablecvx._engine.terms._sources",
        "_slopes",
        changed(lambda x: 1.2 * x),
        "kink",
    ),
    "the dispersion's factor": (
        "stablecvx._engine.form._term_reader.TermReader",
        "_dispersion",
        changed(lambda x: x and 1.2 * x),
        "covariances",
    ),
    "a ball's radius": (
        "stablecvx._engine.form._coefficient_reader",
        "_ball",
        changed(lambda x: replace(x, bound=0.8 * x.bound)),
        "ball",
    ),
    "the total": (
        "stablecvx._engine.form._term_reader",
        "with_constant_total",
        lambda real: lambda x, W, total: real(x, W, 0.7 * total),
        "variance",
    ),
    "a penalty's factor": (
        "stablecvx._engine.form._term_reader.TermReader",
        "_penalty",
        changed(lambda x: replace(x, penalty=x.penalty / 9)),
        "hinge",
    ),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_fit_is_right_or_uncertified_when_a_recognition_lies(lie, monkeypatch):
    home, name, lying, program = LIES[lie]
    honest, calls = PROGRAMS[program](), []
    assert honest.certificate.converged
    home = resolve_name(home) if isinstance(home, str) else home
    liar = lying(getattr(home, name))

    def counted(*arguments, **options):
        calls.append(name)
        return liar(*arguments, **options)

    monkeypatch.setattr(home, name, counted)
    monkeypatch.setattr(
        "stablecvx._engine.terms._recognition._Probe.agrees", lambda *arguments: True
    )
    try:
        found = PROGRAMS[program]()
    except stablecvx.StableCVXError:
        found = None
    assert calls
    if found and found.certificate.converged:
        assert found.objective == pytest.approx(honest.objective, rel=1e-5)


def test_dual_does_not_call_a_misread_step_optimal(monkeypatch):
    monkeypatch.setattr("stablecvx._engine.terms._convex.is_analytic", lambda expression: True)
    step = fit(lambda W, beta: [cp.sum(cp.huber(W - 1, 2)) <= 3 * n], spread=False).weight_step()
    by_dual, status = step.solve(method="DUAL"), step.status
    assert step.solve(solver="CLARABEL") < 0.99 * by_dual
    assert status == cp.OPTIMAL_INACCURATE


def test_only_a_tree_without_pieces_is_analytic():
    x = cp.Variable(3)
    analytic = cp.square(x), cp.exp(x) / cp.sum(x), cp.entr(x + 1), cp.abs(np.ones(3)) @ x
    pieces = cp.pos(x), cp.huber(x), cp.square(cp.pos(x)), cp.sqrt(cp.square(x)), cp.norm(x)
    assert all(map(is_analytic, analytic)) and not any(map(is_analytic, pieces))


def test_a_penalty_that_is_zero_at_random_weights_still_counts():
    ignoring = fit()
    with_penalty = ignoring.objective + 3000 * np.sum(falls(ignoring._form.space.W).value ** 2)
    penalised = PROGRAMS["hinge"]()
    assert penalised.certificate.converged and penalised.objective < 0.95 * with_penalty


def test_a_bound_that_is_zero_at_random_weights_still_counts():
    plain = fit(lambda W, beta: [cp.diag(covariances(W)) >= FLOOR - 0.01])
    hinged = fit(lambda W, beta: [falls(W) <= 1e-4])
    assert hinged.certificate.converged
    assert hinged.objective == pytest.approx(plain.objective, rel=1e-5)


def test_a_bound_that_is_quadratic_only_near_uniform_weights():
    found = PROGRAMS["huber"]()
    W, beta = found._form.space.W, found._form.coefficients.variables[0]
    rules = [cp.sum(W) == n, cp.sum(cp.huber(W - 1, 2)) <= 3 * n]
    assert W.value.max() > 3
    best = cp.Problem(cp.Minimize(W @ (y - X @ beta.value) ** 2), rules).solve(solver="CLARABEL")
    assert found.objective == pytest.approx(best, rel=1e-6)


RELATIVE = {
    "var": lambda W: [cp.var(W) <= 0.5],
    "std": lambda W: [cp.std(W) <= 0.7 * cp.mean(W)],
    "cap": lambda W: [W <= 2 * cp.sum(W) / n, cp.sum_squares(W) <= 1.8 * n],
    "floor": lambda W: [cp.min(W) >= 0.3 * cp.mean(W), cp.sum_squares(W) <= 1.8 * n],
    "band": lambda W: [cp.norm_inf(W - cp.mean(W)) <= 0.6, cp.sum_squares(W) <= 1.2 * n],
}


@pytest.mark.parametrize("penalty", [0, 20])
@pytest.mark.parametrize("name", RELATIVE)
def test_a_bound_relative_to_the_mean_goes_to_dual_and_keeps_its_dual_values(name, penalty):
    W = cp.Variable(n, nonneg=True)
    rules = [2 * cp.sum(W) == 2 * n, *RELATIVE[name](W)]
    problem = cp.Problem(cp.Minimize(y @ W + penalty * cp.var(W)), rules)
    expected = problem.solve(solver="CLARABEL", tol_gap_rel=1e-11, tol_gap_abs=1e-11)
    duals = [np.copy(rule.dual_value) for rule in rules]
    found = stablecvx.alternate(problem, W)
    assert (found.solver, found.certificate.scope) == ("DUAL", "global")
    assert found.objective == pytest.approx(expected, rel=1e-7)
    for rule, dual in zip(rules, duals):
        assert rule.dual_value == pytest.approx(dual, rel=1e-3, abs=1e-4)


def test_a_bound_on_each_of_many_pairs():
    rows, columns = 200, 24
    data = stablecvx.datasets.make_selection_bias(rows, columns, random_state=0)
    W, means = (W := cp.Variable(rows, nonneg=True)), data.X.T @ W / rows
    moments = data.X.T @ cp.multiply(W[:, None], data.X) / rows - cp.outer(means, means)
    rules = [cp.abs(cp.upper_tri(moments)) <= 0.2, cp.sum(W) == rows, cp.sum_squares(W) <= 2 * rows]
    found = stablecvx.alternate(cp.Problem(cp.Minimize(data.y @ W), rules), W)
    assert found.solver == "DUAL" and found.certificate.converged
    assert np.count_nonzero(rules[0].dual_value) > 5
    step = found.weight_step()
    assert step.solve(method="DUAL") == pytest.approx(found.objective, rel=1e-6)
    assert step.solve(solver="CLARABEL") == pytest.approx(found.objective, rel=1e-6)
