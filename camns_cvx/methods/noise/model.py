"""Estimating the noise from what the sources leave: a level for each mixture, and shot noise."""

import numpy as np
import scipy

from ...results.noise import NoiseModel
from ..subspace import Spectra, Spectrum, spread_out

# Where the residual cannot tell a mixture's variance, it is taken to be in proportion to the
# mixture's mean square, give or take this much in the logarithm.
PRIOR_SPREAD = 2.0
# No mixture is trusted to be this many times quieter, for its size, than the usual one.
QUIETEST = 1e3
# However many samples there are, the model of the residual is only right to a few percent.
MOST_EVIDENCE = 1000
MOST_ROUNDS, SETTLED = 10, 0.02
# With more mixtures than this, each one's residual says next to nothing of the others' noise.
MOST_COUPLED = 64
# Noise is evened out once its variance differs this many times between bright and dim entries.
UNEVEN = 3
SAMPLED_ENTRIES = 2**16


def mixture_levels(spectra: Spectra, n: int) -> tuple[np.ndarray, Spectrum]:
    """Each mixture's noise, up to a common factor, and the spectrum once it is divided out.

    This is factor analysis by scoring. With P the projection off the sources, mixture m is left
    with the variance Σₖ P²ₘₖ σ²ₖ, so P ∘ P is the information on the logarithms of the variances.
    """
    sizes = spectra.sizes
    M, k = len(sizes), n + 4
    spectrum = spectra.leading(k, 1 / sizes)
    if n + 1 >= spectrum.rank:  # one direction of residual gives one level for all
        return sizes, spectrum
    logs, evidence = _regression_start(spectra, sizes), min((spectra.L - n) / 2, MOST_EVIDENCE)
    for _ in range(MOST_ROUNDS):
        logs = np.maximum(logs, np.median(logs) - 2 * np.log(QUIETEST))
        logs -= logs.mean()
        levels = sizes * np.exp(logs / 2)
        spectrum = spectra.leading(k, 1 / levels)
        if n >= spectrum.rank:
            return sizes, spectra.leading(k, 1 / sizes)
        U, left = spectrum.vectors[:, :n], spectrum.left_in_rows(n)
        free = (1 - np.sum(U**2, axis=1)).clip(1e-12)
        excess = np.log((left / left.sum() * free.sum() / free).clip(1e-6))
        slope = evidence * free * excess - logs / PRIOR_SPREAD**2
        if M > MOST_COUPLED:
            step = slope / (evidence * free**2 + PRIOR_SPREAD**-2)
        else:
            information = evidence * (np.eye(M) - U @ U.T) ** 2 + np.eye(M) / PRIOR_SPREAD**2
            step = np.linalg.solve(information, slope)
        if np.std(step) < SETTLED:
            break
        logs += step.clip(-2, 2)
    return levels, spectrum


def _regression_start(spectra: Spectra, sizes: np.ndarray) -> np.ndarray:
    """What the other mixtures cannot predict of each. A very noisy one would else be a source."""
    if spectra.gram is None or spectra.L < 2 * len(sizes):
        return np.zeros(len(sizes))
    correlations = spectra.gram / sizes / sizes[:, None] + 1e-13 * np.eye(len(sizes))
    return -np.log(np.abs(np.linalg.inv(correlations).diagonal()))


def with_growth(X: np.ndarray, used: np.ndarray, levels: np.ndarray, U: np.ndarray) -> NoiseModel:
    """The model whose variance grows with the signal as the residual does. U spans X / levels."""
    places = np.flatnonzero(used)
    Y = X[:, places[spread_out(len(places), max(SAMPLED_ENTRIES // len(X), 256))]] / levels[:, None]
    fitted = U @ (U.T @ Y)
    squares = np.square(Y - fitted)
    typical = np.hypot(np.abs(fitted).mean(axis=1), np.sqrt(squares.mean()))
    brightness = np.abs(fitted) / typical[:, None]
    # The residual of one entry holds noise from all entries of its sample.
    if len(X) > MOST_COUPLED:
        terms = np.array([np.ones_like(Y), brightness, brightness**2])
    else:
        mixing = (np.eye(len(X)) - U @ U.T) ** 2
        terms = np.array([mixing @ brightness**power for power in range(3)])
    return NoiseModel(levels, typical * levels, growth(terms.reshape(3, -1), squares.ravel()))


def growth(terms: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The weights of constant, counting and proportional noise that explain squared residuals."""
    constant = np.array([1.0, 0.0, 0.0])
    squares = squares / (squares.mean() or 1.0)
    variance = plain = terms[0] / terms[0].mean() + 1e-9
    for _ in range(4):
        scaled = terms / variance
        root = np.linalg.cholesky(scaled @ scaled.T + 1e-9 * np.diag(np.sum(scaled**2, 1) + 1))
        # A few spikes must not pass for noise that grows.
        target = np.linalg.solve(root, scaled @ np.minimum(squares / variance, 25))
        weights = scipy.optimize.nnls(root.T, target)[0]
        variance = np.maximum(weights @ terms, NoiseModel.FLOOR * plain)
    low, high = np.quantile(variance / plain, [0.02, 0.98])
    return weights / weights.sum() if high > UNEVEN * low else constant
