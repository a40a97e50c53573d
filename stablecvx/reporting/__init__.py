"""Plots and reports. Matplotlib is imported only when one is drawn."""

from .._common import Summary
from ._explore import explore
from ._latex import Document, leading_numbers
from ._method_styles import Styles, method_styles
from ._page import Page
from ._patches import plot_patches
from ._plots import (
    plot_balance,
    plot_correlations,
    plot_environments,
    plot_profile,
    plot_selection,
    plot_worst_pairs,
)
from ._report import render, report
from ._solution_plots import plot_convergence, plot_duals, plot_frontier, plot_path, plot_weights
from ._study_plots import METRICS, plot_curves, plot_methods
from ._style import label, panels, pdf, png, series

__all__ = [
    "Summary",
    "explore",
    "method_styles",
    "plot_balance",
    "plot_convergence",
    "plot_correlations",
    "plot_curves",
    "plot_duals",
    "plot_environments",
    "plot_frontier",
    "plot_methods",
    "plot_patches",
    "plot_path",
    "plot_profile",
    "plot_selection",
    "plot_weights",
    "plot_worst_pairs",
    "report",
]
