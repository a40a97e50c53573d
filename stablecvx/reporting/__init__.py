"""Plots and reports. Matplotlib is imported only when one is drawn."""

from ..estimators._summary import Summary
from ._plots import (
    plot_convergence,
    plot_correlations,
    plot_duals,
    plot_environments,
    plot_frontier,
    plot_path,
    plot_profile,
    plot_weights,
    plot_worst_pairs,
)
from ._report import report

__all__ = [
    "Summary",
    "plot_convergence",
    "plot_correlations",
    "plot_duals",
    "plot_environments",
    "plot_frontier",
    "plot_path",
    "plot_profile",
    "plot_weights",
    "plot_worst_pairs",
    "report",
]
