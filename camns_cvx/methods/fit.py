"""What one method hands to the next, and the scale and order of its sources."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..monitor import Monitor
from ..results.diagnostics import Diagnostics
from ..results.noise import NoiseModel
from ..results.record import Rule
from ..stage import Formulation


@dataclass(frozen=True)
class Fit:
    """A `Separation` in plain matrices. S is None after a method that finds only A.

    `uncertified` says which of A1 to A4 fails, if the LP was the last to place the sources.
    `evidence` is what its verdict was read from. With `has_fixed_scale`, the user or an edit chose
    the scale of the sources, so a later step does not fit it.
    """

    A: np.ndarray
    S: np.ndarray | None
    diagnostics: Diagnostics
    converged: bool
    rule: Rule
    formulation: Formulation | None = None
    C: np.ndarray | None = None
    d: np.ndarray | None = None
    starts: np.ndarray | None = None
    left_out: np.ndarray | None = None
    noise_model: NoiseModel | None = None
    uncertified: str = ""
    has_fixed_scale: bool = False
    evidence: Any = None
    steps: tuple[Any, ...] = ()
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    offset: np.ndarray | None = None
    rivals: dict[str, tuple[Fit, Monitor]] = field(default_factory=dict)

    def finding(self, **fields: Any) -> Fit:
        """With these diagnostics changed."""
        return replace(self, diagnostics=replace(self.diagnostics, **fields))

    def without_bad_entries(self, X: Any) -> Any:
        """X with NaN for the spikes and the like that were found, but not for mere odd samples."""
        if self.left_out is None or self.S is None:
            return X
        gaps = self.left_out.copy()
        gaps[list(self.diagnostics.left_out_mixtures)] = False
        gaps[:, self.left_out.all(axis=0) & ~np.isnan(self.S).any(axis=0)] = False
        return np.where(gaps, np.nan, X) if gaps.any() else X

    def still_doubted(self, before: Diagnostics) -> Fit:
        """Refining does not settle a doubt, and may have changed the order of the sources."""
        everyone = tuple(range(self.A.shape[1]))
        doubts = tuple(replace(doubt, sources=everyone) for doubt in before.doubts)
        return self.finding(determined=False, doubts=doubts)

    def noting(self, *notes: str) -> Fit:
        return self.finding(notes=(*self.diagnostics.notes, *notes))


@dataclass(frozen=True)
class Symmetry:
    """`groups` numbers the sources, alike if they can be exchanged. `is_free` marks free scales."""

    groups: np.ndarray
    is_free: np.ndarray

    @classmethod
    def full(cls, n: int) -> Symmetry:
        return cls(np.zeros(n, int), np.ones(n, bool))

    @classmethod
    def none(cls, n: int) -> Symmetry:
        return cls(np.arange(n), np.zeros(n, bool))


def by_contribution(A: np.ndarray, source_norms: np.ndarray) -> np.ndarray:
    """The order of the sources, from the largest ‖aⱼ‖·‖sⱼ‖ down."""
    return np.argsort(-np.linalg.norm(A, axis=0) * source_norms, kind="stable")


def normalised(
    A: np.ndarray, S: np.ndarray, symmetry: Symmetry | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The same product, with sources of mean 1 sorted by contribution, as far as that is free."""
    symmetry = symmetry or Symmetry.full(len(S))
    ranks = np.argsort(by_contribution(A, np.sqrt(np.einsum("ij,ij->i", S, S))))
    order = np.empty(len(S), int)
    order[np.argsort(symmetry.groups, kind="stable")] = np.lexsort((ranks, symmetry.groups))
    S = np.ascontiguousarray(S[order])
    means = S.mean(axis=1)
    means[(means <= 0) | ~symmetry.is_free] = 1.0
    S /= means[:, None]
    return A[:, order] * means, S
