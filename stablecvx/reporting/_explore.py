"""Sliders for a fitted model's bounds, which refit it as they move."""

from __future__ import annotations

import base64
import io
import math
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._common import number, quietly
from ..errors import InfeasibleBoundsError, StableCVXError
from ..estimators import CRLR, DWR, MEANINGS, ess_fraction, feature_names
from ..tuning import frontier, resumed
from ._solution_plots import plot_duals, plot_frontier, plot_weights, single_model
from ._style import BLUE, GREY, RED, axes, label

_STEPS = 200  # of a slider
#: The slider for the weights' total ends here, where that total may halve.
_LOOSEST_TOTAL = 0.25
_MOST_NAMES = 20


def explore(model: Any, X: ArrayLike, y: ArrayLike) -> Any:
    """A notebook widget with a slider for each bound. It needs the ``notebooks`` extra.

    Each move refits a copy of the model, starting from the last fit. The widget draws the weights,
    the coefficients, the duals and the point against the frontier, and says which bounds bind. If
    no weights meet the bounds, it says that. Where widgets cannot run, it shows as a picture.

    Parameters
    ----------
    model
        A fitted `stablecvx.DWR` or two-class `stablecvx.CRLR`, or a search for one.
    X, y
        The rows that it was fitted to.

    Returns
    -------
    ipywidgets.VBox
        Its ``sliders`` are by the bounds' names, and its ``model`` is the last feasible fit.
    """
    fitted = single_model(model, "explore")
    if not isinstance(fitted, DWR | CRLR):
        raise ValueError(f"explore takes a DWR, a CRLR or a search for one; got a {model!r}.")
    try:
        import ipywidgets
    except ImportError:
        raise ImportError("explore needs ipywidgets, which the [notebooks] extra has.") from None

    class Explorer(ipywidgets.VBox):
        def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
            still = {"image/png": base64.b64encode(picture.value).decode()}
            return super()._repr_mimebundle_(**options) | still | {"text/plain": "explore(...)"}

    view = _View(fitted, X, y)
    picture, status = ipywidgets.Image(layout={"max_width": "100%"}), ipywidgets.HTML()
    sliders = {name: ipywidgets.FloatSlider(**_slider(fitted, name)) for name in view.roles}

    def show(change: Any = None) -> None:
        moved = {change.owner.description: change.new} if change else {}
        status.value, picture.value = view.refit(moved)

    show()
    for slider in sliders.values():
        slider.observe(show, "value")
    rows = [
        ipywidgets.HBox([slider, ipywidgets.Label(MEANINGS[view.roles[name]])])
        for name, slider in sliders.items()
    ]
    widget = Explorer([*rows, picture, status])
    widget.sliders, widget.model = sliders, view.model
    return widget


def _slider(model: Any, name: str) -> dict[str, Any]:
    """A range around the term's present value. An infinite bound starts at its slack end."""
    role, bound = model.paper_program.roles[name], model.bounds_[name]
    value = abs(model.certificate_[name].value) if name in model.certificate_.constraints else 0.0
    # A little below the dispersion of uniform weights, so that a class can see that fail.
    least = 0.95 * value * ess_fraction(model) if role == "dispersion" else 0.0
    wide = {"balance": model.uniform_imbalance_, "mean": _LOOSEST_TOTAL}.get(role, 2 * value)
    most = float(np.nanmax([wide, value, bound if bound < math.inf else 0.0])) or 1.0
    return {
        "value": min(bound, most),
        "min": least,
        "max": most,
        "step": (most - least) / _STEPS,
        "description": name,
        "readout_format": ".4g",
        "layout": {"width": "32em"},
    }


class _View:
    """A copy of the model, and the figure that shows it."""

    def __init__(self, fitted: Any, X: Any, y: Any) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self.model, self.roles = resumed(fitted), fitted.paper_program.roles
        self._data, self._first = (X, y, fitted.sample_weight_), np.ravel(fitted.coef_)
        figure = Figure((9, 5.8), dpi=100)
        figure.set_layout_engine("none")
        self._canvas = FigureCanvasAgg(figure)
        # The layout is fixed, since working it out would take longer than a fit.
        margins = {"left": 0.15, "right": 0.98, "bottom": 0.09, "top": 0.89}
        grid = figure.subplots(2, 2, gridspec_kw={**margins, "hspace": 0.5, "wspace": 0.25})
        self._axes = [axes(ax) for ax in grid.flat]
        self._notice = figure.text(0.5, 0.955, "", ha="center", size=15, color=RED)
        with quietly():
            self.model.fit(*self._data)  # so that the wrong X or y is an error at once
        try:
            self._frontier = frontier(self.model, X)
        except (StableCVXError, ValueError):  # a variant may have no frontier
            self._frontier = None

    def refit(self, bounds: dict[str, float]) -> tuple[str, bytes]:
        """Change some bounds. Returns what to say, as HTML, and the picture."""
        notice = ""
        try:
            with quietly():  # the status has the warnings
                self.model.set_params(**bounds).fit(*self._data)
            status = self._status()
        except (StableCVXError, ValueError) as error:
            is_infeasible = isinstance(error, InfeasibleBoundsError)
            notice = "These bounds are infeasible" if is_infeasible else "No fit for these bounds"
            status = f"<p><b>{notice}.</b> {escape(str(error))} The plots show the last fit.</p>"
        else:
            self._draw()
        self._notice.set_text(notice)
        buffer = io.BytesIO()
        self._canvas.print_png(buffer, pil_kwargs={"compress_level": 1})
        return status, buffer.getvalue()

    def _status(self) -> str:
        table = self.model.summary().bounds
        table["binds"] = np.where(table["dual"] != 0, "yes", "no")
        notes = [f"Objective {number(self.model.objective_)}. {self.model.certificate_}"]
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes + self.model.warnings_)
        cells = table.to_html(float_format=number, border=0, col_space=110, justify="left")
        return f'<div style="line-height: 1.4; text-align: left">{cells}{paragraphs}</div>'

    def _draw(self) -> None:
        for ax in self._axes:
            # This keeps the ticks, which ``ax.clear()`` would be slow to make again.
            for artist in (*ax.lines, *ax.patches, *ax.texts, *ax.collections):
                artist.remove()
            ax.containers.clear()
            ax.relim()
            ax.autoscale()
        weights, coefficients, duals, edge = self._axes
        plot_weights(self.model, weights)
        self._plot_coefficients(coefficients)
        plot_duals(self.model, duals)
        if self._frontier is None:
            edge.set_axis_off()
        else:
            plot_frontier(self._frontier, self.model, edge)
        for ax in self._axes:  # nor are the titles' places worked out
            ax.set_title(ax.get_title(), y=1.0)

    def _plot_coefficients(self, ax: Any) -> None:
        places = np.arange(len(self._first))
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.plot(places, self._first, "o", color=GREY, fillstyle="none", label="as fitted")
        ax.plot(places, np.ravel(self.model.coef_), "s", color=BLUE, markersize=4, label="now")
        if len(places) <= _MOST_NAMES:
            names = [label(name, 10) for name in feature_names(self.model)]
            ax.set_xticks(places, names, fontsize=8, rotation=90 * (len("".join(names)) > 40))
        ax.set(title="Coefficients")
        ax.legend(fontsize=8)
