"""What the papers compare with, and their authors' own algorithms. See `studies.baseline`."""

from ._authors_crlr import AuthorsCRLR
from ._authors_dgbr import DLR, AuthorsDGBR
from ._authors_dwr import AuthorsDWR
from ._authors_gbr import AuthorsGBR
from ._classifiers import AuthorsLogistic, TwoStep

__all__ = [
    "DLR",
    "AuthorsCRLR",
    "AuthorsDGBR",
    "AuthorsDWR",
    "AuthorsGBR",
    "AuthorsLogistic",
    "TwoStep",
]
