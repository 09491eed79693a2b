"""The data as every step for inexact data sees it: cleaned, and weighted by its noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...results.noise import NoiseModel
from ..subspace import Spectra, Spectrum, require_size, spread_out, subset
from .dirt import Dirt, clipped_darkness
from .gaps import filled, filled_without_span
from .model import mixture_levels, with_growth
from .outliers import suspect_samples, tamed, with_spikes

# With fewer complete samples than this share, the span is found from the others too.
MOSTLY_COMPLETE = 0.5
# Spikes that add under this share to any mixture's noise call for no new model.
NEGLIGIBLE = 0.05
# Directions beyond the sources that are kept, to judge what is left.
FURTHER = 3
# White noise stays under Marchenko and Pastur's edge; this allows for error in the noise model.
ABOVE_NOISE = 1.15
# A direction stands alone if it is this many times the next. If it lies this much in one mixture,
# it may be that mixture's own noise.
CLIFF, ONE_MIXTURE = 2.5, 0.9
# A mixture with this share of its norm below zero still counts as non-negative.
SLIGHT = 0.05


@dataclass(frozen=True)
class Observed:
    """`X` holds the usable mixtures, with its `missing` entries filled in from the others.

    Dividing its rows by `noise.levels` and multiplying its columns by `factors` evens out the
    noise; a factor of 0 leaves a sample out. `spectrum` is that of the result. If `is_measured`,
    its noise is 1. Otherwise the residual is empty, and the levels are the mixtures' sizes.
    `has_lone_direction`: the residual is mostly one direction, which several mixtures share.
    """

    X: np.ndarray
    n: int
    dirt: Dirt
    missing: np.ndarray | None
    factors: np.ndarray
    noise: NoiseModel
    spectrum: Spectrum
    is_measured: bool
    has_lone_direction: bool

    @property
    def used(self) -> np.ndarray:
        return self.factors > 0

    @property
    def variation(self) -> float:
        """The noise inside the span, taken to be as strong as along any direction outside it."""
        mean, peak = self.spectrum.leftover(self.n)
        return max(mean, peak)

    @cached_property
    def structure(self) -> np.ndarray:
        """The residual's leading singular values, as far as they stand above its noise."""
        mean, peak = self.spectrum.leftover(self.n)
        rest = self.spectrum.values[self.n :]
        return rest[rest * peak > ABOVE_NOISE * mean * rest[:1]]

    @property
    def is_structured(self) -> bool:
        return len(self.structure) > 0

    @cached_property
    def is_nonnegative(self) -> bool:
        """Whether the data is, but for what noise may put below zero."""
        some = np.flatnonzero(self.used)
        X = self.X[:, some[spread_out(len(some), max(2**16 // len(self.X), 256))]]
        below, total = (np.sum(part**2, axis=1) for part in (np.minimum(X, 0), X))
        allowed = self.noise.levels**2 * X.shape[1] if self.is_measured else 0.0
        return bool(np.all(below <= allowed + SLIGHT**2 * total))

    @cached_property
    def whitening(self) -> np.ndarray:
        return self.spectrum.whitening(self.n) / self.noise.levels

    @cached_property
    def loadings(self) -> np.ndarray:
        """X ≈ loadings @ coordinates."""
        return self.spectrum.loadings(self.n) * self.noise.levels[:, None]

    @cached_property
    def coordinates(self) -> np.ndarray:
        return self.whitening @ self.X

    @cached_property
    def Z(self) -> np.ndarray:
        """The coordinates of the samples that are used, with their factors: these are white."""
        is_plain = np.all(self.factors == 1)
        return (
            self.coordinates
            if is_plain
            else subset(self.coordinates * self.factors, None, self.used)
        )

    def left_out(self) -> np.ndarray | None:
        """A mask over all of the caller's mixtures, if anything is left out."""
        mixtures, unused = self.dirt.mixtures, ~(self.used | self.dirt.dead)
        if mixtures.all() and self.missing is None and not unused.any():
            return None
        mask = np.ones((len(mixtures), len(unused)), bool)
        mask[mixtures] = unused if self.missing is None else self.missing | unused
        return mask


def observe(X: np.ndarray, dirt: Dirt, n: int, sigma: np.ndarray | None = None) -> Observed:
    """`sigma` is each mixture's noise, if that is known."""
    X, subject = subset(X, dirt.mixtures, None), "X has"
    if not dirt.mixtures.all():
        subject = "without its constant, duplicate and empty mixtures, X has"
    require_size(X.shape, n, subject)
    sigma = None if sigma is None or not sigma.all() else sigma[dirt.mixtures]
    observed = first = _observed(X, dirt, dirt.missing, n, sigma)
    if n > observed.spectrum.rank:
        return observed
    # Many spikes can bend the span, or pass for a source, so they are sought from one without them.
    if (suspects := suspect_samples(first.X, first.used, first.spectrum, n)).any():
        without = _observed(X, dirt, dirt.missing, n, sigma, suspects)
        weakest, *rest = without.spectrum.values[n - 1 :]
        if without.spectrum.rank >= n and weakest > ABOVE_NOISE * rest[0]:
            first = without
    missing = with_spikes(X, dirt.missing, first.loadings, first.noise)
    if missing is None or missing is dirt.missing:
        return observed
    mended = _with_gaps(observed, missing)
    at = np.flatnonzero(missing.any(axis=0))
    removed = (mended.X[:, at] - observed.X[:, at]) * observed.factors[at]
    shares = np.sum(removed**2, axis=1) / observed.spectrum.L / observed.noise.levels**2
    if first is observed and shares.max() < NEGLIGIBLE * observed.variation**2:
        return mended
    return _observed(X, dirt, missing, n, sigma)


def _with_gaps(observed: Observed, missing: np.ndarray) -> Observed:
    """The same model, with the samples that have gaps filled in and taking part."""
    X, shrink = filled(observed.X, missing, observed.loadings, observed.noise.levels)
    at, factors = np.flatnonzero(missing.any(axis=0)), observed.factors.copy()
    coordinates = observed.whitening @ X[:, at]
    evening = observed.noise.sample_variance(observed.loadings, coordinates) ** -0.5
    factors[at] = evening * shrink[at] * ~observed.dirt.dead[at]
    return replace(observed, X=X, missing=missing, factors=factors)


def _observed(
    X: np.ndarray,
    dirt: Dirt,
    missing: np.ndarray | None,
    n: int,
    sigma: np.ndarray | None,
    excluded: np.ndarray | bool = False,
) -> Observed:
    used = ~(dirt.dead | excluded)
    if missing is None:
        return _modelled(X, dirt, 1.0 * used, n, sigma)
    complete = used & ~missing.any(axis=0)
    if complete.sum() >= max(MOSTLY_COMPLETE * used.sum(), n):
        whole = _modelled(np.where(missing, 0.0, X), dirt, 1.0 * complete, n, sigma)
        return (
            _with_gaps(whole, missing)
            if n <= whole.spectrum.rank
            else replace(whole, missing=missing)
        )
    X, shrink = filled_without_span(X, missing, used, n)
    return replace(_modelled(X, dirt, shrink * used, n, sigma), missing=missing)


def _modelled(
    X: np.ndarray, dirt: Dirt, shrink: np.ndarray, n: int, sigma: np.ndarray | None
) -> Observed:
    """The noise model of data without gaps, whose samples have these factors to begin with."""
    used = shrink > 0
    # A residual would show the noise, and so keep the faces away from a cut at zero.
    if len(X) == n and used.any():
        used = used & ~clipped_darkness(X, used)
    if not used.any():
        raise ValueError("X is all zeros")
    require_size((len(X), int(used.sum())), n, "once its bad samples are left out, X has")
    factors, spectra = tamed(X if np.all(shrink[used] == 1) else X * shrink, used, n)
    factors, is_lone = factors * shrink, _has_lone_direction(spectra, n)
    if sigma is not None:
        spectrum = spectra.leading(n + FURTHER, 1 / sigma)
        return Observed(
            X, n, dirt, None, factors, NoiseModel.constant(sigma), spectrum, True, is_lone
        )

    levels, spectrum = mixture_levels(spectra, n)
    noise = NoiseModel.constant(levels)
    if n < spectrum.rank:
        noise = with_growth(X, factors > 0, levels, spectrum.vectors[:, :n])
    if noise.grows:
        A = spectrum.loadings(n) * levels[:, None]
        evening = noise.sample_variance(A, (spectrum.whitening(n) / levels) @ X) ** -0.5
        # A sample that was shrunk for its brightness need not shrink twice.
        factors = np.where(factors < shrink, np.minimum(factors, evening), factors * evening)
        spectra = Spectra(X, factors)
        levels, spectrum = mixture_levels(spectra, n)
    level = spectrum.leftover(n)[0]
    noise = replace(noise, levels=levels * (level or 1.0))
    spectrum = spectra.leading(n + FURTHER, 1 / noise.levels)
    return Observed(X, n, dirt, None, factors, noise, spectrum, level > 0, is_lone)


def _has_lone_direction(spectra: Spectra, n: int) -> bool:
    """Judged before the levels are fitted, since they would absorb much of a missing source."""
    spectrum = spectra.leading(n + 2, 1 / spectra.sizes)
    if len(spectrum.values) < n + 2 or spectrum.rank <= n:
        return False
    free = 1 - np.sum(spectrum.vectors[:, :n] ** 2, axis=1)
    is_shared = np.max(spectrum.vectors[:, n] ** 2 / free.clip(1e-9)) < ONE_MIXTURE
    return bool(is_shared and spectrum.values[n] > CLIFF * spectrum.values[n + 1])
