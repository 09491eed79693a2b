"""A baseline: Plumbley and Oja's non-negative ICA, for uncorrelated, well-grounded sources."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..monitor import Monitor
from ..stage import StageSummary
from .fit import Fit, normalised
from .measures import diagnose
from .subspace import fit_subspace, relative_residual


def rotated(
    X: np.ndarray, n: int, precision: float, monitor: Monitor, tol: float, max_iter: int, seed: Any
) -> Fit:
    """Whiten without removing the mean, then rotate to minimise the energy of negative outputs.

    The criterion is that of their non-negative PCA rule, ‖Z − Wᵀ max(WZ, 0)‖² over rotations W.
    It is minimised in batch, by Procrustes steps with momentum, in place of their online updates.
    """
    subspace = fit_subspace(X, n, precision)
    Z = subspace.whitening @ X
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(Z)))
    if variances[0] < 1e-12 * variances[-1] or variances[-1] == 0:
        raise ValueError("the sources add up to a constant, so they cannot be uncorrelated")
    Z, loadings = (axes / np.sqrt(variances)).T @ Z, subspace.loadings @ (axes * np.sqrt(variances))
    W = np.linalg.qr(np.random.default_rng(seed).standard_normal((n, n)))[0]
    W *= np.where(W @ Z.mean(axis=1) < 0, -1, 1)[:, None]
    moments, ahead, last, run, converged = Z @ Z.T, W, np.inf, 0, False
    stage = StageSummary("ica", "", "", "", "Procrustes steps", "a rotation is not convex", 0)
    with monitor.run(stage, lambda: {"mixing": loadings @ W.T, "sources": W @ Z}, max_iter):
        while not (converged or monitor.stopped or monitor.iteration >= max_iter):
            negative = np.minimum(ahead @ Z, 0)
            energy = np.vdot(negative, negative) / Z.shape[1]
            previous, W = W, _nearest_rotation(ahead @ moments - negative @ Z.T)
            run = run + 1 if energy <= last else 0
            ahead, last = _nearest_rotation(W + run / (run + 3) * (W - previous)), energy
            converged = bool(np.abs(W - previous).max() < tol)
            monitor.record(objective=energy)
            monitor.solved(replace(stage, solves=monitor.iteration + 1))
    A, S = normalised(loadings @ W.T, np.maximum(W @ Z, 0))
    diagnostics = replace(diagnose(A, S, relative_residual(X, A, S)), normalised=True)
    return Fit(A, S, diagnostics, converged, "nonnegative")


def _nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right
