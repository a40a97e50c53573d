"""Small helpers that every other package may use. They are not part of the user's API."""

from ._arrays import (
    Array,
    Matrix,
    column_ranges,
    dense,
    dense_blocks,
    dense_columns,
    is_constant,
    location_and_scale,
    same_matrix,
)
from ._checks import (
    check_count,
    check_finite,
    check_mask,
    check_matrix,
    check_nonnegative,
    check_sample_weight,
)
from ._columns import (
    MOST_CLASSES,
    as_numbers,
    holds_classes,
    kind_of,
    plain_column,
    refuse_times_and_lists,
)
from ._data import check_target, group_codes, numeric_table, refuse_gaps
from ._files import Location, check_writable, to_csv, to_plain, write_atomically
from ._frames import as_plain, as_vector, collected, for_any_model, take_rows
from ._images import in_colour
from ._latex import latex_number, latex_row, latex_text
from ._limits import (
    BLOCK_ENTRIES,
    EPS,
    SAME_FORMULA,
    SAMPLED_ROWS,
    SUM_ERROR,
    check_memory,
    fits_in_memory,
)
from ._logistic import l1_logistic, logistic_penalty
from ._models import NEEDS_LINK, require_link, unlinked_program
from ._numbers import magnitude, number
from ._options import flag_or, naming_flags, option
from ._progress import Progress, showing_progress
from ._quiet import quietly, warn
from ._signals import exiting_cleanly
from ._summary import Summary, largest_dual
