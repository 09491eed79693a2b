"""Choose each file's reader, and join what several files hold."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from ..inputs import taken
from ..limits import require_memory
from ..matching import order_of
from .arrays import from_array, read_matrix_market, read_npy, read_npz
from .envi import find_header, read_envi
from .images import read_image
from .labelled import PLUGINS, read_h5ad, read_instrument
from .matlab import read_mat
from .mixtures import Axis, Mixtures, ending, require_readable
from .tables import read_table, read_workbook
from .tiff import read_tiff

# These give a bare array, which `from_array` takes on.
ARRAY_READERS = {".npy": read_npy, ".npz": read_npz, ".mat": read_mat, ".mtx": read_matrix_market}
READERS: dict[str, Any] = {
    **ARRAY_READERS,
    **dict.fromkeys([".png", ".bmp", ".jpg", ".jpeg", ".pgm"], read_image),
    **dict.fromkeys([".tif", ".tiff"], read_tiff),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], read_table),
    **dict.fromkeys(PLUGINS, read_instrument),
    ".xlsx": read_workbook,
    ".h5ad": read_h5ad,
    ".hdr": read_envi,
}
CHOICES = {
    "spectra": ("rows", "columns"),
    "spectral_axis": ("first", "last", "none"),
    "decimal": (".", ","),
}


def read(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    variable: str | None = None,
    axis: Axis = None,
    spectra: Literal["rows", "columns"] | None = None,
    spectral_axis: Literal["first", "last", "none"] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
) -> Mixtures:
    """Read mixtures from images, cubes, arrays, tables of spectra or instruments' files.

    A file that could be read in two ways raises a ValueError that names the option to set.

    Args:
        paths: One file, or several whose mixtures are joined in the order given.
        variable: The array, sheet, layer or signal to take. By default the only matrix, or `X`.
        axis: The axis that counts the mixtures, or "files" if each file is one mixture.
        spectra: Whether a table has its spectra in "rows" or in "columns".
        spectral_axis: Whether the "first" or "last" column (or row) is the axis, or "none".
        decimal: A table's decimal mark. Once it is given, the other mark may group thousands.
        encoding: The text encoding of a table or an ENVI header. By default UTF-8.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    del options["paths"]
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]
    if not files:
        raise ValueError("no files were given")
    if isinstance(axis, str) and axis != "files":
        raise ValueError(f'the option axis is a whole number or "files", not {axis!r}')
    for name, choices in CHOICES.items():
        if name in options and options[name] not in choices:
            raise ValueError(f"the option {name} is one of {choices}, not {options[name]!r}")

    first = _read_file(files[0], options, alone=len(files) == 1)
    if len(files) == 1:
        return first
    if not sp.issparse(first.values):
        require_memory(2 * len(files) * first.values.nbytes, f"joining {len(files)} files")
    rest = [_like(_read_file(path, options, False), path, first, files[0]) for path in files[1:]]
    return _join(files, [first, *rest])


def _reader_of(path: Path) -> Callable[..., Any]:
    suffix = ending(path)
    # ENVI's data files have any ending, and .dat is as often a table.
    if (suffix == ".dat" or suffix not in READERS) and find_header(path):
        return read_envi
    if suffix not in READERS:
        raise ValueError(f"unknown kind of file; the known endings are {' '.join(READERS)}")
    if suffix != path.suffix.lower() and READERS[suffix] not in (read_table, read_matrix_market):
        raise ValueError("only tables and .mtx files are read while compressed; unpack it")
    return READERS[suffix]


def _read_file(path: Path, options: dict[str, Any], alone: bool) -> Mixtures:
    with path.open("rb") as file:
        if not file.read(1):
            raise ValueError(f"{path}: the file is empty")
    try:
        reader = _reader_of(path)
        steps = [reader, from_array] if reader in ARRAY_READERS.values() else [reader]
        accepted = [inspect.signature(step).parameters for step in steps]
        if unused := [name for name in options if not any(name in names for names in accepted)]:
            raise ValueError(f"the option {unused[0]} does not apply to this kind of file")
        given: dict[str, Any] = options | {"path": path, "alone": alone}
        for step, names in zip(steps, accepted, strict=True):
            part = given["values"] = step(**{name: given[name] for name in names if name in given})
        require_readable(part.mixture_labels or [])
        if part.values.dtype.kind not in "buif":
            raise ValueError(f"it holds {part.values.dtype} values, not real numbers")
        if 0 in part.shape:
            raise ValueError(f"it holds no values: the shape is {part.shape}")
    except ImportError, FileNotFoundError, PermissionError, Warning:
        raise
    except Exception as error:
        # The libraries meet a damaged file with anything from struct.error to KeyError.
        cause = " ".join(str(error).split())
        if not isinstance(error, ValueError):
            cause = f"cannot be read, and may be damaged or cut short: {cause or repr(error)}"
        raise ValueError(f"{path}: {cause}") from error
    return part


def _like(part: Mixtures, path: Path, first: Mixtures, first_path: Path) -> Mixtures:
    """`part` with its samples in the order of the first file's."""
    if part.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"{path}: its mixtures have shape {part.shape[1:]}, "
            f"but those of {first_path} have {first.shape[1:]}"
        )
    types = part.values.dtype, first.values.dtype
    if {dtype.name for dtype in types} == {"uint8", "uint16"} and ending(path) != ".mat":
        raise ValueError(
            f"{path}: it is {types[0]} and {first_path} is {types[1]}, so their scales differ; "
            "save them at one depth"
        )
    if (part.sample_labels is None) == (first.sample_labels is None):
        with suppress(ValueError):
            order = order_of(part.sample_labels, first.sample_labels, "", "", "")
            return dataclasses.replace(part, values=taken(part.values, order, 1))
    raise ValueError(
        f"{path}: its spectral axis differs from that of {first_path}; "
        "interpolate the spectra onto one axis"
    )


def _join(files: list[Path], parts: list[Mixtures]) -> Mixtures:
    names = [path.name for path in files]
    if len(set(names)) < len(names):
        names = [str(path) for path in files]
    labels = []
    for name, part in zip(names, parts, strict=True):
        within = part.mixture_labels or range(1, part.shape[0] + 1)
        labels += [name] if part.shape[0] == 1 else [f"{name}: {label}" for label in within]
    arrays = [part.values for part in parts]
    if any(map(sp.issparse, arrays)):
        values = sp.vstack(list(map(sp.csr_array, arrays)), format="csr")
    else:
        values = np.concatenate(arrays)
    return dataclasses.replace(parts[0], values=values, mixture_labels=labels)
