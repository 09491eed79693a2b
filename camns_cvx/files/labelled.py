"""Arrays that come with labels: AnnData's .h5ad, and instruments' files through RosettaSciIO."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .maps import name_rows
from .mixtures import Axis, Mixtures, choose, ending, import_extra, mixtures_first
from .writing import write_array, write_table

# RosettaSciIO's readers. Endings that several makers use, such as .spc, are left out.
ENDINGS = {
    "bruker": ".bcf .spx",
    "digitalmicrograph": ".dm3 .dm4",
    "emd": ".emd",
    "hspy": ".hspy",
    "jobinyvon": ".xml",
    "msa": ".msa .emsa",
    "renishaw": ".wdf",
    "ripple": ".rpl",
    "trivista": ".tvf",
}
PLUGINS = {suffix: plugin for plugin, endings in ENDINGS.items() for suffix in endings.split()}


def read_h5ad(path: Path, variable: str | None = None, axis: Axis = None) -> Mixtures:
    data = import_extra("anndata", "h5ad").read_h5ad(path)
    arrays = {"X": data.X, **data.layers, "raw": data.raw and data.raw.X}
    shapes = {name: array.shape for name, array in arrays.items() if name and array is not None}
    name = choose(shapes, variable)
    labels = [data.obs_names, (data.raw if name == "raw" else data).var_names]
    return _along(arrays[name], [np.array(names, dtype=str) for names in labels], axis or 0)


def read_instrument(path: Path, variable: str | None = None, axis: Axis = None) -> Mixtures:
    plugin = import_extra(f"rsciio.{PLUGINS[ending(path)]}", "instruments")
    signals: dict[str, Any] = {}
    for number, signal in enumerate(plugin.file_reader(str(path))):
        title = signal["metadata"].get("General", {}).get("title")
        signals[title if title and title not in signals else str(number)] = signal
    signal = signals[choose({name: one["data"].shape for name, one in signals.items()}, variable)]
    values = np.asarray(signal["data"])
    axes = sorted(signal["axes"], key=lambda one: one.get("index_in_array", 0))
    labels = list(map(_ticks, axes, values.shape, strict=False))
    if axis is not None:
        return _along(values, labels, axis)
    # The signal at each place of a map, or each step of a series, is a mixture.
    places = [at for at, one in enumerate(axes) if one.get("navigate", at < len(axes) - 1)]
    rest = [at for at in range(len(axes)) if at not in places]
    values = values.transpose(places + rest).reshape(-1, *(len(labels[at]) for at in rest))
    grid = map(np.ravel, np.meshgrid(*(labels[at] for at in places), indexing="ij"))
    names = name_rows(list(zip((axes[at].get("name") or "" for at in places), grid, strict=True)))
    return _along(values, [np.array(names), *(labels[at] for at in rest)], 0)


def _ticks(axis: dict[str, Any], size: int) -> np.ndarray:
    even = axis.get("offset", 0) + axis.get("scale", 1) * np.arange(size)
    return np.asarray(axis.get("axis", even), dtype=float)


def _along(values: Any, labels: list[np.ndarray], axis: int | str) -> Mixtures:
    """`labels` has an array for each axis of `values`."""
    values = mixtures_first(values, axis)
    names = [] if isinstance(axis, str) else name_rows([("", labels.pop(axis))])
    if len(labels) > 1:
        return Mixtures(values, names or None, None, partial(write_array, suffix=".npy", axis=0))
    return Mixtures(values, names or None, labels[0], partial(write_table, labels=labels[0]))
