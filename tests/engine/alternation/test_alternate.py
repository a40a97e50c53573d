from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from oracles import ESTIMATOR, PROGRAM, all_active, both, uncentred
from sklearn.exceptions import ConvergenceWarning
from variants import PLAIN, Entropy, Huber, Plain, correlations, covariance, covariances

from stablecvx import CRLR, DWR, Certificate, InfeasibleBoundsError, PenalizedDWR, alternate
from stablecvx._engine.alternation._rounds import PlainRounds
from stablecvx.programs import DWRProgram

X, y = uncentred("dwr")
N, OFF = len(y), 1 - np.eye(3)


def variables():
    return cp.Variable(N, nonneg=True, name="W"), cp.Variable(3, name="beta"), cp.Variable()


def usual(W):
    pairs = cp.multiply(OFF, covariance(X, W))
    return [cp.sum_squares(pairs) <= 0.3, cp.sum_squares(W) / N <= 1.4, cp.sum(W) == N]


@both
@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("automatic", [False, True])
def test_a_papers_problem_reaches_the_estimators_objective(kind, solver, automatic):
    X, y, bounds = (*uncentred(kind, 200, 5), {}) if automatic else all_active(kind)
    model = ESTIMATOR[kind](**bounds).fit(X, y)
    program = PROGRAM[kind](X, y, **model.bounds_)
    problem = program.problem()
    result = alternate(problem, program.W, solver)
    assert result.certificate.converged and problem.status == cp.OPTIMAL
    assert result.objective == problem.value == pytest.approx(model.objective_, rel=1e-6)
    assert result.history["objective"].iloc[-1] == pytest.approx(result.objective)
    assert result.solver == ("DUAL" if solver == "auto" else solver)
    assert program.beta.value == pytest.approx(model.coef_.ravel(), abs=1e-3)
    for name, constraint in program.constraints.items():
        assert constraint.dual_value == pytest.approx(model.duals_[name], rel=0.01)


def test_huber_with_an_entropy_bound_by_the_registered_method():
    W, beta, b = variables()
    balance, _, total = usual(W)
    constraints = [balance, -cp.sum(cp.entr(W)) <= 0.25 * N, total]
    problem = cp.Problem(cp.Minimize(W @ cp.huber(y - X @ beta - b, 0.5)), constraints)
    value = problem.solve(method="ALTERNATE", weights=W)
    plain = Plain(loss=PLAIN[Huber].loss, dispersion=PLAIN[Entropy].dispersion)
    assert problem.status == cp.OPTIMAL
    assert plain.slsqp(X, y, (0.3, 0.25), W.value, beta.value, b.value) > value * (1 - 1e-6)
    assert all(np.isfinite(constraint.dual_value) for constraint in constraints)


def by_rows(W):
    """The paper's sum over j, as it is printed."""
    rests = [np.delete(X, j, axis=1) for j in range(3)]
    rows = [
        rest.T @ cp.multiply(W, x) / N - (x @ W / N) * (rest.T @ W / N)
        for x, rest in zip(X.T, rests)
    ]
    return sum(cp.sum_squares(row) for row in rows)


def pairs(W):
    return cp.multiply(OFF, covariance(X, W))


@pytest.mark.parametrize(
    ("balance", "rate"),
    [
        (lambda W: by_rows(W) <= 0.3, 1),
        (lambda W: 0.6 >= 2 * cp.sum(cp.square(pairs(W))), 0.5),
        (lambda W: cp.norm(pairs(W), "fro") <= 0.3**0.5, 2 * 0.3**0.5),
        (lambda W: cp.square(cp.norm(cp.upper_tri(covariance(X, W)))) - 0.15 <= 0, 2),
        (lambda W: cp.sum_squares(1e6 * pairs(W)) <= cp.Parameter(value=0.3e12), 1e-12),
    ],
)
def test_every_way_of_writing_a_bound_gives_one_answer(balance, rate):
    W, beta, b = variables()
    constraints = [balance(W), cp.norm(W) <= (1.4 * N) ** 0.5, cp.mean(W) == 1]
    losses = cp.sum(cp.multiply(cp.square(X @ beta + b - y), W))
    result = alternate(cp.Problem(cp.Maximize(5 - losses / 2), constraints), W)
    model = DWR(lambda2=0.3, lambda3=1.4).fit(X, y)
    assert result.objective == pytest.approx(5 - model.objective_ / 2, rel=1e-7)
    assert result.history["objective"].iloc[-1] == pytest.approx(result.objective)
    assert constraints[0].dual_value == pytest.approx(model.duals_["lambda2"] * rate / 2, rel=0.01)


def test_crlr_as_its_paper_prints_it():
    X, y = uncentred("crlr")
    model = CRLR().fit(X, y)
    W, beta, b = variables()

    def mean(rest, group):
        return rest.T @ cp.multiply(W, group) / (W @ group)

    groups = [(np.delete(X, j, axis=1), 1.0 * (X[:, j] > 0)) for j in range(3)]
    balance = sum(cp.sum_squares(mean(rest, t) - mean(rest, 1 - t)) for rest, t in groups)
    terms = balance, cp.sum_squares(W), cp.sum_squares(beta)
    constraints = [term <= bound for term, bound in zip(terms, model.bounds_.values())]
    loss = W @ cp.logistic(cp.multiply(1 - 2 * y, X @ beta + b))
    result = alternate(cp.Problem(cp.Minimize(loss), [*constraints, cp.sum(W) == 1]), W)
    assert result.objective == pytest.approx(model.objective_, rel=1e-6)


def test_two_non_convex_bounds_and_a_bound_on_the_largest_correlation():
    W, beta, b = variables()
    C = covariance(X, W)
    spread = cp.sqrt(cp.diag(C))
    worst = cp.max(cp.abs(cp.multiply(OFF, C / cp.outer(spread, spread)))) <= 0.15
    variances = cp.sum_squares(cp.diag(C) - 1.2) <= 0.02
    constraints = [worst, variances, cp.sum_squares(W) <= 1.6 * N, cp.sum(W) == N]
    result = alternate(cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta - b)), constraints), W)
    plain = Plain(
        balance=lambda X, W: np.sum((np.diag(covariances(X, W)) - 1.2) ** 2),
        more=lambda W, beta: np.ravel(0.15**2 - (OFF * correlations(X, W)) ** 2),
    )
    assert result.certificate.converged and result.certificate.gap is None
    assert plain.slacks(X, (0.02, 1.6), W.value, beta.value).min() > -1e-6
    least = plain.slsqp(X, y, (0.02, 1.6), W.value, beta.value, b.value)
    assert least > result.objective * (1 - 1e-6)


@pytest.mark.parametrize(
    "objective",
    [
        cp.sum_squares,
        lambda W: -cp.sum(cp.entr(W)),
        lambda W: y @ W + cp.sum_squares(W - 0.1),
        lambda W: cp.norm1(W - 1 / N) + y @ W / 10,
    ],
)
def test_a_convex_problem_gets_cvxpys_own_answer(objective):
    W = cp.Variable(N)
    constraints = [X.T @ W == 0.2, cp.sum(W) == 1, W >= 0, cp.max(W) <= 0.5]
    problem = cp.Problem(cp.Minimize(objective(W)), constraints)
    value, duals = problem.solve("CLARABEL"), constraints[0].dual_value.copy()
    assert alternate(problem, W).objective == pytest.approx(value, rel=1e-6)
    assert constraints[0].dual_value == pytest.approx(duals, rel=0.01, abs=1e-5)


def test_a_matrix_of_coefficients_attributes_and_a_loss_that_is_not_linear_in_the_weights():
    W, B = cp.Variable(N, bounds=[0, 2]), cp.Variable((3, 2), nonneg=True)
    Y = np.c_[y, X @ [1, 1, 0] + y / 2]
    loss = cp.sum_squares(cp.multiply(W[:, None], Y - X @ B)) + cp.norm1(B)
    result = alternate(cp.Problem(cp.Minimize(loss), usual(W)), W)
    other = cp.Variable((3, 2), nonneg=True)
    again = cp.sum_squares(cp.multiply(W.value[:, None], Y - X @ other)) + cp.norm1(other)
    assert result.certificate.converged and W.value.max() <= 2 and B.value.min() > -1e-8
    assert result.objective == pytest.approx(cp.Problem(cp.Minimize(again)).solve(), rel=1e-6)


def test_the_penalised_problem():
    program = DWRProgram(X, y)
    result = alternate(program.penalized(mu1=3.0, mu2=20.0, mu3=200.0, mu4=np.inf), program.W)
    assert result.objective == pytest.approx(PenalizedDWR(3.0, 20.0, 200.0).fit(X, y).objective_)


def test_a_start_need_not_be_feasible_and_stopping_early_is_said():
    W, beta, b = variables()
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta - b)), usual(W))
    first = alternate(problem, W, n_restarts=1, random_state=0)
    assert len(first.restarts) == 2
    assert len(alternate(problem, W, start=W.value).history) <= 2
    far = alternate(problem, W, start=np.arange(N))
    assert far.objective == pytest.approx(first.objective, rel=1e-6)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not alternate(problem, W, max_iter=2).certificate.converged
    assert problem.status == cp.USER_LIMIT


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda W, b, r: (W @ r**2, [W[0] <= b[0]]), r"`W\[0\] <= beta\[0\]` couples"),
        (lambda W, b, r: (W @ cp.sqrt(cp.abs(r)), []), r"sqrt\(abs.*not convex in the other"),
        (lambda W, b, r: (cp.Maximize(W @ r**2), []), "W @ square.* not concave"),
        (lambda W, b, r: (cp.sqrt(W) @ r**2, []), "not convex in the weights"),
        (lambda W, b, r: (W @ r**2 - cp.sum_squares(W), []), r"sum_squares\(W\)` is not concave"),
        (lambda W, b, r: (cp.sum_squares(r), None), "`W` are not in the problem"),
        (lambda W, b, r: (W @ r**2, [cp.max(W) >= 2]), r"2 <= max\(W\)`.* not a convex"),
        (lambda W, b, r: (W @ r**2, [cp.norm(b) == 1]), r"norm\(beta\) == 1` is not convex"),
        (lambda W, b, r: (W @ r**2, [cp.norm(cp.abs(W) - 1) <= 1]), r"- 1\)` is not a convex"),
        (lambda W, b, r: (W @ r**2, [cp.Variable(integer=True) <= 1]), "is integer"),
        (lambda W, b, r: (W @ r**2, [W <= cp.Parameter(name="cap")]), "`cap` has no value"),
    ],
)
def test_a_problem_outside_the_family_is_refused_before_any_solve(build, message, monkeypatch):
    monkeypatch.delattr(cp.Problem, "solve")
    W, beta, _ = variables()
    objective, more = build(W, beta, y - X @ beta)
    objective = objective if isinstance(objective, cp.Maximize) else cp.Minimize(objective)
    with pytest.raises(ValueError, match=message):
        alternate(cp.Problem(objective, [] if more is None else [*usual(W), *more]), W)


def test_unusable_weights_are_refused():
    W, beta = cp.Variable(N), cp.Variable(3)
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), usual(W))
    for weights, message in (W, "nonneg=True"), (2 * W, "must be a CVXPY Variable"), (None, "Say"):
        with pytest.raises(ValueError, match=message):
            problem.solve(method="ALTERNATE", weights=weights)


def test_constraints_that_cannot_be_met_are_named():
    W, beta, b = variables()
    objective = cp.Minimize(W @ cp.square(y - X @ beta - b))
    with pytest.raises(InfeasibleBoundsError, match=r"constraint2 .* and cap \(`W <= 0.9`\)"):
        alternate(cp.Problem(objective, [*usual(W), (W <= 0.9).set_label("cap")]), W)
    with pytest.raises(InfeasibleBoundsError, match="constraint0 .* reached .* local"):
        alternate(cp.Problem(objective, [*usual(W), W <= 1.01]), W)


def test_a_certificate_writes_no_violation_as_zero():
    text = str(Certificate({}, 0.0, 2.6e-6, True, "done"))
    assert text == "Certified local solution: largest violation 0, KKT residual 2.6e-06 (done)."


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_descent_that_the_proximal_term_holds_back_still_arrives(monkeypatch):
    """As on Adult, where a rare group's weight shrinks by a millionth in each plain round."""
    expected = DWR().fit(X, y).objective_

    monkeypatch.setattr(
        "stablecvx._engine.alternation._runs.PlainRounds", partial(PlainRounds, proximal=1e6)
    )
    assert DWR(max_iter=100).fit(X, y).objective_ == pytest.approx(expected, rel=1e-5)


def test_solve_takes_a_solver_and_its_keywords_as_cvxpy_does():
    W, costs = cp.Variable(20, nonneg=True), np.arange(20.0)
    problem = cp.Problem(cp.Minimize(costs @ W), [cp.sum(W) == 20, cp.sum_squares(W) <= 30])
    expected = problem.solve(solver="CLARABEL")
    for arguments, keywords, name in [
        (["CLARABEL"], {}, "CLARABEL"),
        ([], {"solver": "SCS", "eps": 1e-8}, "SCS"),
        ([], {"solver": None, "ignore_dpp": True}, "DUAL"),
    ]:
        found = problem.solve(*arguments, method="ALTERNATE", weights=W, **keywords)
        assert found == pytest.approx(expected, rel=1e-6)
        assert (problem.status, problem.solver_stats.solver_name) == (cp.OPTIMAL, name)
    with pytest.raises(ValueError, match="n_restart"):
        problem.solve("CLARABEL", method="ALTERNATE", weights=W, n_restart=2)
    with pytest.raises(ValueError, match="gp=True"):
        problem.solve(method="ALTERNATE", weights=W, gp=True)
