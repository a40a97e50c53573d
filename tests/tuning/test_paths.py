"""Paths along a bound or a parameter, and the tools that draw a solution."""

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

import stablecvx
from stablecvx import CRLR, DWR, DWRCV, alternate, reporting
from stablecvx.tuning import bound_path, parameter_path

DATA = stablecvx.datasets.make_selection_bias(150, 6, random_state=0)
X, Y = DATA.X, DATA.y


def new_axes():
    return Figure().add_subplot()


def cheapest_rows(maximise=False):
    """With no weight at 0, the optimum is Σc − √(n (radius − 1)) ‖c − mean(c)‖ times the price."""
    costs, W = np.linspace(1, 2, 20), cp.Variable(20, nonneg=True, name="W")
    radius, price = cp.Parameter(name="radius", value=1.1), cp.Parameter(name="price", value=3.0)
    held = [(cp.sum_squares(W) <= 20 * radius).set_label("spread"), cp.sum(W) == 20, W <= 9]
    total = price * (costs @ W)
    problem = cp.Problem(cp.Maximize(-total) if maximise else cp.Minimize(total), held)
    return problem, W, radius, price, np.linalg.norm(costs - 1.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_parameter_path_follows_the_closed_form(sign):
    problem, W, radius, price, length = cheapest_rows(maximise=sign < 0)
    path = parameter_path(problem, W, radius, [1.2, 0.5, 1.05, 1.2])
    values = np.array([1.05, 1.2])
    assert path.fits.index.tolist() == [0.5, *values] and path.fits.loc[0.5].isna().all()
    fits, slopes = path.fits.loc[values], -3 * length * np.sqrt(5 / (values - 1))
    optima = 3 * (30 - np.sqrt(20 * (values - 1)) * length)
    assert fits["objective"].to_numpy() == pytest.approx(sign * optima)
    assert fits["slope"].to_numpy() == pytest.approx(sign * slopes, rel=1e-4)
    assert path.duals.columns.tolist() == ["spread", "constraint1"]
    assert path.duals.loc[values, "spread"].to_numpy() == pytest.approx(-slopes / 20, rel=1e-4)
    assert path.held == {"constraint1": 20, "constraint2": 9}
    assert (radius.value, W.value, problem.status) == (1.1, None, None)

    tangents = reporting.plot_path(path, "objective", new_axes()).lines[1:]
    drawn = [np.divide(*np.diff(line.get_xydata(), axis=0)[0, ::-1]) for line in tangents]
    assert drawn == pytest.approx(sign * slopes, rel=1e-4)
    along_price = parameter_path(problem, W, price, [2.0]).fits.iloc[0]
    assert along_price["slope"] == pytest.approx(along_price["objective"] / 2)


def test_a_parameter_path_starts_each_solve_from_the_last():
    program, bound = stablecvx.programs.DWRProgram(X, Y, lambda2=0.2), cp.Parameter()
    program.constraints["lambda3"] = program.terms["lambda3"] <= bound
    path = parameter_path(program.problem(), program.W, bound, [1.5, 1.5001])
    model = DWR(lambda2=0.2, lambda3=1.5).fit(X, Y)
    assert path.coefficients.filter(like="beta").iloc[0].tolist() == pytest.approx(
        model.coef_, abs=1e-4
    )
    assert path.fits["n_iter"].iloc[1] < path.fits["n_iter"].iloc[0] / 1.5


@pytest.mark.parametrize("factors", [[1], [0.7, 1, 2], [1, 4]])
@pytest.mark.parametrize(
    ("model", "X", "y", "bound"),
    [
        (DWR(), X * [1, 1, 1, 1, 100, 1], Y, "lambda2"),
        (DWR(lambda2=0.1, lambda3=4.0, n_restarts=3, random_state=0), X, Y, "lambda3"),
        (CRLR(), X, Y > 0, "lambda3"),
    ],
)
def test_the_path_of_a_fitted_model_passes_through_it(model, X, y, bound, factors):
    fitted = clone(model).fit(X, y, np.arange(150) % 2 + 1)
    own, before = fitted.bounds_[bound], fitted.weights_.copy()
    path = bound_path(fitted, X, y, bound, [own * factor for factor in factors])
    assert path.fits["objective"][own] == pytest.approx(fitted.objective_, rel=1e-6)
    assert path.fits["slope"][own] == pytest.approx(-fitted.duals_[bound], rel=1e-2)
    assert path.held == {k: x for k, x in fitted.bounds_.items() if k not in (bound, "standardize")}
    assert np.array_equal(fitted.weights_, before) and not fitted.warm_start


def test_the_plots_take_a_result():
    problem, W, radius, _, length = cheapest_rows(maximise=True)
    result = alternate(problem, W)
    ax = reporting.plot_duals(result, new_axes())
    elasticity = 3 * length * np.sqrt(5 / 0.1) * 1.1 / -result.objective
    assert ax.patches[0].get_width() == pytest.approx(elasticity, rel=1e-4)
    assert [text.get_text() for text in ax.texts][2] == "slack"
    assert "ESS 91%" in reporting.plot_weights(result, new_axes()).get_title()
    residuals = reporting.plot_convergence(result, new_axes()).lines[0].get_ydata()
    assert len(residuals) == len(result.history)


def test_each_tool_says_what_it_takes():
    problem, W, radius, *_ = cheapest_rows()
    result = alternate(problem, W)
    for call, message in [
        (lambda: bound_path(problem, X, Y, "lambda2", [1]), "takes a DWR.*parameter_path"),
        (lambda: parameter_path(DWR(), W, radius, [1]), "takes a cvxpy.Problem.*bound_path"),
        (lambda: parameter_path(problem, W, cp.Parameter(), [1]), "not in the problem"),
        (lambda: parameter_path(problem, W, radius, [np.nan]), "none NaN"),
        (lambda: reporting.plot_duals(problem), "fitted DWR.*result of alternate; got a Problem"),
        (lambda: reporting.plot_convergence(DWR()), "an unfitted DWR"),
        (lambda: reporting.plot_weights(problem), "a vector of weights.*got a Problem"),
        (lambda: reporting.plot_path(result), "takes a BoundPath"),
        (lambda: reporting.plot_frontier(result), "takes a table from tuning.frontier"),
        (lambda: reporting.explore(result, X, Y), "takes a fitted DWR"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_sliders_refit_a_copy_and_show_infeasible_bounds():
    pytest.importorskip("ipywidgets")
    search = DWRCV(n_splits=2, min_gain=0.0).fit(X, Y)
    assert len(reporting.explore(search, X, Y).sliders) == 4
    model = DWR(lambda2=0.1, lambda3=1.6).fit(X, Y)
    widget = reporting.explore(model, X, Y)
    picture, status = widget.children[-2:]
    first = picture.value
    assert widget.model.objective_ == pytest.approx(model.objective_)
    widget.sliders["lambda3"].value = 1.01
    assert "infeasible" in status.value and picture.value != first
    widget.sliders["lambda3"].value = 1.5
    expected = DWR(lambda2=0.1, lambda3=1.5).fit(X, Y).objective_
    assert widget.model.objective_ == pytest.approx(expected) and "infeasible" not in status.value
    assert model.lambda3 == 1.6 and "image/png" in widget._repr_mimebundle_()


def test_a_parameter_in_a_kink_or_a_cone_has_no_tangent():
    costs, W, level = np.linspace(1, 2, 20), cp.Variable(20, nonneg=True), cp.Parameter()
    for held in (cp.norm1(W - level) <= 5, cp.SOC(level, W - 1)):
        problem = cp.Problem(cp.Minimize(costs @ W), [held, cp.sum(W) == 20])
        fit = parameter_path(problem, W, level, [1.1]).fits.iloc[0]
        assert fit["converged"] and np.isnan(fit["slope"])
