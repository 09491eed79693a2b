"""The faces of a simplex, as the rows of W in S = W @ Z, and the stage that moves one of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...formulations import soft_face
from ...monitor import Monitor
from ...stage import (
    Formulation,
    NoMatch,
    Reader,
    Stage,
    assign,
    contains,
    read_walls,
    shared_constant,
)
from ..noise.outliers import RARE, bulk
from ..subspace import successive_projection

FIRST_STIFFNESS = 10
# A pile of zeros holds this share of the samples, and is this thin beside the source's spread.
LEAST_PILE, THIN = 0.1, 0.1
# A face is in the pile once this much lies just ahead for what is behind, and this little beyond.
EVEN, FALLS_OFF = 0.7, 0.12
# A stray lies this many times deeper than nearly all others, or this share of a source's size.
STRAY, STRAY_DEPTH = 8, 0.15
# A face has settled when a step moves it by less than this share of the depth behind it.
SETTLED = 0.5


@dataclass(frozen=True)
class Edge:
    """One face at one stiffness, and the samples behind it.

    `count` leaves out the N − 1 samples that only pin the face down, and `share` is that count
    over all samples. `depth` is their root mean square, and `blur` the same in the units of X.
    """

    w: np.ndarray
    stiffness: float
    shift: np.ndarray
    count: float
    share: float
    depth: float
    blur: float
    is_in_pile: bool


class FaceStage:
    """The formulation on one set of samples."""

    def __init__(
        self, formulation: Formulation, Z: np.ndarray, solver: str | None, name: str = "volume"
    ) -> None:
        n = len(Z)
        self.Z, self.w = shared_constant(Z, "Z"), cp.Variable(n, name="w")
        self.c, self.mean = cp.Parameter(n, name="c"), cp.Parameter(n, name="mean")
        self.stiffness = cp.Parameter(nonneg=True, name="stiffness")
        self.assign(np.ones(n), np.ones(n), np.ones(n), 1.0)
        arguments = self.w, self.Z, self.c, self.mean, self.stiffness
        self.stage = Stage(formulation, *arguments, solver=solver, name=name, tol=1e-9)

    def assign(self, w: np.ndarray, c: np.ndarray, mean: np.ndarray, stiffness: float) -> None:
        for leaf, value in (
            (self.w, w),
            (self.c, c),
            (self.mean, mean),
            (self.stiffness, stiffness),
        ):
            assign(leaf, np.array(value))

    def treats_samples_alike(self) -> bool:
        """Whether the samples enter through a plain hinge alone, so that any may be left out."""
        problem = self.stage.model
        terms = [term for term in problem.terms if contains(term, self.Z)]
        try:
            walls = [wall for term in terms for wall in read_walls(Reader(), term)]
        except NoMatch:
            return False
        Z = self.Z.value[:, :: 1 + self.Z.shape[1] // 64]
        is_plain = True
        for wall in walls:
            if wall.Z.shape != self.Z.shape or wall.offset is not None or np.ndim(wall.gain):
                return False
            seen = wall.Z[:, :: 1 + self.Z.shape[1] // 64]
            is_plain &= np.allclose(seen * np.vdot(Z, Z), Z * np.vdot(seen, Z))
        return is_plain and not any(contains(c, self.Z) for c in problem.constraints)

    def is_soft_face(self) -> bool:
        """Whether this is the problem of `formulations.soft_face`, however it is spelled."""
        problem, rng = self.stage.problem, np.random.default_rng(0)
        if problem.constraints or len(problem.variables()) > 1 or len(problem.parameters()) != 3:
            return False
        plain = soft_face(self.w, self.Z, self.c, self.mean, self.stiffness).objective
        differences = []
        for size in (1e-2, 1.0, 1e2):
            w = size * rng.standard_normal(self.w.size)
            self.assign(w, w * rng.random(len(w)), rng.random(len(w)), 1 / size)
            differences.append(self.stage.sign * problem.objective.value - plain.value)
        return bool(np.ptp(differences) <= 1e-11 * (1 + np.abs(differences).max()))


class Faces:
    """`scales` are the singular values by which Z was whitened."""

    def __init__(
        self,
        formulation: Formulation,
        solver: str | None,
        monitor: Monitor,
        Z: np.ndarray,
        scales: np.ndarray,
        name: str,
    ) -> None:
        self._title = name
        self._formulation, self._solver, self._monitor = formulation, solver, monitor
        self.n, self.scales, self._solves = len(Z), scales, 0
        self.use(Z)
        self.restart()

    def use(self, Z: np.ndarray) -> None:
        """Work on these samples from now on."""
        self.Z, self.mean = Z, Z.mean(axis=1)
        self._strays: tuple[np.ndarray, np.ndarray] = np.zeros(0, int), Z[:, :0]
        self._face = FaceStage(self._formulation, Z, self._solver, self._title)
        self.stage = self._face.stage
        self.stage.solves = self._solves

    def restart(self) -> None:
        """The simplex of the most extreme samples. Faint ones are mostly noise, and count less."""
        heights = self.mean @ self.Z
        mass = np.maximum(heights, 0.5 * np.sqrt(np.mean(heights**2)))
        self.start_from(self.Z[:, successive_projection(self.Z, self.n, mass)])

    def start_from(self, corners: np.ndarray) -> None:
        W = np.linalg.inv(corners)
        W += 1e-9 * W.sum(axis=0)  # or rounding would decide which side of a face a corner is on
        self.W = W * (np.where(W @ self.mean < 0, -1, 1) / np.linalg.norm(W, axis=1))[:, None]
        self.stiffness = np.full(self.n, FIRST_STIFFNESS * (self.mean @ self.mean))
        self.shift, self._stray_depth = np.zeros_like(W), np.full(self.n, np.inf)
        self.count, self.distinct, self.depth = np.zeros((3, self.n))

    def cost(self, i: int) -> float:
        self._assign(i)
        return self.stage.sign * self.stage.value()

    def _assign(self, i: int) -> None:
        # With this c, c @ w is the volume relative to the present one.
        c = np.linalg.inv(self.W)[:, i]
        self._face.assign(self.W[i], c, self.mean + self.shift[i], self.stiffness[i])

    def step(self, i: int) -> float:
        """Improve face i by one solve, and return how far it moved."""
        self._monitor.end_if_stopped()
        self._assign(i)
        self.stage.improve()
        w = self._face.w.value
        behind = (heights := w @ self.Z).compress(heights < 0)
        move = np.linalg.norm(w - self.W[i])
        self.W[i], self.count[i], self._solves = w, len(behind), self.stage.solves
        self.distinct[i] = len(np.unique(behind[:: 1 + len(behind) // 256]))
        self.depth[i] = np.sqrt(behind @ behind / max(len(behind), 1))
        self._monitor.record(
            face=i, stiffness=self.stiffness[i], behind=len(behind), depth=self.depth[i]
        )
        self._monitor.solved(self.stage)
        return float(move)

    def settle(
        self, faces: Iterable[int], sweeps: int | None = None, tolerance: float = SETTLED
    ) -> None:
        for _ in range(sweeps or max(2, self.n // 7)):
            faces = [i for i in faces if self.step(i) > tolerance * self.depth[i]]

    def edge(self, i: int, widest_pile: float = 0.0) -> Edge:
        """A heap of samples with a blur over `widest_pile` is the source's own shape."""
        count = max(self.count[i] - self.n + 1, 0.5)
        blur = (
            self.depth[i] / np.linalg.norm(self.W[i] / self.scales) * max(self.count[i] / count, 1)
        )
        share = count / self.Z.shape[1]
        return Edge(
            self.W[i].copy(),
            self.stiffness[i],
            self.shift[i].copy(),
            count,
            share,
            self.depth[i],
            max(blur, 1e-150),
            blur < widest_pile and share > LEAST_PILE and self._is_in_pile(i),
        )

    def _is_in_pile(self, i: int) -> bool:
        """Whether the face has reached the middle of a pile of zeros, blurred by any even noise.

        Samples count by their brightness, since the dark ones lie near every face.
        """
        Z = self.Z[:, :: 1 + self.Z.shape[1] // 2**13]
        heights = self.W[i] @ Z
        if self.depth[i] > THIN * heights.std():
            return False
        brightness, is_behind = (self.mean @ Z).clip(1e-300), heights < 0
        if not is_behind.any():
            return False
        depth = np.sqrt(np.average(heights[is_behind] ** 2, weights=brightness[is_behind]))
        bands = np.ceil(heights / (2 * depth)).clip(-1, 4).astype(int) + 1
        _, behind, ahead, _, beyond, _ = np.bincount(bands, brightness, 6)
        return bool(ahead > EVEN * behind and beyond < FALLS_OFF * behind)

    def restore(self, i: int, edge: Edge) -> None:
        self.W[i], self.stiffness[i], self.shift[i] = edge.w, edge.stiffness, edge.shift

    def hide_strays(self) -> bool:
        """Zero, until the next call, the samples far deeper behind a face than all the others.

        With M = N there is no residual, so this is the only way to tell an outlier.
        """
        Z, (places, hidden) = self.Z, self._strays
        Z[:, places] = hidden
        strays = []
        for i, w in enumerate(self.W):
            behind = np.flatnonzero((heights := w @ Z) < 0)
            sizes = np.square(Z.take(behind, axis=1)).sum(axis=0) / (4 * self.n)
            depths = -heights[behind] / np.sqrt(np.maximum(sizes, 1))
            if len(behind) > 4 * (RARE * Z.shape[1] + 3):  # or too few: keep the last limit
                usual = bulk(depths, Z.shape[1])
                self._stray_depth[i] = min(STRAY * usual, 2 * usual + STRAY_DEPTH)
            strays.append(behind[depths > self._stray_depth[i]])
        found = np.unique(np.concatenate(strays))
        self._strays = found, Z[:, found]
        self.mean = self.mean + (hidden.sum(axis=1) - self._strays[1].sum(axis=1)) / Z.shape[1]
        Z[:, found] = 0.0
        return bool(len(found))

    def show_strays(self) -> None:
        self.Z[:, self._strays[0]] = self._strays[1]
