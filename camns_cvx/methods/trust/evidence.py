"""How the points of one factor lie in its simplex: the samples of S, or the mixtures of A."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..noise.observed import Observed
from ..subspace import spread_out

MOST_POINTS, GAP = 2**13, 3
# A point is lit if it is this many times the noise, and on a face within this many times.
LIT, ON_FACE = 4, 2
# A share this small of a source counts as none of it. As crosstalk it would be −40 dB.
TRACE = 0.01
NEARLY_PURE = 0.8
# Among this many mixtures, up to this many of one composition are taken for replicates.
MOST_DESIGNED, MOST_REPEATS = 64, 4
# A factor is negative if this share of one of its sources is, beyond the noise.
NEGATIVE = 0.03
# With this share of its variance in proportion to the signal, the noise is the sources' own.
PROPORTIONAL = 0.25
# What is on a face is compared with a slice this many times as thick.
WIDER = 4


@dataclass(frozen=True)
class Points:
    """`values` is N × points, with rows of mean 1, and `sigma` is each row's noise."""

    values: np.ndarray
    sigma: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, sigma: np.ndarray) -> Points:
        means = values.clip(0).mean(axis=1).clip(1e-300)
        values, sigma = values / means[:, None], sigma / means
        return cls(values[:, values.sum(axis=0) > LIT * np.linalg.norm(sigma)], sigma)

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def count(self) -> int:
        return self.values.shape[1]

    @cached_property
    def mass(self) -> np.ndarray:
        return self.values.clip(0).sum(axis=0)

    def without_replicates(self) -> Points:
        """A few repeats of one design would pass for a pile on whichever face touches them."""
        if self.count > MOST_DESIGNED:
            return self
        shares = self.values / self.mass
        is_alike = (
            np.abs(shares[:, :, None] - shares[:, None]).max(axis=0, initial=0) < WIDER * TRACE
        )
        is_repeat = np.tril(is_alike, -1).any(axis=1) & (is_alike.sum(axis=1) <= MOST_REPEATS)
        return Points(self.values[:, ~is_repeat], self.sigma)

    def near_faces(self, widths: float = 1) -> np.ndarray:
        return self.values < widths * (TRACE * self.mass + ON_FACE * self.sigma[:, None])

    def share_near_faces(self, widths: float = 1) -> np.ndarray:
        """Of the brightness, so that the dim tails of a spectrum count for little."""
        return self.near_faces(widths) @ self.mass / (self.mass.sum() or 1.0)

    @cached_property
    def zeros(self) -> float:
        """The mean share in a pile on a face, beyond the N − 1 points that any tight face touches.

        An even cloud thins out at one rate, which the next slices show. A pile is what the first
        slice holds besides. Real zeros are not exact, so a thicker slice is tried too.
        """
        piles = []
        for widths in (1, WIDER - 1):
            off, further = (1 - self.share_near_faces(k * widths) for k in (1, WIDER))
            rate = (further.clip(0.01) / off.clip(0.01)) ** (1 / (WIDER - 1))
            piles.append(np.mean(1 - off / rate))
        touching = np.sort(self.near_faces() * self.mass, axis=1)[:, ::-1][:, : self.n - 1]
        return float(max(piles) - touching.sum(axis=1).mean() / (self.mass.sum() or 1.0))

    def sharpness(self) -> np.ndarray:
        """Of what is near each face, the share on it: 1 for a pile of zeros, ½ where a curve
        grazes the face, ¼ at the edge of an even cloud, and less in a thinning tail.
        """
        return self.share_near_faces() / self.share_near_faces(WIDER).clip(1e-300)

    def scattering(self) -> np.ndarray:
        """For each face, how far the points reach beyond the simplex's inscribed ball beside it.

        1 is as far as the simplex itself. Sufficient scattering asks for more than 0 in every
        direction; tried are those of the corners, and of each face tilted to and from each other.
        """
        n, unit = self.n, np.eye(self.n)
        if n < 3 or not self.count:
            return np.ones(n)
        radius, reaches = (n * (n - 1)) ** -0.5, []
        shares = self.values.clip(0) / self.mass
        for i in range(n):
            others = np.delete(unit, i, axis=0)
            U = np.vstack([unit[i], others / 2 - unit[i], -others / 2 - unit[i]])
            U -= U.mean(axis=1, keepdims=True)
            U /= np.linalg.norm(U, axis=1, keepdims=True)
            blur = np.outer(np.sqrt(U**2 @ self.sigma**2), 1 / self.mass)
            reached = (U @ shares - blur).max(axis=1)
            reaches.append(np.min((reached - radius) / (U.max(axis=1) - radius)))
        return np.array(reaches)

    def opposite_volume(self) -> float:
        """The volume of the tightest upside-down simplex around the points, over this one's."""
        shares = (self.values - self.sigma[:, None]) / self.mass
        return float(max(shares.max(axis=1, initial=0).sum() - 1, 0) ** (self.n - 1))


def stretches(mask: np.ndarray) -> np.ndarray:
    """In each row, the number of runs of neighbours. A gap of a few points does not end one."""
    gaps = [np.diff(np.flatnonzero(row), prepend=-GAP - 1) for row in mask]
    return np.array([np.count_nonzero(each > GAP) for each in gaps])


@dataclass(frozen=True)
class Evidence:
    """What the clean data says of a mixing matrix, whichever way that was found."""

    observed: Observed
    A: np.ndarray

    @cached_property
    def white_mixing(self) -> np.ndarray:
        return self.A / self.observed.noise.levels[:, None]

    @cached_property
    def S(self) -> np.ndarray:
        Z = self.observed.Z
        Z = Z.take(spread_out(Z.shape[1], MOST_POINTS), axis=1)
        return np.linalg.pinv(self.observed.whitening @ self.A) @ Z

    @cached_property
    def depth(self) -> np.ndarray:
        """Of the samples behind each face, as a root mean square."""
        behind = np.minimum(self.S, 0)
        return np.sqrt(np.sum(behind**2, axis=1) / np.count_nonzero(behind, axis=1).clip(1))

    @cached_property
    def sigma(self) -> np.ndarray:
        """Each source's noise: from the residual or, if there is none, from behind its face."""
        if not self.observed.is_measured:
            return self.depth * (len(self.A) == self.observed.n)
        spread = np.linalg.norm(np.linalg.pinv(self.white_mixing), axis=1)
        return max(self.observed.variation, 1.0) * spread

    @property
    def level(self) -> float:
        """The noise, over the noise model's: from the residual, or else from behind the faces."""
        if self.observed.is_measured or len(self.A) > self.observed.n:
            return self.observed.variation
        gains = np.linalg.norm(np.linalg.pinv(self.white_mixing), axis=1)
        return float(np.median(self.depth / gains.clip(1e-300)))

    @cached_property
    def samples(self) -> Points:
        return Points.of(self.S, self.sigma)

    @cached_property
    def mixing_sigma(self) -> np.ndarray:
        """The noise in each column of `white_mixing`."""
        spread = np.sqrt(np.abs(np.linalg.pinv(self.S @ self.S.T).diagonal()))
        return (
            self.observed.variation * spread * np.sqrt(self.S.shape[1] / self.observed.spectrum.L)
        )

    @cached_property
    def mixtures(self) -> Points:
        return Points.of(self.white_mixing.T, self.mixing_sigma).without_replicates()

    def negativity(self, of_mixing: bool) -> np.ndarray:
        """For each source, the part of one factor that is below zero beyond its noise."""
        values, sigma = (
            (self.white_mixing.T, self.mixing_sigma) if of_mixing else (self.S, self.sigma)
        )
        below = np.minimum(values + ON_FACE * sigma[:, None], 0)
        return np.linalg.norm(below, axis=1) / np.linalg.norm(values, axis=1).clip(1e-300)

    def is_negative(self, of_mixing: bool) -> np.ndarray:
        """For each source, whether one factor is clearly negative where the data never is."""
        return (self.negativity(of_mixing) > NEGATIVE) & self.observed.is_nonnegative

    @property
    def varies(self) -> bool:
        """Whether the sources differ from sample to sample, by more than a detector's noise."""
        return self.observed.is_structured or self.observed.noise.growth[2] > PROPORTIONAL

    def pure_places(self) -> np.ndarray:
        """For each source, in how many separate places there are nearly pure samples."""
        parts = self.S.clip(0) * np.linalg.norm(self.white_mixing, axis=0)[:, None]
        return stretches(parts > NEARLY_PURE * parts.sum(axis=0))
