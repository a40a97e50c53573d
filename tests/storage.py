"""One plain table or column, stored in each way that the frame libraries offer."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest


def arrow_array(values, dtype):
    """A gap is None. The array has two chunks, whose dictionaries differ."""
    if pa.types.is_decimal(dtype):
        values = [None if x is None else Decimal(str(x)) for x in values]
    halves = values[:7], values[7:]
    if pa.types.is_dictionary(dtype):
        arrays = (pa.array(half, dtype.value_type) for half in halves)
        # The first chunk has its gaps among its levels, and the second among its indices.
        ways = zip(arrays, ("encode", "mask"))
        return pa.chunked_array([array.dictionary_encode(way) for array, way in ways])
    return pa.chunked_array([pa.array(half, dtype) for half in halves])


def decoded(table):
    """The table with no gap among a dictionary's levels, which only Arrow allows."""
    return pa.table(
        {name: pa.array(table[name].to_pylist(), table[name].type) for name in table.column_names}
    )


def as_objects(table):
    columns = {
        name: pd.Series(table[name].to_pylist(), dtype=object) for name in table.column_names
    }
    categories = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    frame = pd.DataFrame(columns)
    frame[frame.isna()] = pd.NA
    return frame.astype(dict.fromkeys(categories, "category"))


def as_nullable(table):
    nullable = {
        pa.int64(): pd.Int64Dtype(),
        pa.uint8(): pd.UInt8Dtype(),
        pa.float64(): pd.Float64Dtype(),
        pa.bool_(): pd.BooleanDtype(),
        pa.string(): pd.StringDtype("python"),
        pa.large_string(): pd.StringDtype("pyarrow"),
    }
    frame = decoded(table).to_pandas(types_mapper=nullable.get)
    for name, values in frame.select_dtypes("category").items():
        frame[name] = values.cat.reorder_categories(sorted(values.cat.categories))
    return frame


def with_index(name):
    def store(table):
        frame = as_nullable(table)
        return pa.Table.from_pandas(frame.set_axis(pd.Index(frame.index * 37 % 101, name=name)))

    return store


def as_polars(table):
    """polars has categories of text only, so the integers of ``code`` become digits."""
    pl = pytest.importorskip("polars")
    frame = pl.from_arrow(decoded(table))
    return frame.with_columns(pl.col("^code$").cast(pl.String).cast(pl.Categorical))


#: Each makes its kind of frame from an Arrow table.
LIBRARIES = {
    "objects": as_objects,
    "nullable": as_nullable,
    "Arrow-backed": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": lambda table: table,
    "Arrow batch": lambda table: decoded(table).to_batches()[0],
    "stored index": with_index(None),
    "stored named index": with_index("visit"),
    "polars": as_polars,
    "lazy polars": lambda table: as_polars(table).lazy(),
    "polars with a stored index": lambda table: as_polars(with_index(None)(table)),
}
#: The libraries that have single columns.
FOR_COLUMNS = ["objects", "nullable", "Arrow-backed", "Arrow", "polars"]


def stored_frame(library, frame, dtypes):
    cells = frame.astype(object).where(frame.notna(), None)
    arrays = {name: arrow_array(cells[name].tolist(), dtypes[name]) for name in frame}
    return LIBRARIES[library](pa.table(arrays))


def stored_column(library, values, dtype):
    return stored_frame(library, pd.DataFrame({"v": values}), {"v": dtype})["v"]
