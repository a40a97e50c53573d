"""Problems that fit are solved within a limit on the process, and larger ones are refused."""

import subprocess
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from by_hand import correlations

from stablecvx import alternate

PREAMBLE = """
import resource, warnings
import by_hand, stablecvx
resource.setrlimit(resource.RLIMIT_AS, (5 * 2**30, resource.RLIM_INFINITY))
warnings.simplefilter("ignore")
name, solver, n, p = {arguments}
data = stablecvx.datasets.make_selection_bias(n, p, r=1.5, random_state=0)
problem, W = by_hand.build(name, data.X, data.y)
print(stablecvx.alternate(problem, W, **solver, max_iter=2).certificate.max_violation)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
@pytest.mark.parametrize(
    "arguments",
    [
        ("readme", {"solver": "CLARABEL"}, 300, 30),
        ("cap", {"solver": "CLARABEL"}, 300, 30),
        ("huber", {"beta_solver": "CLARABEL"}, 30_000, 6),
        ("huber", {}, 50_000, 6),
    ],
    ids=str,
)
def test_a_step_needs_memory_in_proportion_to_its_size(arguments):
    code, tests = PREAMBLE.format(arguments=arguments), Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", code], cwd=tests, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert float(run.stdout) < 1e-6


def test_a_problem_too_large_for_its_solver_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("stablecvx._common._limits.memory_limit", lambda: 1e9)
    monkeypatch.delattr(cp.Problem, "solve")
    X, W = np.random.default_rng(0).normal(size=(20_000, 30)), cp.Variable(20_000, nonneg=True)
    constraints = [correlations(X, W) <= 0.01, cp.sum(W) == len(X), cp.norm1(W - 1) <= 5000]
    with pytest.raises(ValueError, match=r"435 pairs x 20,000 rows.* 3 GB.*norm1"):
        alternate(cp.Problem(cp.Minimize(W @ X[:, 0]), constraints), W)


def test_a_memory_error_becomes_a_refusal(monkeypatch):
    def fail(*arguments):
        raise MemoryError("Unable to allocate 37 GiB")

    monkeypatch.setattr("stablecvx._engine.dual.DualSolver.weights", fail)
    W = cp.Variable(9, nonneg=True)
    problem = cp.Problem(cp.Minimize(W @ np.arange(9)), [cp.sum(W) == 9, cp.sum_squares(W) <= 12])
    with pytest.raises(ValueError, match="9 weights, is too large for the memory.*37 GiB"):
        alternate(problem, W)
