"""Plots and reports. Matplotlib is imported only when one is drawn."""

from ..estimators import Summary
from ._latex import Document as Document
from ._page import Page as Page
from ._plots import (
    plot_balance,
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
from ._report import render as render
from ._report import report
from ._study_plots import METRICS as METRICS
from ._study_plots import plot_curves, plot_methods
from ._style import label as label
from ._style import panels as panels
from ._style import pdf as pdf
from ._style import png as png
from ._style import series as series

__all__ = [
    "Summary",
    "plot_balance",
    "plot_convergence",
    "plot_correlations",
    "plot_curves",
    "plot_duals",
    "plot_environments",
    "plot_frontier",
    "plot_methods",
    "plot_path",
    "plot_profile",
    "plot_weights",
    "plot_worst_pairs",
    "report",
]
