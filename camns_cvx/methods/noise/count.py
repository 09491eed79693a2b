"""The number of sources: those above a floor of noise or, if none shows, those that predict."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ...inputs import as_mixtures
from ...results.count import Count
from ..subspace import Spectra, Spectrum, spread_out, subset
from .dirt import Dirt, screen
from .observed import ABOVE_NOISE, ONE_MIXTURE, observe
from .outliers import tamed

MOST_COUNTED, HELD_OUT_ENTRIES = 64, 2**19
# A floor is flat if its peak is within this factor of what white noise of its energy would give.
FLAT = 1.02
# The last source stands clear of the floor if it is this many times the next direction.
CLEAR = 1.5
# A floor at over this share of the first singular value may as well be sources.
HIGHEST_FLOOR = 0.2
# Without a floor, a source must halve the error on held-out entries, and all of them together
# must leave under this share of the data's energy.
WORTHWHILE, EXPLAINED = 0.5, 0.005
# A floor tests a model with a level for each mixture only if this many times its unknowns remain.
TESTABLE = 1.5
ABOVE = "that many singular values stand above the noise"


def count_sources(X: Any, *, axis: int = 0) -> Count:
    """Estimate the number of sources. The result has `best`, `why` and `plot()`."""
    X = as_mixtures(X, axis)[0]
    return _count(X, screen(X), None)


def counted(X: np.ndarray, dirt: Dirt, sigma: np.ndarray | None) -> tuple[int, str]:
    found = _count(X, dirt, sigma)
    if found.best is None:
        raise ValueError(
            f"the data cannot tell the number of sources, as {found.why}; give n_sources (-n)"
        )
    return found.best, f"{found.best} sources: {found.why}"


def _count(X: np.ndarray, dirt: Dirt, sigma: np.ndarray | None) -> Count:
    Y, used, is_filled = _complete(X, dirt)
    factors, spectra = tamed(Y, used, _generous(Y), keeps_rare=False)
    M, most = len(Y), min(MOST_COUNTED, len(Y), spectra.L)
    errors = _held_out(Y, factors, spectra.sizes)
    gains = np.flatnonzero(errors[1:] < WORTHWHILE * errors[:-1])
    predictive = int(gains[-1]) + 1 if len(gains) else 1

    def answer(n: int | None, why: str, spectrum: Spectrum) -> Count:
        values, floor = spectrum.values / spectrum.values[0], np.nan
        if n and why == ABOVE and n < spectrum.rank:
            floor = values[n] * np.divide(*spectrum.leftover(n))
        return Count(n, why, values, floor, errors)

    sized = spectra.leading(most, 1 / spectra.sizes)
    rank, lit = sized.rank, min(most, int(np.count_nonzero(spectra.row_energy)))
    if most == 1 or (rank < lit and _is_clear(sized, rank) and not is_filled):
        return answer(rank, "that many singular values stand above rounding", sized)

    given = None if sigma is None or not sigma.all() else 1 / sigma[dirt.mixtures]
    plain = spectra.leading(most, given)
    # Filled-in gaps would show the number of sources with which they were filled.
    equal = next((n for n in range(1, most - 1) if _is_floor(plain, n) and not is_filled), None)
    is_shared = np.sum(plain.vectors[:, :equal] ** 2, axis=1).max() < ONE_MIXTURE
    if equal and is_shared and _is_clear(plain, equal):
        return answer(equal, ABOVE, plain)

    @cache
    def evened(n: int) -> Spectrum:
        observed = observe(X, dirt, n, sigma)
        return Spectra(observed.X, observed.factors).leading(most, 1 / observed.noise.levels)

    def spare(n: int) -> float:
        """The residual's correlations over its unknowns. Up to 1, levels can fit any residual."""
        return (M - n) ** 2 / (M + n)

    # Far beyond the sources that predict the data, a floor would only count their variation.
    is_predicted = 2 <= predictive <= M / 3 and errors[predictive] < EXPLAINED
    limit = 2 * predictive + 2 if is_predicted else max(2 * predictive + 2, _generous(Y))
    testable = [n for n in range(1, min(most - 1, limit + 1)) if spare(n) > TESTABLE]
    guess = 1 if is_filled else equal or predictive
    n = _least(lambda n: _is_floor(evened(n), n, ABOVE_NOISE), guess, testable)
    if n and n <= (equal or n):
        is_confirmed = n > 1 and abs(n - predictive) <= 1
        if is_confirmed or (_is_clear(evened(n), n) and spare(n) > 2):
            return answer(n, ABOVE, evened(n))
    if equal:
        return answer(equal, ABOVE, plain)
    if is_predicted:
        why = "no floor of noise shows, and no further source halves the error on held-out entries"
        return answer(predictive, why, sized)
    return answer(None, "it has no floor of noise, and a few sources do not predict it", sized)


def _generous(Y: np.ndarray) -> int:
    return max(min(len(Y) // 2, Y.shape[1] // 8, MOST_COUNTED // 4), 1)


def _complete(X: np.ndarray, dirt: Dirt) -> tuple[np.ndarray, np.ndarray, bool]:
    """The usable mixtures, their samples without gaps, and whether gaps had to be filled in."""
    Y, used = subset(X, dirt.mixtures, None), ~dirt.dead
    if not used.any():
        raise ValueError("X is all zeros")
    if dirt.missing is None:
        return Y, used, False
    is_complete = used & ~dirt.missing.any(axis=0)
    if is_complete.sum() > min(used.sum() / 2, 10 * len(Y)):
        return np.where(is_complete, Y, 0.0), is_complete, False
    known = int(np.median(np.sum(~dirt.missing, axis=0)))
    observed = observe(X, dirt, max(min(_generous(Y), known // 2), 1))
    return observed.X, observed.used, True


def _is_clear(spectrum: Spectrum, n: int) -> bool:
    return bool(spectrum.values[n - 1] > CLEAR * spectrum.values[n])


def _is_floor(spectrum: Spectrum, n: int, flat: float = FLAT) -> bool:
    (mean, peak), values = spectrum.leftover(n), spectrum.values
    # A short floor may be the weakest sources, unless a clear drop comes before it.
    is_long = 2 * n <= min(len(spectrum.vectors), spectrum.L) or values[n - 1] > 2 * values[n]
    return bool(peak <= flat * mean and is_long and values[n] < HIGHEST_FLOOR * values[0])


def _least(holds: Callable[[int], bool], guess: int, among: list[int]) -> int | None:
    """The least n for which something holds, searched for from a guess."""
    # Too large an n can fail too, by taking spikes for sources.
    order = [n for n in among if n >= guess] + [n for n in among[:0:-1] if n < guess]
    n = next(filter(holds, order), None)
    while n is not None and n > 1 and holds(n - 1):
        n -= 1
    return n


def _held_out(Y: np.ndarray, factors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The span comes from half of the samples. Each entry of the others is predicted from the rest
    of its sample, which for least squares is its residual over one minus its leverage.
    """
    used = np.flatnonzero(factors)
    some = used[spread_out(len(used), max(HELD_OUT_ENTRIES // len(Y), 512))]
    Y = Y[:, some] * factors[some] / sizes[:, None]
    train, test = Y[:, ::2], Y[:, 1::2]
    most = min(MOST_COUNTED // 2, len(Y) - 1, test.shape[1])
    errors, leverage = [np.median(np.mean(Y**2, axis=1))], np.zeros(len(Y))
    for u in Spectra(train).leading(most).vectors.T if most else ():
        test, leverage = test - np.outer(u, u @ test), leverage + u**2
        errors.append(np.median(np.mean(test**2, axis=1) / (1 - leverage).clip(1e-9) ** 2))
    return np.array(errors) / errors[0]
