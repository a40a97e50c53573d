"""The entries of a comparison: each is a solver with its options, under a label."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._engine import Interface, Method, available_solvers, is_known, name_of, registered, route
from ..running import fingerprint


@dataclass(frozen=True)
class Entry:
    label: str
    solver: Any
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return name_of(self.solver)

    @property
    def digest(self) -> str:
        """Changes with its options or its code."""
        solver = self.solver
        code = [solver.function, solver.takes] if isinstance(solver, Method) else solver
        return fingerprint([code, dict(sorted(self.options.items()))])

    def options_for(self, estimator: Any) -> dict[str, Any]:
        """Its own, over those of the estimator's ``solver_options`` that are meant for it."""
        given = estimator.solver_options or {}
        keyed = {str(key).upper(): x for key, x in given.items() if isinstance(x, Mapping)}
        keyed = {key: x for key, x in keyed.items() if is_known(key) or key == self.name.upper()}
        bare = {key: value for key, value in given.items() if str(key).upper() not in keyed}
        meant = name_of(estimator.solver) in ("AUTO", self.name)
        return {**keyed.get(self.name.upper(), {}), **(bare if meant else {}), **self.options}


def entries_of(solvers: Any) -> list[Entry]:
    """From the ``solvers`` argument of `compare`."""
    if isinstance(solvers, str | Interface | Method):
        solvers = [solvers]
    pairs = solvers.items() if isinstance(solvers, Mapping) else ((None, x) for x in solvers)
    entries: dict[str, Entry] = {}
    for label, given in pairs:
        entry = _entry(label, given)
        if entries.setdefault(entry.label, entry) != entry:
            raise ValueError(f"Two entries are called {entry.label}; give each its own label.")
    return list(entries.values())


def _entry(label: Any, given: Any) -> Entry:
    parts = given if isinstance(given, tuple | list) else (given, {})
    if len(parts) != 2 or not isinstance(parts[1], Mapping):
        raise ValueError(f"An entry is a solver, or a pair (solver, options); got {given!r}.")
    if not (label is None or isinstance(label, str) and label.strip()):
        raise ValueError(f"An entry's label must be some text; got {label!r}.")
    solver = registered(parts[0]) or parts[0]  # a worker has no registry
    if not isinstance(solver, str):
        route(solver)
    elif not is_known(solver := solver.upper()):  # one that is not installed is a failed row
        raise ValueError(f"Unknown solver {solver!r}. Installed: {', '.join(available_solvers())}.")
    return Entry(label or name_of(solver), solver, dict(parts[1]))
