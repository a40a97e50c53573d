"""The alternating loop that serves both programs. The estimators are its public face."""

from ._certificate import Certificate, ConstraintCheck

__all__ = ["Certificate", "ConstraintCheck"]
