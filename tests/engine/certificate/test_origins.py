"""No verdict depends on where the data have their origin, and "global" needs a lower bound."""

import cvxpy as cp
import numpy as np
import pytest

import stablecvx

pytestmark = pytest.mark.filterwarnings("ignore")

n, p = 40, 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(n, p)) + 0.6 * RANDOM.normal(size=(n, 1))
y = X @ [1, -1, 0.5] + RANDOM.normal(size=n)

LOSSES = {
    "square": cp.square,
    "absolute": cp.abs,
    "huber": lambda r: cp.huber(r, 0.3),
    "squared hinges": lambda r: cp.square(cp.pos(r)) + 3 * cp.square(cp.pos(-r)),
}
ORIGINS = [(0, 1.7e9), (1e6, 0), (1e4, 1e8)]


def solve(objective, rules, W, **options):
    return stablecvx.alternate(cp.Problem(cp.Minimize(objective), rules), W, **options)


def regression(loss, origins, signs=False, **options):
    W, beta, intercept = cp.Variable(n, nonneg=True), cp.Variable(p), cp.Variable()
    rules = [cp.sum(W) == n, cp.sum_squares(W) <= 1.1 * n] + [beta >= 0] * signs
    residuals = (y + origins[1]) - (X + origins[0]) @ beta - intercept
    return solve(W @ LOSSES[loss](residuals), rules, W, **options)


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_regression_does_not_depend_on_the_origins(loss, signs):
    near = regression(loss, (0, 0), signs)
    for origins in ORIGINS:
        far = regression(loss, origins, signs)
        assert far.certificate.scope == near.certificate.scope != "none"
        assert far.objective == pytest.approx(near.objective, rel=1e-5)


@pytest.mark.parametrize("origins", ORIGINS)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_point_that_can_improve_is_not_certified_far_from_the_origin(loss, origins):
    assert regression(loss, origins, max_iter=1).certificate.scope == "none"


@pytest.mark.parametrize("origin", [0, 1e3, 1e6])
@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm1, cp.norm_inf])
@pytest.mark.parametrize("shifted", [False, True])
def test_a_convex_optimum_of_zero_is_certified(shifted, norm, origin):
    donors = np.random.default_rng(1).normal(50, 10, (12, 8)) + origin
    W, shift = cp.Variable(8, nonneg=True), cp.Variable() - 5 if shifted else 0
    result = solve(norm(donors @ W + shift - donors[:, 2]), [cp.sum(W) == 1], W)
    assert result.certificate.scope == "global"
    assert W.value == pytest.approx(np.eye(8)[2], abs=1e-5)


@pytest.mark.parametrize("origin", [1e3, 1e6, 1.7e9])
@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm1])
def test_a_match_does_not_depend_on_the_origin_of_its_donors(norm, origin):
    donors, found = np.random.default_rng(1).normal(50, 10, (12, 8)), []
    for far in (donors, donors + origin):
        W = cp.Variable(7, nonneg=True)
        found.append(solve(norm(far[:, 1:] @ W - far[:, 0]), [cp.sum(W) == 1], W))
    assert found[1].certificate.scope == "global"
    assert found[1].objective == pytest.approx(found[0].objective, rel=1e-5)


@pytest.mark.parametrize("origin", [1e6, 1.7e9])
def test_a_bound_on_a_mean_does_not_depend_on_its_origin(origin):
    found = []
    for far in (0, origin):
        W, beta, times = cp.Variable(n, nonneg=True), cp.Variable(p), 100 * X[:, 0] + far
        rules = [cp.sum(W) == n, cp.sum_squares(W) <= 1.2 * n, times @ W / n >= far + 30]
        found.append(solve(W @ cp.square(y - X @ beta) + (X[:, 1] + far) @ W, rules, W))
        assert found[-1].certificate.scope == "local"
        assert 100 * X[:, 0] @ W.value / n == pytest.approx(30)
    assert found[1].objective - origin * n == pytest.approx(found[0].objective, abs=1e-3)
    assert found[1].duals["constraint2"] == pytest.approx(found[0].duals["constraint2"], rel=1e-3)


@pytest.mark.parametrize("gain", [cp.sqrt, cp.log1p, lambda t: 1e-6 * t])
@pytest.mark.parametrize("place", ["weight", "variable"])
def test_an_unbounded_problem_is_not_certified(place, gain):
    W = cp.Variable(n, nonneg=True)
    endless = W[0] if place == "weight" else cp.Variable(nonneg=True)
    try:
        result = solve(cp.sum_squares(W[1:] - 1) - gain(endless), [W[1:] <= 2], W, max_iter=30)
    except stablecvx.SolverFailure as failure:
        assert "infeasible" not in failure.status
    else:
        assert not result.certificate.converged
