"""What both kinds of study share: running their cells, and keeping the results."""

from ._fingerprint import fingerprint
from ._isolation import UNTIMED, Deadline, Stopped, close_idle, isolated, timed_out
from ._machine import describe_machine
from ._result import StudyResult, publish
from ._runner import Cell, failure, run_cells
from ._store import Row, read_results
