"""A problem in one matrix variable as numbers, column by column.

The variable is seen as U (k × B): itself or its transpose, so that products are `P @ U` and each
column of U stands alone. A piece that does not treat the columns apart raises `NoMatch`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from ..internals import SELECTIONS, MatMul, Sum
from ..reading import (
    Affine,
    NoMatch,
    Piece,
    Product,
    Reader,
    excess_of,
    full,
    is_flip,
    is_same,
    picks,
    places,
    selected_variable,
    spread,
)
from ..trees import nodes
from .fits import AbsoluteFit, DivergenceFit, HuberFit, LinearFit, PowerFit, SquaredFit
from .objective import Objective
from .products import block_product_in

# A problem that has no fit by columns, and no expression of this size, is quick in Clarabel.
FEWEST_ENTRIES = 1000


@dataclass(frozen=True)
class Columns:
    """Which variable is U, and whether as its transpose."""

    variable: cp.Variable
    transposed: bool

    @classmethod
    def of(cls, terms: list[cp.Expression]) -> Columns:
        """The layout in which the objective's products with constants have most columns to fit."""
        scores: dict[tuple[int, bool], tuple[float, Columns]] = {}
        for node in (node for term in terms for node in nodes(term) if type(node) is MatMul):
            if product := block_product_in(node):
                found, key = cls(product.variable, product.transposed), product.variable.id
                score = scores.get((key, found.transposed), (0.0, found))[0]
                scores[key, found.transposed] = score + node.size / found.shape[0], found
        if not scores:
            return Flat.of(terms)
        return max(scores.values(), key=lambda pair: pair[0])[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.variable.shape[::-1] if self.transposed else self.variable.shape

    def oriented(self, values: Any) -> Any:
        """From the variable's layout to U's."""
        return np.atleast_2d(values).T if self.transposed and np.ndim(values) else values

    def restored(self, U: np.ndarray) -> np.ndarray:
        """From U's layout to the variable's."""
        return self.oriented(U)

    def broadcastable(self, values: Any) -> Any:
        """What broadcasts to the variable, as a number or a matrix that broadcasts to U."""
        return self.oriented(np.atleast_2d(values)) if np.ndim(values) else float(values)

    def current(self) -> np.ndarray | None:
        """A copy of the variable's value, as U."""
        value = self.variable.value
        return None if value is None else np.array(self.oriented(value), float, order="C")

    @cached_property
    def index(self) -> np.ndarray:
        """For each entry of the variable, its place in U flattened."""
        return self.restored(np.arange(self.variable.size).reshape(self.shape))

    def read(
        self, reader: Reader, *terms: cp.Expression, rest: list[Piece] | None = None
    ) -> Objective:
        """The pieces that do not treat the columns apart go into `rest`, if that is given."""
        pieces = [piece for term in terms for piece in reader.pieces(term)]
        total = Objective()
        if logs := [piece for piece in pieces if piece.loss == "log"]:
            same = [p for p in pieces if p.loss in ("log", "linear") and is_same(p.of, logs[0].of)]
            total, pieces = (
                self._likelihood(same),
                [p for p in pieces if all(p is not s for s in same)],
            )
        for piece in pieces:
            try:
                total += self._piece(reader, piece)
            except NoMatch:
                if rest is None:
                    raise
                rest.append(piece)
        return total

    def _likelihood(self, pieces: list[Piece]) -> Objective:
        """Poisson's W·Y − T·log Y, which is W·kl_div(T / W, Y) and a constant."""
        W, T = (sum(p.weight for p in pieces if p.loss == loss) for loss in ("linear", "log"))
        product, shape = self._product(pieces[0].of), pieces[0].of.shape
        if not product or all(piece.loss == "log" for piece in pieces):
            raise NoMatch
        target = np.broadcast_to(-T / np.where(W > 0, W, np.inf), shape)
        fit = DivergenceFit(product, shape, target, W)
        fit.is_valid = bool(np.all((W > 0) | ((W == 0) & (T == 0))))
        return Objective([fit], constant=-np.sum(W * (xlogy(target, target) - target)))

    def read_total(self, reader: Reader, constraint: cp.Constraint) -> tuple[np.ndarray, ...]:
        """The sum that an equality asks of each column, and its factor. Zero makes the sum NaN."""
        excess = excess_of(constraint)
        if excess is None or not excess[1]:
            raise NoMatch
        affine = reader.affine(excess[0])
        gain = affine.gain * self._factor_on_sum(reader, affine.core)
        total = -affine.full_offset / np.where(gain == 0, np.nan, gain)
        return tuple(np.broadcast_to(each, constraint.shape).ravel() for each in (total, gain))

    def _factor_on_sum(self, reader: Reader, core: Any) -> float:
        """c, for an expression that is c times each column's sum; 0 if it is not today."""
        axis = int(self.transposed)
        if type(core) is Sum:
            summed, along = core.args[0], axis
            if is_flip(summed):
                summed, along = summed.args[0], 1 - axis
            if summed is self.variable and core.axis in (along, along - 2, (along,)):
                return 1.0
        if type(core) is MatMul and core.args[1 - axis] is self.variable:
            vector = core.args[axis]
            if vector.is_constant() and vector.size == self.shape[0]:
                entries = np.ravel(full(reader.number(vector)))
                if np.all(entries == entries[0]):
                    return entries[0]
                if vector.parameters():
                    return 0.0
        raise NoMatch

    def _piece(self, reader: Reader, piece: Piece) -> Objective:
        if piece.loss == "constant":
            return Objective(constant=piece.weight)
        if piece.loss == "kl":
            return self._divergence(reader, piece)
        if piece.loss not in ("linear", "square", "abs", "huber", "power"):
            raise NoMatch
        affine, shape = reader.affine(piece.of), piece.of.shape
        product = self._product(affine.core)
        if not product and selected_variable(affine.core) is not self.variable:
            return sum(
                (self._piece(reader, p) for p in _unstacked(reader, piece, affine)), Objective()
            )
        if piece.loss == "power":
            if not product or affine.offset is not None or np.any(affine.gain <= 0):
                raise NoMatch
            weight = piece.weight * affine.gain**piece.detail
            return Objective([PowerFit(product, shape, 0.0, weight, piece.detail)])
        if piece.loss == "linear":  # the reader has already taken out its gain and offset
            if product:
                return Objective([LinearFit(product, shape, 0.0, piece.weight)])
            return Objective(linear=self._spread(piece.of, piece.weight))
        target, idle = _target(affine, piece)
        weight = piece.weight * (np.abs(affine.gain) if piece.loss == "abs" else affine.gain**2)
        if not product:
            return self._penalty(piece, affine, target, weight) + Objective(constant=idle)
        if piece.loss != "square" or np.ndim(weight):
            target = full(target)
        if piece.loss == "huber":
            threshold = piece.detail / np.where(affine.gain == 0, 1.0, np.abs(affine.gain))
            return Objective([HuberFit(product, shape, target, weight, threshold)], constant=idle)
        fit = SquaredFit if piece.loss == "square" else AbsoluteFit
        return Objective([fit(product, shape, target, weight)], constant=idle)

    def _penalty(self, piece: Piece, affine: Affine, target: Any, weight: Any) -> Objective:
        core, target = affine.core, full(target)
        if piece.loss == "abs" and affine.offset is None:
            return Objective(absolute=self._spread(core, weight))
        if piece.loss != "square":
            raise NoMatch
        if core is self.variable:
            return Objective(squares=[(self._spread(core, weight), self._spread(core, target))])
        # An entry that is picked twice is pulled to the weighted mean of its targets.
        total = spread(core, weight, np.add, 0.0)
        centre = spread(core, weight * target, np.add, 0.0) / np.where(total > 0, total, 1.0)
        rest = np.sum(weight * np.square(target - centre.ravel()[places(core)]))
        return Objective(squares=[(self.oriented(total), self.oriented(centre))], constant=rest)

    def _divergence(self, reader: Reader, piece: Piece) -> Objective:
        """`kl_div(X, P @ U + b)`, where X may hold the prediction in place of missing entries."""
        predicted, data = reader.affine(piece.of), reader.affine(piece.detail)
        if not (product := self._product(predicted.core)):
            raise NoMatch
        if data.core is not None and not is_same(data.core, predicted.core):
            raise NoMatch
        target, background = data.full_offset, predicted.full_offset
        weight = piece.weight * (1 - data.gain)
        fit = DivergenceFit(product, piece.of.shape, target, weight, predicted.offset)
        is_odd = (data.gain != 0) & ((data.gain != 1) | (target != background))
        fit.is_valid = not np.any(is_odd | (predicted.gain != 1) | (background < 0))
        return Objective([fit])

    def _product(self, core: cp.Expression | None) -> Product | None:
        product = block_product_in(core)
        if product is None or product.variable is not self.variable:
            return None
        if product.transposed != self.transposed:
            raise NoMatch  # this product mixes the columns of U
        if np.iscomplexobj(product.matrix.value) or self.variable.is_complex():
            raise NoMatch
        return product

    def _spread(self, selection: cp.Expression, values: Any) -> Any:
        return self.broadcastable(spread(selection, values, np.add, 0.0))


@dataclass(frozen=True)
class Flat(Columns):
    """Any variable as U of one row, in C order."""

    @classmethod
    def of(cls, terms: list[cp.Expression]) -> Flat:
        varying = [node for term in terms for node in nodes(term) if not node.is_constant()]
        if max((node.size for node in varying), default=0) < FEWEST_ENTRIES:
            raise NoMatch
        return cls(terms[0].variables()[0], False)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.variable.size

    def oriented(self, values: Any) -> Any:
        return np.broadcast_to(values, self.variable.shape).reshape(self.shape)

    def restored(self, U: np.ndarray) -> np.ndarray:
        return U.reshape(self.variable.shape)

    def broadcastable(self, values: Any) -> Any:
        return self.oriented(values) if np.ndim(values) else float(values)

    def _product(self, core: cp.Expression | None) -> None:
        return None

    def _factor_on_sum(self, reader: Reader, core: Any) -> float:
        raise NoMatch


def _unstacked(reader: Reader, piece: Piece, affine: Affine) -> list[Piece]:
    """A loss of a stack or a slice, as the same loss of each part, with weights of zero outside."""
    core = affine.core
    if core is None or type(core) not in SELECTIONS:
        raise NoMatch
    (numbers, picked), count = picks(core), sum(arg.size for arg in core.args)
    if np.bincount(picked).max() > 1:
        raise NoMatch

    def parts(values: Any, blank: float | None = None) -> list[Any]:
        if np.ndim(values) == 0 and (blank is None or len(picked) == count):
            return [values] * len(numbers)
        everywhere = np.full(count, blank or 0.0)
        everywhere[picked] = np.broadcast_to(values, core.shape).ravel()
        return [everywhere[each] for each in numbers]

    sides = parts(piece.weight, 0.0), parts(affine.gain), parts(affine.full_offset)
    pieces = []
    for arg, weight, gain, offset in zip(core.args, *sides, strict=True):
        inner = cp.multiply(gain, arg) + offset if affine.core is not piece.of else arg
        if inner.is_constant():
            raise NoMatch
        found = replace(piece, of=inner, weight=weight)
        pieces += reader.pieces(inner, weight) if piece.loss == "linear" else [found]
    return pieces


def _target(affine: Affine, piece: Piece) -> tuple[Any, float]:
    """t, where the piece's argument is gain·(core − t), and the loss where the gain is zero."""
    gain, offset = affine.gain, 0.0 if affine.offset is None else affine.offset
    if np.ndim(gain) == 0 and gain != 0:
        return offset if gain == -1 else offset * (-1 / gain), 0.0
    idle = np.abs(full(offset)) * (gain == 0)
    if piece.loss == "square":
        idle = idle**2
    elif piece.loss == "huber":
        idle = np.minimum(idle, piece.detail) * (2 * idle - np.minimum(idle, piece.detail))
    total = np.sum(np.broadcast_to(piece.weight * idle, piece.of.shape))
    return -full(offset) / np.where(gain == 0, np.inf, gain), float(total)
