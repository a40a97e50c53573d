"""One set of data as the programs see it, and the work that all fits to it share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import validate_data

from ..alternation import Workspace
from ..common import Array, Matrix, check_matrix
from ..programs import Program
from ._core import Arguments
from ._rows import Rows
from ._solve import workspace_for
from ._warnings import Baseline


def checked(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    """scikit-learn's ``validate_data``, for X that is dense or sparse."""
    try:
        found = validate_data(estimator, X, y, accept_sparse="csr", dtype=np.float64, **options)
    except ValueError as error:
        for name, values in X.items() if isinstance(X, pd.DataFrame) else ():
            if (
                pd.to_numeric(values.astype(object), errors="coerce").isna() & values.notna()
            ).any():
                raise ValueError(
                    f"Column {name!r} is not numeric. Encode it, as pandas.get_dummies does, or "
                    "let TableModel.fit prepare the table."
                ) from error
        raise
    rows, *rest = found if isinstance(found, tuple) else (found,)
    rows = check_matrix(rows) if sparse.issparse(rows) else rows
    return (rows, *rest) if rest else rows


class Posed:
    """It serves fits whose arguments differ only in the scheme and in the rule for ``"auto"``."""

    def __init__(
        self, arguments: Arguments, X: Matrix, y: Array, sample_weight: Array | None
    ) -> None:
        self._arguments, self.rows = arguments, Rows.of(X, y, sample_weight, arguments.treatment)
        self.data = arguments.scaled(self.rows.X, self.rows.counts)
        self._first: tuple[Program, Workspace, Baseline] | None = None

    def program(self, y: Array, bounds: Mapping[str, float]) -> tuple[Program, Workspace, Baseline]:
        """The program for a target, and what it shares: the first stage, and the baseline."""
        if self._first is None:
            program = self._arguments.program(self.data, y, bounds)
            if not self._arguments.terms_ignore_y:
                return program, workspace_for(program), Baseline(program)
            # This one is only ever copied, so nothing that a variant works out from y stays on it.
            self._first = program, workspace_for(program), Baseline(program)
        program, workspace, baseline = self._first
        return program.with_target(y), workspace, baseline
