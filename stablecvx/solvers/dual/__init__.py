"""DUAL, and all else that exists only for speed.

It takes a step only if the step is exactly one that it knows. Its twins of the programs'
expressions steer the loop, and never reach the certificate.
"""

from ._solver import DualSolver
from ._threads import row_threads

__all__ = ["DualSolver", "row_threads"]
