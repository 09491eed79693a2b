"""An objective that treats the columns of U (k × B) apart, as numbers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .column_qp import take
from .fits import Fit, SquaredFit


@dataclass
class Objective:
    """Σ fits + Σ weight·(U − centre)² + Σ (linear·U + absolute·|U|) + constant.

    `squares` holds pairs of a weight and a centre. Arrays broadcast to U, and None is no such term.
    """

    fits: list[Fit] = field(default_factory=list)
    squares: list[tuple[Any, Any]] = field(default_factory=list)
    linear: Any = None
    absolute: Any = None
    constant: float = 0.0

    def __add__(self, other: Objective) -> Objective:
        def both(a: Any, b: Any) -> Any:
            return b if a is None else a if b is None else a + b

        return Objective(
            self.fits + other.fits,
            self.squares + other.squares,
            both(self.linear, other.linear),
            both(self.absolute, other.absolute),
            self.constant + other.constant,
        )

    @property
    def is_quadratic(self) -> bool:
        return all(fit.is_quadratic for fit in self.fits)

    def model(self, U: np.ndarray, damping: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """All terms but the absolute values, as ½uᵀGu − cᵀu for each column, around U."""
        (k, B), whole = U.shape, [fit.model(U, damping) for fit in self.fits if fit.is_whole]
        (G, c), *others = whole or [(np.zeros((k, k, 1)), np.zeros((k, B)))]
        for other_G, other_c in others:
            G, c = G + other_G, c + other_c
        if len(whole) < len(self.fits):
            G, c = G + np.zeros(B), c.copy()
            for fit in (fit for fit in self.fits if not fit.is_whole):
                part_G, part_c = fit.model(U[:, fit.columns], take(damping, fit.columns))
                G[:, :, fit.columns] += part_G
                c[:, fit.columns] += part_c
            G = G[:, :, :1] if np.all(G == G[:, :, :1]) else G
        for weight, centre in self.squares:
            G, c = G + 2 * np.eye(k)[:, :, None] * weight, c + 2 * weight * centre
        return G, c if self.linear is None else c - self.linear

    def penalties(self, U: np.ndarray) -> Any:
        """What each column costs beside the fits."""
        entries = [weight * np.square(U - centre) for weight, centre in self.squares]
        entries += [] if self.linear is None else [self.linear * U]
        entries += [] if self.absolute is None else [self.absolute * np.abs(U)]
        return sum(each.sum(axis=0) for each in entries)

    def column_costs(self, U: np.ndarray) -> np.ndarray:
        """What reweighted steps minimise: the value, with the corner of any |r| rounded."""
        costs = np.zeros(U.shape[1]) + self.penalties(U)
        for fit in self.fits:
            costs[fit.columns] += fit.column_costs(U[:, fit.columns])
        return costs

    def value(self, U: np.ndarray, is_modelled: bool = False) -> float:
        """With `is_modelled`, nothing but U has changed since the latest model."""
        fits = (
            (fit.expanded_value if is_modelled and isinstance(fit, SquaredFit) else fit.value)(
                U[:, fit.columns]
            )
            for fit in self.fits
        )
        return float(sum(fits) + np.sum(self.penalties(U)) + self.constant)
