"""What differs between the generic solvers, so that nothing else needs to know their names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import nan
from typing import Any

from ..boundary import SOC, SOLVER_MAP_CONIC, SOLVER_MAP_QP, ExpCone
from ._matrices import MatrixInterface

Options = dict[str, Any]


@dataclass(frozen=True)
class Profile:
    #: One accuracy, in the solver's own words.
    options: Callable[[float], Options] = lambda accuracy: {}
    #: The primal and the dual residual that its raw result reports.
    residuals: Callable[[Any], tuple[float, float]] = lambda result: (nan, nan)
    #: These leave an error of sqrt(gap) in a weight that is just reaching 0. So in the last rounds
    #: of a fit they are asked for more than ``accuracy``.
    interior_point: bool = False
    #: These leave an error in the weights that is about their tolerance, and not its square root.
    first_order: bool = False
    #: Whether it needs weights that average 1. CRLR's sum to 1, which defeats ECOS and slows SCS.
    needs_unit_weights: bool = True
    #: Whether a warm start needs the matrices' zeros to stay where they were. They may not, when
    #: a step is compiled anew.
    same_pattern: bool = False
    #: At its iteration limit, or on a numerical error, it starts afresh with each of these in turn.
    retries: tuple[Options, ...] = ()
    #: If it catches Ctrl-C itself: whether its raw result says so, which CVXPY calls a failure.
    interrupted: Callable[[Any], bool] | None = None
    #: Whether it takes no cones at all, and whether it takes exponential ones.
    qp_only: bool = False
    exponential: bool = False
    #: The object that CVXPY is given, if the solver is not one of its own.
    interface: Any = None


def _tolerances(accuracy: float, *names: str) -> Options:
    return dict.fromkeys(names, accuracy)


def _cvxopt_options(accuracy: float) -> Options:
    """Asked for more than rounding allows, it fails and keeps nothing of what it had reached.

    Its constraints reach that limit well before its gap does.
    """
    gap = _tolerances(max(accuracy, 1e-9), "abstol", "reltol")
    return gap | {"feastol": max(accuracy, 1e-7), "refinement": 3}


_PROFILES = {
    # A re-solve would keep the first call's options, and an interior point gains nothing from it.
    "CLARABEL": Profile(
        lambda e: (
            _tolerances(e / 10, "tol_gap_abs", "tol_gap_rel") | {"tol_feas": e, "warm_start": False}
        ),
        lambda result: (result.r_prim, result.r_dual),
        needs_unit_weights=False,
        interior_point=True,
        retries=({"max_step_fraction": 0.9},),
    ),
    "ECOS": Profile(
        lambda e: (
            _tolerances(e, "abstol", "reltol", "feastol")
            | {"feastol_inacc": 10 * max(e, 1e-5), "max_iters": 200}
        ),
        lambda result: (result["info"]["pres"], result["info"]["dres"]),
        interior_point=True,
        interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
    "SCS": Profile(
        lambda e: _tolerances(e, "eps_abs", "eps_rel") | {"max_iters": 50_000},
        lambda result: (result["info"]["res_pri"], result["info"]["res_dual"]),
        first_order=True,
        interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    # Unless asked, a warm re-solve is not polished. The step size can cycle when it adapts often,
    # though that is usually the fastest way.
    "OSQP": Profile(
        lambda e: _tolerances(e, "eps_abs", "eps_rel") | {"max_iter": 50_000, "polishing": True},
        lambda result: (result.info.prim_res, result.info.dual_res),
        first_order=True,
        same_pattern=True,
        retries=({"adaptive_rho_interval": 500}, {"adaptive_rho": False, "rho": 1.0}),
        interrupted=lambda result: "interrupted" in result.info.status,
    ),
    "PIQP": Profile(
        lambda e: (
            _tolerances(e, "eps_abs", "eps_rel")
            | _tolerances(10 * e, "eps_duality_gap_abs", "eps_duality_gap_rel")
            | {"warm_start": False}
        ),
        lambda result: (result.info.primal_res, result.info.dual_res),
        interior_point=True,
        retries=({"preconditioner_scale_cost": True}, {"check_duality_gap": False}),
    ),
    "HIGHS": Profile(
        lambda e: (
            _tolerances(max(e, 1e-10), "primal_feasibility_tolerance", "dual_feasibility_tolerance")
            | {"warm_start": False}
        ),
        lambda result: (
            result["info"].max_primal_infeasibility,
            result["info"].max_dual_infeasibility,
        ),
    ),
    "CVXOPT": Profile(
        _cvxopt_options,
        lambda result: tuple(
            result["solver_specific_stats"][f"{side} infeasibility"] for side in ("primal", "dual")
        ),
        retries=tuple(map(_cvxopt_options, (1e-8, 1e-7, 1e-6, 1e-5))),
    ),
    "PROXQP": Profile(
        lambda e: _tolerances(e, "eps_abs", "eps_rel") | {"warm_start": False},
        lambda result: (result.info.pri_res, result.info.dua_res),
    ),
    # It approaches a cone by cutting planes, which take very long to get any closer than this.
    "SCIP": Profile(
        lambda e: {"scip_params": _tolerances(max(e, 1e-7), "numerics/feastol", "limits/gap")}
    ),
    "QOCO": Profile(lambda e: _tolerances(e, "abstol", "reltol")),
    "MOSEK": Profile(lambda e: {"eps": e}),
    "GUROBI": Profile(lambda e: _tolerances(e, "BarQCPConvTol", "BarConvTol")),
}
_FUNCTION = Profile(lambda e: {"accuracy": e}, lambda result: result["residuals"])


def profile_of(solver: Any) -> Profile:
    """For a name or for one of CVXPY's solver objects. One that is not listed keeps its defaults.

    A subclass of a listed solver's interface is treated like that solver.
    """
    if isinstance(solver, str):
        interface = SOLVER_MAP_CONIC.get(solver) or SOLVER_MAP_QP.get(solver)
        profile = _PROFILES.get(solver, Profile())
    else:
        bundled = [*SOLVER_MAP_CONIC.items(), *SOLVER_MAP_QP.items()]
        parent = next((name for name, each in bundled if isinstance(solver, type(each))), "")
        own = _FUNCTION if isinstance(solver, MatrixInterface) else Profile()
        interface, profile = solver, replace(_PROFILES.get(parent, own), interface=solver)
    cones = getattr(interface, "SUPPORTED_CONSTRAINTS", [SOC])
    return replace(profile, qp_only=SOC not in cones, exponential=ExpCone in cones)
