"""Newton's quadratic model of a loss, kept in a form that does not square its condition number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..._common import EPS, Array

#: Above this reciprocal condition number, the Cholesky factor of a Gram matrix keeps eight digits.
_WELL_CONDITIONED = 1e-4
#: A combination of columns this small, relative to their entries, is rounding error in the data.
_DEPENDENT = 5e-14
#: A model fails if the gradient is this large, relatively, where the loss has no curvature.
_UNEXPLAINED = 1e-6


def safe_cholesky(gram: Array) -> Array | None:
    """R with ``R.T @ R = gram``, or None if that is too ill-conditioned to trust."""
    if (gram.diagonal() > 0).all():
        size = np.sqrt(gram.diagonal())
        factor, info = lapack.dpotrf((gram / size / size[:, None]).T, overwrite_a=True)
        if info == 0 and lapack.dtrcon(factor)[0] > _WELL_CONDITIONED:
            factor *= size
            return factor
    return None


def triangular_factor(gram: Array, blocks: Callable[[], Iterable[Array]]) -> Array:
    """R with ``R.T @ R = gram``. If that is ill-conditioned, R comes from the rows, by QR."""
    quick = safe_cholesky(gram)
    return streamed_qr(blocks(), len(gram)) if quick is None else quick


def streamed_qr(blocks: Iterable[Array], width: int) -> Array:
    """The square R of the QR decomposition of blocks of rows, which are never held together."""
    factor: Any = np.zeros((0, width))
    for block in filter(len, blocks):
        factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
    return np.vstack([factor, np.zeros((width - len(factor), width))])


def solve_triangular(factor: Array, right: Array, transposed: bool = False) -> Array:
    return lapack.dtrtrs(factor, right, trans=int(transposed))[0]


@dataclass(frozen=True)
class Metric:
    """How much a change of θ matters to a loss, near ``theta``.

    Any intercept has been minimised out of ``root``, and has its own row. ``scale`` is the size of
    each column. ``determined`` says that the data are known to fix every coefficient.
    """

    theta: Array
    root: Array
    scale: Array
    intercept_row: Array
    determined: bool

    @property
    def centre(self) -> Array:
        return self.theta[len(self.intercept_row) :]

    def explains_gradient(self, objective: float) -> bool:
        """Whether the curvature accounts for the gradient, as it may not for a Huber loss."""
        return True

    @cached_property
    def resolution(self) -> float:
        """How far the last bit of θ moves the predictions, in this norm."""
        sizes = np.abs(self.intercept_row) @ np.abs(self.theta), self.scale @ np.abs(self.centre)
        return float(EPS * (sizes[0].sum() + sizes[1]))

    def image(self, change: Array) -> Array:
        """A change in all the unknowns, in coordinates where its length is its effect."""
        return np.concatenate(
            [self.intercept_row @ change, self.root @ change[len(self.intercept_row) :]]
        )


@dataclass(frozen=True)
class Model(Metric):
    """The loss changes by ``‖root @ e + target‖² / 2`` plus a constant, with ``e = β − centre``.

    `complete` puts any intercept back. ``root`` has a row for each direction that the data
    determine, and ``null`` one for each that they do not. ``newton`` is the unconstrained
    minimiser's e.
    """

    target: Array
    null: Array
    newton: Array
    intercept_target: Array
    unexplained: float

    @classmethod
    def of(
        cls,
        theta: Array,
        factor: Array,
        gradient: Array,
        n_intercepts: int,
        sizes: Array | float = 0.0,
    ) -> Model:
        """From the Hessian's triangular factor. If ``n_intercepts`` is 1, an intercept comes first.

        ``sizes`` are the lengths of any larger columns that these were computed from.
        """
        intercept_row, root = factor[:n_intercepts].copy(), factor[n_intercepts:, n_intercepts:]
        flat = n_intercepts and not intercept_row[0, 0]
        if flat:
            intercept_row[0, 0] = 1.0
        intercept_target = gradient[:n_intercepts] / intercept_row.diagonal()
        slope = gradient[n_intercepts:] - intercept_target @ intercept_row[:, n_intercepts:]
        # Rounding error in a column is relative to its entries, not to their spread.
        squares = factor[:, n_intercepts:] ** 2
        scale, entries = np.sqrt(squares[n_intercepts:].sum(axis=0)), np.sqrt(squares.sum(axis=0))
        entries = np.maximum(entries, sizes)
        varies = scale > _DEPENDENT * entries
        scale = np.where(varies, scale, np.where(entries > 0, entries, 1.0))
        root, slope, noise = root * varies / scale, slope / scale, _DEPENDENT * entries / scale
        if not len(root):
            null, target, newton = root, slope, slope
        elif lapack.dtrcon(root)[0] > len(root) * noise.max():
            null, target = root[:0], solve_triangular(root, slope, transposed=True)
            newton = -solve_triangular(root, target)
        else:
            _, singular, vectors = np.linalg.svd(root[root.any(axis=1)])
            singular = np.append(singular, np.zeros(len(vectors) - len(singular)))
            kept = singular > np.maximum(np.linalg.norm(vectors * noise, axis=1), _DEPENDENT)
            null, root = vectors[~kept], singular[kept, None] * vectors[kept]
            target = vectors[kept] @ slope / singular[kept]
            newton = -(target / singular[kept]) @ vectors[kept]  # equal columns share equally
        unexplained = np.inf if flat and gradient[0] else math.hypot(*(null @ slope))
        metric = theta, root * scale, scale, intercept_row, not len(null)
        return cls(*metric, target, null * scale, newton / scale, intercept_target, unexplained)

    def explains_gradient(self, objective: float) -> bool:
        return self.unexplained <= _UNEXPLAINED * np.sqrt(objective)

    def complete(self, beta: Array) -> Array:
        """All the unknowns, with the intercept that is best for ``beta``."""
        n_intercepts = len(self.intercept_row)
        right = self.intercept_target + self.intercept_row[:, n_intercepts:] @ (beta - self.centre)
        return np.concatenate(
            [self.theta[:n_intercepts] - right / self.intercept_row.diagonal(), beta]
        )
