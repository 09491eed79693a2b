"""Terms of the form g·w − k log(c·w + b), whose sum with a quadratic has a closed-form minimum."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ..reading import NoMatch, Piece, Reader


@dataclass(frozen=True)
class LogLinear:
    g: np.ndarray
    constant: float
    k: float
    c: np.ndarray
    b: float

    def value(self, w: np.ndarray) -> float:
        inside = self.c @ w + self.b
        return self.g @ w + self.constant - self.k * np.log(inside) if inside > 0 else np.inf

    def minimum(self, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The w = centre + axes @ u that minimises this plus ‖u‖²."""
        slope, normal = self.g @ axes, self.c @ axes
        # Stationarity gives u from t = c·w + b, and t is then the positive root of t² = pt + q.
        p, q = self.c @ centre + self.b - slope @ normal / 2, self.k * (normal @ normal) / 2
        root = np.sqrt(p * p + 4 * q)
        t = (p + root) / 2 if p > 0 else 2 * q / (root - p)
        return centre + axes @ (self.k * normal / t - slope) / 2


def read_log_linear(reader: Reader, terms: list[cp.Expression], w: cp.Variable) -> LogLinear:
    pieces = [piece for term in terms for piece in reader.pieces(term)]
    logs = [piece for piece in pieces if piece.loss == "log"]
    if len(logs) != 1 or logs[0].of.size != 1:
        raise NoMatch
    g, constant = _linear([piece for piece in pieces if piece.loss != "log"], w)
    return LogLinear(
        g, constant, -float(np.sum(logs[0].weight)), *_linear(reader.pieces(logs[0].of), w)
    )


def _linear(pieces: list[Piece], w: cp.Variable) -> tuple[np.ndarray, float]:
    slope, constant = np.zeros(w.size), 0.0
    for piece in pieces:
        if piece.loss == "constant":
            constant += piece.weight
        elif piece.loss == "linear" and piece.of is w:
            slope += piece.weight
        else:
            raise NoMatch
    return slope, constant
