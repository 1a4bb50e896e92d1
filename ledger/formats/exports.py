"""Rows written as JSONL, CSV or Parquet, as they come."""

import codecs
import csv
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from importlib import import_module
from typing import IO, Any, Literal

from evalledger.ledger.errors import InputError
from evalledger.ledger.export_rows import Columns, Row
from evalledger.ledger.formats.cells import guarded

Format = Literal["jsonl", "csv", "parquet"]
_BATCH_BYTES = 8_000_000
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            "Parquet and data frames need pandas and pyarrow. Install them with "
            "`pip install 'evalledger[frames]'`, or export JSONL or CSV."
        ) from None


def _text(value: Any) -> str:
    """UTF-8 has no lone surrogates, and many readers stop at a NUL, so both are escaped."""
    text = value if isinstance(value, str) else _as_json(value)
    if text.isascii() and "\0" not in text:
        return text
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    if type(value) is str and value.isascii() and value.encode().isalnum():  # Ids and hashes.
        return value
    return value.isoformat() if isinstance(value, datetime) else guarded(_text(value))


def _jsonl(file: IO[bytes], columns: Columns, rows: Iterable[Row]) -> None:
    encode = json.JSONEncoder(default=datetime.isoformat).encode
    for row in rows:
        file.write(f"{encode(row)}\n".encode())


def _csv(file: IO[bytes], columns: Columns, rows: Iterable[Row]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    writer.writerow(columns)
    writer.writerows([_cell(row[name]) for name in columns] for row in rows)


def _schema(columns: Columns) -> Any:
    pa = extra("pyarrow")
    types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types[datetime] = pa.timestamp("us", tz="UTC")
    return pa.schema([(name, types.get(kind, pa.string())) for name, kind in columns.items()])


def _batches(columns: Columns, rows: Iterable[Row]) -> Iterator[Any]:
    convert, schema = extra("pyarrow").RecordBatch.from_pylist, _schema(columns)
    textual = [name for name, kind in columns.items() if kind in (str, object)]
    held, size = [], 0
    for row in rows:
        texts = {name: _text(row[name]) for name in textual if row[name] is not None}
        held.append(row | texts)
        size += sum(map(len, texts.values())) + 50 * len(row)
        if size > _BATCH_BYTES:
            yield convert(held, schema)
            held, size = [], 0
    if held:
        yield convert(held, schema)


def _parquet(file: IO[bytes], columns: Columns, rows: Iterable[Row]) -> None:
    with extra("pyarrow.parquet").ParquetWriter(file, _schema(columns)) as writer:
        for batch in _batches(columns, rows):
            writer.write_batch(batch)


def data_frame(columns: Columns, rows: Iterable[Row]) -> Any:
    """Counts and flags take pandas' nullable types, so that an unknown one changes no type."""
    pd, pa = extra("pandas"), extra("pyarrow")
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    table = pa.Table.from_batches(_batches(columns, rows), _schema(columns))
    return table.to_pandas(types_mapper=nullable.get)


WRITERS: dict[str, Callable[[IO[bytes], Columns, Iterable[Row]], None]] = {
    "jsonl": _jsonl,
    "csv": _csv,
    "parquet": _parquet,
}
