"""What the summary of an `AlternationResult` says."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..._common import Summary, largest_dual
from ..autodiff import is_lower_bound
from ..boundary import Equality, Inequality
from ..form import with_two_sides

#: A slack below this fraction of its value is rounding error, and is shown as 0.
_ROUNDING = 1e-12


def summary_of(result: Any) -> Summary:
    W = result.weights
    facts = [
        f"Objective: {result.objective:.6g}.",
        f"Effective sample size (ESS): {W.sum() ** 2 / (W @ W or 1):,.0f} of {len(W):,} rows.",
        str(result.certificate),
        *(f"Clarabel took the {step}, because {why}." for step, why in result.fallbacks.items()),
    ]
    title = f"alternate (solver {result.solver}, {result.rounds} round{'s' * (result.rounds != 1)})"
    return Summary(title, _variables(result), _constraints(result), facts, [])


def _variables(result: Any) -> pd.DataFrame:
    """A variable with an entry for each row is shown by its least, mean and greatest entry."""
    entries = list(result.coefficients.items())
    for variable in result.problem.variables():
        if (value := result.value(variable)).size >= len(result.weights):
            figures = {"least": value.min(), "mean": value.mean(), "greatest": value.max()}
            entries += [(f"{variable.name()} ({which})", x) for which, x in figures.items()]
    names, values = zip(*entries)
    return pd.DataFrame({"value": values}, names)


def _constraints(result: Any) -> pd.DataFrame:
    """A vector constraint is shown by its tightest entry, and by its largest dual value."""
    rows = {}
    for name, written in result.problem.named.items():
        check, constraint = result.certificate[name], with_two_sides(written)
        value, relation, bound = check.value, "<=", check.bound
        if is_lower_bound(constraint):
            value, relation, bound = bound, ">=", value
        elif not isinstance(constraint, Inequality):
            relation = "==" if isinstance(constraint, Equality) else "cone"
        slack = check.slack * (abs(check.slack) >= _ROUNDING * abs(value)) + 0.0
        rows[name] = value, relation, bound, slack, largest_dual(result.duals[name])
    return pd.DataFrame.from_dict(rows, "index", None, ["value", "kind", "bound", "slack", "dual"])
