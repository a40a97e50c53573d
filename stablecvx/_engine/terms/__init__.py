"""Scalar functions of the weights: what a program bounds, or adds to its objective."""

from ._affine import Affine, AffineNorm
from ._balance import Balance, Linearisation
from ._base import LinearTerm, NonConvexNorm, SquaredNorm, Term, highest_minima
from ._closed_form import ClosedForm
from ._convex import ConvexTerm, Dispersion
from ._counts import Counts
from ._divergence import Divergence
from ._general import GeneralBalance
from ._jacobian import KernelPlan
from ._outer import Outer
from ._recognition import balance_term
from ._written import WrittenNorm
