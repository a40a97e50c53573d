"""Linear functions of the weights, and the passes over the data that compute them."""

from ._columns import Columns, distinct, merge_columns
from ._design import Design
from ._moments import FEW_MOMENTS, GramMoments, MatrixMoments, Moments, Stacked
from ._passes import Passes
from ._products import Products
from ._threads import blas_threads, row_threads, sum_over_blocks
