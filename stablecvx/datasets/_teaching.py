"""Small causal models for teaching."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .._common import check_count
from ._generators import RandomState


def make_simpson(n: int = 1000, *, random_state: RandomState = None) -> pd.DataFrame:
    """``age, exercise, cholesterol``. Exercise's effect is -4, yet its slope is positive.

    Parameters
    ----------
    n
        The number of rows.
    random_state
        The seed, or a random number generator.
    """
    check_count("n", n, 1)
    rng = np.random.default_rng(random_state)
    age = rng.choice([20, 30, 40, 50, 60], n)
    exercise = age / 8 + 0.8 * rng.standard_normal(n)
    cholesterol = 130 + 2 * age - 4 * exercise + 5 * rng.standard_normal(n)
    return pd.DataFrame({"age": age, "exercise": exercise, "cholesterol": cholesterol})


def make_earnings(
    n: int = 100_000, *, education: float | None = None, random_state: RandomState = None
) -> pd.DataFrame:
    """``iq, education, earnings, art``: iq is a confounder, art a collider, and the effect 0.4.

    Giving ``education`` intervenes: it is set to that value for everyone, whatever their iq.

    Parameters
    ----------
    n
        The number of rows.
    education
        The value to set for everyone. The default is no intervention.
    random_state
        The seed, or a random number generator.
    """
    check_count("n", n, 1)
    iq, *noise = np.random.default_rng(random_state).standard_normal((4, n))
    years = 0.5 * iq + noise[0] if education is None else np.full(n, float(education))
    earnings = 0.3 * iq + 0.4 * years + noise[1]
    art = 1.2 * years + 0.6 * earnings + noise[2]
    return pd.DataFrame({"iq": iq, "education": years, "earnings": earnings, "art": art})
