"""One set of data as the programs see it, and the work that all fits to it share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from scipy import sparse

from .._common import Array, Matrix, option
from .._engine import Engine, variable_ids
from ..errors import InfeasibleBoundsError
from ..programs import DWRProgram, Program
from ._core import Arguments, is_auto
from ._rows import Rows
from ._solve import engine_for
from ._warnings import Baseline, column_spreads, scales_differ


class Posed:
    """It serves fits whose arguments differ only in the scheme and in the rule for ``"auto"``.

    Its own ``arguments`` have ``standardize`` as True or False.
    """

    def __init__(
        self, arguments: Arguments, X: Matrix, y: Array, sample_weight: Array | None
    ) -> None:
        self.rows = Rows.of(X, y, sample_weight, arguments.treatment)
        #: What must go with a numeric bound from this fit, if that is to mean the same again.
        self.scaling: dict[str, Any] = {}
        if is_auto(arguments.given["standardize"]):
            arguments = arguments.with_scaling(False)
            if _needs_scaling(arguments, self.rows):
                arguments, self.scaling = arguments.with_scaling(True), {"standardize": True}
        self.arguments, self.data = arguments, arguments.scaled(self.rows.X, self.rows.counts)
        self._first: tuple[Program, Engine, Baseline] | None = None

    def program(self, y: Array, bounds: Mapping[str, float]) -> tuple[Program, Engine, Baseline]:
        """The program for a target, and what it shares: the first stage, and the baseline."""
        if self._first is None:
            program = self.arguments.program(self.data, y, bounds)
            if not self.arguments.terms_ignore_y:
                return program, engine_for(program), Baseline(program)
            # This one is only ever copied, so nothing that a variant works out from y stays on it.
            self._first = program, engine_for(program), Baseline(program)
        program, engine, baseline = self._first
        return program.with_target(y), engine, baseline

    @contextmanager
    def completing_refusals(self) -> Iterator[None]:
        """If the columns were scaled, the bounds that a refusal suggests must say so."""
        try:
            yield
        except InfeasibleBoundsError as error:
            if self.scaling and error.suggested_bounds:
                error.suggested_bounds |= self.scaling
                error.args = (f"{error} These figures need {option('standardize', True)}.",)
            raise


def _needs_scaling(arguments: Arguments, rows: Rows) -> bool:
    """Whether a few large columns would make up the balance term, and scaling overrides nothing."""
    bounds = arguments.bounds()[0]
    needs_origin = arguments.paper is DWRProgram and bounds["lambda4"] > 0
    if not arguments.is_free_of_units or (needs_origin and sparse.issparse(rows.X)):
        return False
    spreads = column_spreads(rows.X, rows.counts)
    if not scales_differ(spreads):
        return False
    program = arguments.program(arguments.scaled(rows.X, rows.counts), 0.0 * rows.y, bounds)
    on_beta = any(program.beta.id in variable_ids(x) for x in program.extra_constraints.values())
    return not on_beta and bool(Baseline(program).dominant_columns(spreads))
