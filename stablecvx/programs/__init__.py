"""The papers' programs as CVXPY objects."""

from ._program import Program
from .crlr import CRLRProgram
from .dwr import DWRProgram

__all__ = ["CRLRProgram", "DWRProgram", "Program"]
