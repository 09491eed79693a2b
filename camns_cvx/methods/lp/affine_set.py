"""The affine set {Cα + d} that holds the sources: the paper's Theorem 1."""

from dataclasses import dataclass

import numpy as np

from ..subspace import Subspace


@dataclass(frozen=True)
class AffineSet:
    """`basis` stacks Cᵀ and d, so a source is `[*alpha, 1] @ basis`.

    `frame` is the same stack in the subspace's orthonormal coordinates, where lengths and angles
    are those of the L-dimensional signals.
    """

    basis: np.ndarray
    frame: np.ndarray
    has_unit_row_sums: bool

    @property
    def C(self) -> np.ndarray:
        return self.basis[:-1].T

    @property
    def d(self) -> np.ndarray:
        return self.basis[-1]


def may_have_unit_row_sums(subspace: Subspace, precision: float) -> bool:
    """Whether the mixtures lie in an affine set of dimension N − 1. With M = N they always do."""
    M, N = subspace.loadings.shape
    spread = np.linalg.svd(subspace.loadings - subspace.loadings.mean(axis=0), compute_uv=False)
    noise = subspace.residual / np.sqrt(max(M - N, 1))
    return bool(
        spread[-1]
        <= min(2 * noise, subspace.singular[-1] / 2) + 100 * precision * subspace.singular[0]
    )


def affine_hull(X: np.ndarray, subspace: Subspace) -> AffineSet:
    """Equations (10) and (11): d is the mean mixture, and C the principal axes about it."""
    mean = subspace.loadings.mean(axis=0)
    axes = np.linalg.svd(subspace.loadings - mean, full_matrices=False)[2][:-1]
    return _from_frame(X, subspace, np.vstack([axes, mean]), has_unit_row_sums=True)


def require_nonzero_mean(whitened_mean: np.ndarray) -> None:
    """For the mean of signals whose mean square is 1."""
    if np.linalg.norm(whitened_mean) < 1e-6:
        raise ValueError(
            "every mixture has mean zero, which sources ≥ 0 cannot give; is X centred?"
        )


def inner_point(X: np.ndarray, means: np.ndarray, subspace: Subspace) -> np.ndarray:
    """The sum of the mixtures at equal length, each turned to a positive mean, in coordinates."""
    require_nonzero_mean(subspace.whitening @ means * np.sqrt(X.shape[1]))
    norms = np.linalg.norm(subspace.loadings, axis=1)
    return (np.sign(means) / np.maximum(norms, 1e-6 * norms.max())) @ subspace.loadings


def equal_mean_slice(X: np.ndarray, subspace: Subspace) -> AffineSet:
    """The signals in the span whose mean is the mixtures' own: the normalisation that gives A3."""
    means = X.mean(axis=1)
    functional, inner = subspace.whitening @ means, inner_point(X, means, subspace)
    inner *= np.abs(means).mean() / (inner @ functional)
    axes = np.linalg.svd(functional[None])[2][1:]
    return _from_frame(X, subspace, np.vstack([axes, inner]), has_unit_row_sums=False)


def _from_frame(
    X: np.ndarray, subspace: Subspace, frame: np.ndarray, has_unit_row_sums: bool
) -> AffineSet:
    return AffineSet((frame @ subspace.whitening) @ X, frame, has_unit_row_sums)
