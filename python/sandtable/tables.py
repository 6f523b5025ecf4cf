"""Moves tables between Arrow and the files that `sim` reads and writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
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
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table)
