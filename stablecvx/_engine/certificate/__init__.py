"""The certificate. It sees the problem and a point, and nothing else of the solve."""

from ._certificate import Certificate, ConstraintCheck, check
from ._optimality import examine, with_curvature
from ._verdict import SADDLE, FirstStage, Verdict, certify
