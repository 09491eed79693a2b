"""An estimate of the number of sources, with its evidence."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..tables import Tabular

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Count(Tabular):
    """`best` is None if the data cannot tell.

    Attributes:
        singular_values: the leading ones, over the first, with the noise evened out if it is known.
        floor: the largest that noise alone would give, on that scale; NaN if no floor shows.
        held_out: for 0, 1, 2, … sources, the mean square error in predicting an entry from the
            other mixtures, over the data's.
    """

    best: int | None
    why: str
    singular_values: np.ndarray
    floor: float
    held_out: np.ndarray

    def rows(self) -> list[tuple[str, str]]:
        return [("sources", str(self.best or "unknown")), ("why", self.why)]

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The singular values with the floor of noise, and the error on held-out entries."""
        from .. import plots

        return plots.count(self, figure)
