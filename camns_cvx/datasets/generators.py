"""Random sources and mixtures. Every `seed` is an integer or a NumPy generator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs import as_count, as_finite
from .images import portraits


@dataclass(frozen=True, eq=False)
class Mixture:
    """X = A @ S plus noise of standard deviation `noise`."""

    X: np.ndarray
    A: np.ndarray
    S: np.ndarray
    noise: float


def random_sources(
    n_sources: int, n_samples: int, kind: str = "sparse", *, pure: bool | None = None, seed: Any = 0
) -> np.ndarray:
    """N × L non-negative sources.

    Args:
        kind: "sparse" (exponential, 70% zeros), "uniform", "dirichlet" (each sample sums to 1),
            "peaks" (smooth spectra) or "image" (portraits, turned and shifted, at random pixels).
        pure: give each source a sample to itself, so that A2 holds. By default, if sparse.
    """
    shape = N, L = as_count(n_sources, "n_sources"), as_count(n_samples, "n_samples")
    rng = np.random.default_rng(seed)
    if kind == "sparse":
        S = rng.exponential(size=shape) * (rng.random(shape) < 0.3)
    elif kind == "uniform":
        S = rng.random(shape)
    elif kind == "dirichlet":
        S = np.ascontiguousarray(rng.dirichlet(np.ones(N), L).T)
    elif kind == "peaks":
        S = np.zeros(shape)
        for _ in range(4):
            S += _peak(L, rng.random(N), rng.uniform(0.01, 0.03, N)) * rng.uniform(0.3, 1, (N, 1))
    elif kind == "image":
        images = portraits() / 255
        turned = [np.rot90(images[i % 5], i // 5) for i in range(N)]
        shifts = [rng.integers(256, size=2).tolist() for _ in turned]
        shifted = np.array([np.roll(turned[i], shifts[i], (0, 1)) for i in range(N)])
        S = shifted.reshape(N, -1).take(rng.choice(256**2, L, replace=L > 256**2), axis=1)
    else:
        raise ValueError(f"kind must be sparse, uniform, dirichlet, peaks or image, not {kind!r}")
    if kind == "sparse" if pure is None else pure:
        if L < N:
            raise ValueError(f"{N} sources cannot each have one of {L} samples to itself")
        S[:, rng.choice(L, N, replace=False)] = np.eye(N)
    return S


def _peak(length: int, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * ((np.linspace(0, 1, length) - centres[:, None]) / widths[:, None]) ** 2)


def mix(
    S: Any, n_mixtures: int | None = None, *, snr: float | None = None, seed: Any = 0
) -> Mixture:
    """Mix sources with a uniformly random A ≥ 0 whose rows sum to 1, as in A3.

    Args:
        n_mixtures: by default, as many as there are sources.
        snr: the ratio in dB of the mixtures' power to that of added white Gaussian noise.
    """
    S, rng = as_finite(S, "S"), np.random.default_rng(seed)
    M = len(S) if n_mixtures is None else as_count(n_mixtures, "n_mixtures")
    A = rng.dirichlet(np.ones(len(S)), M)
    return _noisy(A, S, snr, rng)


def chromatography(
    n_times: int = 60, n_channels: int = 80, *, snr: float | None = 30, seed: Any = 0
) -> Mixture:
    """Two stacked runs of three species: A holds elution profiles, and S spectra.

    Species 0 peaks at the very start of the first run, and species 2 is absent from the second.
    """
    rng = np.random.default_rng(seed)
    widths = np.array([0.16, 0.13, 0.15])
    first = _peak(n_times, np.array([0.0, 0.35, 0.6]), widths) * [[1.0], [0.8], [0.9]]
    second = _peak(n_times, np.array([0.35, 0.6, 0.5]), widths) * [[0.7], [1.0], [0.0]]
    bands = [_peak(n_channels, rng.random(3), rng.uniform(0.05, 0.12, 3)) for _ in range(3)]
    spectra = 0.15 + np.sum(bands, axis=0)
    return _noisy(np.hstack([first, second]).T, spectra, snr, rng)


def _noisy(A: np.ndarray, S: np.ndarray, snr: float | None, rng: np.random.Generator) -> Mixture:
    X = np.tensordot(A, S, 1)
    if snr is None:
        return Mixture(X, A, S, 0.0)
    noise = float(np.sqrt(np.mean(X**2)) * 10 ** (-snr / 20))
    return Mixture(X + noise * rng.standard_normal(X.shape), A, S, noise)
