"""The papers' programs as CVXPY objects."""

from ._binarize import check_binary as check_binary
from ._binarize import thresholds as thresholds
from ._masks import one_hot_mask as one_hot_mask
from ._network import Network
from ._program import OpenBound as OpenBound
from ._program import Program
from ._program import UserConstraints as UserConstraints
from .confounder import ConfounderProgram
from .confounder import check_estimand as check_estimand
from .crlr import CRLRProgram
from .dgbr import DGBRProgram
from .dwr import DWRProgram

# The other names above are for the rest of the package.
__all__ = ["CRLRProgram", "ConfounderProgram", "DGBRProgram", "DWRProgram", "Network", "Program"]
