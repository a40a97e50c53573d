"""Give an analytic balance term its closed form if it has one. Values decide, not the spelling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._common import SAME_FORMULA, Array, Matrix
from ..autodiff import flatten, unflatten
from ..moments import Passes
from ._balance import Balance
from ._closed_form import ClosedForm
from ._covariance import Covariance
from ._general import GeneralBalance
from ._mean_difference import MeanDifference
from ._sources import Pairs, WeightedSum, as_weighted_sum
from ._written import OTHER_TOTAL, WrittenNorm


def balance_term(written: WrittenNorm, passes: Passes, fixed_total: bool) -> Balance:
    """``fixed_total`` says that only weights with the usual total matter."""
    if not written.analytic:
        return GeneralBalance(written, passes)
    sums = [as_weighted_sum(source, written.space.W) for source in written.sources]
    probe = _Probe(written, sums, fixed_total)
    found: Balance | None = None
    if probe.products and written.quotients:
        found = _as_mean_differences(probe, passes)
    if probe.products and found is None:
        found = _as_covariances(probe, passes)
    return found or GeneralBalance(written, passes)


@dataclass(frozen=True)
class _Entries:
    """Entry ``at`` of the expression changes by ``slope`` times the sum of W z_j f_k."""

    at: Array
    j: Array
    k: Array
    slope: Array


class _Probe:
    """Finds out what an expression is by evaluating it."""

    def __init__(
        self, written: WrittenNorm, sums: Sequence[WeightedSum | None], fixed_total: bool
    ) -> None:
        self.written, self.fixed_total = written, fixed_total
        #: The sources that multiply two columns, by their positions.
        self.products = {at: each for at, each in enumerate(sums) if each and each.has_pairs}

    def entries(self, pairs: Pairs, transposed: bool = False) -> _Entries | None:
        """The pair behind each entry, if each is affine in one pair's product and in no other.

        The products' sums are set to 0, to 1, and to a code for each pair. The change in an entry
        then spells out the code of its pair.
        """
        written, width = self.written, pairs.F.shape[1]
        uniform = written.counts.uniform()
        values = [
            np.zeros(source.shape) if at in self.products else written.source(at, uniform)
            for at, source in enumerate(written.sources)
        ]
        at_zero = written.entries(flatten(values))
        large = np.abs(written.at_random).max() or 1.0  # so that no other part swamps the change

        def change(code: Callable[[Array, Array], Array]) -> Array:
            for (at, product), (left, right) in zip(self.products.items(), pairs.sides):
                sums = code(left.place[:, None], right.place) * np.outer(left.scale, right.scale)
                values[at] = large * product.factor * sums
            return (written.entries(flatten(values)) - at_zero) / large

        def number(j: Array, k: Array) -> Array:
            if pairs.Z is pairs.F:
                j, k = np.minimum(j, k), np.maximum(j, k)
            return j * width + k

        slope = change(lambda j, k: np.ones(1))
        at = np.flatnonzero(slope)
        with np.errstate(all="ignore"):
            codes = np.rint(change(number)[at] / slope[at])
        if not np.all((codes >= 0) & (codes < pairs.Z.shape[1] * width)):
            return None
        j, k = np.divmod(codes.astype(int), width)
        return _Entries(at, *((k, j) if transposed else (j, k)), slope[at])

    def merged(self, entries: _Entries, multiples: Array, shape: tuple[int, int]) -> Array:
        """For each pair, the one multiple that has the norm of all of its entries' multiples."""
        merged, order = np.zeros(shape), self.written.order
        if order == np.inf:
            np.maximum.at(merged, (entries.j, entries.k), np.abs(multiples))
            return merged
        cells = entries.j * shape[1] + entries.k
        powers = np.bincount(cells, np.abs(multiples) ** order, merged.size)
        return powers.reshape(shape) ** (1 / order)

    def agrees(self, form: ClosedForm, entries: _Entries, shares: Array, sizes: Array) -> bool:
        """Whether the expression is the form, at random weights.

        Each entry is ``shares`` of its pair's residual, and is computed from numbers of ``sizes``.
        """
        written, level = self.written, 1.0 if self.fixed_total else OTHER_TOTAL
        weights = level * written.random_weights()
        moments = form.moment_map.from_gram(form.products.exact_gram(weights))
        residual = form.natural_size * form.as_matrix(moments)
        # The sources are linear, but any constant in one stays as it is.
        sources = unflatten(written.at_random, written.sources)
        if level != 1:
            sources = [
                level * value if at in self.products else written.source(at, weights)
                for at, value in enumerate(sources)
            ]
        errors = written.entries(flatten(sources)).copy()
        errors[entries.at] -= shares * residual[entries.j, entries.k]
        allowed = np.zeros(len(errors))
        allowed[entries.at] = SAME_FORMULA * sizes
        return bool(np.all(np.abs(errors) <= allowed))


def _as_covariances(probe: _Probe, passes: Passes) -> Covariance | None:
    pairs, written = Pairs.together(list(probe.products.values())), probe.written
    if (entries := probe.entries(pairs)) is None:
        return None
    products, j, k = passes.over(pairs.F), entries.j, entries.k
    multiples = entries.slope * written.space.total
    merged = probe.merged(entries, multiples, (products.f.p, products.f.p))
    form = Covariance(written, products, merged, probe.fixed_total)
    magnitudes = np.abs(products.f.mean) + products.f.scale
    sizes = np.abs(multiples) * magnitudes[j] * magnitudes[k]
    return form if probe.agrees(form, entries, multiples / merged[j, k], sizes) else None


def _as_mean_differences(probe: _Probe, passes: Passes) -> MeanDifference | None:
    pairs, written = Pairs.apart(list(probe.products.values())), probe.written
    for transposed, (flags, X) in enumerate([(pairs.Z, pairs.F), (pairs.F, pairs.Z)]):
        entries = probe.entries(pairs, bool(transposed)) if _is_binary(flags) else None
        if entries is None:
            continue
        products, j, k = passes.of_groups(flags, X), entries.j, entries.k
        inside = products.z.sums(written.counts.uniform())[:-1] / written.counts.n
        multiples = entries.slope * written.space.total * (inside * (1 - inside))[j]
        merged = probe.merged(entries, multiples, (products.z.p, products.f.p))
        if not np.all(multiples) or not np.all((inside > 0) & (inside < 1)):
            continue
        form = MeanDifference(written, products, merged)
        sizes = np.abs(multiples) * (np.abs(products.f.mean) + products.f.scale)[k]
        if probe.agrees(form, entries, multiples / merged[j, k], sizes):
            return form
    return None


def _is_binary(matrix: Matrix) -> bool:
    values = matrix.data if sparse.issparse(matrix) else matrix
    return values.dtype == bool or bool(np.all((values == 0) | (values == 1)))
