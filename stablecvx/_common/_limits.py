"""What the machine allows: the precision of its numbers, and the size of its memory."""

from __future__ import annotations

import numpy as np
import psutil

EPS = float(np.finfo(float).eps)
#: The relative rounding error of a long sum. Numbers that are this close are taken to be equal.
SUM_ERROR = 1e-12
#: Numbers that agree to this relative distance at a random point come from the same formula.
SAME_FORMULA = 1e-10
#: A sample of this many rows shows what is typical of a column.
SAMPLED_ROWS = 500
#: A block of this many entries stays in the cache, together with its temporaries.
BLOCK_ENTRIES = 2**16
#: Asking for the size of the memory takes time, so less than this many bytes is taken to fit.
_ALWAYS_FITS = 1e8


def memory_limit() -> float:
    """The bytes that this process may use."""
    total = psutil.virtual_memory().total
    allowed = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else total
    return min(total, allowed) if allowed > 0 else total


def fits_in_memory(needed: float) -> bool:
    return needed <= _ALWAYS_FITS or needed <= memory_limit()


def check_memory(needed: float, subject: str, advice: str) -> None:
    """Refuse work that needs more bytes than there are. ``subject`` gives the size of that work."""
    if not fits_in_memory(needed):
        raise ValueError(
            f"{subject}. That needs about {needed / 1e9:,.0f} GB, and this machine allows "
            f"{memory_limit() / 1e9:.0f} GB. {advice}"
        )
