"""What `bands` and `bootstrap` return."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tables import Tabular
from .record import Record, stage_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Bands(Tabular):
    """A range for each entry of a result, with each source at the sum that it has there.

    Attributes:
        sources, mixing: `(lower, upper)`, in the result's shapes. NaN where there is no data.
        result: the separation that they are for.
        method: what the ranges are over.
        notes: their limits.
        regions: for each of three sources, polygons that it may lie in. A corner holds the
            weights of the result's sources, each at a mean of 1. Empty for any other number.
        stages: the LP, if one ran.
    """

    sources: tuple[Any, Any]
    mixing: tuple[Any, Any]
    result: Record
    method: str
    notes: tuple[str, ...] = ()
    regions: list[list[np.ndarray]] = field(default_factory=list)
    stages: dict[str, Any] = field(default_factory=dict)

    @property
    def widths(self) -> np.ndarray:
        """For each source, the area of its band over its own."""
        return _widths(*self.sources, self.result.sources)

    @property
    def mixing_widths(self) -> np.ndarray:
        """The same for each column of A."""
        return _widths(*(each.T for each in (*self.mixing, self.result.mixing)))

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("bands", self.method),
            ("width of sources", ", ".join(f"{width:.1%}" for width in self.widths)),
            ("width of mixing", ", ".join(f"{width:.1%}" for width in self.mixing_widths)),
            *stage_rows(self.stages),
            *(("note", note) for note in self.notes),
        ]

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Each source and column of A in its band and, for three sources, the feasible regions."""
        from .. import plots  # on first use, as Matplotlib is slow to import

        return plots.bands(self, figure)


def _widths(*arrays: Any) -> np.ndarray:
    lower, upper, values = (np.asarray(each).reshape(len(each), -1) for each in arrays)
    area = np.nansum(np.abs(values), axis=1, where=~np.isnan(lower))
    return np.nansum(upper - lower, axis=1) / area.clip(1e-300)
