"""What comes during and after a solve of a problem that is written by hand."""

import shutil
import subprocess

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from stablecvx import CRLR, DWR, alternate, certify
from stablecvx.programs import ConfounderProgram, CRLRProgram, DWRProgram

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 2)) @ [[1, 0.5], [0, 1]]
Y = X @ [1, -1] + RANDOM.normal(size=30)


def written(loss=cp.square):
    W, beta = cp.Variable(30, nonneg=True, name="W"), cp.Variable(2, name="beta")
    covariance = W @ X.prod(axis=1) / 30 - (W @ X[:, 0] / 30) * (W @ X[:, 1] / 30)
    constraints = [
        (cp.square(covariance.set_label("cov")) <= 0.04).set_label("balance"),
        cp.sum_squares(W) <= cp.Parameter(name="radius", value=40.0),
        cp.sum(W) == 30,
        (cp.sum(W[:10]) >= 5).set_label("50% & <first>"),
    ]
    return cp.Problem(cp.Minimize(W @ loss(Y - X @ beta)), constraints), W, beta


def state_of(problem):
    duals = [each.dual_value for each in problem.constraints]
    return [problem.status, problem.value, *(x.value for x in problem.variables()), *duals]


def test_another_solvers_answer_is_certified_and_its_neighbours_are_not():
    def covariance(x):
        return np.cov(X.T, aweights=np.maximum(x[:30], 0), ddof=0)[0, 1]

    found = minimize(
        lambda x: x[:30] @ (Y - X @ x[30:]) ** 2,
        np.r_[np.ones(30), 1, -1],
        method="SLSQP",
        bounds=[(0, None)] * 30 + [(None, None)] * 2,
        constraints=[
            {"type": "ineq", "fun": lambda x: [0.2 - covariance(x), 40 - x[:30] @ x[:30]]},
            {"type": "eq", "fun": lambda x: x[:30].sum() - 30},
        ],
        options={"ftol": 1e-15, "maxiter": 500},
    ).x
    problem, W, beta = written()
    W.value, beta.value = np.maximum(found[:30], 0), found[30:]
    assert certify(problem, W).scope == "local"
    assert not certify(problem, W, tol=1e-14).converged
    beta.value = found[30:] + 0.01
    improvable = certify(problem, W)
    assert not improvable.converged and improvable.max_violation < 1e-6
    for weights in (np.ones(30), np.zeros(30), 1e6 * W.value):
        W.value = weights
        assert certify(problem, W).stop_reason == "a constraint is violated"


@pytest.mark.parametrize("loss", [cp.square, cp.abs])
def test_certify_changes_nothing(loss):
    problem, W, beta = written(loss)
    result = alternate(problem, W)
    assert certify(problem, W).scope == result.certificate.scope
    beta.value = beta.value + 0.1
    before = state_of(problem)
    assert not certify(problem, W).converged
    np.testing.assert_equal(state_of(problem), before)


def test_certify_needs_every_value():
    problem, W, _ = written()
    W.value = np.ones(30)
    with pytest.raises(ValueError, match="`beta` has no value"):
        certify(problem, W)
    with pytest.raises(ValueError, match="must be a cvxpy.Problem; got a DWR"):
        certify(DWR(), W)


def test_a_callback_sees_each_round_and_cannot_disturb_it():
    problem, W, _ = written()
    seen = {}

    def watch(number):
        seen[number] = problem.objective.value
        W.value[:] = 0.0
        return "anything but True"

    result = alternate(problem, W, callback=watch)
    assert seen == pytest.approx(result.history["objective"].to_dict(), rel=1e-9)
    assert result.objective == alternate(problem, W).objective and len(seen) == result.rounds > 3


def test_a_callback_stops_the_solve_and_its_restarts():
    problem, W, _ = written()
    numbers = []

    def stop(number):
        numbers.append(number)
        return np.equal(number, 2)

    result = problem.solve(method="ALTERNATE", weights=W, n_restarts=3, callback=stop)
    assert numbers == [1, 2] and problem.status == cp.USER_LIMIT
    assert result == pytest.approx(alternate(problem, W).history["objective"][2])


def test_a_solve_of_one_round_calls_back_once():
    problem, W, beta = written()
    seen = []
    result = alternate(problem, W, scheme="two_stage", callback=lambda _: seen.append(beta.value))
    np.testing.assert_equal(seen, [result.value(beta)])


def test_the_warning_for_a_partial_point_names_the_smoothing():
    w, centre = cp.Variable(2, nonneg=True), cp.Variable()
    worst = cp.max(cp.multiply(w, cp.square(np.array([-1.0, 1.0]) - centre)))
    with pytest.warns(ConvergenceWarning, match="log_sum_exp"):
        alternate(cp.Problem(cp.Minimize(worst), [cp.sum(w) == 1]), w)


def test_the_summary_has_the_problems_own_figures():
    problem, W, beta = written()
    summary = alternate(problem, W).summary()
    assert summary.coefficients["value"][["beta[0]", "beta[1]"]].tolist() == beta.value.tolist()
    assert summary.coefficients["value"]["W (greatest)"] == W.value.max()
    floor, radius = summary.bounds.iloc[3], summary.bounds.loc["constraint1"]
    first = W.value[:10].sum()
    assert floor.tolist() == [pytest.approx(first), ">=", 5, pytest.approx(first - 5), 0]
    assert radius["dual"] == problem.constraints[1].dual_value > 0
    assert "&lt;first&gt;" in summary._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_summaries_and_programs_compile_as_latex(tmp_path):
    problem, W, _ = written()
    classes = np.array(["a_b", "[c]", r"\d"])[np.digitize(Y, [-0.7, 0.7])]
    fits = [alternate(problem, W), DWR().fit(X, 1e9 * Y), CRLR().fit(X, classes)]
    tables = [each.summary().to_latex() for each in fits]
    assert r"50\% \& \textless{}first\textgreater{}" in tables[0] and r"$\infty$" in tables[1]
    programs = [
        DWRProgram(X, Y, 2, 1e-7, 1.5),
        CRLRProgram(X, Y > 0, 1, 1, 1, 1, keep_class_share=True),
        *(ConfounderProgram(X, Y > 0, estimand=each) for each in ("ATT", "ATE")),
    ]
    body = "\n\n".join([*tables, *(each._repr_latex_() for each in programs)])
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "t.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_a_results_problem_prints_as_it_was_solved():
    problem, W, _ = written()
    result = alternate(problem, W)
    problem.parameters()[0].value = 50.0
    lines = [" ".join(line.split()) for line in str(result.problem).splitlines()]
    assert lines[:6] == [
        "minimize W @ square(<30 numbers> - <30 x 2 numbers> @ beta)",
        "subject to balance: square(cov) <= 0.04",
        "constraint1: sum_squares(W) <= radius",
        "constraint2: sum(W) == 30",
        "50% & <first>: sum(W[0:10]) >= 5",
        "W >= 0",
    ]
    assert lines[6].startswith("where cov = W @ <30 numbers> / 30") and lines[7] == "radius = 40"


def test_a_program_prints_the_papers_formula_only_where_it_has_kept_it():
    class Robust(DWRProgram):
        def row_losses(self, eta):
            return cp.huber(self.y - eta)

    program = DWRProgram(X, Y, lambda3=1.5, fit_intercept=False, sample_weight=np.full(30, 2))
    assert "sum_i W_i (Y_i - x_i' beta)^2" in str(program)
    assert "lambda3: (1/n) sum_i W_i^2 / s_i <= 1.5" in str(program)
    assert "n = 60" in str(program) and "lambda2" not in str(program)
    assert r"\le \lambda_3 = 1.5" in program._repr_latex_()
    program.constraints["lambda3"] = program.W <= 3
    assert "lambda3: W <= 3" in str(program) and program._repr_latex_() is None
    robust = Robust(X, Y, lambda2=0.25)
    assert "huber" in str(robust) and "Sigma_W" in str(robust) and robust._repr_latex_() is None
