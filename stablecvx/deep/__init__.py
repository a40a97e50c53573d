"""DGBR, whose features pass through an auto-encoder. JAX is imported only when one is fitted."""

from ._certificate import DeepCertificate
from ._dgbr import DGBR
from ._jax import compiled, has_jax, require_jax
from ._training import random_network

__all__ = ["DGBR", "DeepCertificate", "compiled", "has_jax", "random_network", "require_jax"]
