"""Steps 1 to 7 of the paper, in the N coordinates of the span, so that no matrix is L × L."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...errors import SolveError
from .polytope import ExtremePointLP, Polytope

# By Lemma 2 every round finds a source, so this many in a row without one mean that none is left.
FRUITLESS_ROUNDS = 10


@dataclass(eq=False)
class Optimum:
    """One LP: its cost c = Cᵀr, its optimum as a row [α, 1], and its value p*."""

    c: np.ndarray
    point: np.ndarray
    value: float
    is_new: bool


def extreme_points(
    polytope: Polytope,
    lp: ExtremePointLP,
    direction: Callable[[np.ndarray], np.ndarray],
    found: list[Optimum],
) -> Iterator[Optimum]:
    """Yields each LP once it is solved, and adds the sources to `found`. `direction(B)` gives r."""
    frame = polytope.affine.frame
    N, fruitless = len(frame), 0

    def complement() -> np.ndarray:
        sources = np.reshape([each.point for each in found], (-1, N)) @ frame
        return np.linalg.qr(sources.T, mode="complete")[0][:, len(found) :]

    def is_outside(point: np.ndarray, B: np.ndarray) -> bool:
        source = point @ frame
        return bool(np.linalg.norm(source @ B) > polytope.tolerance * np.linalg.norm(source))

    def minimum(r: np.ndarray, B: np.ndarray) -> Optimum:
        costs = frame @ r
        point = np.append(lp.solve(costs[:-1]), 1.0)
        seen = B @ (B.T @ r)  # r itself, unless the caller's direction lies along an old source
        seen = seen[:, None] / (np.linalg.norm(seen) or 1.0) if found else B
        return Optimum(costs[:-1], point, point @ costs, is_outside(point, seen))

    def keep(*optima: Optimum) -> None:
        for each in sorted(optima, key=lambda each: -abs(each.value)):
            if each.is_new and len(found) < N and is_outside(each.point, complement()):
                found.append(each)

    while (before := len(found)) < N:  # step 7
        B = complement()  # steps 1 and 6
        r = direction(B)  # step 2
        p = minimum(r, B)  # step 3: (16)
        if before + 1 < N:
            keep(p)  # steps 4 and 5; for the last place, the larger |p*| of the two decides
        yield p
        q = minimum(-r, B)  # step 3: (17)
        keep(p, q)
        yield q
        fruitless = 0 if len(found) > before else fruitless + 1
        if fruitless == FRUITLESS_ROUNDS:
            raise SolveError(
                f"lp: the feasible set has only {len(found)} independent extreme points that "
                f"these directions reach, not {N}; cx.separate allows for noise"
            )
