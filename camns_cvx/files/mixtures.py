"""What every reader returns, and the few things that the readers share."""

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from ..errors import describe_extra
from ..limits import require_memory

type Axis = int | Literal["files"] | None
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
SET_ENCODING = 'set the option encoding, for example to "cp1252" or "utf-16"'


@dataclass(frozen=True, eq=False, repr=False)
class Mixtures:
    """Mixtures read from files. `np.asarray` and the methods take it as it is.

    Attributes:
        values: One mixture along axis 0, with NaN where there is no data. May be a memory map,
            or a SciPy CSR array if the file is sparse.
        mixture_labels: The names of the files, bands or spectra, if they have any.
        sample_labels: The spectral axis, if there is one.
        writer: Writes `(sources, folder)` in the form of the input.
    """

    values: Any
    mixture_labels: list[str] | None
    sample_labels: np.ndarray | None
    writer: Callable[[np.ndarray, Path], None]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if sp.issparse(self.values):
            require_memory(8 * math.prod(self.shape), "a dense copy of the sparse mixtures")
            return np.asarray(self.values.toarray(), dtype=dtype)
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        size = " × ".join(map(str, self.shape[1:]))
        names = self.mixture_labels or []
        listed = ", ".join(names if len(names) <= 6 else [*names[:3], "…", names[-1]])
        return (
            f"<Mixtures: {self.shape[0]} of {size}, {self.values.dtype}{listed and ': '}{listed}>"
        )


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this kind of file needs {module.partition('.')[0]}, {describe_extra(extra)}"
        ) from error


def ending(path: Path) -> str:
    """The suffix that tells the format, which comes before that of any compression."""
    if path.suffix.lower() in COMPRESSED:
        return Path(path.stem).suffix.lower() or ".csv"
    return path.suffix.lower()


def require_readable(names: list[str]) -> None:
    if spoilt := [name for name in names if "\ufffd" in name]:
        raise ValueError(f"the name {spoilt[0]!r} has unreadable letters; {SET_ENCODING}")


def choose(shapes: Mapping[str, tuple[int, ...]], variable: str | None) -> str:
    """The variable asked for, or X, or the only one that could be the data."""
    if not shapes:
        raise ValueError("it holds no array of numbers outside cells or objects")
    long_axes = {name: min(2, sum(n > 1 for n in shape)) for name, shape in shapes.items()}
    likely = [name for name in shapes if long_axes[name] == max(long_axes.values())]
    if variable is None and (len(likely) == 1 or "X" in likely):
        return "X" if "X" in likely else likely[0]
    if variable is None or variable not in shapes:
        cause = "several arrays" if variable is None else f"no array of numbers named {variable!r}"
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"it holds {cause}; set the option variable to one of {listed}")
    return variable


def mixtures_first(values: Any, axis: int | str) -> Any:
    if isinstance(axis, str):  # The whole file is one mixture.
        values, axis = values.reshape(1, *((-1,) if sp.issparse(values) else values.shape)), 0
    if not -values.ndim <= axis < values.ndim:
        raise ValueError(f"the option axis is {axis}, but the array has shape {values.shape}")
    if not sp.issparse(values):
        return np.moveaxis(values, axis, 0)
    if values.format in ("csr", "csc", "bsr"):
        values.check_format()  # SciPy's compiled code trusts the indices.
    require_memory(8 * values.shape[axis], f"a sparse matrix of shape {values.shape}")
    return sp.csr_array(values.T if axis % 2 else values)


def is_no_data(values: np.ndarray, marker: str) -> np.ndarray:
    """Headers round huge markers, such as the lowest float32, so those match within a percent."""
    value = float(marker)
    if values.dtype.kind == "f" and abs(value) > 1e15:
        limit = 0.99 * min(abs(value), float(np.finfo(values.dtype).max))
        return values >= limit if value > 0 else values <= -limit
    return values == value


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """`values` with NaN where `missing`, in the smallest float that holds the rest."""
    if not missing.any():
        return values
    dtype = np.promote_types(values.dtype, np.float32)
    require_memory(values.size * dtype.itemsize, "marking the missing values")
    return np.where(missing, dtype.type(np.nan), values)
