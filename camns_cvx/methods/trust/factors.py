"""A result's two factors as the data alone gives them, each with its noise."""

from dataclasses import dataclass, replace

import numpy as np

from ...results.noise import NoiseModel
from ...results.record import Record
from ..noise.dirt import screen
from ..noise.observed import observe
from .evidence import Evidence

# A few rounds of least squares bring a constrained fit into the data's own span.
REFITS = 3
# A sample or mixture with under this share of its information in some direction is not known.
UNINFORMED = 1e-8
# Exact data gets this much noise for its size, so that rounding breaks no constraint.
LEAST_NOISE = 1e-7


@dataclass(frozen=True)
class Factor:
    """S or Aᵀ. Column l of `values` has at most the covariance `variances[l] * covariance`.

    A column that the data says nothing of is zero, and is not `known`.
    """

    values: np.ndarray
    covariance: np.ndarray
    variances: np.ndarray
    known: np.ndarray

    def scaled(self, scales: np.ndarray) -> Factor:
        covariance = self.covariance * np.outer(scales, scales)
        return Factor(self.values * scales[:, None], covariance, self.variances, self.known)

    def spread(self, U: np.ndarray) -> np.ndarray:
        """The noise in each row of `U @ values`, where `variances` is 1."""
        return np.sqrt(np.sum(U @ self.covariance * U, axis=1))


def noise_of(X: np.ndarray, fitted: np.ndarray, result: Record) -> np.ndarray:
    """Each entry's standard deviation: zero for exact data, and infinite where it is dirt."""
    model, found, A = result.noise_model, result.diagnostics, np.asarray(result.mixing)
    if model is not None and found.noise > 0:
        level = model.mean_level
        if not model.is_all or result.rule == "linear":
            # Where the sources vary, that counts as noise beyond the model's.
            observed = observe(X, screen(X), A.shape[1])
            level = max(level, observed.variation * observed.noise.mean_level)
        return _cautious(model, A).sigma(fitted) * (level / model.mean_level)
    dirt, n = screen(X), A.shape[1]
    if found.certified or dirt.mixtures.sum() < n:
        return np.zeros((len(X), 1))
    observed = observe(X, dirt, n)
    sigma = _cautious(observed.noise.among(dirt.mixtures), A).sigma(fitted)
    if (left_out := observed.left_out()) is not None:
        sigma[left_out] = np.inf
    if observed.is_measured:
        return sigma
    if dirt.mixtures.sum() > n or found.residual < LEAST_NOISE:
        return np.zeros((len(X), 1))
    # With no more mixtures than sources, noise shows only in the samples behind the faces.
    return sigma * max(Evidence(observed, np.nan_to_num(A[dirt.mixtures])).level, LEAST_NOISE)


def _cautious(model: NoiseModel, A: np.ndarray) -> NoiseModel:
    """A mixture counts as quieter than most only as far as the others can predict it.

    Among few mixtures, the residual says little of one that the fit leans on.
    """
    is_used = np.isfinite(model.levels)
    if is_used.sum() <= A.shape[1]:
        return model
    leverage = np.sum(np.linalg.qr(np.nan_to_num(A) / model.levels[:, None])[0] ** 2, axis=1)
    unpredicted = model.levels / np.sqrt((1 - leverage).clip(1e-12))
    usual = np.median(model.levels[is_used])
    return replace(model, levels=np.maximum(model.levels, np.minimum(unpredicted, usual)))


def refitted(
    X: np.ndarray, A: np.ndarray, sigma: np.ndarray, unused: np.ndarray, precision: float
) -> tuple[Factor, Factor]:
    """S and Aᵀ by weighted least squares from A, with no constraint, so that noise is unclipped."""
    X = np.where(unused, 0.0, X)
    sizes = np.sqrt(np.einsum("ml,ml->m", X, X) / X.shape[1])
    least = max(LEAST_NOISE, precision) * np.where(sizes > 0, sizes, sizes.max())
    weights = ~unused / np.maximum(sigma, least[:, None]) ** 2
    weighted, held = np.multiply(X, weights, out=X), np.nan_to_num(A).T
    mixtures = np.ones(len(X), bool)
    for _ in range(REFITS):
        sources = _least_squares(held, weights, weighted, mixtures)
        mixing = _least_squares(sources.values, weights.T, weighted.T, sources.known)
        held, mixtures = mixing.values, mixing.known
    return sources, mixing


def _least_squares(
    held: np.ndarray, weights: np.ndarray, weighted: np.ndarray, known: np.ndarray
) -> Factor:
    n = len(held)
    usual = (held * weights.mean(axis=1)) @ held.T
    norms = np.sqrt(usual.diagonal()).clip(1e-150)
    values, vectors = np.linalg.eigh(usual / np.outer(norms, norms))
    if values[0] < 1e-13:  # as good as singular in double precision
        raise ValueError(
            f"the result's {n} sources are not independent in X, so their ranges have no end. "
            "Separate X into fewer"
        )
    root = vectors / np.sqrt(values) / norms[:, None]
    white = root.T @ held * known
    information = (weights.T @ (white[:, None] * white).reshape(n * n, -1).T).reshape(-1, n, n)
    least = np.linalg.eigvalsh(information)[:, 0]
    found = least > UNINFORMED * np.trace(information, axis1=1, axis2=2)
    information[~found] = np.eye(n)
    solved = np.linalg.solve(information, (white @ weighted).T[..., None])[..., 0]
    return Factor(root @ solved.T * found, root @ root.T, found / np.where(found, least, 1), found)
