"""The tests that all checks are made of. No message gives the right value away."""

import numpy as np


class WrongAnswer(AssertionError):
    """An answer has failed its check."""


def require(condition, fault):
    if not condition:
        raise WrongAnswer(fault)


def numbers(found, shape, what):
    """The answer as a finite array of this shape."""
    try:
        array = np.asarray(found, dtype=float)
    except (TypeError, ValueError):
        raise WrongAnswer(f"{what} must be numbers, and not a {type(found).__name__}.") from None
    wanted = f"have the shape {shape}" if shape else "be one number"
    require(array.squeeze().shape == shape, f"{what} must {wanted}; its shape is {array.shape}.")
    require(np.isfinite(array).all(), f"{what} must be finite.")
    return array.squeeze()


def match(found, right, tolerance, what):
    """The tolerance is relative to the largest entry of the right answer."""
    error = abs(numbers(found, np.shape(right), what) - right).max()
    fault = f"{what} is off by more than {100 * tolerance:g}%."
    require(error <= tolerance * np.abs(right).max(), fault)


def at_most(value, bound, tolerance, what):
    fault = f"{what} is too large, by more than {100 * tolerance:g}%."
    require(value <= bound + tolerance * abs(bound), fault)


def weights(found, n, total=None):
    """The answer as n weights, without the tiny negative entries that a solver leaves."""
    W = numbers(found, (n,), "The vector of weights")
    require(W.sum() > 0 and W.min() >= -1e-5 * W.max(), "The weights must not be negative.")
    if total is not None:
        require(np.isclose(W.sum(), total, rtol=1e-4), f"The weights must sum to {total:g}.")
    return np.maximum(W, 0)
