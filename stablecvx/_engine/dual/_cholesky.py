"""A Cholesky factorisation that does not fail."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ..._common import Array
from ..moments import blas_threads

Solve = Callable[[Array], Array]

#: Relative shifts of the diagonal, tried in turn until a matrix is positive definite.
_SHIFTS = 1e-13, 1e-9, 1e-6, 1e-3, 1.0, 1e3


def cholesky(build: Callable[[], Array], size: Array) -> Solve:
    """Factorise, adding just enough of ``diag(size)`` to make the matrix positive definite.

    ``build`` returns the matrix, which is overwritten. Only its upper triangle is read.
    """
    size = np.maximum(size, 1e-300)
    for shift in _SHIFTS:
        shifted = build()
        shifted.flat[:: len(size) + 1] += shift * size
        with blas_threads(len(size)):
            factor, info = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
        if info == 0:
            break
    else:
        return lambda vector: (vector.T / size).T
    return lambda vector: lapack.dpotrs(factor, vector, lower=True)[0]
