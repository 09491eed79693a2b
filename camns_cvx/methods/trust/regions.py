"""For three sources, polygons that together fill the region in which each may lie."""

from collections.abc import Iterator

import numpy as np

from .conditions import maps
from .rotations import ENDLESS, TOLERANCE, Search

# At a region's tip a source has no room, so it is also tried at these shares of the way there.
ON_THE_WAY = (0.9, 0.7, 0.5)
# A way shorter than this share of the triangle leaves no gap to see.
SHORT = 0.02


def polygons(
    search: Search, start: np.ndarray, end: np.ndarray, source: int, is_on_mixing: np.ndarray
) -> Iterator[np.ndarray]:
    """Where one row of T can move with the other two held, at the end of a climb and before it.

    `is_on_mixing` says, for each owner of conditions, whether it constrains A.
    """
    held, basis = search.held, search.basis
    for share in (1, *ON_THE_WAY) if np.abs(end - start)[source].max() > SHORT else (1,):
        T = start + share * (end - start)
        U = maps(T)
        if (excess := held.excess(U)).max() > 2 * TOLERANCE:
            continue
        excess, slopes = np.minimum(excess, 0), held.slopes(U)[:, source]
        # Multiplied by the step's determinant, 1 + D[source, source], a condition on A is linear.
        slopes[:, source] += excess * is_on_mixing[held.owners]
        corners = _polygon(np.vstack([slopes, -np.eye(3)[source]]) @ basis, np.append(-excess, 1))
        yield T[source] + corners @ basis.T @ T


def _polygon(G: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The corners of {x: Gx ≤ h}, cut from a large square by the most broken row in turn."""
    corners = ENDLESS**0.5 * np.array([[1.0, 1], [-1, 1], [-1, -1], [1, -1]])
    for _ in range(len(G)):
        excess = G @ corners.T - h[:, None]
        over = excess[excess.max(axis=1).argmax()] - TOLERANCE
        if over.max() <= TOLERANCE:
            break
        cut = []
        for i in range(len(corners)):
            if (over[i - 1] > 0) != (over[i] > 0):
                share = over[i - 1] / (over[i - 1] - over[i])
                cut.append(corners[i - 1] + share * (corners[i] - corners[i - 1]))
            if over[i] <= 0:
                cut.append(corners[i])
        corners = np.array(cut)
    return corners
