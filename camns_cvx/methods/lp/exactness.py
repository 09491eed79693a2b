"""Whether the paper's assumptions hold to rounding, found out before any LP is solved."""

import numpy as np

from ..subspace import Subspace, blocks, successive_projection
from .affine_set import inner_point

# A pure sample under this share of the mean sample may be no more than rounding to integers.
FAINT = 0.05


def enclosing_samples(X: np.ndarray, subspace: Subspace, precision: float) -> list[int] | None:
    """N samples of which all the others are non-negative combinations, if that is no accident."""
    if not subspace.is_exact(precision):
        return None
    n, Z = len(subspace.singular), subspace.whitening @ X
    mass = inner_point(X, X.mean(axis=1), subspace) @ Z
    picked = successive_projection(Z, n, mass)
    corners = Z[:, picked] / mass[picked] if mass[picked].min() > 0 else np.zeros((n, n))
    if np.linalg.cond(corners) > 1e13:
        return None
    W, tolerance = np.linalg.inv(corners), subspace.tolerance(precision)
    means = W @ Z.mean(axis=1)
    if means.min() <= 0:
        return None
    W /= means[:, None]
    if any((W @ Z[:, block]).min() < -100 * tolerance for block in blocks(Z)):
        return None
    return picked if len(X) > n or _is_convincing(X[:, picked], W @ Z, tolerance) else None


def _is_convincing(pure: np.ndarray, S: np.ndarray, tolerance: float) -> bool:
    """With M = N a zero residual says nothing, and noisy data can be enclosed by accident."""
    if np.any(np.count_nonzero(pure, axis=1) == 1):
        return False  # a face is "this mixture is 0", as when noise was clipped at zero
    total = S.sum(axis=0)
    bright = total > FAINT * len(S)
    levels = [np.unique(s[bright & (s > (1 - 10 * tolerance) * total)]) for s in S]
    # Any two mixtures have two outermost samples, so for N = 2 one of each is no evidence.
    return min(map(len, levels)) >= (2 if len(S) == 2 else 1)
