"""A table model in brief."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._common import Summary

METHOD_NAMES = {"dwr": "DWR", "crlr": "CRLR", "srdo": "SRDO", "select": "StableSelector"}
_ENOUGH = 100  # resamples


def table_summary(model: Any, names: list[str]) -> Summary:
    """The estimator's, if it is there and has one. Otherwise only the coefficients are shown."""
    details = model.details
    if hasattr(model.estimator, "summary"):
        summary = model.estimator.summary()
    else:
        values = np.column_stack([model.coefficients, model.intercepts]).T
        columns = model.classes if values.shape[1] > 1 else ["coefficient"]
        table, facts = pd.DataFrame(values, [*names, "(intercept)"], columns), []
        if isinstance(size := details.get("effective_sample_size"), float):
            facts.append(f"Effective sample size (ESS): {size:,.0f} rows.")
        title = METHOD_NAMES.get(details["method"], details["method"])
        summary = Summary(title, table, pd.DataFrame(), facts, details.get("warnings", []))
    if not details.get("intervals"):
        return summary
    ends = [*details["intervals"].values(), details["intercept_interval"]]
    table = pd.DataFrame(ends, summary.coefficients.index).astype(float)
    fact = f"Low and high bound a 95% interval, from {details['resamples']:,} bootstrap resamples."
    if details["resamples"] < _ENOUGH:
        fact += f" With fewer than {_ENOUGH} of those, it is too narrow."
    coefficients = pd.concat([summary.coefficients, table], axis=1)
    return replace(summary, coefficients=coefficients, facts=[*summary.facts, fact])
