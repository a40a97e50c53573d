"""Numbers as people write them."""

from __future__ import annotations

import numpy as np


def number(value: float, digits: int = 5) -> str:
    """206,737 and 0.00012. Only the very large and the very small get an exponent."""
    if 10 ** min(digits, 4) - 0.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e-6 <= abs(value) < 1e-4:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:,.{digits}g}"


def magnitude(error: float) -> str:
    """2.6e-06, for an error whose order is what matters. No error at all is a plain 0."""
    return f"{error:.1e}" if error else "0"
