"""Squared hinges on many rows, Σ min(Zᵀw + b, 0)², solved as a few small quadratics.

With the negative rows frozen a hinge is a quadratic with the same gradient, so each solve is a
Newton step for the problem as written, and a point that no step improves is its optimum.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy

from ...errors import SolveError
from ..evaluation import scalar
from ..internals import assign
from ..model import Model
from ..reading import NoMatch, Reader, Reading, product_in
from ..route import Route, Settings
from ..router import Router
from ..trees import Watch, dense
from .log_linear import LogLinear, read_log_linear

MIN_ROWS_PER_UNKNOWN = 4
# The frozen problem can be unbounded, so a step pays this share of the objective for each unit of
# relative change squared.
DAMPING = 0.005
MAX_STEPS, SETTLED = 300, 1e-10


@dataclass(frozen=True)
class Wall:
    """weight · Σ min(gain · (w @ Z) + offset, 0)², where Z is `matrix` or its transpose."""

    w: cp.Variable
    matrix: cp.Expression
    flipped: bool
    gain: Any
    offset: Any
    weight: float

    @property
    def Z(self) -> np.ndarray:
        return dense(self.matrix.value) if self.flipped else dense(self.matrix.value).T

    def heights(self, w: np.ndarray) -> np.ndarray:
        heights = w @ self.Z * self.gain if np.ndim(self.gain) else (self.gain * w) @ self.Z
        return heights if self.offset is None else np.add(heights, self.offset, out=heights)

    def normals(self, rows: np.ndarray) -> np.ndarray:
        return self.Z.take(rows, axis=1) * (self.gain[rows] if np.ndim(self.gain) else self.gain)


def read_walls(reader: Reader, term: cp.Expression) -> list[Wall]:
    """A term that is made of such hinges alone, or `NoMatch`."""
    walls = []
    for piece in reader.pieces(term):
        if piece.loss != "hinge" or piece.of.ndim != 1:
            raise NoMatch
        affine = reader.affine(piece.of)
        product = product_in(affine.core)
        if not product or piece.of.size < MIN_ROWS_PER_UNKNOWN * product.variable.size:
            raise NoMatch
        if np.iscomplexobj(product.matrix.value):
            raise NoMatch
        has_row_weights = np.ndim(piece.weight) > 0
        affine = affine.times(piece.detail * (np.sqrt(piece.weight) if has_row_weights else 1.0))
        gain = np.broadcast_to(affine.gain, piece.of.shape) if np.ndim(affine.gain) else affine.gain
        weight = 1.0 if has_row_weights else float(piece.weight)
        walls.append(
            Wall(product.variable, product.matrix, product.flipped, gain, affine.offset, weight)
        )
    return walls


class Hinge(Route):
    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self._readings: list[Reading[list[Wall]]] = []
        self._others = []
        for term in model.terms:
            try:
                reading = Reading(lambda reader, term=term: read_walls(reader, term))  # type: ignore[misc]
                walls = [*self._walls(), *reading.current()]
                if any(wall.w is not walls[0].w for wall in walls):
                    raise NoMatch
                self._readings.append(reading)
            except NoMatch:
                self._others.append(term)
        if not self._readings:
            raise NoMatch
        self._w = w = self._walls()[0].w
        self._whitening: tuple[np.ndarray, Watch] | None = None
        # With w = centre + axes @ u the frozen hinges are ‖u‖², however stiff they are.
        self._axes = cp.Parameter((w.size, w.size), name="axes", value=np.eye(w.size))
        self._centre = cp.Parameter(w.size, name="centre", value=np.zeros(w.size))
        self._is_curved = cp.Parameter(w.size, nonneg=True, name="curved", value=np.ones(w.size))
        u = cp.Variable(w.size, name="u")
        frozen = Model(
            [cp.sum(cp.multiply(self._is_curved, cp.square(u))), *self._others],
            [w == self._centre + self._axes @ u, *model.constraints],
        )
        self._frozen_model = frozen
        self._log_linear: Reading[LogLinear] | None = None
        if not (settings.solver or model.constraints or any(w.attributes.values())):
            with suppress(NoMatch):
                self._log_linear = Reading(lambda reader: read_log_linear(reader, self._others, w))
        self.solver = "closed form" if self._log_linear else self._frozen.route.solver
        length = sum(wall.Z.shape[1] for wall in self._walls())
        self.why = f"the hinge on {length:,} rows is a quadratic in {w.size} unknowns at each step"

    @cached_property
    def _frozen(self) -> Router:
        return Router(self._frozen_model, self.settings, after=self)

    @property
    def reduced(self) -> cp.Problem:
        return self._frozen.route.reduced

    def _walls(self) -> list[Wall]:
        return [wall for reading in self._readings for wall in reading.current()]

    def _white(self, walls: list[Wall]) -> np.ndarray:
        """B such that w = B @ v has ‖v‖ = ‖w @ Z‖, the length in which steps are damped."""
        if self._whitening is None or self._whitening[1].changed():
            metric = np.sum([wall.Z @ wall.Z.T for wall in walls], axis=0)
            metric = metric + np.diag(1e-12 * metric.diagonal() + (metric.diagonal() == 0))
            watch = Watch(p for wall in walls for p in wall.matrix.parameters())
            self._whitening = np.linalg.inv(np.linalg.cholesky(metric)).T, watch
        return self._whitening[0]

    def improve(self) -> float:
        return self._step(DAMPING)[0]

    def solve(self) -> float:
        # Damping is relative to w, so a start left by another problem could make every step tiny.
        for variable in self.model.variables:
            assign(variable, None)
        damping, largest = DAMPING, 0.0
        for _ in range(MAX_STEPS):
            value, gain, size, length = self._step(damping)
            # An optimum of zero has no size of its own, so it borrows some from the way there.
            largest = max(largest, size * (gain < np.inf))
            gain /= max(size, SETTLED * largest)
            if gain <= SETTLED and not damping:
                return value
            damping = damping or 1e-6
            damping = max(damping / 4, 1e-6) if length == 1 else min(2 * damping, DAMPING)
            if gain <= SETTLED:
                damping = 0.0  # only an undamped step can show that this is the optimum
        raise SolveError("the hinge's Newton steps did not settle")

    def _step(self, damping: float) -> tuple[float, float, float, float]:
        """One step. Returns the objective, its gain, its size before, and the step's length."""
        walls, variables = self._walls(), self.model.variables
        has_start = all(variable.value is not None for variable in variables)
        known = self._log_linear.current() if self._log_linear else None
        is_feasible = has_start and (known is not None or self.model.check.breach() is None)
        start = [variable.value for variable in variables]
        others = self._others_now(known) if has_start else [np.inf]
        is_feasible = is_feasible and sum(others) < np.inf
        w = self._w.value if self._w.value is not None else np.zeros(self._w.size)
        heights = [wall.heights(w) for wall in walls]
        negative = [each < 0 for each in heights]
        cost, slope, curvature = 0.0, np.zeros(len(w)), np.zeros((len(w), len(w)))
        for wall, each, rows in zip(walls, heights, map(np.flatnonzero, negative), strict=True):
            Z, depths = wall.normals(rows), each.take(rows)
            cost += wall.weight * (depths @ depths)
            slope += wall.weight * (Z @ depths)
            curvature += wall.weight * (Z @ Z.T)
        size = cost + sum(abs(value) for value in others if value < np.inf) or 1.0
        self._freeze(walls, w, slope, curvature, damping * size)
        gap = self._solve_frozen(known)

        # From here on only the rows that are negative at either end of the step matter.
        ends = []
        for wall, each, was_negative in zip(walls, heights, negative, strict=True):
            moved = wall.heights(self._w.value)
            near = np.flatnonzero(was_negative | (moved < 0))
            ends.append(np.array([each.take(near), moved.take(near)]))
        roots = [np.sqrt(wall.weight) for wall in walls]
        before, after = np.hstack([root * pair for root, pair in zip(roots, ends, strict=True)])
        length = (
            self._line_search(known, start, sum(others), before, after - before)
            if is_feasible
            else 1.0
        )
        depths = np.minimum(before + length * (after - before), 0.0)
        value = depths @ depths + sum(self._others_now(known))
        gain = cost + sum(others) - value - 2 * gap
        return value, gain if is_feasible else np.inf, size, length

    def _solve_frozen(self, known: LogLinear | None) -> float:
        """Move to the frozen problem's optimum, and return the solver's gap."""
        if known and known.k > 0 and known.c.any() and self._is_curved.value.all():
            assign(self._w, known.minimum(self._centre.value, self._axes.value))
            return 0.0
        try:
            self._frozen.run()
        except SolveError as error:
            if error.status == "infeasible":
                raise
            raise SolveError(f"a Newton step for the hinge failed: {error}") from None
        return self._frozen.route.gap

    def _freeze(
        self, walls: list[Wall], w: np.ndarray, slope: Any, curvature: Any, price: float
    ) -> None:
        """Set the frozen quadratic, plus `price` for each unit of relative change squared."""
        white = self._white(walls)
        values, vectors = np.linalg.eigh(white.T @ curvature @ white)
        squared = np.sum(np.linalg.solve(white, w) ** 2)
        squared *= squared > 1e-280
        # At w = 0 there is no size to be relative to, so the step is damped as if by every row.
        stiffest = max(wall.weight * np.max(np.square(wall.gain)) for wall in walls) or 1.0
        is_flat = values <= 1e-13 * values[-1]
        values = np.where(is_flat, 0.0, values) + (
            price / squared if squared else stiffest * bool(price)
        )
        is_curved = values > 0
        axes = white @ vectors / np.sqrt(np.where(is_curved, values, 1 / (squared or 1.0)))
        assign(self._axes, axes)
        assign(self._is_curved, is_curved.astype(float))
        assign(self._centre, w - axes @ (is_curved * (axes.T @ slope)))

    def _line_search(
        self,
        known: LogLinear | None,
        start: list[Any],
        before: float,
        heights: np.ndarray,
        change: np.ndarray,
    ) -> float:
        """Shorten a step that takes more rows below zero. The other terms count as a parabola."""
        if not np.any((heights >= 0) & (change < 0)):
            return 1.0
        variables = self.model.variables
        end = [variable.value for variable in variables]

        def others_at(length: float) -> float:
            for variable, a, b in zip(variables, start, end, strict=True):
                assign(variable, a + length * (b - a))
            return sum(self._others_now(known))

        def hinge_at(length: float) -> np.ndarray:
            return np.minimum(heights + length * change, 0.0)

        after, middle = sum(self._others_now(known)), others_at(0.5)
        bend = 4 * (before + after - 2 * middle)

        def slope(length: float) -> float:
            return after - before + bend * (length - 0.5) + 2 * (hinge_at(length) @ change)

        length = (
            scipy.optimize.brentq(slope, 0, 1, xtol=1e-14, rtol=1e-2)
            if slope(1) > 0 > slope(0)
            else 1.0
        )
        limit = before + np.sum(hinge_at(0.0) ** 2)
        while others_at(length) + np.sum(hinge_at(length) ** 2) > limit and length > 1e-12:
            length /= 4
        return length

    def _others_now(self, known: LogLinear | None) -> list[float]:
        return [known.value(self._w.value)] if known else [scalar(term) for term in self._others]
