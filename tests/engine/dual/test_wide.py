"""Steps with fewer rows than pairs are posed on the weights, for every solver."""

import cvxpy as cp
import numpy as np
import pytest
from oracles import BALANCE, DISPERSION, ESTIMATOR, PROGRAM, TERMS, assert_solved, both, uncentred

import stablecvx
from stablecvx._engine.dual import _ascent
from stablecvx.solvers import solve_step

pytestmark = pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")

N, P = 40, 30
_rng, _blocks = np.random.default_rng(0), np.arange(P) // 4
MASKS = {
    "all pairs": None,
    "blocks exempt": _blocks[:, None] != _blocks,
    "lopsided": _rng.random((P, P)) < 0.9,
    "mostly exempt": _rng.random((P, P)) < 0.45,
}


@pytest.fixture
def only_the_row_side(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("The dual method was needed.")

    monkeypatch.setattr(_ascent.DualAscent, "solve", refuse)


def step_of(kind, mask=None, total=0.0, dispersion=1.3, **options):
    X, y = uncentred(kind, N, P)
    X = X * np.geomspace(0.5, 2, P)
    counts = options.get("sample_weight", np.ones(N))
    W = counts / (1 if kind == "dwr" else counts.sum())
    start = TERMS[kind](X, y, W * (N if kind == "dwr" else 1) / W.sum(), np.zeros(P), 0, mask)
    bounds = {
        BALANCE[kind]: 0.8 * start[BALANCE[kind]],
        DISPERSION[kind]: dispersion / (1 if kind == "dwr" else counts.sum()),
        "lambda4" if kind == "dwr" else "lambda5": total,
    }
    program = PROGRAM[kind](X, y, **bounds, balance_mask=mask, **options)
    return program.weight_step(np.full(P, 0.1), W)


@pytest.mark.slow
@both
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL", "OSQP"])
@pytest.mark.parametrize(
    "options",
    [
        *({"mask": mask} for mask in MASKS.values()),
        {"total": 1e-3},
        {"dispersion": 30.0},
        {"sample_weight": np.resize([0.5, 1, 3], N)},
        {"constraints": lambda W, beta: [np.resize([1.0, -1.0], N) @ W == 0]},
    ],
    ids=[*MASKS, "inexact total", "slack dispersion", "counts", "equality"],
)
def test_the_smaller_form_has_the_optimum_of_the_step_on_all_pairs(
    kind, solver, options, monkeypatch, only_the_row_side
):
    small = step_of(kind, **options)
    assert small.variables() == [small.form.space.W]
    monkeypatch.setattr(
        "stablecvx._engine.steps._weight_problem.states_factors", lambda limit: False
    )
    full = step_of(kind, **options)
    assert "moments" in full.named
    expected = full.solve(solver=cp.CLARABEL)
    solve_step(small, solver)
    assert max(np.max(each.violation()) for each in small.constraints) < 1e-6
    assert small.value == pytest.approx(expected, rel=1e-5)
    for name in BALANCE[kind], DISPERSION[kind]:
        dual = full.bounds[name].dual_value
        assert small.bounds[name].dual_value == pytest.approx(dual, rel=1e-2, abs=1e-5 * expected)


@pytest.mark.slow
@both
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_whole_fits_agree_with_clarabel(kind, mask, only_the_row_side):
    X, y = uncentred(kind, N, P)
    options = {"balance_mask": mask, **({"lambda1": 3.0} if kind == "dwr" else {})}
    model = ESTIMATOR[kind](**options, imbalance_fraction=0.6).fit(X, y)
    assert_solved(model, X, y)
    other = ESTIMATOR[kind](**model.bounds_, balance_mask=mask, solver="CLARABEL").fit(X, y)
    assert other.objective_ == pytest.approx(model.objective_, rel=1e-5)


@pytest.mark.parametrize("total", [np.inf, 500.0])
def test_penalised_forms(total, only_the_row_side):
    X, y = uncentred("crlr", N, P)
    ours, theirs = (
        stablecvx.PenalizedCRLR(0.01, 20.0, 0.01, mu5=total, solver=solver).fit(X, y)
        for solver in ("DUAL", "CLARABEL")
    )
    assert ours.certificate_.converged
    assert ours.objective_ == pytest.approx(theirs.objective_, rel=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_more_features_than_rows(intercept):
    X, y = uncentred("crlr", 30, 50)
    model = stablecvx.CRLR(fit_intercept=intercept).fit(X, y)
    assert_solved(model, X, y)
    beta, level = cp.Variable(50), cp.Variable() if intercept else 0.0
    loss = model.weights_ @ cp.logistic(cp.multiply(1 - 2 * y, X @ beta + level))
    best = cp.Problem(cp.Minimize(loss), [cp.sum_squares(beta) <= model.bounds_["lambda3"]])
    assert model.objective_ == pytest.approx(best.solve(solver=cp.CLARABEL), rel=1e-5)


@both
def test_impossible_bounds_are_still_refused(kind):
    X, y = uncentred(kind, N, P)
    with pytest.raises(stablecvx.InfeasibleBoundsError) as caught:
        ESTIMATOR[kind](
            **{BALANCE[kind]: 1e-3, DISPERSION[kind]: 1.5 / (1, N)[kind == "crlr"]}
        ).fit(X, y)
    assert_solved(ESTIMATOR[kind](**caught.value.suggested_bounds).fit(X, y), X, y)
