"""What every figure shares."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._common import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers repeat the message.
BLUE, RED, GREEN, PINK, ORANGE, SKY, GREY = COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7"),
    *("#E69F00", "#56B4E9", "#555555"),
)
_MARKERS = "os^DvPX*<"


def series(index: int) -> dict[str, Any]:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": ("-", "--", ":")[index // len(COLOURS) % 3],
        "markersize": 4.5,
    }


def label(text: object, most: int = 28) -> str:
    """Users' text for a figure: short, and never read as mathematics or hidden from a legend."""
    plain = " ".join(str(text).split())
    if len(plain) > most:  # a category's name is at the end
        plain = plain[: most // 3] + "…" + plain[most // 3 + 1 - most :]
    return (" " if plain.startswith("_") else "") + plain.replace("$", r"\$")


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(
    rows: int, columns: int, width: float = 5.2, height: float = 3.8
) -> tuple[Figure, Iterator[Axes]]:
    """A figure that needs no display and that pyplot does not keep."""
    from matplotlib.figure import Figure

    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, (axes(figure.add_subplot(rows, columns, i + 1)) for i in range(rows * columns))


def png(figure: Figure) -> bytes:
    return _saved(figure, format="png", dpi=110, metadata={"Software": None})


def pdf(figure: Figure) -> bytes:
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):  # many publishers refuse Type 3 fonts
        return _saved(figure, format="pdf", metadata={"CreationDate": None})


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the names in full
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def runs(positions: Array, gap: tuple[float, float] | None) -> list[Array]:
    """Masks of the points that a line may join: those on each side of the gap."""
    below = positions < (np.inf if gap is None else np.mean(gap))
    return [side for side in (below, ~below) if side.any()]
