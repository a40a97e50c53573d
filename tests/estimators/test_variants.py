import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
from oracles import ESTIMATOR, PROGRAM, all_active, both, needs, uncentred
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from variants import PLAIN, Capped, Correlations, Entropy, Hinge, Huber, Poisson, Quantile, Replaced

from stablecvx import (
    CRLR,
    DWR,
    DWRCV,
    Decorrelator,
    InfeasibleBoundsError,
    PenalizedDWR,
    load,
    report,
    save,
)
from stablecvx.programs import CRLRProgram, DWRProgram


def data(program=None):
    X, y = uncentred("dwr")
    return X, np.random.default_rng(0).poisson(np.exp(1 + y / 3)) if program is Poisson else y


@pytest.mark.parametrize("program", PLAIN, ids=lambda program: program.__name__)
@pytest.mark.parametrize("solver", ["auto", pytest.param("CLARABEL", marks=pytest.mark.slow)])
def test_a_variant_changes_the_answer_to_one_that_slsqp_cannot_improve(program, solver):
    (X, y), plain = data(program), PLAIN[program]
    model = DWR(program=program, solver=solver, **plain.arguments).fit(X, y)
    point = model.weights_, model.coef_, model.intercept_
    bounds = model.bounds_["lambda2"], model.bounds_["lambda3"]
    assert model.certificate_.converged
    assert np.abs(model.coef_ - DWR().fit(X, y).coef_).max() > 0.01
    assert plain.objective(X, y, *point) == pytest.approx(model.objective_, rel=1e-9)
    assert plain.slacks(X, bounds, *point[:2]).min() > -1e-6
    assert bounds[0] == pytest.approx(0.2 * plain.balance(X, np.ones(len(X)))) or program is Capped
    if program is not Quantile:  # with a kink, moving both blocks at once may still gain
        gain = model.objective_ - plain.slsqp(X, y, bounds, *point)
        assert gain <= 1e-6 * abs(model.objective_)


def test_poisson_and_quantile_coefficients_are_scikit_learns_for_the_weights():
    X, y = data(Poisson)
    model = DWR(program=Poisson).fit(X, y)
    other = PoissonRegressor(alpha=0, tol=1e-12, solver="newton-cholesky").fit(X, y, model.weights_)
    assert model.objective_ < 0 and model.n_iter_ > 2 and model.certificate_.gap is None
    assert model.coef_ == pytest.approx(other.coef_, abs=1e-5)
    X, y = data()
    model = DWR(program=Quantile).fit(X, y)
    other = QuantileRegressor(quantile=0.8, alpha=0).fit(X, y, model.weights_)
    assert model.coef_ == pytest.approx(other.coef_, abs=1e-5)
    assert model.certificate_.gap < 1e-8
    assert "Certified stationary point" in str(model.summary())


def test_a_hinge_loss_for_crlr():
    X, y = uncentred("crlr")
    model = CRLR(lambda3=math.inf, lambda4=2.0, program=Hinge).fit(X, y)
    sign, n = (1 - 2 * y)[:, None], len(y)
    rows = np.vstack([np.c_[sign * X, -sign * X, sign, -np.eye(n)], np.r_[[1] * 6, [0] * (n + 1)]])
    limits = [(0, None)] * 6 + [(None, None)] + [(0, None)] * n
    least = linprog(np.r_[[0] * 7, model.weights_], rows, [-1] * n + [2], bounds=limits).fun
    assert model.certificate_.converged
    assert model.objective_ == pytest.approx(least, rel=1e-7)
    assert CRLR(program=Hinge).fit(X, y).certificate_.converged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "solver"),
    [(Huber, "OSQP"), (Poisson, "OSQP"), (Capped, "OSQP"), (Huber, "SCS"), (Correlations, "OSQP")]
    + [(program, "IPOPT") for program in (Poisson, Entropy, Correlations, Capped, Replaced)],
)
def test_other_solvers_work_from_the_variant_too(program, solver):
    needs(solver)
    X, y = data(program)
    first = DWR(program=program, **PLAIN[program].arguments).fit(X, y)
    other = DWR(**first.bounds_, program=program, solver=solver).fit(X, y)
    assert other.certificate_.converged
    assert other.objective_ == pytest.approx(first.objective_, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_newtons_method_reaches_the_minimum_of_a_huber_loss_that_is_mostly_flat(seed):
    X, y = uncentred("dwr", 30, seed=seed)
    program, W = Huber(X, 10.0 ** (seed % 3) * y), np.linspace(0, 2, 30)
    step = program.beta_step(W)
    assert step.solve(method="DUAL") == pytest.approx(step.solve(solver="CLARABEL"), rel=1e-7)


def test_each_step_picks_its_solver():
    kinds = Huber, Capped, Quantile, Replaced
    picked = [DWR(program=kind).fit(*data()).solver_ for kind in kinds]
    assert picked == ["DUAL", "DUAL", "DUAL+CLARABEL", "DUAL+CLARABEL"]
    for program in kinds[2:]:
        with pytest.raises(ValueError, match="DUAL cannot take this"):
            DWR(program=program, solver="DUAL").fit(*data())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DWR(program=Entropy), "lambda3='auto' has no meaning for Entropy"),
        (DWR(program=CRLRProgram), "subclass of DWRProgram"),
        (DWR(program="huber"), "subclass of DWRProgram"),
        (DWR(imbalance_fraction=0), "imbalance_fraction must be"),
        (DWR(dispersion_ratio=1), "dispersion_ratio must be"),
    ],
)
def test_unusable_variants_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data())


def test_a_replaced_constraint_needs_a_number_and_a_removed_one_stays_away():
    class Edited(DWRProgram):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.constraints["lambda3"] = cp.norm1(self.W - 1) <= 12
            del self.constraints["lambda2"]

    with pytest.raises(ValueError, match="Give lambda3 a number"):
        DWR(program=Edited).fit(*data())
    model = DWR(lambda3=math.inf, program=Edited).fit(*data())
    assert model.certificate_.converged and model.bounds_["lambda2"] == math.inf
    assert np.abs(model.weights_ - 1).sum() == pytest.approx(12)
    assert model.certificate_["lambda3"].bound == 12


@pytest.mark.slow
def test_variants_work_in_pipelines_searches_clones_and_pickles(tmp_path):
    X, y = data()
    pipeline = make_pipeline(StandardScaler(), DWR(program=Huber))
    grid = {"dwr__program": [Huber, Quantile], "dwr__imbalance_fraction": [0.5]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert clone(best).fit(X, y)[-1].coef_ == pytest.approx(best[-1].coef_)
    assert best[-1].bounds_["lambda2"] == pytest.approx(0.5 * best[-1].uniform_imbalance_)
    small = {"imbalance_fractions": [0.5], "schemes": ["two_stage"], "n_splits": 2}
    tuned = DWRCV(program=Huber, **small).fit(X, y)
    losses = PLAIN[Huber].loss(y, tuned.predict(X))
    assert tuned.objective_ == pytest.approx(tuned.weights_ @ losses)
    report(DWR(program=Capped).fit(X, y), X, y, tmp_path / "report.html")
    assert "added constraint" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(UserWarning, match="program class is not saved"):
        save(tuned, tmp_path / "model.json")
    assert np.array_equal(load(tmp_path / "model.json").predict(X), tuned.predict(X))


def test_penalised_forms_and_weighters_take_variants():
    X, y = data()
    model = DWR(program=Huber, tol=1e-7).fit(X, y)
    penalized = PenalizedDWR.from_constrained(model).set_params(tol=1e-5).fit(X, y)
    assert penalized.coef_ == pytest.approx(model.coef_, abs=1e-4)
    least = Decorrelator(lambda3=1.0, program=Entropy).fit(X).weights_
    entropy = PLAIN[Entropy].dispersion
    assert entropy(least) < entropy(Decorrelator().fit(X).weights_) * (1 - 1e-3)


@pytest.mark.slow
def test_the_users_constraints_are_in_the_certificate_the_history_and_the_duals():
    X, y = data()
    bounds = DWR().fit(X, y).bounds_

    def fit(cap=1.35, floor=0.0, first=33.0):
        def constraints(W, beta):
            return {"cap": W <= cap, "sign": beta[1] >= floor, "half": cp.sum(W[:30]) == first}

        return DWR(**bounds, constraints=constraints, tol=1e-6).fit(X, y)

    model, step = fit(), 1e-3
    slopes = {
        "cap": fit(cap=1.35 - step).objective_ - fit(cap=1.35 + step).objective_,
        "sign": fit(floor=step).objective_ - fit(floor=-step).objective_,
        "half": fit(first=33 - step).objective_ - fit(first=33 + step).objective_,
    }
    for name, change in slopes.items():
        assert np.sum(model.duals_[name]) == pytest.approx(change / (2 * step), rel=0.01)
        assert model.certificate_[name].slack == pytest.approx(0, abs=1e-6)
    assert model.duals_["cap"].shape == (60,) and model.certificate_.gap is None
    assert model.history_["cap"].iloc[-1] == pytest.approx(1.35)
    listed = DWR(constraints=lambda W, beta: [W <= 9, (beta <= 9).set_label("box")]).fit(X, y)
    assert list(listed.duals_)[-2:] == ["constraint0", "box"]
    assert not np.any(listed.duals_["constraint0"])


@pytest.mark.parametrize("solver", ["auto", "OSQP"])
@pytest.mark.parametrize(
    ("constraints", "blamed"),
    [
        (lambda W, beta: [W <= 0.5, W[0] >= 0.1], r"lambda4 .* and constraint0 \(`W <= 0.5`\)\."),
        (lambda W, beta: [W[0] >= 2, W[0] + W[1] <= 1], "meet constraint0 .* and constraint1"),
        (lambda W, beta: [beta[0] >= 1, beta <= 0], "coefficients meet constraint0 .* constraint1"),
        (lambda W, beta: [W[0] >= 20], "lambda3 .* constraint0"),
    ],
)
def test_contradictory_constraints_are_blamed(solver, constraints, blamed):
    with pytest.raises(InfeasibleBoundsError, match=blamed):
        DWR(lambda3=2.0, solver=solver, constraints=constraints).fit(*data())


@both
def test_a_conic_fit_solves_the_stated_steps_and_compiles_each_once(kind, monkeypatch):
    X, y, bounds = all_active(kind)
    solved, solve = [], cp.Problem.solve

    def watch(problem, **options):
        solved.append(problem)
        return solve(problem, **options)

    monkeypatch.setattr(cp.Problem, "solve", watch)
    model = ESTIMATOR[kind](**bounds, solver="CLARABEL").fit(X, y)
    joint = solved[[problem.kind for problem in solved].index("beta step") :]
    beta_step, weight_step = dict.fromkeys(joint)
    assert beta_step.is_dpp() and weight_step.is_dpp() and len(joint) >= 2 * model.n_iter_ - 1
    program = PROGRAM[kind](X, y, **bounds)
    for used, stated in [
        (beta_step, program.beta_step(model.weights_)),
        (weight_step, program.weight_step(model.coef_.ravel(), model.weights_)),
    ]:
        assert str(used).partition("where")[0] == str(stated).partition("where")[0]
    cones = beta_step.get_problem_data("CLARABEL")[0]["dims"].exp
    assert cones == (2 * len(y) if kind == "crlr" else 0)


@both
@pytest.mark.parametrize("name", ["row_losses", "build_terms", "objective", "constraints"])
def test_a_conic_fit_cannot_run_without_the_programs_expressions(kind, name, monkeypatch):
    def refuse(*arguments):
        raise LookupError(name)

    is_method = name not in ("objective", "constraints")
    monkeypatch.setattr(PROGRAM[kind], name, refuse if is_method else property(refuse))
    with pytest.raises(LookupError, match=name):
        ESTIMATOR[kind](solver="CLARABEL").fit(*uncentred(kind))
