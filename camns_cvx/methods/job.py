"""What the steps of one run share."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..limits import require_memory
from ..monitor import Monitor
from .noise.dirt import Dirt, screen
from .noise.observed import Observed, observe


@dataclass
class Job:
    """`n` is None until it is given or counted. `sigma` is each mixture's noise, if given."""

    X: np.ndarray
    n: int | None
    monitor: Monitor
    precision: float = float(np.finfo(float).eps)
    sigma: np.ndarray | None = None
    seed: Any = 0
    solver: str | None = None
    is_last_step: bool = True
    _observed: dict[int, Observed] = field(default_factory=dict)

    @cached_property
    def dirt(self) -> Dirt:
        return screen(self.X)

    def observed(self, n: int) -> Observed:
        """The noise is estimated once, and every step uses that estimate."""
        if n not in self._observed:
            M, L = self.X.shape
            require_memory(8 * L * (3 * M + 6 * n), "separating X")
            self._observed[n] = found = observe(self.X, self.dirt, n, self.sigma)
            has_gaps = found.missing is not None and found.missing.any(axis=0).mean() > 0.1
            if has_gaps or (found.noise.grows and not found.is_structured):
                require_memory(8 * L * (10 * M + 6 * n), "weighting each entry of X")
        return self._observed[n]

    @property
    def n_sources(self) -> int:
        assert self.n is not None
        return self.n

    def with_every_mixture(
        self, A: np.ndarray, S: np.ndarray, mixtures: np.ndarray, samples: np.ndarray
    ) -> np.ndarray:
        """A, which has the rows of `mixtures`, with the others fitted to S on `samples`."""
        whole = np.full((len(self.X), A.shape[1]), np.nan)
        whole[mixtures] = A
        for m in np.flatnonzero(~mixtures):
            if (known := samples & ~np.isnan(self.X[m])).any():
                whole[m] = np.linalg.lstsq(S[:, known].T, self.X[m, known])[0]
        return whole

    def fork(self) -> Job:
        """The same job with a history of its own."""
        other = copy(self)
        other.monitor = self.monitor.fork()
        return other
