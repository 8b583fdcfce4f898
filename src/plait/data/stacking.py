"""Whatever a user passes as data, as one table with the sequences end to end."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from plait.data.events import Events
from plait.errors import InputError
from plait.model.schema import numbers_among
from plait.ragged import starts_of


class ArrowTable(Protocol):
    """Such as a polars DataFrame."""

    def __arrow_c_stream__(self) -> object: ...


class Stacked(NamedTuple):
    table: Any  # a pandas DataFrame, or an array with two axes
    starts: np.ndarray  # (sequences + 1,) first row of each sequence
    indexes: Sequence[Any] | None  # each DataFrame's own index
    batch: bool  # the user gave a list of sequences


def stack(data: Any, width: int | None = None) -> Stacked:
    """Accept a DataFrame (pandas or polars), a Series, an array, or a list of one of those kinds.

    An array with three axes is a batch. Nested lists are one sequence, unless they are too deep or
    `width`, the number of columns expected, shows that each inner list is a sequence.
    """
    if type(data) is np.ndarray and 0 < data.ndim < 3:
        table = data if data.ndim == 2 else data[:, None]
        return Stacked(table, np.array((0, len(data)), np.int64), None, False)
    if isinstance(data, np.ndarray) and data.ndim == 3 and len(data):
        sequences, steps, columns = data.shape
        whole = _table(data).reshape(sequences * steps, columns)
        return Stacked(whole, steps * np.arange(sequences + 1), None, True)
    batch = isinstance(data, Sequence) and not isinstance(data, str) and _is_batch(data, width)
    tables = data if batch else [data]
    kinds = set(map(type, tables))
    whole = _joined_numbers(tables) if batch and kinds in ({pd.DataFrame}, {pd.Series}) else None
    if whole is None and (kinds != {np.ndarray} or not batch):
        tables = list(map(_table, tables))
        kinds = set(map(type, tables))
    if not len(tables):
        raise InputError("data is an empty list")
    if np.ndarray not in kinds:
        indexes = [table.index for table in tables]
        if whole is None and len(tables) > 1:
            whole = pd.concat(tables, ignore_index=True, sort=False)
        whole = _without_arrow_types(tables[0] if whole is None else whole)
        return Stacked(whole, _starts(indexes), indexes, batch)
    if len(kinds) > 1:
        raise InputError("a batch must be all DataFrames or all arrays")
    try:
        whole = np.concatenate(tables) if len(tables) > 1 else tables[0]
    except ValueError:
        whole = _concatenated_columns(tables)
    if whole.ndim not in (1, 2):
        raise InputError(
            "an array of data must be (steps, columns), or for a whole batch "
            f"(sequences, steps, columns), not {tables[0].shape}"
        )
    return Stacked(whole[:, None] if whole.ndim == 1 else whole, _starts(tables), None, batch)


def _starts(sequences: Sequence[Any]) -> np.ndarray:
    return starts_of(np.fromiter(map(len, sequences), np.int64, len(sequences)))


def _joined_numbers(tables: Sequence[Any]) -> pd.DataFrame | None:
    """Like tables of one type of number, several times quicker than `pandas.concat` joins them."""
    first = _table(tables[0])
    kind, *others = set(first.dtypes) or {None}
    if others or first.attrs or not isinstance(kind, np.dtype) or kind.kind not in "iuf":
        return None
    if isinstance(tables[0], pd.Series):
        alike = len({table.name for table in tables}) == 1
    else:
        distinct = {id(table.columns): table.columns for table in tables}.values()
        alike = all(_same_labels(columns, first.columns) for columns in distinct)
    arrays = [table.to_numpy() for table in tables] if alike else []
    if {array.dtype for array in arrays} != {kind}:
        return None
    return pd.DataFrame(np.concatenate(arrays), columns=first.columns, copy=False)


def _same_labels(ours: pd.Index, theirs: pd.Index) -> bool:
    if type(ours.array) is type(theirs.array) is pd.arrays.ArrowStringArray:  # 30 times quicker
        return ours.array.__arrow_array__().equals(theirs.array.__arrow_array__())
    return ours.equals(theirs)


def reading_of(data: Any) -> dict[str, Any]:
    """How `read_table` read the table, if it came from there."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    reading = first.attrs.get("reading") if isinstance(first, pd.DataFrame | pd.Series) else None
    if not isinstance(reading, dict):
        return {}
    reading = dict(reading)
    if numbers_among(markers := reading.get("missing", ())):
        # Attributes outlive arithmetic, after which a marker such as 0 may be a value.
        numeric = pd.DataFrame(first).select_dtypes("number").to_numpy(float, na_value=np.nan)
        reading["missing"] = [m for m in markers if not np.isin(numeric, numbers_among([m])).any()]
    return reading


def _without_arrow_types(table: pd.DataFrame) -> pd.DataFrame:
    backed = [at for at, kind in enumerate(table.dtypes) if isinstance(kind, pd.ArrowDtype)]
    if backed:
        table = table.copy(deep=False)
    for at in backed:
        values = pa.chunked_array(table.iloc[:, at].array.__arrow_array__())
        table.isetitem(at, values.to_pandas(date_as_object=False).array)
    return table


def _is_batch(items: Sequence[Any], width: int | None) -> bool:
    if not items or hasattr(items[0], "shape"):
        return not items or len(items[0].shape) > 0
    if not all(issubclass(kind, list | tuple) for kind in set(map(type, items))):
        return False
    if any(isinstance(cell, list | tuple) for cell in items[0]):
        return True
    return width == 1 and set(map(len, items)) != {1}


def _table(data: Any) -> Any:
    if type(data) is np.ndarray and data.ndim:
        return data
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame | polars.Series):
        data = data.to_pandas()
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.to_pandas(date_as_object=False)
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        if not data.columns.is_unique:
            twice = data.columns[data.columns.duplicated()][0]
            raise InputError(f"data has two columns named {twice!r}")
        return data
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__array__"):
        return _table(pa.table(data))
    if isinstance(data, pd.api.typing.DataFrameGroupBy):
        raise InputError("pass a panel as a list: [table for _, table in frame.groupby(...)]")
    if isinstance(data, Events):
        raise InputError("data must be a table, not a log; `events.to_table()` makes one")
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("the rows of data must all have the same length") from None
    if array.ndim == 0:
        hint = "; read a file with plait.read_table" if isinstance(data, str) else ""
        raise InputError(
            f"data must be a DataFrame, an array or a list of them, not {type(data).__name__}{hint}"
        )
    return array


def _concatenated_columns(arrays: list[np.ndarray]) -> np.ndarray:
    columns = [array[:, None] if array.ndim == 1 else array for array in arrays]
    if len(shapes := {array.shape[1:] for array in columns}) > 1:
        raise InputError(f"the arrays of a batch must have the same columns, not {sorted(shapes)}")
    return np.concatenate(columns)
