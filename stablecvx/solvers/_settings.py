"""One accuracy setting, in each generic solver's own words."""

from __future__ import annotations

from typing import Any

#: These leave an error of sqrt(gap) in a weight that is just reaching 0. So in the last rounds of a
#: fit they are asked for more than ``accuracy``.
INTERIOR_POINT = ("CLARABEL", "ECOS", "PIQP")

#: At its iteration limit a solver starts afresh with each of these in turn. OSQP's step size can
#: cycle when it adapts often, though that is usually the fastest way.
RETRIES: dict[str, list[dict[str, Any]]] = {
    "OSQP": [{"adaptive_rho_interval": 500}, {"adaptive_rho": False, "rho": 1.0}],
}


def translate(solver: str, accuracy: float) -> dict[str, Any]:
    """Options for ``Problem.solve``. A solver that is not listed keeps its defaults."""
    loose = max(accuracy, 1e-5)
    settings: dict[str, dict[str, Any]] = {
        # A re-solve would keep the first call's options, and an interior point gains nothing.
        "CLARABEL": {
            "tol_gap_abs": accuracy / 10,
            "tol_gap_rel": accuracy / 10,
            "tol_feas": accuracy,
            "warm_start": False,
        },
        "ECOS": {
            "abstol": accuracy,
            "reltol": accuracy,
            "feastol": accuracy,
            "feastol_inacc": 10 * loose,
            "max_iters": 200,
        },
        "SCS": {"eps_abs": accuracy, "eps_rel": accuracy, "max_iters": 50_000},
        # Unless asked, a warm re-solve is not polished.
        "OSQP": {"eps_abs": accuracy, "eps_rel": accuracy, "max_iter": 50_000, "polishing": True},
        "PIQP": {
            "eps_abs": accuracy,
            "eps_rel": accuracy,
            "eps_duality_gap_abs": 10 * accuracy,
            "eps_duality_gap_rel": 10 * accuracy,
            "warm_start": False,
        },
        "HIGHS": {
            "primal_feasibility_tolerance": max(accuracy, 1e-10),
            "dual_feasibility_tolerance": max(accuracy, 1e-10),
            "warm_start": False,
        },
        "CVXOPT": {"abstol": accuracy, "reltol": accuracy, "feastol": accuracy},
        "PROXQP": {"eps_abs": accuracy, "eps_rel": accuracy},
        "QOCO": {"abstol": accuracy, "reltol": accuracy},
        "MOSEK": {"eps": accuracy},
        "GUROBI": {"BarQCPConvTol": accuracy, "BarConvTol": accuracy},
    }
    return settings.get(solver, {})
