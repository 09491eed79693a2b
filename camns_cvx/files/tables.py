"""Tables of spectra, as text or in a workbook, and which way their spectra run."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

from ..limits import require_memory
from .axes import AXIS_NAME, COUNTER_NAME, find_axes, is_counter, is_even
from .cells import BLANKS, is_number, to_numbers
from .layout import DIGIT, Block, Table
from .maps import from_long_form, with_names_of_rows
from .mixtures import SET_ENCODING, Mixtures, choose, ending, import_extra, require_readable
from .writing import write_table


def read_table(
    path: Path,
    spectra: str | None = None,
    spectral_axis: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Mixtures:
    from pandas.io.common import get_handle

    lines: list[str] = []
    size = 0
    # Stray bytes in a title do no harm; in a name they are refused later.
    with get_handle(path, "r", encoding=encoding, errors="replace", compression="infer") as file:
        file.handle.reconfigure(newline=None)
        while part := file.handle.read(10**6) + file.handle.readline():
            size += len(part)  # A compressed file's size is known only as it unfolds.
            require_memory(8 * size, "reading this table")
            if "\0" in part:
                raise ValueError(f"it is not {encoding.removesuffix('-sig')} text; {SET_ENCODING}")
            lines += part.removesuffix("\n").split("\n")
    return _as_mixtures(Table(lines, decimal, None), path, spectra, spectral_axis)


def read_workbook(
    path: Path,
    variable: str | None = None,
    spectra: str | None = None,
    spectral_axis: str | None = None,
    decimal: str | None = None,
) -> Mixtures:
    import pandas as pd

    import_extra("openpyxl", "excel")
    require_memory(30 * path.stat().st_size, "reading this workbook")
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    masks = {name: sheet.fillna("").map(is_number).to_numpy(bool) for name, sheet in sheets.items()}
    shapes = {name: (int(at.any(1).sum()), int(at.any(0).sum())) for name, at in masks.items()}
    sheet = sheets[choose(shapes, variable)].replace(r"[\r\n]+", " ", regex=True)
    lines = sheet.to_csv(sep="\t", header=False, index=False, lineterminator="\n").split("\n")
    return _as_mixtures(Table(lines, decimal, "\t"), path, spectra, spectral_axis)


def _as_mixtures(table: Table, path: Path, spectra: str | None, choice: str | None) -> Mixtures:
    block = table.block()
    is_bare = table.delimiter == "," and not (table.decimal or block.header or block.row_names)
    is_pair = is_bare and block.values.shape[1] == 2 and not is_even(block.values[:, 0])
    if is_pair and not any("." in line for line in table.lines):
        raise ValueError('its commas could be decimal; set the option decimal to "." or ","')
    if wide := from_long_form(block, choice):
        block, spectra, choice = wide, "columns", "first"
    block = with_names_of_rows(block, in_rows=spectra == "rows")
    in_rows = (spectra or _orientation(block)) == "rows"
    values, names, labels = _by_rows(block) if in_rows else _by_columns(block)

    axis_name, axes = "", {"first": [0], "last": [len(values) - 1]}.get(choice or "none", [])
    if labels is not None and labels.dtype == float:
        axes = []  # The header is the axis.
    elif choice is None:
        axes = find_axes(values, names, "row" if in_rows else "column", labels is not None)
    if axes:
        labels, axis_name = values[axes[0]].copy(), names[axes[0]] if names else ""
        for gap in np.flatnonzero(~np.isfinite(labels)):
            raise ValueError(f"value {gap + 1} of the spectral axis is missing or infinite")
        values, names = np.delete(values, axes, 0), names and np.delete(names, axes).tolist()
    require_readable([axis_name])
    if listed := ", ".join(repr(name) for name, _ in block.notes if name):
        warnings.warn(f"{path}: left out for holding no numbers: {listed}", stacklevel=5)

    writer = partial(write_table, labels=labels, axis_name=axis_name, in_rows=in_rows)
    if ending(path) != ".xlsx":
        delimiter = "\t" if table.delimiter == BLANKS else table.delimiter
        writer = partial(writer, suffix=ending(path), delimiter=delimiter, decimal=block.decimal)
    return Mixtures(np.ascontiguousarray(values), names or None, labels, writer)


def _orientation(block: Block) -> str:
    values, header = block.values, block.header
    height, width = values.shape
    if block.row_names is not None:
        has_axis = is_even(values[0]) or AXIS_NAME.fullmatch(block.row_names[0])
        is_wide = width >= height
        if (has_axis and is_wide or all(map(is_number, header))) if header else has_axis or is_wide:
            return "rows"
        doubt = "its rows have names or coordinates, as spectra or samples could"
    elif width <= 2:
        return "columns"
    elif header is None:
        down, across = is_even(values[:, 0]), is_even(values[0])
        if down != across and down == (height > width):
            return "columns" if down else "rows"
        doubt = "it has no names to go by"
    elif all(map(is_number, header[width // 2 :])):
        doubt = "both its header and its first column are numbers"
    elif any(map(AXIS_NAME.fullmatch, header)):
        return "columns"
    elif is_counter(header[0], values[:, 0]):
        doubt = "its first column could count spectra or samples"
    elif height >= width - 1:
        return "columns"
    else:
        doubt = "it has more named columns than rows"
    raise ValueError(
        f"the spectra could be in rows or in columns, as {doubt}; "
        'set the option spectra to "rows" or "columns"'
    )


# The lines of numbers, one a row; their names; and the samples' labels.
type Lines = tuple[np.ndarray, list[str] | None, np.ndarray | None]


def _by_rows(block: Block) -> Lines:
    if not block.header:
        return block.values, block.row_names, None
    axis = to_numbers("\n".join(block.header), block.decimal, True)[0]
    labels = axis if np.isfinite(axis).all() else np.array(block.header)
    return block.values, block.row_names, labels


def _by_columns(block: Block) -> Lines:
    values, names, labels = block.values, block.header, block.row_names or []
    # The columns' names may be numbers: after a word such as "id", or above dates.
    is_above_dates = labels and not DIGIT.search(labels[0]) and all(map(DIGIT.search, labels[1:]))
    if names is None and len(labels) > 1 and (COUNTER_NAME.fullmatch(labels[0]) or is_above_dates):
        values, names, labels = values[1:], [f"{name:.15g}" for name in values[0]], labels[1:]
    return values.T, names, np.array(labels) if labels else None
