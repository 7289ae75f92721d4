"""Rows in memory, written where the program can read them."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import InputError

KINDS = "a path, a list of dicts, or a pandas, Polars or Arrow table"


def plain(value: Any) -> Any:
    """JSON for a cell that `json` does not know. Unlike a score, a decimal keeps its digits."""
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    for method in ("isoformat", "tolist", "model_dump"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return value.value if hasattr(value, "_value_") else str(value)


def write_rows(rows: Iterable[Any], path: Path) -> None:
    encode = json.JSONEncoder(default=plain).encode
    with path.open("w", encoding="ascii") as file:
        for number, row in enumerate(rows, 1):
            try:
                line = encode(row)
            except (TypeError, ValueError, RecursionError) as error:
                raise InputError(f"`data`, row {number}: {error}") from None
            if not line.startswith("{"):
                raise InputError(f"`data`, row {number}: expected a dict, found a {type(row).__name__}")
            file.write(line + "\n")


def whole_again(cells: list[Any]) -> list[Any]:
    """One blank cell turns a pandas column of whole numbers into floats, and `4.0` does not match `4`."""
    numbers = [cell for cell in cells if isinstance(cell, float) and cell == cell]
    is_floats = all(isinstance(cell, float) for cell in cells)
    if is_floats and len(numbers) < len(cells) and all(number.is_integer() for number in numbers):
        return [int(cell) if cell == cell else None for cell in cells]
    return cells


def pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"`data` has two columns named `{repeated}`. Remove or rename one")
    columns = [whole_again(frame.iloc[:, position].tolist()) for position in range(len(names))]
    return (dict(zip(names, cells)) for cells in zip(*columns))


def write(data: Any, folder: Path) -> Path:
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    parquet, lines = folder / "data.parquet", folder / "data.jsonl"
    if "polars" in libraries and hasattr(data, "lazy"):
        data.lazy().collect().write_parquet(parquet)
        return parquet
    if "pyarrow" in libraries and hasattr(data, "schema"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table(data), parquet)
        return parquet
    if "pandas" in libraries and hasattr(data, "columns"):
        data = pandas_rows(data)
    elif isinstance(data, (Mapping, bytes)) or not isinstance(data, Iterable):
        raise InputError(f"`data` is a {type(data).__name__}. Give {KINDS}")
    write_rows(data, lines)
    return lines


@contextlib.contextmanager
def as_path(data: Any) -> Iterator[str]:
    """The data's own path or URL, or that of a copy which only this user can read."""
    if isinstance(data, (str, os.PathLike)):
        if data == "-":
            raise InputError(f"standard input cannot be read from Python. Give {KINDS}")
        yield os.path.expanduser(data)
        return
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as folder:
        yield str(write(data, Path(folder)))


def in_memory(data: Any, path: str | None) -> dict[str, str]:
    """Tells the program that `path` is no file of the user's, so that its messages do not name it."""
    is_file = isinstance(data, (str, os.PathLike))
    return {} if is_file or path is None else {"EVALPIPE_ROWS_IN_MEMORY": path}
