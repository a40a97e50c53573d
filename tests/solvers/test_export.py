"""Each format is read back by a reader that is not ours, and then solved."""

import math
import re
from pathlib import Path

import cvxpy as cp
import highspy
import numpy as np
import pytest
from oracles import ESTIMATOR, PROGRAM, all_active, both, uncentred
from own_solvers import interior
from scipy import sparse

from stablecvx.programs import DWRProgram
from stablecvx.solvers import ConeProgram, export_qps, export_step, solve_step
from stablecvx.studies import solver_problems

each_step = pytest.mark.parametrize("which", ["beta", "weight"])


def frozen(kind, which):
    X, y, bounds = all_active(kind)
    start = ESTIMATOR[kind](**bounds, scheme="two_stage").fit(X, y)
    program = PROGRAM[kind](X, y, **bounds)
    if which == "beta":
        return program.beta_step(start.weights_)
    return program.weight_step(start.coef_.ravel(), start.weights_)


def shifted(step):
    return cp.Problem(cp.Minimize(step.objective.expr + 7.5), step.constraints)


def from_npz(path):
    file = np.load(path, allow_pickle=False)
    P, A = (
        sparse.csc_array(
            tuple(file[f"{x}_{part}"] for part in ("data", "indices", "indptr")), file[f"{x}_shape"]
        )
        for x in "PA"
    )
    cones = int(file["zero"]), int(file["nonneg"]), tuple(file["soc"]), int(file["exp"])
    x = np.array(interior(ConeProgram(P, file["q"], 0, A, file["b"], *cones), 1e-9, None).x)
    return x @ P @ x / 2 + file["q"] @ x + file["constant"], x, file


def test_a_released_npz_file_has_the_layout_and_the_optimum_of_a_new_one(tmp_path):
    step = solver_problems()[0].step("weight_step")
    export_step(step, tmp_path / "step.npz")
    released, _, old = from_npz(Path(__file__).parents[1] / "fixtures" / "step-v1.npz")
    value, _, new = from_npz(tmp_path / "step.npz")
    assert set(old) == set(new) and old["format_version"] == new["format_version"] == 1
    assert value == pytest.approx(released, rel=1e-4)


def from_mps(path):
    reader = highspy.Highs()
    reader.silent()
    assert reader.readModel(str(path)) != highspy.HighsStatus.kError
    reader.run()
    assert reader.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return reader.getObjectiveValue()


def from_mps_by_scip(path):
    reader = pytest.importorskip("pyscipopt").Model()
    reader.hideOutput()
    reader.readProblem(str(path))
    reader.optimize()
    assert reader.getStatus() == "optimal"
    return reader.getObjVal()


def from_cbf(path):
    """MOSEK parses the file, which needs no licence, and CVXPY solves what it has read."""
    mosek = pytest.importorskip("mosek")
    with mosek.Task() as task:
        task.readdata(str(path))
        x, constraints = cp.Variable(task.getnumvar()), []
        if rows := task.getnumcon():
            i, j, values = task.getatrip()
            A = sparse.csr_array((values, (i, j)), (rows, x.size))
            _, lower, upper = map(np.array, task.getconboundslice(0, rows))
            constraints += [
                A[at] @ x >= lower[at] for at in [np.flatnonzero(lower > -1e20)] if at.size
            ]
            constraints += [
                A[at] @ x <= upper[at] for at in [np.flatnonzero(upper < 1e20)] if at.size
            ]
        if task.getnumacc():
            i, j, values = task.getaccftrip()
            F = sparse.csr_array((values, (i, j)), (task.getaccntot(), x.size))
            g, at = np.array(task.getaccgvector()), 0
            for domain in task.getaccs()[0]:
                part = slice(at, at := at + task.getdomainn(domain))
                v, kind = F[part] @ x + g[part], task.getdomaintype(domain)
                constraints.append(
                    {
                        mosek.domaintype.rzero: lambda v: v == 0,
                        mosek.domaintype.rplus: lambda v: v >= 0,
                        mosek.domaintype.quadratic_cone: lambda v: cp.norm(v[1:]) <= v[0],
                        mosek.domaintype.primal_exp_cone: lambda v: cp.ExpCone(v[2], v[1], v[0]),
                    }[kind](v)
                )
        objective = cp.Minimize(np.array(task.getc()) @ x + task.getcfix())
    return cp.Problem(objective, constraints).solve(solver="CLARABEL")


@both
@each_step
def test_cbf(kind, which, tmp_path):
    step = frozen(kind, which)
    export_step(shifted(step), tmp_path / "step.cbf")
    expected = solve_step(step).value
    assert from_cbf(tmp_path / "step.cbf") - 7.5 == pytest.approx(expected, rel=1e-5)


@both
@each_step
def test_npz_says_where_the_variables_are(kind, which, tmp_path):
    step = frozen(kind, which)
    export_step(shifted(step), tmp_path / "step.npz")
    value, x, file = from_npz(tmp_path / "step.npz")
    assert value - 7.5 == pytest.approx(solve_step(step).value, rel=1e-6)
    name = {"beta": "beta", "weight": "W"}[which]
    expected = step.var_dict[name].value
    assert x[file[f"columns_{name}"]] == pytest.approx(expected, abs=1e-3 * abs(expected).max())


@pytest.mark.parametrize("read", [from_mps, from_mps_by_scip])
def test_mps_holds_a_qp_and_an_lp(read, tmp_path):
    X, y = uncentred("dwr")
    program = DWRProgram(X, y, lambda2=0.0, lambda3=math.inf)
    qp = frozen("dwr", "beta")
    lp = DWRProgram(X, y, constraints=lambda W, beta: [W <= 2]).weight_step(np.ones(3), np.ones(60))
    for step in qp, lp, program.weight_step(np.ones(3), np.ones(60)):
        export_step(shifted(step), tmp_path / "step.mps")
        expected = step.solve(solver="CLARABEL") + 7.5
        assert read(tmp_path / "step.mps") == pytest.approx(expected, rel=1e-6)


@both
@each_step
def test_the_last_qp_that_osqp_gets_has_the_steps_optimum(kind, which, tmp_path):
    files = export_qps(frozen(kind, which), tmp_path / "step.mps")
    assert len(files) == solve_step(frozen(kind, which), "OSQP").qps > 1
    factor = float(re.search(r"divided by (\S+)", files[-1].read_text())[1])
    expected = solve_step(frozen(kind, which)).value
    assert from_mps(files[-1]) / factor == pytest.approx(expected, rel=1e-6)


def test_what_cannot_be_written_is_refused(tmp_path):
    X, y, bounds = all_active("dwr")
    step = frozen("dwr", "weight")
    for problem, name, message in [
        (step, "step.mps", "not a QP"),
        (step, "step.txt", "Cannot tell the format"),
        (DWRProgram(X, y, **bounds).problem(), "step.cbf", "convex minimisation"),
    ]:
        with pytest.raises(ValueError, match=message):
            export_step(problem, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_command(command):

    instance = next(x for x in solver_problems(seeds=2) if "crlr-wide" in x.problem and x.seed)
    assert command("export", "--problem", instance.problem, "--seed", 1, "--out", "a.npz")[0] == 0
    assert from_npz("a.npz")[0] == pytest.approx(solve_step(instance.step()).value, rel=1e-6)
    status, output, _ = command("export", "--size", "60x6", "--qps", "--out", "b.mps")
    assert status == 0 and output.split()[:2] == ["b-1.mps", "b-2.mps"] and from_mps("b-1.mps")
    assert "Name one problem" in command("export", "--problem", "stable48", "--out", "c.cbf")[2]
