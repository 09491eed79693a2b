"""Newton's method with backtracking for t(½xᵀPx + qᵀx) − Σ log x, for each column of q."""

from collections.abc import Iterator
from dataclasses import replace

import cvxpy as cp
import numpy as np

from ...errors import SolveError
from ...formulations import newton_step, widest_ray
from ...stage import Stage, assign
from .path import Iterate

GROWTH, TOLERANCE = 20.0, 1e-10
# Backtracking accepts this share of the predicted decrease, and otherwise shortens the step.
ARMIJO, SHORTEN = 0.01, 0.5
# Under this squared Newton decrement, one full step gives a strictly feasible dual point.
CENTRED = 1e-4
MAX_STEPS_PER_CENTRE = 200
RANK_TOLERANCE = 1e-13


class StepSolver:
    """The linear system of a step, by LAPACK or as `formulations.newton_step` in a named solver."""

    def __init__(self, shape: tuple[int, int], solver: str | None) -> None:
        self.stage = None
        if solver is not None:
            self._u = cp.Variable(shape, name="u")
            self._parameters = [
                cp.Parameter(shape, name="gradient"),
                cp.Parameter((shape[0],) * 2, name="R"),
                cp.Parameter(shape, name="scale", nonneg=True),
                cp.Parameter(shape, name="barrier", nonneg=True),
            ]
            self.stage = Stage(newton_step, self._u, *self._parameters, solver=solver, tol=1e-12)

    def solve(
        self,
        gradient: np.ndarray,
        R: np.ndarray,
        P: np.ndarray,
        scale: np.ndarray,
        barrier: np.ndarray,
    ) -> np.ndarray:
        if self.stage is None:
            hessians = P * scale.T[:, :, None] * scale.T[:, None, :]
            hessians[:, *np.diag_indices(len(P))] += barrier.T
            return np.linalg.solve(hessians, -gradient.T[:, :, None])[:, :, 0].T
        size = np.abs(gradient).max() or 1.0  # the step is linear in the gradient
        for parameter, value in zip(
            self._parameters, (gradient / size, R, scale, barrier), strict=True
        ):
            assign(parameter, value)
        self.stage.solve()
        return size * self._u.value


class Newton:
    """Works in y = x / unit, with each column's cost over its size², so that all look alike.

    Along a ray of optima there is no centre. Its entries can always be made positive, so they
    have no barrier.
    """

    def __init__(self, P: np.ndarray, q: np.ndarray, steps: StepSolver) -> None:
        self._P, self._q, self._unit, size = _rescaled(P, q)
        self._R, self._ray = _root_and_ray(self._P, self._q)
        self._costs, self._steps = size**2, steps
        self._y = 1 / np.maximum(np.abs(self._q), 1.0)

    def move_to(self, x: np.ndarray) -> None:
        self._y = x / self._unit

    def start(self) -> tuple[Iterate, float]:
        return self._iterate(np.full_like(self._y, np.nan)), len(self._y) / self._costs.mean()

    def approach(self, t: float) -> Iterator[Iterate]:
        for _ in range(MAX_STEPS_PER_CENTRE):
            yield (point := self.step(t))
            if point.is_centre:
                return
        raise SolveError("Newton's method no longer centres")

    def step(self, t: float) -> Iterate:
        P, y, scaled_t = self._P, self._y, t * self._costs.mean()
        inverse = np.divide(1.0, y, out=np.zeros_like(y), where=(self._ray == 0)[:, None])
        slope = scaled_t * (P @ y + self._q)
        step = self._direction(scaled_t, inverse, slope - inverse)
        curvature = scaled_t * np.square(self._R @ step).sum(axis=0)
        decrement = curvature + np.square(step * inverse).sum(axis=0)
        duals = inverse * (1 - step * inverse) / scaled_t
        if decrement.max() >= CENTRED:
            length = _backtrack((slope * step).sum(axis=0), curvature, step * inverse, decrement)
            self._y = y + length * step
            return self._iterate(duals)
        self._y = y + step
        gaps = (duals * self._y).sum(axis=0)
        relative = np.max(gaps / np.maximum(0.5, np.abs(self._values())))
        return replace(self._iterate(duals), t=t, gap=gaps @ self._costs, relative_gap=relative)

    def _values(self) -> np.ndarray:
        return (self._y * (self._P @ self._y / 2 + self._q)).sum(axis=0)

    def _iterate(self, duals: np.ndarray) -> Iterate:
        y, on_ray = self._y, self._ray > 0
        if on_ray.any():
            y = y + self._ray[:, None] * np.max(
                (1e-3 - y[on_ray]) / self._ray[on_ray, None], axis=0
            )
        value = float(self._values() @ self._costs)
        return Iterate(y * self._unit, value, duals * self._costs / self._unit)

    def _direction(self, t: float, inverse: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        diagonal = t * self._P.diagonal()[:, None] + inverse**2
        D = 1 / np.sqrt(np.where(diagonal > 0, diagonal, t))
        barrier = np.where(inverse > 0, (D * inverse) ** 2, 1e-10)  # some damping on the ray
        return D * self._steps.solve(D * gradient, self._R, self._P, np.sqrt(t) * D, barrier)


def _backtrack(
    slope: np.ndarray, curvature: np.ndarray, relative: np.ndarray, decrement: np.ndarray
) -> np.ndarray:
    """Each column's step length. The change is computed directly, since t·f has too few digits."""
    length = np.minimum(1.0, 0.99 / np.maximum(-relative.min(axis=0), 0.99))
    for _ in range(60):
        change = length * (slope + length * curvature / 2) - np.log1p(length * relative).sum(axis=0)
        too_long = (change > -ARMIJO * length * decrement) & (decrement > CENTRED)
        if not too_long.any():
            break
        length[too_long] *= SHORTEN
    return length


def require_semidefinite(P: np.ndarray) -> None:
    diagonal = P.diagonal()
    if diagonal.min() >= 0 and not P[diagonal == 0].any():
        values = np.linalg.eigvalsh(_rescaled(P, np.ones((len(P), 1)))[0])
        if values[0] >= -1e-10 * max(values[-1], 1.0):
            return
    raise ValueError("P must be positive semidefinite")


def _rescaled(P: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, ...]:
    """The problem in y = x / unit with the cost over size²: a unit diagonal, and min q = −1."""
    curved = P.diagonal() > 0
    root = np.sqrt(np.where(curved, P.diagonal(), 1.0))[:, None]
    size = np.max(-q / root, axis=0, where=curved[:, None], initial=0.0)
    size = np.where(size > 0, size, np.max(q / root, axis=0, where=curved[:, None], initial=0.0))
    size[size == 0] = 1.0
    steepest = np.abs(q / size).max(axis=1, keepdims=True)
    root = np.where(curved[:, None] | (steepest == 0), root, steepest)
    return P / root / root.T, q / root / size, size / root, size


def _root_and_ray(P: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R with RᵀR = P, and the widest direction d ≥ 0 along which the objective is constant."""
    values, vectors = np.linalg.eigh(P)
    is_null = values <= RANK_TOLERANCE * max(values[-1], 1.0)
    R = np.sqrt(np.where(is_null, 0.0, values))[:, None] * vectors.T
    if not is_null.any():
        return R, np.zeros(len(P))
    null = np.where(np.abs(vectors[:, is_null]) > 1e-12, vectors[:, is_null], 0.0)
    slopes = q.T @ null
    slopes[np.abs(slopes) < 1e-9 * np.maximum(np.abs(q).T @ np.abs(null), 1.0)] = 0.0
    weights = cp.Variable(null.shape[1], name="weights")
    Stage(widest_ray, weights, null, slopes, solver=cp.CLARABEL).solve()
    ray = null @ weights.value
    ray[ray < 0.5] = 0.0
    if ray.any() and np.min(slopes @ weights.value) < -1e-7 * ray.max():
        raise SolveError(
            "nnqp: the problem is unbounded: qᵀd < 0 for some d ≥ 0 with Pd = 0", "unbounded"
        )
    return R, ray
