"""Terms and constraints that join the columns, as simple functions of sparse maps."""

from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ...limits import require_memory
from ..batched.columns import Columns
from ..batched.objective import Objective
from ..bounds import NO_LIMIT
from ..internals import MatMul, Pnorm, assign_dual, has_one_dual
from ..linear import BYTES_PER_ENTRY, Map, linear_map
from ..reading import NoMatch, Piece, Reader, Reading, excess_of, full
from .functions import ENTRYWISE, Balls, Function, Groups, Limit


@dataclass(frozen=True)
class Split:
    """`function(K @ u + b)`."""

    function: Function
    map: Map


@dataclass(frozen=True)
class Constrained(Split):
    """`rows` are the constraint's rows that are kept, and `gain` is the slope of each."""

    constraint: cp.Constraint
    rows: Any
    gain: Any

    def assign_dual(self, y: np.ndarray) -> None:
        duals = np.zeros(self.constraint.size)
        duals[self.rows] = self.function.norms(y).ravel() if isinstance(self.function, Balls) else y
        assign_dual(self.constraint, (duals / self.gain).reshape(self.constraint.shape))


@dataclass
class Terms:
    """`apart` + Σ splits + ½uᵀHu + qᵀu + constant, where u is U flattened."""

    apart: Objective = field(default_factory=Objective)
    splits: list[Split] = field(default_factory=list)
    H: Any = None
    q: Any = 0.0
    constant: float = 0.0

    def __add__(self, other: Terms) -> Terms:
        H = other.H if self.H is None else self.H if other.H is None else self.H + other.H
        parts = self.apart + other.apart, self.splits + other.splits
        return Terms(*parts, H, self.q + other.q, self.constant + other.constant)


class TermReader:
    """Reads the same terms again and again. A map is kept while only its weights change."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._maps: dict[int, tuple[cp.Expression, Reading[Map]]] = {}

    def __call__(self, reader: Reader, *terms: cp.Expression) -> Terms:
        rest: list[Piece] = []
        apart = self.columns.read(reader, *terms, rest=rest)
        self._earlier, self._maps = self._maps, {}
        return sum((_piece(self, reader, piece) for piece in rest), Terms(apart))

    def map(self, reader: Reader, expr: cp.Expression) -> Map:
        read = partial(linear_map, expr=expr, index=self.columns.index)
        self._maps[id(expr)] = kept = self._earlier.get(id(expr)) or (expr, Reading(read))
        reader.watch.add(expr.parameters())
        return kept[1].current()


def _piece(maps: TermReader, reader: Reader, piece: Piece) -> Terms:
    loss, expr, weight, columns = piece.loss, piece.of, piece.weight, maps.columns
    if np.ptp(weight) == 0:
        weight = float(np.ravel(weight)[0])
    if loss == "other" and isinstance(expr, Pnorm) and expr.p == 2:
        shape = _grouping(expr)
        groups = Groups(shape, _for_groups(weight, expr, shape))
        return Terms(splits=[Split(groups, maps.map(reader, expr.args[0]))])
    if loss == "quad_form":
        P = sp.csr_array(reader.number(piece.detail))
        return _quadratic(maps.map(reader, expr), weight * P)
    is_plain_square = loss == "square" and np.ndim(weight) == 0
    if is_plain_square and (found := _between_matrices(maps, reader, expr, weight)):
        return found
    if loss not in (*ENTRYWISE, "linear"):
        raise NoMatch
    inner = maps.map(reader, expr)
    weights = np.broadcast_to(weight, expr.shape).ravel()
    if loss == "linear":
        slope = (inner.K.T @ weights).reshape(columns.shape)
        return Terms(Objective(linear=slope, constant=weights @ inner.b))
    counts = np.diff(inner.K.indptr)
    if loss == "square" and counts.max() <= 1:
        return Terms(_single_squares(inner, weights, columns.shape))
    # A few rows on many entries each would make H far larger than their map.
    entries = min(np.sum(counts**2.0), inner.K.shape[1] ** 2)
    if loss == "square" and entries <= 64 * inner.K.nnz:
        return _quadratic(inner, sp.diags_array(weights))
    if not (used := weights != 0).all():
        inner, weights = inner[np.flatnonzero(used)], weights[used]
    if not len(weights):
        return Terms()
    function = ENTRYWISE[loss](weights if np.ndim(weight) else weights[0], piece.detail)
    return Terms(splits=[Split(function, inner)])


def _grouping(norm: cp.Expression) -> tuple[int, int, int]:
    shape, axis = norm.args[0].shape, getattr(norm, "axis", None)
    if type(norm) is cp.abs:
        return prod(shape), 1, 1
    if axis is None:
        return 1, prod(shape), 1
    if not isinstance(axis, int):
        raise NoMatch
    axis %= len(shape)
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def _for_groups(values: Any, norm: cp.Expression, shape: tuple[int, int, int]) -> Any:
    if np.ndim(values) == 0:
        return float(values)
    return np.broadcast_to(values, norm.shape).reshape(shape[0], 1, shape[2])


def _quadratic(inner: Map, P: Any) -> Terms:
    """xᵀPx, for x = K @ u + b."""
    weighted = inner.after(P + P.T)
    H = sp.csr_array(inner.K.T @ weighted.K)
    return Terms(H=H, q=inner.K.T @ weighted.b, constant=inner.b @ weighted.b / 2)


def _single_squares(inner: Map, weights: np.ndarray, shape: tuple[int, int]) -> Objective:
    """Squares of rows that hold one entry each, as in a fit of one offset to many values."""
    total = inner.K.power(2).T @ weights
    centre = -(inner.K.T @ (weights * inner.b)) / np.where(total > 0, total, 1.0)
    rest = weights @ np.square(inner.K @ centre + inner.b)
    return Objective(squares=[(total.reshape(shape), centre.reshape(shape))], constant=rest)


def _between_matrices(
    maps: TermReader, reader: Reader, expr: cp.Expression, weight: float
) -> Terms | None:
    """‖P @ E @ Q − T‖² from PᵀP and QQᵀ, so that the long map is never made."""
    affine, sides = reader.affine(expr), [None, None]
    core: Any = affine.core
    while type(core) is MatMul and core.args[0].ndim == core.args[1].ndim == 2:
        side = int(core.args[1].is_constant())
        matrix, outer, core = reader.number(core.args[side]), sides[side], core.args[1 - side]
        sides[side] = matrix if outer is None else matrix @ outer if side else outer @ matrix
    P, Q = sides
    if P is None or Q is None or np.ndim(affine.gain):
        return None
    P, Q, T = (
        full(P) * affine.gain,
        _sparse_if_thin(Q),
        np.broadcast_to(affine.full_offset, expr.shape),
    )
    left, right = sp.csr_array(P.T @ P), sp.csr_array(Q @ Q.T)
    require_memory(BYTES_PER_ENTRY * left.nnz * right.nnz, "the square of this product")
    inner = maps.map(reader, core)
    found = _quadratic(inner, weight * sp.kron(left, right, "csr"))
    slope = 2 * weight * np.ravel(P.T @ T @ Q.T)
    return found + Terms(q=inner.K.T @ slope, constant=weight * np.vdot(T, T) + slope @ inner.b)


def _sparse_if_thin(matrix: Any) -> Any:
    is_thin = sp.issparse(matrix) or 10 * np.count_nonzero(matrix) < matrix.size
    return sp.csr_array(matrix) if is_thin else matrix


def read_constraint(columns: Columns, reader: Reader, constraint: cp.Constraint) -> Constrained:
    if not has_one_dual(constraint) or (excess := excess_of(constraint)) is None:
        raise NoMatch
    if excess[0].is_affine():
        inner = linear_map(reader, excess[0], columns.index)
        rows = np.flatnonzero((inner.b > -NO_LIMIT) | excess[1])
        if not np.isfinite(inner.b[rows]).all():
            raise NoMatch
        return Constrained(Limit(-np.inf if excess[1] else 0.0), inner[rows], constraint, rows, 1.0)
    affine = reader.affine(excess[0])
    norm: Any = affine.core
    gain, is_squared = affine.gain, type(norm) is cp.quad_over_lin and norm.args[1].is_constant()
    if not (is_squared or type(norm) is cp.abs or (isinstance(norm, Pnorm) and norm.p == 2)):
        raise NoMatch
    gain = gain / reader.number(norm.args[1]) if is_squared else gain
    if not np.all((gain > 0) & (affine.full_offset < 0)):
        raise NoMatch
    radius = np.minimum(-affine.full_offset / gain, 1e150)
    if is_squared:
        radius, gain = np.sqrt(radius), 2 * gain * np.sqrt(radius)
    shape = _grouping(norm)
    balls = Balls(shape, _for_groups(radius, norm, shape))
    inner = linear_map(reader, norm.args[0], columns.index)
    return Constrained(
        balls, inner, constraint, slice(None), np.broadcast_to(gain, norm.shape).ravel()
    )
