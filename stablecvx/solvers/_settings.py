"""What differs between the generic solvers, so that nothing else needs to know their names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Options = dict[str, Any]


@dataclass(frozen=True)
class Profile:
    #: One accuracy, in the solver's own words.
    options: Callable[[float], Options] = lambda accuracy: {}
    #: Whether it takes no cones.
    qp_only: bool = False
    #: These leave an error of sqrt(gap) in a weight that is just reaching 0. So in the last rounds
    #: of a fit they are asked for more than ``accuracy``.
    interior_point: bool = False
    #: Whether it needs weights that average 1. ECOS fails on CRLR's, which sum to 1.
    rescale: bool = False
    #: At its iteration limit it starts afresh with each of these in turn.
    retries: tuple[Options, ...] = ()
    #: If it catches Ctrl-C itself: whether its raw result says so, which CVXPY calls a failure.
    interrupted: Callable[[Any], bool] | None = None


def _tolerances(accuracy: float, *names: str) -> Options:
    return dict.fromkeys(names, accuracy)


_PROFILES = {
    # A re-solve would keep the first call's options, and an interior point gains nothing from it.
    "CLARABEL": Profile(
        lambda e: (
            _tolerances(e / 10, "tol_gap_abs", "tol_gap_rel") | {"tol_feas": e, "warm_start": False}
        ),
        interior_point=True,
    ),
    "ECOS": Profile(
        lambda e: (
            _tolerances(e, "abstol", "reltol", "feastol")
            | {"feastol_inacc": 10 * max(e, 1e-5), "max_iters": 200}
        ),
        interior_point=True,
        rescale=True,
        interrupted=lambda result: result["info"]["exitFlag"] == -4,
    ),
    "SCS": Profile(
        lambda e: _tolerances(e, "eps_abs", "eps_rel") | {"max_iters": 50_000},
        interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    # Unless asked, a warm re-solve is not polished. The step size can cycle when it adapts often,
    # though that is usually the fastest way.
    "OSQP": Profile(
        lambda e: _tolerances(e, "eps_abs", "eps_rel") | {"max_iter": 50_000, "polishing": True},
        qp_only=True,
        retries=({"adaptive_rho_interval": 500}, {"adaptive_rho": False, "rho": 1.0}),
        interrupted=lambda result: "interrupted" in result.info.status,
    ),
    "PIQP": Profile(
        lambda e: (
            _tolerances(e, "eps_abs", "eps_rel")
            | _tolerances(10 * e, "eps_duality_gap_abs", "eps_duality_gap_rel")
            | {"warm_start": False}
        ),
        qp_only=True,
        interior_point=True,
        retries=({"preconditioner_scale_cost": True}, {"check_duality_gap": False}),
    ),
    "HIGHS": Profile(
        lambda e: (
            _tolerances(max(e, 1e-10), "primal_feasibility_tolerance", "dual_feasibility_tolerance")
            | {"warm_start": False}
        ),
        qp_only=True,
    ),
    "CVXOPT": Profile(lambda e: _tolerances(e, "abstol", "reltol", "feastol")),
    "PROXQP": Profile(lambda e: _tolerances(e, "eps_abs", "eps_rel"), qp_only=True),
    "QOCO": Profile(lambda e: _tolerances(e, "abstol", "reltol")),
    "MOSEK": Profile(lambda e: {"eps": e}),
    "GUROBI": Profile(lambda e: _tolerances(e, "BarQCPConvTol", "BarConvTol")),
    **dict.fromkeys(["DAQP", "QPALM", "MPAX"], Profile(qp_only=True)),
}


def profile_of(name: str) -> Profile:
    """A solver that is not listed keeps its defaults."""
    return _PROFILES.get(name, Profile())
