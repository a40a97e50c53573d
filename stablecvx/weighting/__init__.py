"""Weights without a model. Each weighter has ``fit(X)`` and ``weights_``."""

from ._balancers import Decorrelator, GlobalBalancer
from ._confounder import ConfounderBalancer
from ._effects import causal_contributions, pattern_weights
from ._reweighted import Reweighted, fit_weighter
from ._srdo import SRDO

__all__ = [
    "SRDO",
    "ConfounderBalancer",
    "Decorrelator",
    "GlobalBalancer",
    "Reweighted",
    "causal_contributions",
    "pattern_weights",
]
