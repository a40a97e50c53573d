"""Tables, their encoding, and model files."""

from ._encoding import Encoder
from ._fitting import Fitted
from ._model_file import dumps, load, save
from ._reader import read_tables
from ._rows import environments, usable_rows
from ._table import Format, Table, listed
from ._table_model import Encoded, TableModel, TableReader, table_model
from ._training import Recipe, Training, prepare

__all__ = [
    "Encoded",
    "Encoder",
    "Fitted",
    "Format",
    "Recipe",
    "Table",
    "TableModel",
    "TableReader",
    "Training",
    "dumps",
    "environments",
    "listed",
    "load",
    "prepare",
    "read_tables",
    "save",
    "table_model",
    "usable_rows",
]
