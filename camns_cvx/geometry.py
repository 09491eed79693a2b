"""The polytope {α: Cα + d ≥ 0} found directly, without an LP, for N = 2 and 3."""

import numpy as np
from scipy.spatial import ConvexHull


def vertices(C: np.ndarray, d: np.ndarray) -> np.ndarray:
    """The vertices as rows of α, in order around the polygon. Needs α = 0 strictly inside."""
    if C.shape[1] > 2:
        raise ValueError(
            f"the polytope of {C.shape[1] + 1} sources is not an interval or a polygon"
        )
    binds = np.abs(C).max(axis=1) > 1e-12 * np.abs(C).max()
    if d[binds].min() <= 0:
        raise ValueError("the mean mixture d must be positive wherever the mixtures differ")
    # Each constraint reads p·α ≤ 1, so a facet of the hull of these points p is a vertex.
    points = -C[binds] / d[binds, None]
    if C.shape[1] == 1:
        return 1 / np.array([points.min(axis=0), points.max(axis=0)])
    corners = points[ConvexHull(points).vertices]
    edges = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)
    # Rounding splits a straight edge into pieces, which all give the same vertex.
    lengths = np.linalg.norm(edges[:, 0] - edges[:, 1], axis=1)
    found = np.linalg.solve(edges[lengths > 1e-7 * lengths.max()], np.ones(2))
    moves = np.linalg.norm(found - np.roll(found, 1, axis=0), axis=1)
    return found[moves > 1e-7 * moves.max()]
