"""Error by environment, and intervals for the coefficients."""

from ._bootstrap import bootstrap
from ._environments import Evaluation, evaluate, row_errors
from ._paired import Change, paired_change
from ._pipelines import last_step, linear_part, names_at_last_step, through_steps

__all__ = [
    "Evaluation",
    "bootstrap",
    "evaluate",
    "last_step",
    "linear_part",
    "names_at_last_step",
    "row_errors",
    "through_steps",
]
