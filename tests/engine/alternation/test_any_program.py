"""What a certificate and a status mean, for programs as CVXPY's users write them."""

import copy

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog, nnls
from sklearn.exceptions import ConvergenceWarning
from sweep.programs import draw

from stablecvx import DWR, InfeasibleBoundsError, SolverFailure, alternate

N = 48
RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(N, 3)) + 0.8 * RANDOM.normal(size=(N, 1))
y = X @ [0.7, -1.2, 0.4] + RANDOM.normal(size=N)
COSTS = RANDOM.uniform(1, 3, N)


def variables():
    return cp.Variable(N, nonneg=True, name="W"), cp.Variable(3, name="beta")


def usual(W):
    return [cp.sum(W) == N, cp.sum_squares(W) <= 1.4 * N]


def covariances(W):
    means = X.T @ W / N
    return cp.multiply(1 - np.eye(3), X.T @ cp.diag(W) @ X / N - cp.outer(means, means))


def solve(objective, constraints, W, **options):
    return alternate(cp.Problem(cp.Minimize(objective), constraints), W, **options)


def least_squares(W):
    return np.linalg.lstsq(X * np.sqrt(W)[:, None], y * np.sqrt(W), rcond=None)[0]


def test_a_linear_program_in_both_blocks_is_solved_globally():
    W, level = cp.Variable(N, bounds=[0, 2]), cp.Variable()
    gaps = X.T @ W / N - level * np.array([1, 2, 3]) - [2, -2, 2]
    result = solve(cp.norm_inf(gaps), [cp.sum(W) == N], W)
    rows = np.c_[X.T / N, [-1, -2, -3]]
    best = linprog(
        np.r_[np.zeros(N + 1), 1],
        A_ub=np.c_[np.r_[rows, -rows], -np.ones(6)],
        b_ub=[2, -2, 2, -2, 2, -2],
        A_eq=[np.r_[np.ones(N), 0, 0]],
        b_eq=[N],
        bounds=[(0, 2)] * N + [(None, None)] * 2,
    )
    assert result.certificate.scope == "global" and best.fun > 0.01
    assert result.objective == pytest.approx(best.fun, rel=1e-6)


def test_a_convex_problem_may_have_a_constraint_on_both_blocks():
    W, top = variables()[0], cp.Variable()
    result = solve(top, [cp.sum(W) == 1, cp.multiply(COSTS, W) <= top], W)
    assert result.certificate.scope == "global"
    assert top.value == pytest.approx(1 / np.sum(1 / COSTS), rel=1e-6)


def test_a_free_total_leaves_more_than_uniform_weights_feasible():
    W, _ = variables()
    result = solve(-COSTS @ W, [ball := cp.sum_squares(W) <= N], W)
    length = np.linalg.norm(COSTS)
    assert result.objective == pytest.approx(-(N**0.5) * length, rel=1e-6)
    assert ball.dual_value == pytest.approx(length / (2 * N**0.5), rel=1e-3)


@pytest.mark.parametrize("residuals", ["expression", "variable"])
def test_the_loop_leaves_a_maximum(residuals):
    """With a share q on the ones, the loss is 4Nq(1 - q). The bound lets q reach (1 + √0.4) / 2."""
    W, centre, signs = variables()[0], cp.Variable(), np.repeat([1.0, -1.0], N // 2)
    r = signs - centre if residuals == "expression" else cp.Variable(N)
    tie = [r == signs - centre] * (residuals == "variable")
    result = solve(W @ cp.square(r), usual(W) + tie, W)
    assert result.certificate.scope == "local"
    assert result.objective == pytest.approx(0.6 * N, rel=1e-6)


def test_the_loop_leaves_a_maximum_at_a_vertex():
    W, centre, signs = variables()[0], cp.Variable(), np.repeat([1.0, -1.0], N // 2)
    rules, start = [cp.sum(W) == N, W <= 2], np.tile([2.0, 0.0], N // 2)
    assert solve(W @ cp.square(signs - centre), rules, W, start=start).objective < 1e-9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_maximum_that_cannot_be_left_in_time_is_not_called_local():
    W, centre, signs = variables()[0], cp.Variable(), np.repeat([1.0, -1.0], N // 2)
    result = solve(W @ cp.square(signs - centre), usual(W), W, max_iter=1)
    assert result.objective == pytest.approx(N)
    assert not result.certificate.converged and "saddle" in result.certificate.stop_reason


def test_kinks_lower_the_scope():
    W, beta = variables()
    problem = cp.Problem(cp.Minimize(W @ cp.abs(y - X @ beta)), usual(W))
    assert alternate(problem, W).certificate.scope == "stationary"
    assert problem.status == cp.OPTIMAL
    halves = [W[rows] @ cp.square(y[rows] - X[rows] @ beta) for rows in np.split(np.arange(N), 2)]
    problem = cp.Problem(cp.Minimize(cp.maximum(*halves)), usual(W))
    with pytest.warns(ConvergenceWarning, match="Both blocks together may improve"):
        assert alternate(problem, W).certificate.scope == "partial"
    assert problem.status == cp.OPTIMAL_INACCURATE


def test_a_squared_hinge_is_smooth():
    W, beta = variables()
    rows = cp.square(cp.pos(1 - cp.multiply(np.sign(y), X @ beta)))
    result = solve(W @ rows, [*usual(W), cp.norm(beta) <= 1], W)
    assert (result.certificate.scope, result.solver) == ("local", "DUAL")
    step = cp.Problem(cp.Minimize(W.value @ rows), [cp.norm(beta) <= 1])
    assert result.objective == pytest.approx(step.solve(solver="CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("power", [2, 4])
def test_a_small_loss_is_not_taken_for_zero(power):
    found = []
    for signal in (0, 1e3):
        W, beta = variables()
        found.append(solve(W @ (y + signal * X[:, 2] - X @ beta) ** power, usual(W), W).objective)
    assert found[1] == pytest.approx(found[0], rel=1e-4)


def test_an_exact_fit_is_a_global_solution():
    W, beta = variables()
    result = solve(W @ cp.square(X @ [1, 2, 3] - X @ beta), usual(W), W)
    assert result.certificate.scope == "global" and beta.value == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("constant", [1e5, -1e5])
def test_a_constant_in_every_row_changes_nothing(constant):
    found = []
    for added in (0, constant):
        W, beta = variables()
        solve(W @ (cp.square(y - X @ beta) + added), usual(W), W)
        found.append(W.value)
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e6, 1e-6), (1e-6, 1e6), (1e-6, 1e-6)])
def test_a_sign_holds_in_any_units(x_unit, y_unit):
    W, beta = variables()
    result = solve(W @ cp.square(y_unit * y - x_unit * X @ beta), [*usual(W), beta >= 0], W)
    root = np.sqrt(W.value)
    assert result.certificate.scope == "local"
    expected = nnls(X * root[:, None], y * root)[0]
    assert beta.value * x_unit / y_unit == pytest.approx(expected, abs=1e-5)


def test_names_and_labels_may_repeat():
    W = cp.Variable(N, nonneg=True, name="v")
    first, second = cp.Variable(2, nonneg=True, name="v"), cp.Variable(nonpos=True, name="v")
    rules = [each.set_label("objective") for each in usual(W)]
    result = solve(W @ cp.square(y - X[:, :2] @ first - X[:, 2] * second), rules, W)
    root, signs = np.sqrt(W.value), np.array([1, 1, -1])
    expected = signs * nnls(X * signs * root[:, None], y * root)[0]
    assert np.r_[first.value, second.value] == pytest.approx(expected, abs=1e-5)
    assert result.history["objective"].iloc[-1] == pytest.approx(result.objective)


def test_an_atom_s_domain_is_a_constraint():
    W, centre = variables()[0], cp.Variable()
    assert solve(W @ cp.power(y - centre, 3), usual(W), W).certificate.converged
    assert centre.value == pytest.approx(y.min(), abs=1e-5)


@pytest.mark.parametrize("attribute", ["PSD", "symmetric", "diag"])
def test_a_matrix_keeps_its_structure(attribute):
    W, B = variables()[0], cp.Variable((3, 3), **{attribute: True})
    rows = cp.sum(cp.square(np.c_[y, X[:, :2]] - X @ B), axis=1)
    result = solve(W @ rows, usual(W), W)
    step = cp.Problem(cp.Minimize(W.value @ rows))
    assert result.certificate.converged
    assert result.objective == pytest.approx(step.solve(solver="CLARABEL"), rel=1e-6)


def test_an_unknown_may_enter_only_linearly():
    W, beta = variables()
    rows = cp.square(y - X[:, :2] @ beta[:2])
    result = solve(W @ rows + 9 * beta[2], [*usual(W), cp.norm(beta) <= 1], W)
    assert result.certificate.scope == "local" and "beta[2]" in result.fallbacks["beta step"]
    step = cp.Problem(cp.Minimize(W.value @ rows + 9 * beta[2]), [cp.norm(beta) <= 1])
    assert result.objective == pytest.approx(step.solve(solver="CLARABEL"), rel=1e-6)


def test_a_cone_may_hold_smooth_functions():
    W, beta = variables()
    cone = covariances(W) << 0.5 * np.eye(3)
    assert solve(W @ cp.square(y - X @ beta), [*usual(W), cone], W).certificate.converged
    assert np.linalg.eigvalsh(covariances(W).value)[-1] == pytest.approx(0.5, abs=1e-5)


def test_weights_and_their_complements_share_out_the_rows():
    W, centres = cp.Variable(N, bounds=[0, 1]), cp.Variable(2)
    points = np.repeat([-4.0, 6.0], N // 2) + X[:, 0] / 10
    loss = W @ cp.square(points - centres[0]) + (1 - W) @ cp.square(points - centres[1])
    assert solve(loss, [], W, start=np.linspace(0.6, 0.4, N)).certificate.converged
    assert centres.value == pytest.approx(points.reshape(2, -1).mean(axis=1), abs=1e-5)


def test_a_copy_of_a_solved_problem_is_solved_apart():
    W, beta = variables()
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), usual(W))
    first = alternate(problem, W)
    other, V = copy.deepcopy((problem, W))
    W.value = np.ones(N)
    assert alternate(other, V).objective == pytest.approx(first.objective)
    assert (W.value == 1).all()


SPELLINGS = {
    "each pair": lambda C, bound: cp.abs(C) <= bound,
    "the largest": lambda C, bound: cp.max(cp.abs(C)) <= bound,
    "one side": lambda C, bound: bound >= C,
    "one entry": lambda C, bound: C[0, 1] == bound,
    "all entries": lambda C, bound: bound * (1 - np.eye(3)) == C,
    "the two largest": lambda C, bound: cp.sum_largest(C, 4) / 4 <= bound,
    "the excess": lambda C, bound: cp.sum(cp.pos(C - 0.1)) <= bound,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_dcp_constraint_on_smooth_functions_holds_and_has_its_dual(spelling):
    found = []
    for bound in (0.2, 0.201):
        W, beta = variables()
        rule = SPELLINGS[spelling](covariances(W), bound)
        result = solve(W @ cp.square(y - X @ beta), [*usual(W), rule], W)
        assert result.certificate.converged and np.max(rule.violation()) < 1e-6
        assert beta.value == pytest.approx(least_squares(W.value), abs=1e-5)
        found.append((result.objective, np.sum(rule.dual_value)))
    (before, first), (after, second) = found
    assert (first + second) / 2 == pytest.approx((before - after) / 0.001, rel=0.01)


def test_the_effective_sample_size_may_be_written_as_a_ratio():
    W, beta = variables()
    plain = solve(W @ cp.square(y - X @ beta), usual(W), W)
    size = cp.square(cp.sum(W)) / cp.sum_squares(W) >= N / 1.4
    result = solve(W @ cp.square(y - X @ beta), [cp.sum(W) == N, size], W)
    assert result.objective == pytest.approx(plain.objective, rel=1e-6)


def test_a_failed_solve_leaves_a_status_and_no_values():
    (W, beta), least = variables(), cp.Parameter(value=0.1)
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), [*usual(W), least <= W])
    alternate(problem, W)
    least.value = 1.1
    with pytest.raises(InfeasibleBoundsError):
        alternate(problem, W)
    assert (problem.status, problem.value) == (cp.INFEASIBLE, np.inf)
    assert [W.value, beta.value, *(x.dual_value for x in problem.constraints)] == [None] * 5


def test_bounds_that_the_search_cannot_reach_are_not_proved_infeasible():
    W, beta = variables()
    rules = [cp.sum(W) == N, W <= 1.01, cp.sum_squares(covariances(W)) <= 0.01]
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules)
    with pytest.raises(InfeasibleBoundsError):
        alternate(problem, W)
    assert problem.status == cp.INFEASIBLE_INACCURATE


@pytest.mark.parametrize("block", ["weights", "other"])
def test_an_unbounded_problem_has_that_status(block):
    (W, beta), free = variables(), cp.Variable()
    stated = {
        "weights": (COSTS @ W - 2 * cp.sum(W), []),
        "other": (W @ cp.square(y - X @ beta) + free, usual(W)),
    }[block]
    problem = cp.Problem(cp.Minimize(stated[0]), stated[1])
    with pytest.raises(cp.SolverError, match="unbounded"):
        alternate(problem, W)
    assert (problem.status, problem.value, W.value) == (cp.UNBOUNDED, -np.inf, None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_an_objective_that_falls_ever_more_slowly_is_not_certified():
    (W, beta), t = variables(), cp.Variable()
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta) - cp.log(t)), usual(W))
    try:
        alternate(problem, W)
    except SolverFailure:
        assert W.value is None
    assert problem.status != cp.OPTIMAL


def test_a_warm_path_takes_fewer_steps_to_the_same_answers():
    (W, beta), bound = variables(), cp.Parameter(nonneg=True)
    rules = [*usual(W), cp.sum_squares(covariances(W)) <= bound]
    problem, found = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules), {}
    for warm in (False, True):
        values, steps = [], 0
        for bound.value in np.geomspace(0.5, 0.1, 6):
            result = alternate(problem, W, warm_start=warm)
            values.append(problem.value)
            steps += result.history["steps"].sum()
        found[warm] = values, steps
    assert found[True][0] == pytest.approx(found[False][0], rel=1e-6)
    assert found[True][1] < 0.8 * found[False][1]
    assert problem.solver_stats.solver_name == "DUAL" and problem.solver_stats.solve_time > 0


@pytest.mark.parametrize("x_unit", [1e-6, 1, 1e6])
def test_a_point_that_is_returned_early_is_feasible(x_unit):
    W, beta = variables()
    rules = [*usual(W), cp.abs(covariances(W)) <= 0.2, cp.norm_inf(beta) <= 0.1 / x_unit]
    with pytest.warns(ConvergenceWarning):
        solve(W @ cp.square(y - x_unit * X @ beta), rules, W, max_iter=2)
    assert np.abs(beta.value).max() * x_unit <= 0.1 + 1e-7
    assert max(np.max(rule.violation()) for rule in rules[:3]) < 1e-6


def epigraph(W, beta):
    top = cp.Variable()
    return top, [W[:9] @ cp.square(y[:9] - X[:9] @ beta) <= top]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda W, b: (W @ cp.log(1 + cp.exp(X @ b)) + cp.norm1(b), []), r"`log\(.*cp\.logistic"),
        (lambda W, b: (W @ cp.square(y - X @ b) + W @ cp.log(W), []), r"`W @ log\(W\)`.*cp\.entr"),
        (lambda W, b: (cp.sum_squares(cp.multiply(cp.sqrt(W), y - X @ b)), []), "W @ cp.square"),
        (epigraph, "couples.*cp.maximum"),
        (lambda W, b: (W @ cp.square(np.r_[np.nan, y[1:]] - X @ b), []), r"1 missing \(NaN\)"),
    ],
)
def test_a_refusal_quotes_the_one_term_and_gives_the_usual_rewrite(build, message):
    W, beta = variables()
    objective, more = build(W, beta)
    with pytest.raises(ValueError, match=message) as caught:
        solve(objective, usual(W) + more, W)
    assert "norm1" not in str(caught.value)


@pytest.mark.slow
def test_a_free_total_on_columns_far_from_zero_is_refused_with_its_cause():
    _, X, y, kwargs, *_ = draw(226)
    with pytest.raises(InfeasibleBoundsError, match="far from 0.*lambda4=0") as caught:
        DWR(**kwargs).fit(X, y)
    assert DWR(**kwargs | caught.value.suggested_bounds).fit(X, y).certificate_.converged


@pytest.mark.parametrize("slack", [0, 3])
def test_a_constant_column_among_covariances_that_must_vanish(slack):
    """Its covariances are rounding error at the usual total, and so they fix a free total."""
    W, beta = variables()
    F, objective = np.c_[X, np.full(N, 3.3)], W @ cp.square(y - X @ beta)
    C = F.T @ cp.diag(W) @ F / N - cp.outer(F.T @ W / N, F.T @ W / N)
    total = cp.abs(cp.sum(W) - N) <= slack if slack else cp.sum(W) == N
    found = solve(objective, [cp.multiply(1 - np.eye(4), C) == 0, total, cp.norm(W) <= 11], W)
    without = solve(objective, [covariances(W) == 0, cp.sum(W) == N, cp.norm(W) <= 11], W)
    assert found.certificate.converged
    assert found.objective == pytest.approx(without.objective, rel=1e-4)
