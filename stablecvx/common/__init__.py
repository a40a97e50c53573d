"""Small helpers that every other package may use. They are not part of the user's API."""

from ._arrays import Array, is_constant, location_and_scale
from ._checks import check_count, check_finite, check_mask, check_nonnegative
from ._files import Location, check_writable, to_csv, to_plain, write_atomically
from ._version import __version__

__all__ = [
    "Array",
    "Location",
    "__version__",
    "check_count",
    "check_finite",
    "check_mask",
    "check_nonnegative",
    "check_writable",
    "is_constant",
    "location_and_scale",
    "to_csv",
    "to_plain",
    "write_atomically",
]
