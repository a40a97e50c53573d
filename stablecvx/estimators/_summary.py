"""What a fitted model's summary says."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from .._common import Summary, largest_dual, number
from ..metrics import effective_sample_size
from ._core import feature_names, is_auto, was_standardized
from ._warnings import NO_WEIGHT

MEANINGS = {
    "balance": "balance",
    "dispersion": "dispersion of W",
    "reconstruction": "reconstruction error",
    "mean": "total of W",
    "l1": "L1 norm of beta",
    "l2": "squared norm of beta",
}


def _meaning(roles: dict[str, str], name: str) -> str:
    return MEANINGS[roles[name]] if name in roles else "added constraint"


def ess_fraction(model: Any) -> float:
    """A fitted model's effective sample size, as a share of the rows and their copies."""
    counts = getattr(model, "sample_weight_", None)
    size = effective_sample_size(model.weights_, counts)
    return size / (len(model.weights_) if counts is None else float(counts.sum()))


def coefficient_table(model: Any, names: Iterable[Any]) -> pd.DataFrame:
    """A row for each feature and for the intercept, and a column for each output."""
    values = np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])
    return pd.DataFrame(values.T, [*names, "(intercept)"])


def summary_of(model: Any) -> Summary:
    """The summary of a fitted model."""
    weights, roles = np.atleast_2d(model.weights_), model.paper_program.roles
    single = len(weights) == 1
    labels = ["coefficient"] if single else [str(label) for label in model.classes_]
    coefficients = coefficient_table(model, feature_names(model)).set_axis(labels, axis=1)
    certificates = [model.certificate_] if single else model.certificate_
    duals = [model.duals_] if single else model.duals_
    balance = model.paper_program.bound_for("balance")
    tables, facts, given = [], [], getattr(model, "sample_weight_", None)
    counts = np.ones(weights.shape[1]) if given is None else given
    for label, W, certificate, values in zip(labels, weights, certificates, duals):
        rows = {
            name: (_meaning(roles, name), check.value, check.bound, largest_dual(values[name]))
            for name, check in certificate.constraints.items()
        }
        tables.append(
            pd.DataFrame.from_dict(rows, "index", None, ["term", "value", "bound", "dual"])
        )
        size, prefix = effective_sample_size(W, given), "" if single else f"{label}: "
        least = NO_WEIGHT * W.sum() / counts.sum() * counts
        facts += [
            f"{prefix}Effective sample size (ESS): {size:,.0f} of {counts.sum():,.0f} rows.",
            f"{prefix}Rows with no weight: {counts @ (W < least):,.0f}.",
        ]
        if balance in certificate.constraints:
            facts.append(
                f"{prefix}Imbalance: {number(model.uniform_imbalance_, 4)} before weighting, "
                f"{number(certificate[balance].value, 4)} after."
            )
        facts.append(f"{prefix}{certificate}")
    facts += getattr(model, "adjustments_", [])
    if was_standardized(model):
        why = ", because their scales differ" * is_auto(model.standardize)
        facts.append(
            f"The columns were standardised{why}. The bounds, their duals and the imbalance "
            "are on that scale, and the coefficients are in the original units."
        )
    for step, reason in getattr(model, "fallbacks_", {}).items():
        facts.append(f"Clarabel took the {step}, because {reason}.")
    bounds = tables[0] if single else pd.concat(tables, keys=labels)
    rounds = f"{model.n_iter_} round{'s' * (model.n_iter_ != 1)}"
    title = f"{type(model).__name__} (solver {model.solver_}, {rounds})"
    return Summary(title, coefficients, bounds, facts, list(model.warnings_))
