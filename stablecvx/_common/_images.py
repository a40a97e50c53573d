"""Users' images, of any size and with or without colour, as one array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arrays import Array

_SHAPES = (
    "Give several images, each an array of shape (height, width), with a last axis of 1, 3 or 4 "
    "channels if it has any. Put a single image in a list."
)


def in_colour(images: Any, side: int) -> Array:
    """Squares of shape (n, side, side, 3). White is 1."""
    if not (np.iterable(images) and len(pictures := list(map(_pixels, images)))):
        raise ValueError(f"There is no image, or they are not in a list. {_SHAPES}")
    squares = np.empty((len(pictures), side, side, 3))
    for index, picture in enumerate(pictures):
        shape = picture.shape
        # A row of one colour image would otherwise pass for a grey image that is 3 pixels wide.
        is_grey, has_channels = len(shape) == 2 and shape[1] > 4, shape[2:] in ((1,), (3,), (4,))
        if not (picture.dtype.kind in "biuf" and picture.size and (is_grey or has_channels)):
            raise ValueError(f"Image {index} has the shape {shape}, of {picture.dtype}. {_SHAPES}")
        if not np.isfinite(picture).all():
            raise ValueError(f"Image {index} has values that are missing or not finite.")
        white = 65535 if picture.dtype == np.uint16 else 255 if picture.dtype.kind in "iu" else 1
        pixels = np.atleast_3d(picture)[..., :3] / white
        if shape[:2] != (side, side):
            rows = np.tensordot(_overlaps(side, shape[0]), pixels, 1)
            pixels = _overlaps(side, shape[1]) @ rows
        squares[index] = pixels
    return squares


def _pixels(image: Any) -> Array:
    """Pillow's images may hold the numbers of a palette or of inks, and not those of colours."""
    is_coded = getattr(image, "mode", "") in ("P", "PA", "LA", "CMYK", "YCbCr", "HSV", "LAB")
    return np.asarray(image.convert("RGB") if is_coded else image)


def _overlaps(new: int, old: int) -> Array:
    """The share of each new pixel that each old one covers."""
    edges = np.arange(old + 1) * new / old
    return np.diff(np.clip(edges - np.arange(new)[:, None], 0, 1))
