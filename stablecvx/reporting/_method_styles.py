"""One colour for each method, in every figure of a study."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any

from ._style import BLUE, COLOURS, GREEN, GREY, ORANGE, PINK, RED, SKY, series

Styles = Mapping[str, Mapping[str, Any]]

#: A colour stands for a part that methods play, and no two in one figure play the same part.
_PARTS = {
    GREY: ("OLS", "Logistic, authors"),
    BLUE: ("DWR", "CRLR", "SRDO"),
    RED: ("DWR, authors", "GBR, authors", "DGBR, authors", "SRDO, authors"),
    GREEN: tuple(f"Selector (ours) + {model}" for model in ("OLS", "logistic", "network")),
    PINK: ("DGBR", "Decorrelator", "CRLR, tuned", "DWRCV"),
    ORANGE: ("Huber", "DLR", "Logistic, tuned"),
    SKY: ("True beta", "Logistic", "Lasso"),
}
_FIXED = {name: series(COLOURS.index(colour)) for colour, names in _PARTS.items() for name in names}
# The series after the last colour has CRLR's colour again, with a dashed line.
_FIXED["CRLR, balance and L1"] = series(len(COLOURS)) | {"markerfacecolor": "white"}
#: The user's own methods are darker than any other, with heavier lines.
_OWN_COLOURS = ("#000000", "#5B1A8B", "#7A3E00", "#003B46")


def method_styles(methods: Iterable[str], own: Collection[str] = ()) -> Styles:
    """Each method's colour, marker and line, for `plot_curves` and `plot_methods`.

    The studies' main methods always have the same style. The others take the remaining colours in
    turn, so pass one result to every plot that should agree.

    Parameters
    ----------
    methods
        The names of the methods.
    own
        Those of them that should stand out.
    """
    names = list(dict.fromkeys(methods))
    styles = {name: _FIXED[name] for name in names if name in _FIXED}
    for index, name in enumerate(own):
        colour = _OWN_COLOURS[index % len(_OWN_COLOURS)]
        heavy = {"linewidth": 2.8, "markersize": 7, "zorder": 3}
        styles[name] = {**series(index), "color": colour, **heavy}
    taken = list(styles.values())
    spare = (style for style in map(series, count()) if style not in taken)
    return {name: styles.get(name) or next(spare) for name in names}
