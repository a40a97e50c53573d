"""Passes over large dense data in single precision, which halves their time and their memory.

Each moment is the last one plus the effect of the change in the weights, so its error is relative
to that change. An error in `forms` acts like one of 1e-7 in each row's loss, which the default
tolerance does not see. If a fit needs more than that, its passes go back to double precision.
"""

from __future__ import annotations

import math

import numpy as np

from ..._common import Array
from ._design import Design, padded_rows, padded_single
from ._products import Streamed

#: Once the weights have moved the first distance in all, relatively, the moments are worked out
#: afresh at the next move that is shorter than the second.
_MOVED_FAR, _SETTLING = 0.02, 1e-3
#: They are also after a move this long, whose error would be large beside the new moments.
_UNRELATED = 3.0
#: Features whose correlation matrix has a smaller eigenvalue than this need double precision,
#: and so do those with a higher kurtosis than this, such as rare flags.
_INDEPENDENT, _KURTOSIS = 1e-3, 200.0
_TESTED_ROWS = 20_000


def suits_single_precision(design: Design) -> bool:
    if design.F is not None or design.sparse:
        return False
    sample = design.block(slice(None, None, design.n // _TESTED_ROWS + 1))[:-1][design.varies]
    light_tails = np.all(np.mean(np.square(sample * sample), axis=1) < _KURTOSIS)
    least = np.linalg.eigvalsh(sample @ sample.T).min(initial=math.inf) / sample.shape[1]
    return bool(light_tails and least > _INDEPENDENT)


class SinglePrecision(Streamed):
    def __init__(self, z: Design, f: Design) -> None:
        super().__init__(z, f)
        self._blocks_of_f, self._precise = f.in_single_precision, False
        #: How far the weights have moved since the moments were last exact.
        self._moved = 0.0

    def use_double_precision(self) -> None:
        if not self._precise:
            self._precise, self._last = True, None

    def _padded(self, rows: slice) -> tuple[Array, Array]:
        f = self._blocks_of_f[rows.start]
        return f if self.z is self.f else padded_single(self.z.raw[rows].T), f

    def rough_blocks(self, rows: slice) -> tuple[Array, Array]:
        z, f = self._padded(rows)
        return z[: self.z.p + 1], f[: self.f.p + 1]

    def rough_gram(self, w: Array) -> Array:
        size = math.sqrt(w @ w / len(w))
        if self._precise or not 0 < size < np.inf:
            return self.exact_gram(w)

        def block(rows: slice) -> Array:
            z, f = self._padded(rows)
            return ((z * (w[rows] / size).astype(np.float32)) @ f.T).astype(float)

        return self.f.total(block)[: self.z.p + 1, : self.f.p + 1] * (size / self.f.n)

    def _next_gram(self, w: Array) -> Array:
        if self._last is not None and not self._precise:
            change = w - self._last[0]
            move = math.sqrt(change @ change / (w @ w))
            if move < _UNRELATED and not (self._moved > _MOVED_FAR and move < _SETTLING):
                self._moved += move
                return self._last[1] + (self.rough_gram(change) if move else 0.0)
        self._moved = 0.0
        return self.exact_gram(w)

    def forms(self, matrix: Array) -> Array:
        size, out = np.abs(matrix).max(), np.empty(self.f.n)
        if self._precise or not 0 < size < np.inf:
            return super().forms(matrix)
        padded = np.zeros((padded_rows(self.z.p), padded_rows(self.f.p)), dtype=np.float32)
        padded[: self.z.p + 1, : self.f.p + 1] = matrix / size

        def fill(rows: slice) -> None:
            z, f = self._padded(rows)
            np.multiply(np.einsum("ij,ij->j", padded @ f, z), size, out=out[rows], dtype=float)

        self.f.each(fill)
        return out
