"""Moves tables between Arrow and the CSV files that `sim` reads and writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

# These hold users' names, which may look like numbers, and may be empty throughout.
TEXT = ("sandbox", "workload", "node", "outcome", "reason")


def read(path: Path, text: Iterable[str] = TEXT, whole: Iterable[str] = ()) -> pa.Table:
    """Reads a file that `sim` wrote. Each column is a float, unless it is `text` or `whole`."""
    with csv.open_csv(path) as header:
        types: dict[str, Any] = dict.fromkeys(header.schema.names, pa.float64())
    types |= dict.fromkeys(text, pa.string()) | dict.fromkeys(whole, pa.int64())
    options = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    table = csv.read_csv(
        path, csv.ReadOptions(), csv.ParseOptions(newlines_in_values=True), options
    )
    return table.drop_columns(list({"format"} & {*table.column_names})).combine_chunks()


def write(frame: Any, path: Path) -> None:
    """Writes any data frame that Arrow can take as a trace."""
    table = pa.table(frame)
    table = pa.table([writable(it) for it in table.columns], table.column_names)
    csv.write_csv(table, path)


def writable(column: Any) -> Any:
    """Returns the column in a type that Arrow writes as a trace has it."""
    kind = column.type
    if pa.types.is_duration(kind):
        # Arrow would write a bare number, in whatever unit the type has.
        return pc.binary_join_element_wise(column.cast(pa.int64()).cast(pa.string()), kind.unit, "")
    if pa.types.is_dictionary(kind):
        column = column.combine_chunks()
        return writable(column.dictionary).take(column.indices)
    if kind == pa.string_view():
        return column.cast(pa.large_string())
    # No column of a trace holds a list or a table.
    return pa.nulls(len(column), pa.string()) if pa.types.is_nested(kind) else column
