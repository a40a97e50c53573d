"""Images as bags of visual words, which are the features of CRLR's paper."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._common import Array, check_count, in_colour

#: Each cell is resampled to this many pixels a side.
_CELL = 8
#: k-means sees no more cells than this.
_MOST_CELLS = 15_000
#: Pixels this many times as large as any in the fit are on another scale.
_BRIGHTER = 20


class VisualWords(TransformerMixin, BaseEstimator):
    """From images to the presence of each visual word, as 0s and 1s.

    An image is cut into a square grid of cells, and k-means on the training cells gives the words.
    Words that mostly occur together are then merged, since no weights could balance one against
    the other.

    The images are an array of shape (n, height, width), with a last axis of 1, 3 or 4 channels if
    they have any. Or they are a list of such images, of any sizes, which may be Pillow's. Integers
    run to 255, or as ``uint16`` to 65,535, and floats to 1. An alpha channel is ignored.

    Parameters
    ----------
    n_words : int
        The number of words before any are merged.
    grid : int
        The number of cells along each side of an image.
    most_correlation : float
        Two words are merged if their presence has a higher correlation than this.
    random_state : int, RandomState or None
        The seed of k-means.

    Attributes
    ----------
    centres_ : ndarray of shape (n_words, 8, 8, 3)
        The mean cell of each word.
    columns_ : ndarray of shape (n_words,)
        The column of the output that each of those belongs to.
    """

    def __init__(
        self,
        n_words: int = 48,
        *,
        grid: int = 4,
        most_correlation: float = 0.8,
        random_state: Any = 0,
    ) -> None:
        self.n_words, self.grid = n_words, grid
        self.most_correlation, self.random_state = most_correlation, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the words from the images X. y is ignored."""
        check_count("n_words", self.n_words, 1)
        check_count("grid", self.grid, 1)
        if not 0 < self.most_correlation <= 1:
            raise ValueError(f"most_correlation must be in (0, 1]; got {self.most_correlation!r}.")
        random, cells = check_random_state(self.random_state), self._cells(X)
        if len(cells) < self.n_words:
            raise ValueError(
                f"The images have {len(cells)} cells, too few for {self.n_words} words."
            )
        sample = cells[random.permutation(len(cells))[:_MOST_CELLS]]
        centres = KMeans(self.n_words, random_state=random).fit(sample).cluster_centers_
        self.centres_ = centres.reshape(-1, _CELL, _CELL, 3)
        present = _presence(self._nearest(cells), self.n_words)
        deviations = present - present.mean(axis=0)
        lengths = np.linalg.norm(deviations, axis=0)
        # A word that is in every image has a length of 0, and is merged with none.
        together = deviations.T @ deviations > self.most_correlation * np.outer(lengths, lengths)
        self.columns_ = connected_components(together)[1]
        return self

    def words(self, images: Any) -> Array:
        """The word of each cell, as a column of the output. The shape is (n, grid²), row by row."""
        check_is_fitted(self)
        cells = self._cells(images)
        if np.abs(cells).max() > _BRIGHTER * max(np.abs(self.centres_).max(), 1.0):
            raise ValueError(
                "These images are far brighter than those of the fit; scale them to 1."
            )
        return self.columns_[self._nearest(cells)]

    def transform(self, X: Any) -> Array:
        """For each of the images X, whether each word is in any of its cells."""
        return _presence(self.words(X), self.columns_.max() + 1)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """``word0``, ``word1`` and so on. ``input_features`` is ignored."""
        check_is_fitted(self)
        return np.array([f"word{j}" for j in range(self.columns_.max() + 1)], dtype=object)

    def _cells(self, images: Any) -> Array:
        """A row of pixels for each cell of each image."""
        pictures = in_colour(images, self.grid * _CELL)
        blocks = pictures.reshape(-1, self.grid, _CELL, self.grid, _CELL, 3).swapaxes(2, 3)
        return blocks.reshape(-1, _CELL * _CELL * 3)

    def _nearest(self, cells: Array) -> Array:
        centres = self.centres_.reshape(len(self.centres_), -1)
        return pairwise_distances_argmin(cells, centres).reshape(-1, self.grid**2)


def _presence(words: Array, count: int) -> Array:
    present = np.zeros((len(words), count))
    np.put_along_axis(present, words, 1.0, axis=1)
    return present
