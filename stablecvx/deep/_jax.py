"""Derivatives of the network's formulas, from JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..errors import StableCVXError


def has_jax() -> bool:
    return find_spec("jax") is not None


def require_jax() -> Any:
    if not has_jax():
        raise StableCVXError("Fitting a network needs JAX, which comes with the [deep] extra.")
    import jax

    return jax


@cache
def compiled(make: Callable[..., Any], *options: Any, double: bool = True) -> Callable[..., Any]:
    """``make(jax, *options)``, compiled, as a function that returns NumPy arrays.

    The precision is set for each call, so the user's own setting for JAX stays as it is.
    """
    jax = require_jax()
    function = jax.jit(make(jax, *options))

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(double):
            return jax.tree.map(np.asarray, function(*arguments))

    return call
