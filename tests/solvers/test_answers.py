"""Reading a step back, and judging an answer to it."""

from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from own_solvers import interior
from scipy import sparse

from stablecvx.solvers import ConeProgram, check_answer, export_step, read_step
from stablecvx.studies import solver_problems

FIXTURES = Path(__file__).parents[1] / "fixtures"
#: Minimise x₀ + 2x₁ + 1 with x₀ + x₁ = 1 and x >= 0. The answer is (1, 0), with y = (−1, 0, 1).
LP = ConeProgram(
    sparse.csc_array((2, 2)),
    np.array([1.0, 2.0]),
    1.0,
    sparse.csc_array([[1.0, 1.0], [-1.0, 0.0], [0.0, -1.0]]),
    np.array([1.0, 0.0, 0.0]),
    zero=1,
    nonneg=2,
)


@pytest.mark.parametrize(
    ("x", "y", "high", "low"),
    [
        ([1, 0], [-1, 0, 1], True, True),
        ([[1], [0]], [[-1, 0, 1]], True, True),
        ([1 - 1e-4, 1e-4], [-1, 0, 1], False, True),  # feasible, and a little too high
        ([1 + 2e-4, -1e-4], [-1, 0, 1], False, True),  # the right objective, but infeasible
        ([0, 1], [-2, -1, 0], False, False),  # no gap, but a multiplier has the wrong sign
        ([0, 1], [-2, 0, 0], False, False),  # no gap, but not stationary where x is 0
        ([1, 0], [0, 0, 0], False, False),
        ([np.nan, 0], [-1, 0, 1], False, False),
        ([1, 0], [-1, np.nan, 1], False, False),
    ],
)
def test_the_levels_on_a_problem_solved_by_hand(x, y, high, low):
    assert check_answer(LP, x, y).verified is high
    assert check_answer(LP, x, y, level="low").verified is low


def test_the_figures_and_the_refusals():
    found = check_answer(LP, [0.5, 0.5], [-1, 0, 1])
    assert (found.objective, found.primal_residual, found.gap) == (2.5, 0, pytest.approx(0.2))
    assert check_answer(LP, [0.5, 0.5], optimum=2.0).gap == 0.25
    with pytest.raises(ValueError, match="multipliers y or the optimum"):
        check_answer(LP, [1, 0])
    with pytest.raises(ValueError, match="y must have 3 entries"):
        check_answer(LP, [1, 0], [1, 0])
    loose = replace(LP, b=np.array([1.0, np.inf, 0.0]))
    assert check_answer(loose, [1, 0], [-1, 0, 1]).verified


@pytest.mark.parametrize(
    ("problem", "kind", "suffix"),
    [
        ("dwr-wide-slack-scaled", "beta_step", ".mps"),
        ("dwr-tall-tight-unscaled", "beta_step", ".npz"),
        ("dwr-tall-tight-scaled", "weight_step", ".cbf"),
        ("crlr-tall-slack-scaled", "beta_step", ".cbf"),
        ("hand-entropy", "weight_step", ".npz"),
    ],
)
def test_a_step_that_is_read_back_has_the_steps_optimum(problem, kind, suffix, tmp_path):
    step = next(x for x in solver_problems(name="stable60") if x.problem == problem).step(kind)
    export_step(step, path := tmp_path / f"step{suffix}")
    answer = interior(read_step(path), 1e-9, None)
    found = check_answer(path, answer.x, answer.y)
    assert found.verified and found.objective == pytest.approx(step.solve("CLARABEL"), rel=1e-6)
    assert not check_answer(path, 1.001 * np.array(answer.x), answer.y).verified

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="is not a step that stablecvx can read"):
        read_step(path)


def test_a_released_step_is_read():
    step = read_step(FIXTURES / "step-v1.npz")
    answer = interior(step, 1e-9, None)
    assert check_answer(step, answer.x, answer.y).verified and len(step.soc) == 3


@pytest.mark.parametrize("suffix", [".cbf", ".mps", ".npz"])
def test_a_bound_of_infinity_is_left_out(suffix, tmp_path):
    x = cp.Variable(3)
    held = [x <= [1, np.inf, 2], x >= -np.inf, cp.sum(x) <= 7]
    held += [cp.SOC(cp.Constant(np.inf), x)] * (suffix != ".mps")
    export_step(cp.Problem(cp.Maximize(x @ [2, 1, 3]), held) * -1, path := tmp_path / f"s{suffix}")
    step = read_step(path)
    assert np.isfinite(step.b).all() and (step.nonneg, step.soc) in [(3, ()), (3, (4,))]
    assert step.objective(np.array(interior(step, 1e-9, None).x)) == pytest.approx(-12)


def test_a_perfect_fit_is_verified(tmp_path):
    X, beta = np.random.default_rng(0).normal(size=(20, 3)), cp.Variable(3)
    export_step(cp.Problem(cp.Minimize(cp.sum_squares(X @ (beta - 2)))), tmp_path / "step.npz")
    answer = interior(step := read_step(tmp_path / "step.npz"), 1e-9, None)
    assert check_answer(step, answer.x, answer.y).verified
    assert check_answer(step, answer.x, optimum=0.0).verified
    assert not check_answer(step, np.add(answer.x, 1e-3), optimum=0.0).verified
