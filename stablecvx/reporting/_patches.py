"""Where in an image a model looks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._common import check_count, in_colour
from ._style import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 128  # pixels of each image, at least
_MOST_IMAGES, _IN_A_ROW = 64, 8
#: The space between two images, as a fraction of their side.
_GAP = 0.06
_BOX = "#FF2D9B"  # unlike grass, sand, water or a grey object


def plot_patches(
    images: Any, words: ArrayLike, coefficients: Any, top: int = 1, ax: Axes | None = None
) -> Axes:
    """Images side by side, with a box on each patch whose word has the largest coefficient.

    Parameters
    ----------
    images
        Up to 64, as `stablecvx.datasets.VisualWords` takes them.
    words
        The word of each cell, from that transformer's ``words(images)``.
    coefficients
        One for each word, or a fitted linear model of two classes that has them.
    top
        How many of each image's words to box. A word may be in several cells.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    from matplotlib.patches import Rectangle

    check_count("top", top, 1)
    scores = _scores(np.asarray(words), coefficients)
    grid = math.isqrt(scores.shape[1])
    if len(scores) > _MOST_IMAGES:
        raise ValueError(f"Choose at most {_MOST_IMAGES} images to show; got {len(scores):,}.")
    if len(pictures := in_colour(images, _SIDE)) != len(scores):
        raise ValueError(f"There are {len(pictures)} images, but words for {len(scores)}.")
    low, high = min(pictures.min(), 0.0), max(pictures.max(), 1.0)
    ax, step = axes(ax), 1 + _GAP
    for index, (picture, own) in enumerate(zip((pictures - low) / (high - low), scores)):
        y, x = step * np.array(divmod(index, _IN_A_ROW))
        ax.imshow(picture, extent=(x, x + 1, y + 1, y))
        for cell in np.flatnonzero(own >= np.unique(own)[-top:].min()):
            corner = x + cell % grid / grid, y + cell // grid / grid
            ax.add_patch(Rectangle(corner, 1 / grid, 1 / grid, fill=False, color=_BOX, linewidth=2))
    width, height = min(len(scores), _IN_A_ROW), math.ceil(len(scores) / _IN_A_ROW)
    ax.set(xlim=(-_GAP, step * width), ylim=(step * height, -_GAP))
    ax.set_axis_off()
    return ax


def _scores(words: Any, coefficients: Any) -> Any:
    """The coefficient of each cell's word."""
    model = getattr(coefficients, "best_estimator_", coefficients)
    values = np.asarray(getattr(model, "coef_", model))
    if values.dtype.kind not in "iuf" or values.shape not in ((values.size,), (1, values.size)):
        raise ValueError(
            "coefficients must be a vector, or a fitted linear model of two classes; got a "
            f"{type(coefficients).__name__}."
        )
    is_grid = words.ndim == 2 and math.isqrt(words.shape[1]) ** 2 == words.shape[1]
    if not (is_grid and words.dtype.kind in "iu" and np.isin(words, range(values.size)).all()):
        raise ValueError(
            f"words must come from VisualWords.words, and name columns below {values.size}."
        )
    return values.ravel()[words]
