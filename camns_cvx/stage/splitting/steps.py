"""Primal–dual steps for ½uᵀ(G + H)u − cᵀu + Σ g(K @ u + b), within bounds.

A step moves the multipliers y through each g's conjugate, and then u by one linear solve
(Chambolle and Pock, 2011). With the exact matrix in that solve, it is ADMM.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..batched.solver import ColumnSolver
from ..linear import Map
from .functions import Bounded
from .terms import Split

type Iterates = Iterator[tuple[np.ndarray, np.ndarray]]


class Steps:
    """`y` has a multiplier for each row of the splits, and then one for each entry's bounds.

    It and the `factors` on the step sizes carry over from one run to the next.
    """

    most_steps: int
    # A point is good enough for now once a round adds no more than this share of its gain.
    enough: float

    def __init__(self, splits: list[Split], H: Any, shape: tuple[int, int], joined: Map) -> None:
        self.splits, self.H, self.shape, self.K, self.b = splits, H, shape, joined.K, joined.b
        self._KT, self._m = joined.K.T, len(joined.b)
        edges = np.cumsum([0, *(len(split.map.b) for split in splits), shape[0] * shape[1]])
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        self.y, self.taken = np.zeros(edges[-1]), 0
        self.factors: Any = 1.0
        self._base: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def strictness(self) -> float:
        """The share of the tolerances that is worth aiming at."""
        return 1.0

    def resume(self, other: Steps) -> None:
        """Start warm from the steps for the same problem with other numbers."""
        is_alike = type(other) is type(self) and (other.H is None) == (self.H is None)
        if is_alike and other.slices == self.slices:
            self.y, self.factors = other.y, other.factors

    def forget(self) -> None:
        self.y, self.factors = np.zeros_like(self.y), 1.0

    def run(self, G: np.ndarray, c: np.ndarray, limits: ColumnSolver, U: np.ndarray) -> Iterates:
        """Every few steps, a point within the bounds and multipliers at which each g* is finite."""
        raise NotImplementedError

    def pull(self, y: np.ndarray) -> np.ndarray:
        """Kᵀy for the splits' rows, shaped like U."""
        return (self._KT @ y[: self._m]).reshape(self.shape)

    def bend(self, U: np.ndarray) -> np.ndarray:
        return (self.H @ U.ravel()).reshape(self.shape)

    def stiffness(self, G: np.ndarray) -> np.ndarray:
        """The objective's usual curvature in each row of U, which carries that row's units."""
        found = np.einsum("iib->ib", G).mean(axis=1)
        if self.H is not None and not found.all():
            found = found + self.H.diagonal().reshape(self.shape).mean(axis=1)
        return np.where(found > 0, found, found.max() or 1.0)

    def _begin(self, G: np.ndarray, limits: ColumnSolver) -> np.ndarray:
        """Returns each row's step size ρ, about as stiff as the objective is along that row."""
        sides = limits.lower, limits.upper, limits.objective.absolute
        self._box = Bounded(
            *(np.broadcast_to(s, self.shape).ravel() if np.ndim(s) else s for s in sides)
        )
        functions = [*(split.function for split in self.splits), self._box]
        self._parts, self.taken = list(zip(functions, self.slices, strict=True)), 0
        stiffness = self.stiffness(G)
        if self._base is None or np.abs(np.log2(stiffness / self._base[0])).max() > 1:
            each = np.repeat(stiffness, self.shape[1])
            squares = sp.csr_array((self.K.data**2, self.K.indices, self.K.indptr), self.K.shape)
            reach = squares @ (1 / each)
            rho = np.concatenate([1 / np.where(reach > 0, reach, reach.max(initial=0) or 1), each])
            for function, rows in self._parts:
                rho[rows] = function.alike(rho[rows])
            self._base = stiffness, rho
        return self._base[1]

    def _move_multipliers(self, z: np.ndarray, rho: np.ndarray) -> None:
        for function, rows in self._parts:
            function.step(z[rows], rho[rows])
