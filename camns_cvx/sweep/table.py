"""What a sweep returns."""

import html
import itertools
import numbers
from typing import Any

import numpy as np

from ..inputs import as_count
from .grid import OWN_COLUMNS, Row
from .labels import shortened
from .latex import tabular
from .summary import summarise

ROWS_SHOWN = 12


class SweepTable(dict[str, np.ndarray]):
    """Equal-length columns, with a row for each method, setting and trial.

    `pandas.DataFrame(table)` takes it as it is. `settings` and `scores` name those columns,
    without the scores that are text. `complete` is False if the sweep was cut short.
    """

    def __init__(self, rows: list[Row], settings: list[str], complete: bool) -> None:
        self.settings, self.complete = settings, complete
        names = dict.fromkeys(name for row in rows for name in row)
        given = [name for name in names if name not in (*OWN_COLUMNS, *settings)]
        self.scores = [n for n in given if not any(isinstance(row.get(n), str) for row in rows)]
        for name in ["method", *settings, "trial", *given, "seconds", "error", "warnings"]:
            cells = [row.get(name, np.nan) for row in rows]
            is_numeric = all(isinstance(cell, numbers.Real) for cell in cells)
            self[name] = np.array(cells) if is_numeric else np.fromiter(cells, object)

    def plot(
        self, x: str | None = None, y: str | None = None, ax: Any = None, *, figure: Any = None
    ) -> Any:
        """Medians and quartiles of the score `y` against the setting `x`. Returns the figure.

        There is a panel for each value of the further settings, unless `ax` is to hold them all.
        """
        from ..plots.sweeps import sweep_curves  # on first use, as Matplotlib is slow to import

        return sweep_curves(summarise(self, x, y), ax, figure)

    def to_latex(self, x: str | None = None, y: str | None = None, *, digits: int = 3) -> str:
        """The same medians, to `digits` significant digits, as a `tabular` that needs booktabs."""
        return tabular(summarise(self, x, y), as_count(digits, "digits"))

    def _preview(self) -> tuple[list[list[str]], str]:
        rows = itertools.islice(zip(*self.values(), strict=True), ROWS_SHOWN)
        failed = sum(error is not None for error in self["error"])
        note = f"{len(self['trial'])} rows, {failed} failed{'' if self.complete else ', cut short'}"
        return [list(self), *([_shown(cell) for cell in row] for row in rows)], note

    def __repr__(self) -> str:
        rows, note = self._preview()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [*("  ".join(map(str.rjust, row, widths, strict=True)).rstrip() for row in rows), note]
        )

    def _repr_html_(self) -> str:
        rows, note = self._preview()
        lines = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th", *["td"] * ROWS_SHOWN], rows, strict=False)
        ]
        return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table><p>{note}</p>"


def _shown(cell: Any) -> str:
    text = f"{cell:.4g}" if isinstance(cell, float) else "" if cell is None else str(cell)
    return shortened(" ".join(text.split()), 60)
