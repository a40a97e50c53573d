import cvxpy as cp
import numpy as np
import pytest

from stablecvx._engine.form import Reader


@pytest.mark.parametrize("n", [200, 20_000])
def test_an_unknowns_size_is_the_targets_over_its_columns_in_any_units(n):
    rng = np.random.default_rng(0)
    X = np.c_[1e-9 * rng.normal(size=n), 1e5 * rng.normal(size=n), 3.0 * (np.arange(n) < 7)]
    y, W, beta = 1e9 * rng.normal(size=n), cp.Variable(n, nonneg=True), cp.Variable(3)
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), [cp.sum(W) == n, W <= 2])
    expected = [np.sqrt(np.mean(y**2) / np.mean(x[x != 0] ** 2)) for x in X.T]
    assert Reader(W).read_problem(problem).scales.of_theta() == pytest.approx(expected, rel=1e-9)
