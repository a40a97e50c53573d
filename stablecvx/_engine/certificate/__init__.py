"""The certificate. It sees the problem and a point, and nothing else of the solve."""

from ._certificate import Certificate, ConstraintCheck, check
from ._curvature import leave_saddle
from ._optimality import examine
from ._verdict import Stage, Verdict, certify
