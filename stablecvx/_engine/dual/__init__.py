"""DUAL: our solver for any weight step of the usual shape, and Newton's method for β."""

from ._solver import DualSolver
