"""Filling missing entries from the other mixtures, so that every step can use whole samples."""

import numpy as np

from ..subspace import Spectra, spread_out
from .outliers import from_known, magnification

MOST_SAMPLES, MOST_ROUNDS, SETTLED = 4096, 100, 1e-3
# While the span is sought, no mixture is trusted to be this many times quieter than the usual one.
QUIETEST = 3


def filled(
    X: np.ndarray, missing: np.ndarray, A: np.ndarray, levels: np.ndarray, noise: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """X with its gaps predicted from the span of A, and each sample's factor: 0 if it is lost.

    The factor undoes the noise that gaps add. With `noise`, over the levels, predictions get that
    much of it, or a mixture would seem the quieter for its gaps.
    """
    gaps, U = np.flatnonzero(missing.any(axis=0)), np.linalg.qr(A / levels[:, None])[0]
    X, known, factors = X.copy(), ~missing[:, gaps], np.ones(X.shape[1])
    part = np.where(known, X[:, gaps], 0.0)
    errors = noise * np.random.default_rng(0).standard_normal(part.shape) if noise else 0.0
    coordinates, covariance = from_known(U, part / levels[:, None] + errors, known)
    factors[gaps] = 1 / magnification(covariance)
    guess = (U @ coordinates + errors) * levels[:, None] * (factors[gaps] > 0)
    X[:, gaps] = np.where(known, part, guess)
    return X, factors


def filled_without_span(
    X: np.ndarray, missing: np.ndarray, used: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same where too few samples are complete to give the span."""
    some = np.flatnonzero(used & (np.sum(~missing, axis=0) >= min(n + 1, len(X))))
    if len(some) < n:
        raise ValueError(f"X has too few entries left to find {n} sources: most are missing")
    some = some[spread_out(len(some), MOST_SAMPLES)]
    known = ~missing[:, some]
    U, levels, level = _span(np.where(known, X[:, some], 0.0), known, n)
    return filled(X, missing, U * levels[:, None], levels, level)


def _span(X: np.ndarray, known: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Alternating least squares on the known entries: the span of X / levels, and the noise."""
    counts = known.sum(axis=1).clip(1)
    sizes = np.sqrt(np.sum(X**2, axis=1) / counts)
    levels = sizes = np.where(sizes > 0, sizes, sizes.max())
    start = np.where(known, X, (X.sum(axis=1) / counts)[:, None]) / sizes[:, None]
    U = _alternated(X / sizes[:, None], known, Spectra(start).leading(n).vectors)
    squares, free = _residual(X / sizes[:, None], known, U)
    if squares.sum() > 0:
        spread = np.sqrt((squares / squares.sum()) / (free / free.sum()).clip(1e-9))
        spread = np.maximum(spread / (np.median(spread) or 1.0), 1 / QUIETEST)
        levels = sizes * spread
        U = _alternated(X / levels[:, None], known, np.linalg.qr(U / spread[:, None])[0])
        squares, free = _residual(X / levels[:, None], known, U)
    return U, levels, float(np.sqrt(squares.sum() / max(free.sum(), 1)))


def _alternated(Y: np.ndarray, known: np.ndarray, U: np.ndarray) -> np.ndarray:
    cost = np.inf
    for _ in range(MOST_ROUNDS):
        coordinates, covariance = from_known(U, Y, known)
        weights = 1 / magnification(covariance)
        V = np.linalg.qr((coordinates * weights).T)[0]
        loadings = from_known(V, (Y * weights).T, known.T)[0].T
        U, before = np.linalg.qr(loadings)[0], cost
        cost = np.sum((Y * weights - loadings @ V.T) ** 2, where=known)
        if not abs(before - cost) > SETTLED * cost:
            break
    return U


def _residual(Y: np.ndarray, known: np.ndarray, U: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each mixture's sum of squared residuals, and their degrees of freedom."""
    coordinates, covariance = from_known(U, Y, known)
    known = known & np.isfinite(magnification(covariance))
    free = 1 - np.einsum("mi,lij,mj->ml", U, covariance, U, optimize=True)
    return np.sum((Y - U @ coordinates) ** 2, axis=1, where=known), np.sum(free, 1, where=known)
