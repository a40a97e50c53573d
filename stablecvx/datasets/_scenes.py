"""Small pictures of a digit on a background that is biased, as grass is behind a dog."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from .._common import Array, check_count
from ._generators import RandomState

#: An image is a square grid of cells, and the digit covers 2 x 2 of them.
_CELLS, _CELL = 4, 8
#: Each background's colour, and the height and width of the filter that gives its grain.
_BACKGROUNDS = {
    "grass": ((0.25, 0.55, 0.20), (2.0, 0.4)),
    "sand": ((0.80, 0.70, 0.45), (0.5, 0.5)),
    "water": ((0.20, 0.40, 0.75), (0.4, 2.0)),
    "stone": ((0.55, 0.55, 0.55), (1.2, 1.2)),
}
_GRAIN = 0.025  # its standard deviation
_WHITE = 16  # in the digits


class Scenes(NamedTuple):
    """Generated images, and where their object is.

    Attributes
    ----------
    images : ndarray of shape (n, 32, 32, 3)
        In colour, from 0 to 1.
    y : ndarray of shape (n,)
        1 if the digit is a 3, and else 0.
    on_object : boolean ndarray of shape (n, 16)
        Whether the digit covers each cell of a 4 × 4 grid, row by row.
    """

    images: Array
    y: Array
    on_object: Array


def make_scenes(
    n: int = 2000, r: float = 0.9, subset: str = "train", random_state: RandomState = None
) -> Scenes:
    """Images of a handwritten digit on grass, sand, water or stone. The label is whether it is a 3.

    These data are ours, and were designed to show how a model can come to look at the context in
    place of the object. The digits are scikit-learn's copy of UCI's "Optical Recognition of
    Handwritten Digits", by Alpaydin and Kaynak (1998).

    Parameters
    ----------
    n : int
        The number of images. Each is of a 3 with probability one half.
    r : float in [0, 1]
        The probability that the background agrees with the label: grass behind a 3, and anything
        else behind another digit.
    subset : {"train", "test"}
        The half of the digits to draw on. No digit is in both.
    random_state : int, Generator or None
        The seed.
    """
    check_count("n", n, 1)
    if not 0 <= r <= 1:
        raise ValueError(f"r must be a probability, from 0 to 1; got {r!r}.")
    if subset not in ("train", "test"):
        raise ValueError(f"subset must be 'train' or 'test'; got {subset!r}.")
    rng, (others, threes) = np.random.default_rng(random_state), _digits(subset)
    y = rng.integers(0, 2, n)
    on_grass = (rng.random(n) < r) == y
    images = _backgrounds(np.where(on_grass, 0, rng.integers(1, len(_BACKGROUNDS), n)), rng)
    on_object = np.zeros((n, _CELLS, _CELLS), dtype=bool)
    for index, (top, left) in enumerate(rng.integers(0, _CELLS - 1, (n, 2))):
        digit = rng.choice(threes if y[index] else others)
        rows, columns = (slice(_CELL * first, _CELL * (first + 2)) for first in (top, left))
        images[index, rows, columns] = digit[..., None]
        on_object[index, top : top + 2, left : left + 2] = True
    return Scenes(images, y, on_object.reshape(n, -1))


@cache
def _digits(subset: str) -> tuple[Array, Array]:
    """The other digits and the threes of one half, doubled in size."""
    digits = load_digits()
    half = np.random.default_rng(0).permutation(len(digits.target))[int(subset == "test") :: 2]
    doubled = digits.images[half].repeat(2, axis=1).repeat(2, axis=2) / _WHITE
    is_three = digits.target[half] == 3
    return doubled[~is_three], doubled[is_three]


def _backgrounds(kinds: Array, rng: np.random.Generator) -> Array:
    side = _CELLS * _CELL
    images = np.empty((len(kinds), side, side, 3))
    for kind, (colour, widths) in enumerate(_BACKGROUNDS.values()):
        noise = rng.standard_normal((np.count_nonzero(kinds == kind), side, side))
        grain = gaussian_filter(noise, widths, axes=(1, 2))
        grain *= _GRAIN / grain.std(axis=(1, 2), keepdims=True)
        images[kinds == kind] = grain[..., None] + colour
    return images.clip(0, 1, out=images)
