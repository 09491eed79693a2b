"""Labels as JSON and plain arrays, from which they come back with their types."""

import datetime
import sys
from contextlib import suppress
from typing import Any

import numpy as np

type Arrays = dict[str, np.ndarray]
type Packed = dict[str, Any]
# A datetime is also a date, so it comes first.
CALENDAR: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


def packed(labels: Any, name: str, arrays: Arrays) -> Packed | None:
    """The labels' description. Their arrays are added to `arrays`, under `name`.

    Any reader can use the plain values. `index` has what pandas needs besides.
    """
    if labels is None:
        return None
    plain = _packed_values(labels, name, arrays)
    if "pandas" in sys.modules and isinstance(labels, sys.modules["pandas"].Index):
        names = [_packed_item(each) for each in labels.names]
        return plain | {"names": names, "index": _packed_index(labels, name, arrays)}
    return plain | {"names": [None]}


def unpacked(saved: Packed | None, name: str, arrays: Arrays, as_index: bool) -> Any:
    if saved is None:
        return None
    values = arrays[name] if name in arrays else [_item(each) for each in saved["values"]]
    if not as_index:
        return values
    import pandas as pd

    index = _index(values, saved["index"], name, arrays) if "index" in saved else pd.Index(values)
    return index.set_names([_item(each) for each in saved["names"]])


def _packed_values(labels: Any, name: str, arrays: Arrays) -> Packed:
    """Labels of one type go among the arrays; others, which NumPy would pickle, go as JSON."""
    dtype = getattr(labels, "dtype", np.dtype(object))
    is_pandas_type = not isinstance(dtype, np.dtype)
    if is_pandas_type or dtype.kind == "O":
        return {"values": [_packed_item(each, is_pandas_type) for each in labels]}
    arrays[name] = np.asarray(labels)
    return {}


def _packed_index(index: Any, name: str, arrays: Arrays) -> Packed:
    import pandas as pd

    def parts(*indexes: Any) -> list[Packed | None]:
        return [packed(each, f"{name}/{i}", arrays) for i, each in enumerate(indexes)]

    match index:
        case pd.RangeIndex():
            return {"kind": "range", "range": [index.start, index.stop, index.step]}
        case pd.MultiIndex():
            arrays[f"{name}/codes"] = np.array(index.codes)
            return {"kind": "levels", "parts": parts(*index.levels)}
        case pd.CategoricalIndex():
            arrays[f"{name}/codes"] = index.codes
            return {"kind": "category", "parts": parts(index.categories), "ordered": index.ordered}
        case pd.IntervalIndex():
            ends = parts(index.left, index.right)
            return {"kind": "interval", "parts": ends, "closed": index.closed}
        case pd.PeriodIndex():
            arrays[f"{name}/codes"] = index.asi8
            return {"kind": "period", "freq": index.freqstr}
        case pd.DatetimeIndex() if index.tz is not None:
            arrays[f"{name}/utc"] = np.asarray(index.tz_convert(None))
            return {"kind": "zoned", "zone": _zone(index.tz), "freq": index.freqstr}
    return {"kind": "plain", "dtype": str(index.dtype), "freq": getattr(index, "freqstr", None)}


def _index(values: Any, saved: Packed, name: str, arrays: Arrays) -> Any:
    import pandas as pd

    listed = enumerate(saved.get("parts", ()))
    parts = [unpacked(each, f"{name}/{i}", arrays, True) for i, each in listed]
    codes = arrays.get(f"{name}/codes")
    match saved["kind"]:
        case "range":
            return pd.RangeIndex(*saved["range"])
        case "levels":
            return pd.MultiIndex(parts, codes)
        case "category":
            return pd.Index(pd.Categorical.from_codes(codes, parts[0], saved["ordered"]))
        case "interval":
            return pd.IntervalIndex.from_arrays(*parts, saved["closed"])
        case "period":
            return pd.PeriodIndex.from_ordinals(codes, freq=saved["freq"])
        case "zoned":
            index = pd.DatetimeIndex(arrays[f"{name}/utc"], tz="UTC").tz_convert(saved["zone"])
        case _:
            index = pd.Index(values, dtype=saved["dtype"], tupleize_cols=False)
    if saved["freq"]:
        with suppress(ValueError):  # a frequency's name leaves out its holidays
            index = type(index)(index, freq=saved["freq"])
    return index


def _zone(zone: datetime.tzinfo) -> str:
    """Its name in zoneinfo or pytz, or its offset. With neither, the same instants are in UTC."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or str(datetime.timezone(zone.utcoffset(None) or datetime.timedelta()))


def _packed_item(value: Any, is_typed: bool = False) -> Any:
    """One label as JSON. A tuple is a list, and a type that JSON lacks is the key to its text.

    A label `is_typed` if its index records the type, so that its text is enough.
    """
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [_packed_item(each) for each in value]
    if "pandas" in sys.modules and sys.modules["pandas"].isna(value) is True:
        return None
    if is_typed:
        return str(value)
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    kinds = (name for name, kind in CALENDAR.items() if isinstance(value, kind))
    return {kind: value.isoformat()} if (kind := next(kinds, None)) else str(value)


def _item(saved: Any) -> Any:
    match saved:
        case list():
            return tuple(map(_item, saved))
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"timedelta": parts}:
            return datetime.timedelta(*parts)
        case dict():
            [(kind, text)] = saved.items()
            return CALENDAR[kind].fromisoformat(text)
    return saved
