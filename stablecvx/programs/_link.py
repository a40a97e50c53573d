"""Whether a variant's loss implies the link of the program that it varies.

Without `Program.inverse_link`, DWR predicts with η itself and CRLR with the logistic function of η.
Comparing those with y makes sense only if the loss is least where they match y.
"""

from __future__ import annotations

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from .._common import Array
from .._engine import Tape

RowLosses = Callable[[cp.Expression], cp.Expression]

#: The losses are compared at y, and this many standard deviations of y on either side.
_STEP = 0.25
#: The implied log odds may rise this much faster or slower than η, as under label smoothing.
_LEEWAY = 0.25


@np.errstate(all="ignore")
def implies_identity(row_losses: RowLosses, y: Array) -> bool:
    """Whether the loss is a function of y − η, or is mostly least at η = y."""
    eta = cp.Variable(len(y))
    tape, step = Tape(row_losses(eta), [eta]), _STEP * y.std()
    at_y = tape.value([y]).copy()
    rises = np.array([tape.value([y + side * step]) - at_y for side in (-1, 1)])
    if np.allclose(rises, rises[:, :1], atol=0.0) and np.isfinite(rises).all():
        return True
    # Rows count by their share of y's variance, since a link may move only the few large values.
    is_least = (rises >= 0).all(axis=0) & np.isfinite(at_y)
    squares = (y - y.mean()) ** 2
    return bool(squares @ is_least >= squares.sum() / 2)


@np.errstate(all="ignore")
def implies_logit(row_losses: RowLosses, y: Array) -> bool:
    """Whether the log odds at which η is the best prediction rise as fast as η does.

    Those odds are the ratio of the two classes' slopes. A weight on one class only shifts them.
    """
    eta = cp.Variable(len(y))
    tape = Tape(cp.sum(row_losses(eta)), [eta])

    def log_odds(level: float) -> float:
        slopes = tape.gradient(tape.forward([np.full(len(y), level)]))[0]
        return np.log(-(slopes @ (1 - y)) / (slopes @ y))

    return bool(abs(log_odds(0.5) - log_odds(-0.5) - 1) <= _LEEWAY)
