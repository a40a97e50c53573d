"""The papers' programs as CVXPY objects."""

from ._binarize import check_binary, thresholds
from ._data import check_size
from ._masks import one_hot_mask
from ._network import Network
from ._program import OpenBound, Program, UserConstraints
from .confounder import ConfounderProgram, check_estimand
from .crlr import CRLRProgram
from .dgbr import DGBRProgram
from .dwr import DWRProgram

# The other names above are for the rest of the package.
__all__ = ["CRLRProgram", "ConfounderProgram", "DGBRProgram", "DWRProgram", "Network", "Program"]
