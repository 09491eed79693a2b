"""A two-variable problem on a grid, for drawing under its central path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

GRID = 81
type Grid = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass
class Landscape:
    """`evaluate` maps a point to its objective and its largest constraint value."""

    path: np.ndarray
    evaluate: Callable[[np.ndarray], tuple[float, float]]
    as_written: Callable[[float], float]

    @cached_property
    def grid(self) -> Grid:
        """The two axes, the objective and the largest constraint value."""
        low, high = self.path.min(axis=0), self.path.max(axis=0)
        margin = 0.6 * ((high - low).max() or np.abs(high).max() or 1.0)
        first, second = np.linspace(low - margin, high + margin, GRID).T
        values = np.array([[self.evaluate(np.array([a, b])) for a in first] for b in second])
        return first, second, np.vectorize(self.as_written)(values[..., 0]), values[..., 1]

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "grid": self.grid}  # the function does not pickle
