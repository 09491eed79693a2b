"""Linear constraints within each column, beyond its bounds and its plain sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..linear import Map
from ..reading import NoMatch
from .column_qp import take

# How much stiffer than the objective a row is held. Each round divides its error by about this.
STIFFNESS, MOST_ROUNDS, MET = 1e4, 12, 1e-12


@dataclass(frozen=True)
class ColumnRows:
    """lower ≤ C[:, :, j] @ U[:, j] ≤ upper. C is r × k × (1 or B), and the sides are r × B."""

    C: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def __add__(self, other: ColumnRows) -> ColumnRows:
        width = max(self.C.shape[2], other.C.shape[2])
        C = [np.broadcast_to(C, (*C.shape[:2], width)) for C in (self.C, other.C)]
        sides = (
            np.vstack([getattr(rows, s) for rows in (self, other)]) for s in ("lower", "upper")
        )
        return ColumnRows(np.concatenate(C), *sides)

    def of(self, columns: np.ndarray) -> ColumnRows:
        return ColumnRows(take(self.C, columns), self.lower[:, columns], self.upper[:, columns])

    def times(self, U: np.ndarray) -> np.ndarray:
        return self.C[:, :, 0] @ U if self.C.shape[2] == 1 else np.einsum("rkb,kb->rb", self.C, U)

    def transposed_times(self, y: np.ndarray) -> np.ndarray:
        return self.C[:, :, 0].T @ y if self.C.shape[2] == 1 else np.einsum("rkb,rb->kb", self.C, y)

    def rounding(self, U: np.ndarray) -> np.ndarray:
        return MET * np.abs(self.C).sum(axis=1) * np.abs(U).max(axis=0)

    def broken(self, U: np.ndarray) -> np.ndarray:
        """The columns that break a row."""
        x = self.times(U)
        excess = np.maximum(self.lower - x, x - self.upper)
        return np.flatnonzero((excess > self.rounding(U)).any(axis=0))


def as_column_rows(
    excess: Map, is_equality: bool, shape: tuple[int, int], most: int
) -> tuple[ColumnRows, np.ndarray]:
    """The rows, and where each of the map's has gone among the r × B; −1 if it is empty."""
    (k, B), K = shape, excess.K.tocoo()
    used = K.data != 0
    row, (source, column), values = K.row[used], np.divmod(K.col[used], B), K.data[used]
    owner = np.full(K.shape[0], -1)
    owner[row] = column
    counts = np.bincount(owner + 1, minlength=B + 1)
    if np.any(owner[row] != column) or counts[1:].max() > most:
        raise NoMatch
    rank = np.empty_like(owner)
    rank[np.argsort(owner, kind="stable")] = np.arange(len(owner))
    rank -= (np.cumsum(counts) - counts)[owner + 1]
    r, places = counts[1:].max(), np.where(owner < 0, -1, rank * B + owner)
    C, upper = np.zeros((r, k, B)), np.full((r, B), np.inf)
    np.add.at(C, (rank[row], source, column), values)
    upper.flat[places[owner >= 0]] = -excess.b[owner >= 0]
    lower = np.where(is_equality & np.isfinite(upper), upper, -np.inf)
    return ColumnRows(C[:, :, :1] if np.all(C == C[:, :, :1]) else C, lower, upper), places


def solve_within(
    rows: ColumnRows,
    solve: Callable[..., tuple[np.ndarray, np.ndarray]],
    G: np.ndarray,
    c: np.ndarray,
    limits: tuple[Any, Any, Any],
    U: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The optima under the rows, which of them were reached, and the rows' multipliers.

    Each row gets a bounded unknown s, tied to it by an augmented Lagrangian, so that
    `solve(G, c, absolute, lower, upper, start)` only ever sees bounds.
    """
    (k, B), r = U.shape, len(rows.C)
    diagonal = np.einsum("iib->ib", G)
    largest = diagonal.max(axis=0)
    diagonal = np.where(diagonal > 0, diagonal, np.where(largest > 0, largest, 1.0))
    reach = (np.square(rows.C) / diagonal).sum(axis=1)
    rho = STIFFNESS / np.where(reach > 0, reach, 1.0)
    minus_one = np.broadcast_to(-np.eye(r)[:, :, None], (r, r, rho.shape[1]))
    E = np.concatenate([np.broadcast_to(rows.C, (r, k, rho.shape[1])), minus_one], axis=1)
    stiff = np.einsum("rib,rjb->ijb", E * rho[:, None], E)
    stiff[:k, :k] += G
    absolute, lower, upper = (
        None if side is None else np.vstack([np.broadcast_to(side, U.shape), extra])
        for side, extra in zip(limits, (np.zeros((r, B)), rows.lower, rows.upper), strict=True)
    )
    Z, y = np.vstack([U, rows.times(U)]), np.zeros((r, B))
    solved, pending = np.zeros(B, bool), np.arange(B)
    for _ in range(MOST_ROUNDS):
        some, held = rows.of(pending), y[:, pending]
        pull = np.vstack([c[:, pending] - some.transposed_times(held), held])
        sides = (None if s is None else s[:, pending] for s in (absolute, lower, upper))
        found, is_solved = solve(take(stiff, pending), pull, *sides, Z[:, pending])
        error = some.times(found[:k]) - found[k:]
        Z[:, pending], y[:, pending] = found, held + take(rho, pending) * error
        solved[pending] = is_solved & (np.abs(error) <= some.rounding(found[:k])).all(axis=0)
        if not len(pending := pending[~solved[pending]]):
            break
    is_active = (Z[k:] == rows.lower) | (Z[k:] == rows.upper)
    return Z[:k], solved, y * is_active
