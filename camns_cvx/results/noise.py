"""The noise that a fit found in its data."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """An entry x of mixture m has the variance levelₘ² (g₀ + g₁ t + g₂ t²), with t = |x|/typicalₘ.

    `growth` holds g, which sums to 1: the shares of constant, shot and proportional noise.
    A mixture that took no part has an infinite level. Unless the noise `is_all` that the fit
    leaves, the sources vary too.
    """

    levels: np.ndarray
    typical: np.ndarray
    growth: np.ndarray
    is_all: bool = True

    # No entry is trusted to have under this share of a typical entry's variance, since a
    # slight error in A would then outweigh its noise.
    FLOOR: ClassVar[float] = 0.1

    @classmethod
    def constant(cls, levels: np.ndarray) -> NoiseModel:
        return cls(levels, np.ones(len(levels)), np.array([1.0, 0.0, 0.0]))

    @property
    def mean_level(self) -> float:
        """The root mean square, over the mixtures that took part."""
        return float(np.sqrt(np.mean(self.levels[np.isfinite(self.levels)] ** 2)))

    @property
    def grows(self) -> bool:
        return bool(self.growth[0] < 1)

    @property
    def weighs_entries(self) -> bool:
        """Variation of the sources is shared between entries, so it gives them no weights."""
        return self.grows and bool(self.is_all)

    @property
    def mixture_weights(self) -> np.ndarray:
        """Where the sources vary, no mixture is trusted more than the usual one of its size."""
        levels = self.levels
        if not self.is_all:
            levels = np.maximum(levels, self.typical * np.median(levels / self.typical))
        return np.sqrt(np.mean(levels**2)) / levels

    def of(self, mixtures: np.ndarray) -> NoiseModel:
        return replace(self, levels=self.levels[mixtures], typical=self.typical[mixtures])

    def among(self, mixtures: np.ndarray) -> NoiseModel:
        """The reverse of `of`: this model's mixtures are those that the mask marks."""
        levels, typical = np.full(len(mixtures), np.inf), np.ones(len(mixtures))
        levels[mixtures], typical[mixtures] = self.levels, self.typical
        return replace(self, levels=levels, typical=typical)

    def relative_variance(self, signal: np.ndarray) -> np.ndarray:
        """For an M × L signal, the variance of each entry over its mixture's level²."""
        t = np.abs(signal) / self.typical[:, None]
        return np.maximum(self.growth[0] + t * (self.growth[1] + self.growth[2] * t), self.FLOOR)

    def sigma(self, signal: np.ndarray) -> np.ndarray:
        """The standard deviation of each entry of an M × L signal."""
        return self.levels[:, None] * np.sqrt(self.relative_variance(signal))

    def sample_variance(self, A: np.ndarray, S: np.ndarray) -> np.ndarray:
        """`relative_variance(A @ S)` as a mean over the mixtures, without forming that product."""
        B = A / self.typical[:, None]
        signs = np.sign(B @ np.nansum(S, axis=1))
        t, squared = np.abs(signs @ B @ S), np.einsum("il,il->l", B.T @ B @ S, S)
        grown = (self.growth[1] * t + self.growth[2] * squared) / len(A)
        return np.maximum(self.growth[0] + grown, self.FLOOR)
