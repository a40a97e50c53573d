"""How well, and how evenly, a model does across environments."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ._common import as_vector, check_sample_weight

__all__ = ["average_error", "effective_sample_size", "stability_error"]


def _errors(errors: ArrayLike, least: int) -> np.ndarray:
    values = np.asarray(errors, dtype=float)
    if values.ndim != 1 or len(values) < least or not np.isfinite(values).all():
        raise ValueError(f"Expected one finite error for each of at least {least} environment(s).")
    return values


def average_error(errors: ArrayLike) -> float:
    """Average_Error: the mean of the environments' RMSEs.

    Parameters
    ----------
    errors
        One RMSE for each environment.
    """
    return float(_errors(errors, 1).mean())


def stability_error(errors: ArrayLike) -> float:
    """Stability_Error: the sample standard deviation (ddof=1) of the environments' RMSEs.

    A model that is equally bad everywhere scores 0, so read it beside `average_error`.

    Parameters
    ----------
    errors
        One RMSE for each environment.
    """
    return float(_errors(errors, 2).std(ddof=1))


def effective_sample_size(weights: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """Kish's (Σ W)² / Σ W²: n for uniform weights, and 1 if one row has them all.

    With ``sample_weight``, each weight is shared by that many copies of its row.
    """
    w = np.asarray(as_vector(weights), dtype=float)
    if w.ndim != 1 or not np.isfinite(w).all() or np.any(w < 0) or not w.any():
        raise ValueError("weights must be a vector of finite, non-negative numbers, not all zero.")
    counts = check_sample_weight(sample_weight, len(w))
    each = w if counts is None else np.divide(w, counts, np.zeros(len(w)), where=counts > 0)
    return float(w.sum() ** 2 / (w @ each))
