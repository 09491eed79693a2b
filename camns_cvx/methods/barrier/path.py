"""The central path: the one loop over t, whatever finds the centres."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ...errors import SolveError

MAX_CENTRES, MAX_FAILURES = 10_000, 8


@dataclass(frozen=True)
class Iterate:
    """A centre, or a point on the way to one, which has no t.

    `gap` bounds `value` minus the optimum. `relative_gap` is what the tolerance applies to, and
    the path goes on until `pursued_gap`, which may be stricter, is within it too.
    """

    x: np.ndarray
    value: float
    duals: Any = None
    t: float = np.nan
    gap: float = np.nan
    relative_gap: float = np.inf
    pursued_gap: float = 0.0
    converged: bool = False

    @property
    def is_centre(self) -> bool:
        return not np.isnan(self.t)


class Centring(Protocol):
    def start(self) -> tuple[Iterate, float]:
        """A strictly feasible point, and the t whose gap is about the size of the objective."""

    def approach(self, t: float) -> Iterator[Iterate]:
        """The iterates up to the centre for t. Raises `SolveError` if that is out of reach."""


def follow(method: Centring, t0: float | None, growth: float, tol: float) -> Iterator[Iterate]:
    """The start, and then every iterate, for as long as the centres are accurate."""
    point, t = method.start()
    yield point
    t, reached, failures = float(t0 or t), None, 0
    for _ in range(MAX_CENTRES):
        try:
            for point in method.approach(t):
                yield replace(point, converged=bool(point.relative_gap <= tol))
        except SolveError as error:
            failures += 1
            if reached is None and (error.status != "inaccurate" or failures > MAX_FAILURES):
                raise
            if failures > MAX_FAILURES:
                return
            t = t / 1e4 if reached is None else np.sqrt(t * reached)  # go part of the way
            continue
        if (excess := max(point.relative_gap, point.pursued_gap) / tol) <= 1:
            return
        reached, t = t, t * min(growth, 1.5 * excess)  # accuracy is scarce at the end
