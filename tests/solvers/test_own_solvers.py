import json
import os
import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import own_solvers
import pytest
from oracles import ESTIMATOR, all_active, assert_solved, both, needs, uncentred
from own_solvers import PlainSCS, interior, slsqp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_validate

from stablecvx import DWR, Decorrelator, SolverFailure, alternate, load, save
from stablecvx._engine.solvers import _routes
from stablecvx.programs import DWRProgram
from stablecvx.solvers import Answer, Method, available_solvers, register_solver


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(_routes, "_REGISTERED", {})


def agrees(kind, **options):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, **options).fit(X, y)
    assert_solved(model, X, y)
    assert model.objective_ == pytest.approx(ESTIMATOR[kind](**bounds).fit(X, y).objective_, 1e-6)
    return model


@pytest.mark.slow
@both
@pytest.mark.parametrize("takes", ["qp", "socp", "conic"])
def test_a_function_gets_only_the_cones_that_it_takes(kind, takes):
    seen = []

    def watched(problem, accuracy, start):
        seen.append((bool(problem.soc), bool(problem.exp)))
        return interior(problem, accuracy, start)

    register_solver("mine", watched, takes)
    model = agrees(kind, solver="Mine")
    assert model.solver_ == "MINE" and "MINE" in available_solvers()
    assert tuple(np.any(seen, axis=0)) == (takes != "qp", takes == "conic" and kind == "crlr")
    history = model.history_
    solves = history["steps"] * history["qps_per_step"].fillna(1)
    assert solves.sum() == pytest.approx(len(seen))
    assert history[["primal_residual", "dual_residual"]].iloc[-1].between(0, 1e-4).all()


def test_multipliers_are_worked_out_for_a_solver_that_gives_none():
    model = agrees("dwr", solver=Method("x", interior, "socp"), solver_options={"duals": False})
    assert model.duals_ == pytest.approx(agrees("dwr").duals_, rel=1e-3)
    assert model.history_["dual_residual"].isna().all()


@pytest.mark.parametrize("warm", [True, False])
def test_a_function_starts_from_its_last_answer_unless_that_is_turned_off(warm):
    starts = []

    def counting(problem, accuracy, start):
        starts.append(start and start.state)
        return replace(interior(problem, accuracy, start), state=len(starts))

    agrees("dwr", solver=Method("x", counting, "socp"), solver_options={"warm_start": warm})
    assert starts[-1] == (len(starts) - 2 if warm else None)  # the two steps take turns


@pytest.mark.slow
def test_the_admm_of_the_docs_certifies_a_fit():
    exec(own_solvers.ADMM, {})
    assert agrees("dwr", solver="ADMM").history_["iterations"].min() >= 100


def test_a_cvxpy_solver_object_works_wherever_a_name_does(tmp_path):
    model = agrees("crlr", solver=PlainSCS(), solver_options={"plain_scs": {"alpha": 1.4}})
    settings = json.loads(model.history_["settings"].iloc[-1])
    assert model.solver_ == "PLAIN_SCS" and settings["alpha"] == 1.4 and settings["eps_abs"] < 1e-6
    assert agrees("dwr", beta_solver=PlainSCS()).solver_ == "DUAL+PLAIN_SCS"
    X, y, bounds = all_active("dwr")
    assert Decorrelator(solver=PlainSCS()).fit(X).certificate_.converged
    program = DWRProgram(X, y, **bounds)
    assert alternate(program.problem(), program.W, PlainSCS()).solver == "PLAIN_SCS"
    with pytest.warns(UserWarning, match="solver is not saved"):
        save(model, tmp_path / "model.json")
    assert load(tmp_path / "model.json").solver == "auto"


@pytest.mark.slow
def test_a_registered_name_reaches_worker_processes():
    register_solver("mine", lambda *arguments: interior(*arguments))
    found = cross_validate(
        DWR(solver="mine"), *uncentred("dwr"), cv=2, n_jobs=2, return_estimator=True
    )
    assert [model.solver_ for model in found["estimator"]] == ["MINE", "MINE"]


def test_a_method_for_the_whole_program():
    X, y = uncentred("dwr", 20, 2)
    expected = DWR().fit(X, y)
    register_solver("slsqp", slsqp, "program")
    model = DWR(**expected.bounds_, solver="slsqp", tol=1e-4).fit(X, y)
    assert_solved(model, X, y)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-6)
    assert model.history_["iterations"].sum() > 3
    with pytest.raises(ValueError, match="cannot be the solver of one step"):
        DWR(beta_solver="slsqp").fit(X, y)


def cheating(whole, accuracy):
    whole.weights.value = 0.5 * whole.weights.value * (np.arange(whole.weights.size) % 2)
    yield


@pytest.mark.parametrize("function", [lambda whole, accuracy: None, cheating])
def test_a_whole_method_is_judged_by_the_certificate(function):
    X, y, bounds = all_active("dwr")
    with pytest.warns(ConvergenceWarning):
        model = DWR(**bounds, solver=Method("idle", function, "program")).fit(X, y)
    assert not model.certificate_.converged and model.certificate_.max_violation < 1e-6


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda problem, *_: problem.q, ValueError, "returned a ndarray, not an Answer"),
        (lambda *_: Answer(np.zeros(2)), ValueError, r"x with \d+ entries.*shape \(2,\)"),
        (lambda problem, *_: Answer(problem.q), ValueError, "must return y"),
        (lambda *_: Answer(None, status="done"), ValueError, "status 'done'"),
        (lambda *_: 1 / 0, ZeroDivisionError, "division"),
        (lambda *_: Answer(None, status=cp.SOLVER_ERROR), SolverFailure, "BAD failed"),
    ],
)
def test_a_faulty_function_is_told_what_is_wrong(function, error, message):
    X, y, bounds = all_active("dwr")
    with pytest.raises(error, match=message):
        DWR(**bounds, solver=register_solver("bad", function, "qp")).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("osqp", interior), "OSQP is taken"),
        (("a b", interior), "letters"),
        (("x", 3), "function"),
        (("x", interior, "sdp"), "takes must be"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises(ValueError, match=message):
        register_solver(*arguments)


@pytest.mark.slow
@both
@pytest.mark.parametrize("solver", ["CVXOPT", "PROXQP"])
def test_other_open_solvers_certify_with_their_defaults(kind, solver):
    needs(solver)
    assert agrees(kind, solver=solver).history_["primal_residual"].notna().all()


@pytest.mark.slow
def test_scip_certifies_though_it_returns_no_duals():
    needs("SCIP")
    X, y = uncentred("dwr")
    model = DWR(solver="SCIP", tol=1e-4).fit(X, y)
    assert_solved(model, X, y)
    assert model.duals_ == pytest.approx(DWR().fit(X, y).duals_, rel=1e-2)


def test_an_unlicensed_solver_is_one_line(command, tmp_path):
    needs("MOSEK")
    np.savetxt("t.csv", np.column_stack(uncentred("dwr")), delimiter=",")
    line = [sys.executable, "-m", "stablecvx", "fit", "t.csv", "--target", "column_4"]
    environment = {**os.environ, "MOSEKLM_LICENSE_FILE": str(tmp_path / "absent.lic")}
    done = subprocess.run([*line, "--solver", "MOSEK"], env=environment, capture_output=True)
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1
    assert b"MOSEK cannot run" in done.stderr and b"icense" in done.stderr


LOUD = """
import ctypes, os
from own_solvers import interior

def loud(problem, accuracy, start):
    print("a banner from Python")
    os.write(1, b"a banner on the descriptor")
    if os.name == "posix":
        ctypes.CDLL(None).puts(b"a banner that C keeps in its buffer")
    return interior(problem, accuracy, start)
"""


@pytest.mark.slow
def test_the_command_imports_a_solver_and_its_banners_leave_the_json_whole(tmp_path):
    (tmp_path / "noisy.py").write_text(LOUD)
    np.savetxt(tmp_path / "t.csv", np.column_stack(uncentred("dwr")), delimiter=",")
    line = [sys.executable, "-m", "stablecvx", "fit", "t.csv", "--target", "column_4", "--json"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    line += ["--solver", "noisy:loud"]
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True)
    assert json.loads(done.stdout)["solver"] == "LOUD" and b"descriptor" in done.stderr
