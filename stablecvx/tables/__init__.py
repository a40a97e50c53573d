"""Reading a table, encoding it, and fitting a model to it."""

from ._cells import read_bytes
from ._encoding import Column, Encoder
from ._fitting import Fitted
from ._reader import read_tables
from ._rows import environments, usable_rows
from ._summary import METHOD_NAMES
from ._table import Format, Table, listed
from ._table_model import Encoded, TableModel, TableReader, table_model
from ._training import Recipe, Training, prepare
