"""The paper's assumptions A1 to A4, measured on a pair of factors."""

from dataclasses import replace

import numpy as np

from ..results.diagnostics import Diagnostics
from .subspace import blocks

N_PUREST = 3


def diagnose(
    A: np.ndarray,
    S: np.ndarray,
    residual: float,
    faint: float = 1e-9,
    known: Diagnostics | None = None,
) -> Diagnostics:
    """Add to what is `known`. Samples under `faint` of the mean sample do not count as pure."""
    sizes = np.abs(S.mean(axis=1))
    norms = np.linalg.norm(A, axis=0)
    is_empty = (norms == 0) | (sizes == 0)
    is_empty[is_empty] = [not (A[:, j].any() and S[j].any()) for j in np.flatnonzero(is_empty)]
    sizes[sizes == 0] = 1.0
    unit = A / np.where(norms > 0, norms, 1.0)
    scales, _, _, singular = np.linalg.lstsq(unit, np.ones(len(A)))
    has_full_rank = len(singular) == A.shape[1] and singular[-1] > 0
    purity, purest, lowest = _purest(S, sizes, faint)
    return replace(
        known or Diagnostics(),
        residual=float(residual),
        negativity=max(0.0, -lowest),
        purity=purity,
        purest_samples=purest,
        row_sum_error=float(np.abs(unit @ scales.clip(0) - 1).max()),
        condition=float(singular[0] / singular[-1]) if has_full_rank else np.inf,
        empty_sources=tuple(np.flatnonzero(is_empty).tolist()),
    )


def _purest(S: np.ndarray, sizes: np.ndarray, faint: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each source's best share and best samples, and the lowest value over its source's size."""
    sources, shares, samples, lowest = np.arange(len(S)), [], [], 0.0
    for at in blocks(S):
        block = S[:, at] * (1 / sizes[:, None])
        lowest = min(lowest, low := block.min())
        total = (np.abs(block) if low < -1e-12 else block).sum(axis=0)
        block *= 1 / np.maximum(total, faint * len(S))
        for _ in range(N_PUREST):
            best = block.argmax(axis=1)
            shares.append(block[sources, best])
            samples.append(at.start + best)
            block[sources, best] = -2.0
    order = np.argsort(-np.array(shares), axis=0, kind="stable")[:N_PUREST]
    return np.max(shares, axis=0), np.take_along_axis(np.array(samples), order, 0).T, float(lowest)
