"""Scalar functions of the weights: what a program bounds, or adds to its objective."""

from ._affine import Affine, AffineNorm
from ._balance import Balance, Linearisation
from ._base import GROUP_FLOOR, LinearTerm, NonConvexNorm, SquaredNorm, Term, highest_minima
from ._closed_form import ClosedForm
from ._convex import ConvexTerm, Dispersion, positive
from ._divergence import Divergence
from ._general import GeneralBalance
from ._jacobian import KernelPlan
from ._outer import Outer
from ._recognition import balance_term
from ._space import Counts, Extras, WeightSpace
from ._written import WrittenNorm
