"""Tables, their encoding, and model files."""

from ._encoding import Encoder, distinct_labels, label_positions
from ._model_file import dumps, load, save
from ._reader import read_tables
from ._table import Format, Table
from ._table_model import Encoded, TableModel, TableReader, class_labels

__all__ = [
    "Encoded",
    "Encoder",
    "Format",
    "Table",
    "TableModel",
    "TableReader",
    "class_labels",
    "distinct_labels",
    "dumps",
    "label_positions",
    "load",
    "read_tables",
    "save",
]
