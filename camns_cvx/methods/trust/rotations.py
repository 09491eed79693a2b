"""A search by LPs among the matrices T that meet some conditions. Rows of T sum to 1."""

import cvxpy as cp
import numpy as np
import scipy

from ...errors import SolveError
from ...formulations import band_step
from ...stage import Stage, assign
from ..subspace import spread_out
from .conditions import Conditions, by_step, maps

# A condition of size 1 is met within this, and a step that gains less is the last.
TOLERANCE, SETTLED = 1e-5, 1e-4
# Over N, the largest entry of a step. It keeps I + D well away from singular.
LONGEST = 0.6
MOST_STEPS, MOST_SCANS = 40, 12
# At this condition number of T, two sources have merged or one has run off: the range has no end.
ENDLESS = 1e3
# The LP holds this many conditions for each unknown. The rest are scanned after each climb.
ROWS_PER_UNKNOWN = 150


class Search:
    """Holds the one LP, and the conditions that are in it."""

    def __init__(self, conditions: Conditions, solver: str | None) -> None:
        self.conditions, self.n = conditions, conditions.C.shape[1]
        # Steps whose rows sum to zero keep the sum of each source.
        self.basis = scipy.linalg.null_space(np.ones((1, self.n)))
        unknowns = self.n * (self.n - 1)
        excess = conditions.excess(maps(np.eye(self.n)))
        size = min(len(excess), ROWS_PER_UNKNOWN * unknowns)
        excess[spread_out(len(excess), size // 2)] = np.inf
        self.rows = np.argpartition(-excess, size - 1)[:size]
        self.held, self.closest = conditions.some(self.rows), np.full(size, -np.inf)
        self.step = cp.Variable(unknowns, name="step")
        shapes = {"c": unknowns, "G": (size, unknowns), "slack": size, "radius": ()}
        self.parameters = [cp.Parameter(shape, name=name) for name, shape in shapes.items()]
        self.stage = Stage(band_step, self.step, *self.parameters, solver=solver, tol=1e-8)

    def furthest(self, T: np.ndarray, aim: np.ndarray) -> np.ndarray | None:
        """From T, a local maximum of ⟨aim, maps(T)⟩ that meets every condition, if one is found.

        With an aim of zero, any point that meets them.
        """
        # Each climb starts afresh: one that lacked a condition may have ended in another region.
        for _ in range(MOST_SCANS):
            end = self._climb(T, aim)
            if end is None or not self._admit_broken(end):
                return end
        return None

    def _climb(self, T: np.ndarray, aim: np.ndarray) -> np.ndarray | None:
        best, height, is_settled = None, -np.inf, not aim.any()
        radius, last = LONGEST / self.n, np.zeros(self.step.size)
        for _ in range(MOST_STEPS):
            U = maps(T)
            excess = self.held.excess(U)
            if excess.max() <= TOLERANCE:
                if np.vdot(aim, U) > height:
                    best, height = T, np.vdot(aim, U)
                if is_settled or is_endless(T):
                    break
            c = -(by_step(aim, U) @ self.basis).ravel()
            c /= np.linalg.norm(c) or 1.0
            G = (self.held.slopes(U) @ self.basis).reshape(len(excess), -1)
            # A row that no step can reach needs no more slack than that, and would spoil the scale.
            slack = np.minimum(-excess, 2 * radius * np.abs(G).sum(axis=1) + radius)
            for parameter, value in zip(self.parameters, (c, G, slack, radius), strict=True):
                assign(parameter, np.asarray(value))
            try:
                self.stage.solve()
            except SolveError:  # the best point so far still holds
                break
            step = self.step.value
            is_settled = -c @ step < SETTLED
            if is_settled and excess.max() <= TOLERANCE:
                break
            if is_settled and np.max(G @ step - slack) <= TOLERANCE:
                radius /= 3  # only curvature is left to mend, which a shorter step has less of
            elif step @ last < 0:
                radius /= 2  # it turned back, so it had overshot
            T, last = T + step.reshape(self.n, -1) @ self.basis.T @ T, step
            if radius < TOLERANCE or np.linalg.cond(T) > ENDLESS**1.5:
                break
        return best

    def _admit_broken(self, T: np.ndarray) -> bool:
        """Whether T breaks conditions outside the LP. They replace those that never came close."""
        excess = self.conditions.excess(maps(T))
        self.closest = np.maximum(self.closest, excess[self.rows])
        excess[self.rows] = 0
        broken = np.flatnonzero(excess > TOLERANCE)
        if len(broken):
            stretches = np.array_split(broken, min(len(broken), len(self.rows) // 16))
            worst = [each[excess[each].argmax()] for each in stretches]
            places = np.argsort(self.closest)[: len(worst)]
            self.rows[places], self.closest[places] = worst, 0.0
            self.held = self.conditions.some(self.rows)
        return len(broken) > 0


def is_endless(T: np.ndarray) -> bool:
    return bool(np.linalg.cond(T) > ENDLESS)
