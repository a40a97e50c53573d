"""Variables that are tied only to the weights, against the same problems without them."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import null_space

import stablecvx
from stablecvx import alternate, certify
from stablecvx.solvers import export_step

N, P = 80, 6


class Parts:
    """DWR's expressions, for weights that average ``unit``."""

    def __init__(self, unit=1.0):
        data = stablecvx.datasets.make_selection_bias(N, P, random_state=0)
        self.X, self.W = data.X, cp.Variable(N, nonneg=True, name="W")
        self.w, self.beta = self.W / unit, cp.Variable(P, name="beta")
        means = self.X.T @ self.w / N
        C = self.X.T @ cp.multiply(self.w[:, None], self.X) / N - cp.outer(means, means)
        self.pairs = cp.multiply(1 - np.eye(P), C)
        self.imbalance = cp.sum_squares(self.pairs)
        self.loss = self.w @ cp.square(data.y - self.X @ self.beta)
        self.total, self.dispersion = cp.sum(self.w) == N, cp.sum_squares(self.w) / N <= 1.3

    def problem(self, penalty, *constraints):
        held = [*constraints, self.total, self.dispersion]
        return cp.Problem(cp.Minimize(self.loss + penalty), held)


def epigraph(x):
    u, balance = cp.Variable(N), x.imbalance <= 0.4
    direct = x.problem(0, cp.norm1(x.w - 1) <= 25, balance)
    return x.problem(0, cp.sum(u) <= 25, cp.abs(x.w - 1) <= u, balance), direct


def two_parts(x):
    up, down = cp.Variable(N, nonneg=True), cp.Variable(N, nonpos=True)
    tied = cp.sum(up - down) <= 25, x.w == 1 + up + down, x.imbalance <= 0.4
    return x.problem(0, *tied), epigraph(x)[1]


def slack_with_bounds(x):
    s, balance = cp.Variable(N, bounds=[0.1, 1.4]), x.imbalance <= 0.4
    return x.problem(0, balance, x.w + s == 1.6), x.problem(0, balance, x.w <= 1.5, x.w >= 0.2)


def priced_slack(x):
    s = cp.Variable(nonneg=True)
    return x.problem(1e4 * s, x.imbalance <= 0.3 + s), x.problem(0, x.imbalance <= 0.3)


def penalty_in_tiny_units(x):
    t = cp.Variable()
    return x.problem(2e7 * t, x.imbalance <= 1e6 * t), x.problem(20 * x.imbalance)


def lifted_matrix(x):
    S = cp.Variable((P, P))
    return x.problem(0, cp.sum_squares(S) <= 0.3, x.pairs == S), x.problem(0, x.imbalance <= 0.3)


def model_of_the_weights(x):
    theta, balance = cp.Variable(P), x.imbalance <= 1.0
    direct = x.problem(0, balance, null_space(x.X.T).T @ (x.w - 1) == 0)
    return x.problem(0, balance, x.w == 1 + x.X @ theta), direct


FORMS = epigraph, two_parts, slack_with_bounds, priced_slack, penalty_in_tiny_units, lifted_matrix


@pytest.mark.parametrize("unit", [1.0, 1 / N])
@pytest.mark.parametrize("forms", [*FORMS, model_of_the_weights])
def test_the_textbook_form_gives_the_direct_forms_answer(forms, unit):
    parts = Parts(unit)
    textbook, direct = forms(parts)
    expected, found = alternate(direct, parts.W), alternate(textbook, parts.W)
    assert textbook.status == cp.OPTIMAL
    assert found.objective == pytest.approx(expected.objective, rel=1e-5)
    assert found.weights == pytest.approx(expected.weights, abs=1e-2 * unit)
    assert max(np.max(each.violation()) for each in textbook.constraints) < 1e-5
    assert certify(textbook, parts.W).converged


def test_the_duals_are_those_of_the_direct_form():
    parts = Parts()
    textbook, direct = epigraph(parts)
    alternate(direct, parts.W), alternate(textbook, parts.W)
    price = direct.constraints[0].dual_value
    assert price > 0.01
    assert textbook.constraints[0].dual_value == pytest.approx(price, rel=1e-2)
    assert textbook.constraints[1].dual_value == pytest.approx(np.full(N, price), rel=1e-2)


def test_a_wasteful_slack_is_not_certified():
    parts = Parts()
    textbook = priced_slack(parts)[0]
    alternate(textbook, parts.W)
    (slack,) = (x for x in textbook.variables() if not x.shape)
    slack.value = 1e-5
    found = certify(textbook, parts.W)
    assert found.max_violation < 1e-6 and not found.converged


def test_a_warm_start_a_callback_and_an_export_use_the_users_variables(tmp_path):
    parts, seen = Parts(1 / N), []
    textbook = epigraph(parts)[0]

    def watch(number):
        seen.append(max(np.max(each.violation()) for each in textbook.constraints))

    cold = alternate(textbook, parts.W, callback=watch)
    assert len(seen) == len(cold.history) > 2 and max(seen) < 1e-5
    assert alternate(textbook, parts.W, warm_start=True).rounds < cold.rounds / 2
    export_step((textbook, parts.W), tmp_path / "step.npz")
    assert (tmp_path / "step.npz").exists()


def test_contradictions_are_quoted_with_the_users_names():
    parts, u = Parts(), cp.Variable(N, name="u")
    problem = parts.problem(0, cp.abs(parts.W - 1) <= u, cp.sum(u) <= -1)
    with pytest.raises(stablecvx.InfeasibleBoundsError, match=r"abs\(W - 1\) <= u.*sum\(u\) <= -1"):
        alternate(problem, parts.W)


def test_what_ties_or_multiplies_the_two_blocks_is_refused():
    x, u = Parts(), cp.Variable(N, name="u")
    harmless = cp.abs(x.W - 1) <= u
    for constraints, quoted in [
        ([harmless, x.loss <= 20], "square"),
        ([harmless, cp.sum(u) <= x.beta[0]], "abs"),
        ([x.W @ u <= 1], "W @ u"),
        ([x.pairs == cp.Variable((P, P), symmetric=True)], "outer"),
    ]:
        with pytest.raises(ValueError, match=f"{quoted}.* couples"):
            alternate(x.problem(0, *constraints), x.W)


def test_weights_that_may_be_negative_are_still_refused():
    W, theta, centre = cp.Variable(4), cp.Variable(), cp.Variable()
    rows = np.array([-1.0, 0, 0.5, 0.5])
    problem = cp.Problem(cp.Minimize(W @ cp.square(rows - centre)), [W == 1 + rows * theta])
    with pytest.raises(ValueError, match="may be negative"):
        alternate(problem, W)


def test_a_bound_on_the_squares_may_leave_some_weights_out():
    x = Parts()
    held = [cp.sum(x.W[:70]) == 70, cp.sum_squares(x.W[:70]) <= 90, x.imbalance <= 0.3]
    problem = cp.Problem(cp.Minimize(x.loss), held)
    expected = alternate(problem, x.W, "CLARABEL").objective
    assert alternate(problem, x.W, "DUAL").objective == pytest.approx(expected, rel=1e-5)


def test_a_costly_epigraph_is_judged_against_its_own_value():
    """Its variable has either sign, and so is the difference of two that may both be large."""
    x, t = Parts(), cp.Variable()
    textbook = x.problem(1e3 * t, x.imbalance <= t)
    found = alternate(textbook, x.W)
    assert certify(textbook, x.W).converged
    lowest = alternate(x.problem(1e3 * x.imbalance), x.W, warm_start=True).objective
    assert found.objective == pytest.approx(lowest, rel=1e-6)


def test_group_weights_are_known_not_to_be_negative():
    W, z, centre = cp.Variable(4), cp.Variable(2, nonneg=True), cp.Variable()
    held = [W == np.repeat(np.eye(2), 2, axis=0) @ z, cp.sum(z) == 0.5, z <= 0.4]
    problem = cp.Problem(cp.Minimize(W @ cp.square(np.array([-1, 1, -3, 3]) - centre)), held)
    assert alternate(problem, W).objective == pytest.approx(0.4 * 2 + 0.1 * 18)
