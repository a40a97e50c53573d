"""The hardware and the versions that a study ran on."""

from __future__ import annotations

import contextlib
import os
import platform
from importlib import metadata

import psutil

from ...about import __version__

_PACKAGES = (
    *("cvxpy", "numpy", "scipy", "scikit-learn", "jax"),
    *("clarabel", "osqp", "scs", "ecos", "piqp", "highspy", "cyipopt"),
    *("cvxopt", "proxsuite", "pyscipopt", "mosek"),
)


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as info:
        processor = next(line for line in info if "model name" in line).partition(":")[2].strip()
    parts = [
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        f"{platform.system()}, Python {platform.python_version()}, stablecvx {__version__}",
    ]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            parts.append(f"{package} {metadata.version(package)}")
    return ", ".join(parts)
