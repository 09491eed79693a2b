"""A sweep's rows in a file of JSON lines, which is only ever added to."""

import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import warn
from ..version import __version__
from .fingerprint import fingerprint
from .grid import Grid, Place, Row
from .labels import label
from .trial import Study

# Every line begins so, which tells a line that a kill cut short from a file of another kind.
OPENING = b'{"_key": "'


class Checkpoint:
    """A row is filed under all that it depends on, so one from other code is never taken."""

    def __init__(self, path: str | PathLike[str], study: Study, grid: Grid) -> None:
        self._path, self._study, self._grid = Path(path).absolute(), study, grid
        shared = list(map(fingerprint, (study.data.function, study.score, study.seed, __version__)))
        self._code = {
            name: fingerprint([shared, name, fingerprint(method.function)])
            for name, method in study.methods.items()
        }
        self._values = {name: list(map(fingerprint, each)) for name, each in grid.choices.items()}
        self._rows = {row.pop("_key"): row for row in self._read()}
        filed = {key.partition("-")[0] for key in self._rows}
        named = {row["method"] for row in self._rows.values()}
        if changed := [
            n for n, code in self._code.items() if str(n) in named and code not in filed
        ]:
            is_same_version = any(row.get("_version") == __version__ for row in self._rows.values())
            cause = "another version of camns_cvx"
            if is_same_version:
                cause = "other code, variables, data or seed, or another version of Python"
            warn(
                f"sweep: the rows of {', '.join(map(repr, changed))} in {path} are from {cause}. "
                "They stay in the file, and will be computed again",
                UserWarning,
            )

    def _read(self) -> list[Row]:
        rows, line = [], b"\n"
        with self._path.open("a+b") as file:  # A path that cannot be written fails before the work.
            file.seek(0)
            for line in file:
                if not OPENING.startswith(line.rstrip()[: len(OPENING)]):
                    raise ValueError(f"{self._path} is not a sweep's checkpoint; name another file")
                with suppress(json.JSONDecodeError):
                    rows.append(json.loads(line))
            if not line.endswith(b"\n"):
                file.write(b"\n")
        return rows

    def _key(self, method: str, place: Place, trial: int) -> str:
        positions = dict(zip(self._values, place, strict=True))
        values = [(name, self._values[name][positions[name]]) for name in self._study.takes(method)]
        return f"{self._code[method]}-{fingerprint(sorted(values))}-{trial}"

    def find(self, method: str, place: Place, trial: int) -> Row | None:
        """A failed row is tried again, since its cause may have been mended outside the code."""
        row = self._rows.get(self._key(method, place, trial))
        if row is None or row["error"] is not None:
            return None
        known = ("_version", "method", "trial", *self._study.takes(method))
        return {
            name: np.array(cell) if isinstance(cell, list) else cell
            for name, cell in row.items()
            if name not in known
        }

    def add(self, rows: dict[str, Row], place: Place, trial: int) -> None:
        if not all(isinstance(name, str) for row in rows.values() for name in row):
            raise TypeError("with a checkpoint, the names of scores must be strings")
        setting = self._grid.setting(place)
        with self._path.open("a", encoding="ascii") as file:
            for method, row in rows.items():
                line = {"_key": self._key(method, place, trial), "_version": __version__}
                taken = {name: _shown(setting[name]) for name in self._study.takes(method)}
                cells = line | {"method": str(method)} | taken | {"trial": trial} | row
                file.write(json.dumps(cells, default=np.ndarray.tolist) + "\n")


def _shown(value: Any) -> Any:
    """A setting, for people who read the file."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else label(value)
