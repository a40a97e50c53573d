"""Give each step of a fit its solver and that solver's options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._common import check_memory, option
from ...errors import UnsupportedError
from ..dual import DualSolver
from ..form import Form
from ..steps import StepSolver, WholeSolver, Work, states_factors
from ._conic import CheckingSolver, ConicSolver
from ._profiles import profile_of
from ._routes import FAST, GENERAL, Route, is_auto, is_known, name_of, route, takes_steps

DEFAULT_ACCURACY = 1e-9

_BYTES_PER_ENTRY = 400  # of the matrix of moments, through CVXPY's copies and a factorisation
_BYTES_TO_FACTOR = 50  # the same, where the solver gets only an n x n factor of it
#: The accuracy of the solves that a certificate or a refusal rests on, whatever the user asked.
_TIGHT = 1e-10

Options = Mapping[str, Any]


def _residuals(form: Form) -> int:
    return sum(term.residuals for _, term in form.balances)


def _are_clarabels(bare: Options) -> bool:
    """Under ``"auto"``, an option that DUAL does not know can only be meant for Clarabel."""
    return not set(bare) <= DualSolver.OPTIONS


def choose(
    solver: object, form: Form, weights: bool, bare: Options, edited: bool = False
) -> tuple[Route, str | None]:
    """Resolve ``"auto"`` for one step, and refuse a solver that cannot take it.

    ``bare`` has the options that are not keyed by a solver. The second result is DUAL's
    objection, if that is why the step goes to another solver.
    """
    automatic = is_auto(solver)
    chosen = route(FAST if automatic else solver)
    if not issubclass(chosen.kind, StepSolver):
        raise ValueError(
            f"{chosen.name} solves the whole program; it cannot be the solver of one step."
        )
    if automatic and _are_clarabels(bare):
        chosen = route(GENERAL)
    objection = chosen.kind.objection(form, weights)
    if edited and chosen.name == FAST:
        objection = "its parameters have been changed"
    if objection and not automatic:
        step, argument = ("weight", "solver") if weights else ("beta", "beta_solver")
        raise UnsupportedError(
            f"{chosen.name} cannot take this {step} step: {objection}. Use "
            f"{option('solver', 'auto')} or {option(argument, GENERAL)}."
        )
    chosen = route(GENERAL) if objection else chosen
    if weights:
        _check_memory(chosen, form, objection)
    return chosen, objection


def _check_memory(solver: Route, form: Form, objection: str | None = None) -> None:
    n, pairs = form.n, _residuals(form)
    if not (solver.kind.lifts and pairs):
        return
    needed = n * pairs * _BYTES_PER_ENTRY
    if issubclass(solver.kind, StepSolver) and all(states_factors(x) for x, _ in form.non_convex):
        needed = n * pairs * _BYTES_TO_FACTOR + n * n * _BYTES_PER_ENTRY
    subject = f"{solver.name} needs the lifted matrix of {pairs:,} pairs x {n:,} rows"
    advice = f"Use {option('solver', FAST)}, which never forms it."
    if objection:
        advice = f"DUAL never forms it, but cannot take this step: {objection}."
    check_memory(needed, subject, advice)


def tight_solver() -> CheckingSolver:
    """A solver that takes any convex step, and that the user's options do not reach."""
    return CheckingSolver(GENERAL, profile_of(GENERAL), _TIGHT, {})


def split_options(
    options: Options | None, *solvers: object
) -> tuple[dict[str, Options], dict[str, Any]]:
    """The options that are keyed by a solver's name, in capitals, and the rest."""
    keyed, bare, names = {}, {}, {name_of(solver).upper() for solver in solvers if solver}
    for key, value in (options or {}).items():
        if isinstance(value, Mapping) and (is_known(name := str(key).upper()) or name in names):
            keyed[name] = value
        else:
            bare[key] = value
    return keyed, bare


def make(solver: Route, accuracy: float, keyed: Mapping[str, Options], bare: Options) -> Any:
    return solver.make(accuracy, {**keyed.get(solver.name.upper(), {}), **bare})


@dataclass(frozen=True)
class Solvers:
    """The solvers of one fit. With a ``whole`` method, the other two find its start.

    ``fallbacks`` says, for each step that ``"auto"`` did not give to DUAL, why not.
    """

    weights: StepSolver
    coefficients: StepSolver
    whole: WholeSolver | None = None
    fallbacks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def assign(
        cls,
        form: Form,
        solver: object = "auto",
        beta_solver: object = None,
        accuracy: float = DEFAULT_ACCURACY,
        options: Options | None = None,
    ) -> Solvers:
        keyed, bare = split_options(options, solver, beta_solver)
        if not takes_steps(solver):
            method = route(solver)
            if beta_solver is not None:
                raise ValueError(f"{method.name} has no steps, so it takes no beta_solver.")
            _refuse_unused({method.name}, keyed)
            whole = make(method, accuracy, keyed, bare)
            whole.check(form)
            _check_memory(method, form)
            steps = cls.assign(form)
            return cls(steps.weights, steps.coefficients, whole)
        asked = solver, solver if beta_solver is None else beta_solver
        if form.convex and form.coefficients.size and all(map(is_auto, asked)):
            _refuse_unused({FAST, GENERAL}, keyed)
            only = make(route(GENERAL), accuracy, keyed, bare)
            only.automatic = not _are_clarabels(bare)
            return cls(only, only)
        first, reason = choose(asked[0], form, True, bare)
        second, reasons = first, {"weight step": reason}
        if form.coefficients.size:
            second, reasons["beta step"] = choose(asked[1], form, False, bare)
        if bare and first.name != second.name and beta_solver is not None:
            example: dict[str, Any] = {name: {} for name in sorted([first.name, second.name])}
            raise ValueError(f"With two solvers, key solver_options by name, as in {example}.")
        possible = (FAST, GENERAL) if any(map(is_auto, asked)) else ()
        _refuse_unused({first.name, second.name, *possible}, keyed)
        made = make(first, accuracy, keyed, bare)
        other = made if first.name == second.name else make(second, accuracy, keyed, bare)
        other.work = made.work  # one record serves both
        for each, choice in zip((made, other), asked):
            if isinstance(each, ConicSolver):
                each.automatic = is_auto(choice) and not _are_clarabels(bare)
        return cls(made, other, None, {step: why for step, why in reasons.items() if why})

    @property
    def conic(self) -> bool:
        """Whether one conic solver has all the work, which can then be a convex problem as one."""
        is_one = self.whole is None and self.weights is self.coefficients
        return is_one and type(self.weights) is ConicSolver

    @property
    def name(self) -> str:
        steps = dict.fromkeys([self.weights.name, self.coefficients.name])
        return self.whole.name if self.whole else "+".join(steps)

    @property
    def claimed(self) -> bool:
        return (self.whole or self.weights).claimed

    def take_work(self) -> Work:
        """What the solvers have done since the last call. A whole method's start is left out."""
        work = (self.whole or self.weights).work
        self.weights.work = self.coefficients.work = Work()
        if self.whole:
            self.whole.work = Work()
        return work


def _refuse_unused(possible: set[str], keyed: dict[str, Options]) -> None:
    if unused := sorted(set(keyed) - {name.upper() for name in possible}):
        raise ValueError(f"solver_options has options for {unused[0]}, which is not in use.")
