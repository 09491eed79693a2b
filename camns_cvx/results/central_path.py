"""What the barrier method returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tables import Tabular
from .record import History, stage_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class CentralPath(Tabular):
    """The end of a barrier run, and the centres on the way.

    Attributes:
        x: the variable's value; with several variables, all of them flattened and joined.
        value: the objective at x.
        gap: a bound on `value` minus the optimum; NaN if no centre gave one.
        duals: for `barrier`, one array for each constraint; for `nnqp`, the multipliers of x ≥ 0.
        history: for the stage's name, the columns t, gap, objective, steps, x and duals.
        landscape: for two variables, the objective and the constraints on a grid.
    """

    x: np.ndarray
    value: float
    gap: float
    duals: Any
    history: History
    converged: bool
    stages: dict[str, Any]
    landscape: Any = None

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("value", f"{self.value:.10g}"),
            ("gap", f"{self.gap:.2g}"),
            ("converged", "yes" if self.converged else "no"),
            *stage_rows(self.stages),
        ]

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The gap against steps and, for two variables, the path over the contours."""
        from .. import plots

        return plots.barrier_summary(self, figure)
