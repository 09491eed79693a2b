"""Mixtures and entries that are no measurement, found without a model of the data."""

from dataclasses import dataclass

import numpy as np

from ...inputs import has_missing
from ..subspace import spread_out, subset

# Rows that differ on this many samples need no closer look for being constant or copies.
PROBED = 16
# A value that only two samples share can be a coincidence.
LEAST_PILE = 3
# With steps of this share of its range, as with a few counts, a mixture has piles by chance.
COARSE = 0.1
# A sample is dark at under this share of the bright ones.
DARK = 0.25
# A no-data value lies this many times the range of the others outside it.
FAR = 3


@dataclass(frozen=True)
class Dirt:
    """`mixtures` marks the usable ones. On those, `missing` marks bad entries, if there are any.

    `dead` marks the samples that are zero in every mixture, as a mask or a border leaves them.
    """

    mixtures: np.ndarray
    missing: np.ndarray | None
    dead: np.ndarray


def screen(X: np.ndarray) -> Dirt:
    unknown = np.isnan(X) if has_missing(X) else None
    mixtures = np.ones(len(X), bool) if unknown is None else ~unknown.all(axis=1)
    if not mixtures.any():
        raise ValueError("every entry of X is missing")
    # A constant mixture would hide the filled-in samples, and those can hide a constant mixture.
    mixtures = _informative(X, mixtures)
    missing, dead = bad_entries(subset(X, mixtures, None))
    if missing is not None and not missing.all():
        useful = _informative(np.where(missing, np.nan, X[mixtures]), mixtures[mixtures])
        mixtures[mixtures], missing = useful, missing[useful]
    return Dirt(mixtures, missing, dead)


def _informative(X: np.ndarray, mixtures: np.ndarray) -> np.ndarray:
    """Of these mixtures, those that vary and repeat no other; all of them, if none varies."""
    probe, kept = X[:, :: 1 + X.shape[1] // PROBED], mixtures.copy()
    is_flat = ~(np.fmax.reduce(probe, axis=1) > np.fmin.reduce(probe, axis=1))
    seen: dict[bytes, list[int]] = {}
    for m in np.flatnonzero(mixtures).tolist():
        alike = seen.setdefault(probe[m].tobytes(), [])
        is_constant = is_flat[m] and not np.fmax.reduce(X[m]) > np.fmin.reduce(X[m])
        kept[m] = not (is_constant or any(np.array_equal(X[m], X[k], True) for k in alike))
        alike.append(m)
    return kept if kept.any() else mixtures


def bad_entries(X: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The entries that are NaN, filled in or saturated, or None; and the samples that are zero."""
    low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    is_flat = (low == high) & (len(X) > 1)
    dead, missing = is_flat & (high == 0), np.isnan(X)
    if is_flat.any() and (varied := high > low).any():
        # A no-data value: the same in every mixture, and outside the range of all other samples.
        beyond = (high < min(low[varied].min(), 0)) | (high > max(high[varied].max(), 0))
        missing[:, is_flat & beyond] = True
    _mark_far_values(X, missing)
    missing |= _saturated(np.where(missing, np.nan, X) if missing.any() else X)
    return (missing if missing.any() else None), dead


def _mark_far_values(X: np.ndarray, missing: np.ndarray) -> None:
    """A no-data value in part of one mixture: repeated, and far outside the range of its others."""
    probe = X[:, spread_out(X.shape[1], 8 * PROBED)]
    for sign in (1, -1):
        ends = np.fmax.reduce(sign * probe, axis=1, keepdims=True)
        for m in np.flatnonzero(np.sum(sign * probe == ends, axis=1) > 1):
            is_end = sign * X[m] == ends[m]
            rest = sign * X[m, ~(is_end | missing[m])]
            is_far = len(rest) > PROBED and ends[m] - rest.max() > FAR * np.ptp(rest) > 0
            if ends[m] != 0 and is_far and len(np.unique(rest[: 8 * PROBED])) > PROBED:
                missing[m] |= is_end


def clipped_darkness(X: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The dark samples, if their noise was cut off at zero: the cut would pass for sharp faces.

    A zero in a bright sample is another matter, since that mixture may lack the sample's source.
    """
    low = X.min(axis=0)
    is_cut = used & (low == 0)
    if np.count_nonzero(is_cut) < LEAST_PILE or low.min(where=used, initial=0) < 0:
        return np.zeros_like(used)
    high = (X / X.mean(axis=1, keepdims=True).clip(1e-300)).max(axis=0)
    reach = 2 * np.quantile(high[is_cut], 0.75)
    return (is_cut | (high <= reach)) & (reach < DARK * np.quantile(high[used], 0.95))


def _saturated(X: np.ndarray) -> np.ndarray:
    """A ceiling shows as different samples piled on a mixture's top value, more than on the next.

    It is the detector's, so other mixtures that only touch that value are saturated there too.
    """
    tops = np.fmax.reduce(X, axis=1)
    at_top, ceilings = X == tops[:, None], []
    piles = np.count_nonzero(at_top, axis=1)
    for m in np.flatnonzero((piles >= LEAST_PILE) & (piles < X.shape[1] / 2)):
        next_down = np.fmax.reduce(X[m, ~at_top[m]])
        below = np.count_nonzero(X[m] == next_down)
        piled = X[:, at_top[m]]
        is_varied = np.any(np.fmax.reduce(piled, axis=1) > np.fmin.reduce(piled, axis=1))
        is_fine = tops[m] - next_down < COARSE * (tops[m] - np.fmin.reduce(X[m]))
        if piles[m] > below and is_fine and (is_varied or np.all(piled == tops[m])):
            ceilings.append(tops[m])
    at_top[~np.isin(tops, ceilings)] = False
    return at_top
