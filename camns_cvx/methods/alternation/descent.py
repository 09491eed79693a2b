"""Alternating steps that never raise the objective, and when to stop them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import SolveError
from ...inputs import as_count
from ...monitor import Monitor
from ...stage import Settings, require_values
from .alternation import Alternation
from .blocks import Point

TOLERANCE, MAX_ITERATIONS = 3e-5, 1000
# Costs that differ by less than this share of the objective's size are as good as each other.
AGREEMENT = 0.05
# An exact step that raises the cost by this share of its size shows that the solver lacks digits.
COARSE = 0.01


def checked_limits(tol: float, max_iter: int) -> int:
    if not 0 <= tol < np.inf:
        raise ValueError(f"tol must be zero or more, not {tol}")
    return as_count(max_iter, "max_iter", 0)


class Descent:
    """Steps from a point extrapolated along the last move, each kept only if it descends.

    The extrapolation weight follows Ang and Gillis (2019): it grows while steps succeed and
    falls back when one fails. `scale(point, cost)` is what a gain is measured against.
    """

    def __init__(
        self,
        stage: Alternation,
        point: Point,
        tol: float,
        scale: Callable[[Point, float], float],
    ) -> None:
        self._stage, self._tol, self._scale_at = stage, tol, scale
        self.point, self.cost, self.stationarity = stage.completed(point), np.inf, np.nan
        self.converged, self.is_coarse, self.steps = False, False, 0
        self._previous: Point | None = None
        self._scale, self._n_checks = np.inf, 0
        self._weight, self._ceiling, self._is_check_due = 0.5, 1.0, False

    def run(self, monitor: Monitor, max_iter: int) -> None:
        """Descend in the open: with a history, a callback and a progress bar."""
        stage = self._stage
        self.begin()
        # However the run stops, it first needs a point that meets the constraints.
        while self.cost == np.inf or not (
            self.converged or monitor.stopped or self.steps >= max_iter
        ):
            self.advance()
            monitor.record(objective=stage.objective(self.cost), stationarity=self.stationarity)
            monitor.solved()
            goes_on = not monitor.stopped and self.steps < max_iter
            if goes_on and (stage.parameters_changed() or stage.has_lag):
                self._revalue()
        self._set_gaps(0.0)

    def estimates(self) -> dict[str, Any]:
        variables = self._stage.variables(self.point)
        return {"mixing": self.point[0], "sources": self.point[1], "variables": variables}

    def begin(self) -> None:
        stage = self._stage
        require_values(stage.own_parameters)
        stage.parameters_changed()
        stage.follow(self.point)
        self._set_gaps(self._tol)
        self._boxes = stage.boxes()
        self._has_domain = any(block.stage.model.check.domain for block in stage.every_block)
        self.point = tuple(
            x if box.holds(x) else np.clip(x, box.lower, box.upper)
            for x, box in zip(self.point, self._boxes, strict=True)
        )
        stage.follow(self.point)
        self.cost = stage.cost(self.point)

    def _set_gaps(self, tol: float) -> None:
        """An exact step need only be exact enough to measure a gain of `tol`."""
        for settings in (block.stage.settings for block in self._stage.every_block):
            settings.gap, settings.l1_gap = (max(Settings.gap, k * tol) for k in (0.25, 10))

    def _revalue(self) -> None:
        """Judge the point afresh, after a callback or a lag has changed the problem."""
        self._stage.follow(self.point)
        cost, self._boxes = self._stage.cost(self.point), self._stage.boxes()
        if not abs(cost - self.cost) <= self._tol * self._scale:
            self.converged = False
        self.cost = cost

    def advance(self) -> None:
        is_check = self._is_check_due
        is_leap = self._previous is not None and not is_check
        for block in self._stage.every_block:
            # A sharp corner stalls alternation, so it is only sharpened once progress has slowed.
            block.stage.settings.sharpness = self._n_checks
        try:
            start = self._extrapolated() if is_leap else self.point
            point, cost = self._stage.step(start, is_check)
        except SolveError:
            # Constraints that join the blocks can forbid a leap, or one block's going first.
            if is_leap:
                point, cost = self.point, np.inf
            elif self.steps:
                raise
            else:
                point, cost = self._stage.step(self.point, is_check, reverse=True)
        if cost == np.inf and self.cost == np.inf:
            raise SolveError(f"{self._stage.name}: the objective is not finite, even after a step")
        gain, descends = self.cost - cost, cost <= self.cost
        if descends:
            if is_leap:
                self._weight = min(self._ceiling, 1.05 * self._weight)
                self._ceiling = min(1.0, 1.01 * self._ceiling)
            self._previous = self.point if self.cost < np.inf else None
            self.point, self.cost = point, cost
        else:
            if is_leap:
                self._ceiling, self._weight = self._weight, self._weight / 1.5
            self._previous = None
        is_slow = (descends or not is_leap) and self._is_small(gain)
        self.stationarity = max(gain, 0.0) / self._scale if is_check else np.nan
        # An exact step cannot rise, unless a huge term has left the solver too few digits.
        self.is_coarse = is_check and -gain > max(self._tol, COARSE) * self._scale
        self.converged, self._is_check_due = is_check and is_slow, is_slow and not is_check
        self.steps, self._n_checks = self.steps + 1, self._n_checks + is_check

    def agrees_with(self, other: Descent) -> bool:
        """Whether two runs ended at about the same cost."""
        return abs(self.cost - other.cost) <= AGREEMENT * min(self._scale, other._scale)

    def _is_small(self, gain: float) -> bool:
        """The scale costs about a step to measure, so a stale one serves while gains are large."""
        if gain == np.inf or (gain > self._tol * self._scale and self.steps % 64):
            return False
        self._scale = self._scale_at(self.point, self.cost) or np.finfo(float).tiny
        return gain <= self._tol * self._scale

    def _extrapolated(self) -> Point:
        assert self._previous is not None
        leaps = []
        for now, before, box in zip(self.point, self._previous, self._boxes, strict=True):
            leap = np.asarray(now - before)
            leap *= self._weight
            leap += now
            lower = box.lower
            if self._has_domain and np.all(lower > -np.inf):
                lower = lower + (now - lower) / 10  # a leap onto a bound can make a loss infinite
            leaps.append(np.maximum(leap, lower, out=leap))
        return tuple(leaps)
