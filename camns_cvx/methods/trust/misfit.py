"""The doubt for an edit that contradicts the data."""

from dataclasses import replace

import numpy as np

from ...results.diagnostics import Diagnostics
from ..subspace import spread_out
from .verdict import doubt

# An edit may always leave twice this relative residual, even on exact data.
NEGLIGIBLE_RESIDUAL = 0.01
SAMPLE_COUNT = 1024


def check_misfit(
    found: Diagnostics, X: np.ndarray, residual: float, unedited_residual: float
) -> Diagnostics:
    """Return `found` with a doubt if `residual` is over twice the noise and `unedited_residual`."""
    data_size = np.sqrt(np.nanmean(X[:, spread_out(X.shape[1], SAMPLE_COUNT)] ** 2))
    noise = found.noise / data_size if found.noise > 0 < data_size else 0.0
    if not residual > 2 * max(unedited_residual, noise, NEGLIGIBLE_RESIDUAL):
        return found
    misfit = doubt("misfit", np.ones(len(found.purity)), found.assumption)
    return replace(found, certified=False, determined=False, doubts=(misfit, *found.doubts))
