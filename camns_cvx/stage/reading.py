"""The one reader of cvxpy's trees: a term as weighted losses, and an expression as a·core + b.

What is read depends on the tree alone. Values only fill in the numbers, so a weight that is zero
today still has its piece, and a route that matched once matches for every value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..limits import require_memory
from .evaluation import value_of
from .internals import (
    BROADCASTS,
    SELECTIONS,
    Add,
    Divide,
    Equality,
    Huber,
    Inequality,
    MatMul,
    Negate,
    Pnorm,
    Power,
    QuadForm,
    Sum,
    Transpose,
    applied,
)
from .trees import Watch, constant_factor, nodes

type Loss = Literal[
    "constant", "linear", "square", "abs", "pos", "huber", "hinge", "kl", "log", "power",
    "quad_form", "other",
]  # fmt: skip


class NoMatch(Exception):
    """The problem does not have the form that is asked for. The message says what is in the way."""


@dataclass(frozen=True)
class Piece:
    """Σ weight · loss(of), entry by entry. The weight broadcasts to `of`.

    `detail` is the threshold of "huber", the first argument of "kl", the matrix of "quad_form",
    the exponent of "power", and for "hinge" the sign s in min(s · of, 0)². For "other", `of` is
    the atom itself.
    """

    loss: Loss
    of: cp.Expression
    weight: Any
    detail: Any = None


@dataclass(frozen=True)
class Affine:
    """`gain * core + offset`, entry by entry. `offset` is None where the tree has none."""

    core: cp.Expression | None
    gain: Any
    offset: Any

    def times(self, factor: Any) -> Affine:
        offset = self.offset
        if offset is not None:  # a scalar factor keeps a sparse offset sparse
            offset = (full(offset) if np.ndim(factor) else offset) * factor
        return Affine(self.core, self.gain * factor, offset)

    @property
    def full_offset(self) -> Any:
        return 0.0 if self.offset is None else full(self.offset)


@dataclass(frozen=True)
class Product:
    """`matrix @ U`, or its transpose if `flipped`. U is the variable, transposed if so marked.

    `columns` are those of U that it takes, if not all.
    """

    matrix: cp.Expression
    flipped: bool
    variable: cp.Variable
    transposed: bool
    columns: np.ndarray | None = None


def full(value: Any) -> Any:
    if not sp.issparse(value):
        return value
    require_memory(8 * 8 * value.shape[0] * value.shape[1], "this loss on a sparse matrix")
    return value.toarray()


class Reader:
    """`watch` holds the Parameters that have been read as numbers."""

    def __init__(self) -> None:
        self.watch = Watch()

    def number(self, expr: cp.Expression) -> Any:
        self.watch.add(expr.parameters())
        value = value_of(expr)
        if np.iscomplexobj(value):
            raise NoMatch("the data is complex")
        return value if sp.issparse(value) else np.asarray(value, dtype=float)

    def pieces(self, expr: cp.Expression, weight: Any = 1.0) -> list[Piece]:
        """The sum of `weight * expr` over all entries."""
        kind, args = type(expr), expr.args
        if expr.is_constant():
            total = np.sum(np.broadcast_to(weight * full(self.number(expr)), expr.shape))
            return [Piece("constant", expr, total)]
        if kind is Add or kind in BROADCASTS:
            weights = (_summed_onto(arg.shape, weight, expr.shape) for arg in args)
            return [p for arg, w in zip(args, weights, strict=True) for p in self.pieces(arg, w)]
        if (scaled := self._scaled(expr)) is not None:
            return self.pieces(scaled[1], weight * scaled[0])
        if kind is Sum:
            return self.pieces(args[0], _before_reduction(expr, weight))
        if kind in (Transpose, cp.reshape) and np.ndim(weight) == 0:
            return self.pieces(args[0], weight)
        if kind in SELECTIONS and not expr.is_affine():
            numbers, picked = picks(expr)
            each = np.bincount(
                picked, np.broadcast_to(weight, expr.shape).ravel(), numbers[-1].max() + 1
            )
            return [
                p for arg, at in zip(args, numbers, strict=True) for p in self.pieces(arg, each[at])
            ]
        if kind is MatMul and (weighted := self._weighted_sum(expr, weight)):
            return self.pieces(*weighted)
        return self._loss(expr, weight)

    def _weighted_sum(self, expr: cp.Expression, weight: Any) -> tuple[cp.Expression, Any] | None:
        """`vector @ rest` as `rest` and the weights on it. A product with a matrix stays whole."""
        for side, vector in enumerate(expr.args):
            rest = expr.args[1 - side]
            if vector.ndim == 1 and vector.is_constant() and 1 <= rest.ndim <= 2:
                number = self.number(vector)
                if rest.ndim == 1 and np.shape(number) == vector.shape:
                    return rest, number * weight
                pair = [np.broadcast_to(number, vector.shape), np.asarray(weight)]
                pair[1] = np.broadcast_to(pair[1], expr.shape)
                return rest, np.multiply.outer(*(pair[::-1] if side else pair))
        return None

    def _loss(self, expr: cp.Expression, weight: Any) -> list[Piece]:
        kind, args = type(expr), expr.args
        if kind is cp.quad_over_lin and args[1].is_constant():
            return [self._square(args[0], _before_reduction(expr, weight) / self.number(args[1]))]
        if isinstance(expr, Power) and not expr.p.parameters() and expr.p.value == 2:
            if isinstance(args[0], Pnorm) and args[0].p == 2:
                return [self._square(args[0].args[0], _before_reduction(args[0], weight))]
            return [self._square(args[0], weight)]
        if isinstance(expr, Power) and not expr.p.parameters() and not expr.is_affine():
            return [Piece("power", args[0], weight, float(expr.p.value))]
        if (inner := _clipped(expr)) is not None:
            is_minimum = kind is cp.minimum
            return [
                Piece("pos", -inner if is_minimum else inner, -weight if is_minimum else weight)
            ]
        if kind is cp.norm1 and not args[0].is_affine() and args[0].is_nonneg():
            return self.pieces(args[0], _before_reduction(expr, weight))
        if kind is cp.norm1:
            return [Piece("abs", _unfolded(args[0], weight), _before_reduction(expr, weight))]
        if kind is cp.abs:
            return [Piece("abs", _unfolded(args[0], weight), weight)]
        if kind is Huber:
            return [Piece("huber", _unfolded(args[0], weight), weight, self.number(expr.M))]
        if kind is QuadForm and args[1].is_constant():
            return [Piece("quad_form", args[0], weight, args[1])]
        if kind is cp.log:
            return [Piece("log", args[0], weight)]
        if kind in (cp.kl_div, cp.rel_entr) and args[1].shape == expr.shape:
            divergence = [Piece("kl", args[1], weight, args[0])]
            return divergence + (
                self.pieces(args[0] - args[1], weight) if kind is cp.rel_entr else []
            )
        return [Piece("linear" if expr.is_affine() else "other", expr, weight)]

    def _square(self, expr: cp.Expression, weight: Any) -> Piece:
        inner = expr = _unfolded(expr, weight)
        while type(inner) in (Negate, cp.abs):  # neither changes a square
            inner = inner.args[0]
        if (height := _clipped(inner)) is not None:
            return Piece("hinge", height, weight, 1.0 if type(inner) is cp.minimum else -1.0)
        return Piece("square", inner if type(expr) is cp.abs else expr, weight)

    def _scaled(self, expr: cp.Expression) -> tuple[Any, cp.Expression] | None:
        """`(factor, rest)` where `expr` is `factor * rest` and `rest` has the same shape."""
        if type(expr) is Negate:
            return -1.0, expr.args[0]
        if (factor := constant_factor(expr)) and factor[1].shape == expr.shape:
            return full(self.number(factor[0])), factor[1]
        is_quotient = type(expr) is Divide and expr.args[1].is_constant()
        if is_quotient and expr.args[0].shape == expr.shape:
            return 1 / full(self.number(expr.args[1])), expr.args[0]
        return None

    def affine(self, expr: cp.Expression) -> Affine:
        """The core is the whole expression if nothing smaller will do."""
        if expr.is_constant():
            return Affine(None, 0.0, self.number(expr))
        if (scaled := self._scaled(expr)) is not None:
            return self.affine(scaled[1]).times(scaled[0])
        if type(expr) is Add:
            parts = [self.affine(arg) for arg in expr.args]
            first, *others = [part.core for part in parts if part.core is not None]
            if first.shape == expr.shape and all(is_same(first, core) for core in others):
                offsets = [part.offset for part in parts if part.offset is not None]
                offset = sum(map(full, offsets)) if len(offsets) > 1 else next(iter(offsets), None)
                return Affine(first, sum(part.gain for part in parts), offset)
        return Affine(expr, 1.0, None)


class Reading[T]:
    """What `read` makes of a tree, read again whenever a Parameter that it used has changed."""

    def __init__(self, read: Callable[[Reader], T]) -> None:
        self._read = read
        self._refresh()

    def _refresh(self) -> None:
        reader = Reader()
        self._result, self._watch = self._read(reader), reader.watch

    def current(self) -> T:
        if self._watch.changed():
            self._refresh()
        return self._result


def is_same(a: cp.Expression, b: cp.Expression) -> bool:
    """Whether two trees are the same products and transposes of the same leaves."""
    if a is b:
        return True
    is_alike = type(a) is type(b) and (type(a) is MatMul or (is_flip(a) and is_flip(b)))
    return is_alike and all(map(is_same, a.args, b.args, strict=True))


def is_flip(expr: cp.Expression) -> bool:
    return type(expr) is Transpose and expr.axes is None


def product_in(expr: cp.Expression | None) -> Product | None:
    """The expression as a constant matrix times a whole variable."""
    if expr is None or type(expr) is not MatMul:
        return None
    for flipped, (matrix, unknown) in enumerate((expr.args, expr.args[::-1])):
        variable = unknown.args[0] if is_flip(unknown) else unknown
        if matrix.ndim == 2 and isinstance(variable, cp.Variable) and matrix.is_constant():
            return Product(matrix, bool(flipped), variable, is_flip(unknown) != bool(flipped))
    return None


def is_product_of(expr: Any, left: cp.Expression, right: cp.Expression) -> bool:
    """Whether a node is `left @ right`, or `right.T @ left.T`."""
    if type(expr) is not MatMul:
        return False
    a, b = expr.args
    return (a is left and b is right) or (
        is_flip(a) and is_flip(b) and a.args[0] is right and b.args[0] is left
    )


def is_robust_loss(node: Any) -> bool:
    """Whether an atom grows only linearly, so that an outlier does not dominate it."""
    is_by_axis = isinstance(node, Pnorm) and node.axis is not None
    return is_by_axis or type(node) in (
        Huber,
        cp.abs,
        cp.norm1,
        cp.maximum,
        cp.minimum,
        cp.logistic,
    )


def selected_variable(expr: cp.Expression | None) -> cp.Variable | None:
    """The one real variable from which an expression only picks entries."""
    if expr is None or not all(type(n) in (*SELECTIONS, cp.Variable) for n in nodes(expr)):
        return None
    variable, *others = expr.variables()
    return None if others or variable.is_complex() else variable


def places(selection: cp.Expression) -> np.ndarray:
    """For each entry of a selection, the flat index in C order of the entry that it picks."""
    if not selection.args:
        return np.arange(selection.size).reshape(selection.shape)
    picked = applied(selection, [places(arg) for arg in selection.args])
    return np.reshape(picked, selection.shape).astype(int)


def picks(selection: cp.Expression) -> tuple[list[np.ndarray], np.ndarray]:
    """A count through all entries of the arguments, in their shapes, and those that are picked."""
    args = selection.args
    starts = np.cumsum([0, *(arg.size for arg in args)])
    numbers = [
        at + np.arange(arg.size).reshape(arg.shape) for arg, at in zip(args, starts, strict=False)
    ]
    return numbers, np.ravel(applied(selection, numbers)).astype(int)


def spread(selection: cp.Expression, values: Any, combine: np.ufunc, blank: float) -> Any:
    """`values`, one for each entry of a selection, in a shape that broadcasts to its variable."""
    if not selection.args:
        return np.asarray(values, dtype=float)
    result, where = np.full(selection.variables()[0].shape, blank), places(selection)
    combine.at(result.reshape(-1), where, np.broadcast_to(values, where.shape))
    return result


def excess_of(constraint: cp.Constraint) -> tuple[cp.Expression, bool] | None:
    """f in f ≤ 0 or f = 0, and whether it is an equality. None for the cones with no such f."""
    kind, args = type(constraint), constraint.args
    if kind in (Inequality, Equality, cp.NonPos, cp.Zero):
        return constraint.expr, kind in (Equality, cp.Zero)
    if kind is cp.NonNeg:
        return -constraint.expr, False
    if kind is cp.SOC:
        return cp.norm(args[1], 2, axis=constraint.axis if args[1].ndim > 1 else None) - args[
            0
        ], False
    if kind is cp.ExpCone:
        return args[0] + cp.rel_entr(args[1], args[2]), False
    return None


def _clipped(expr: cp.Expression) -> cp.Expression | None:
    """x, in max(x, 0) or min(x, 0)."""
    if type(expr) in (cp.minimum, cp.maximum) and len(expr.args) == 2:
        for height, zero in (expr.args, expr.args[::-1]):
            is_zero = not (zero.variables() or zero.parameters() or np.any(value_of(zero)))
            if is_zero and height.shape == expr.shape:
                return height
    return None


def _unfolded(expr: cp.Expression, weight: Any) -> cp.Expression:
    """Without the transposes and reshapes that make no difference to a sum with one weight."""
    while type(expr) in (Transpose, cp.reshape) and np.ndim(weight) == 0:
        expr = expr.args[0]
    return expr


def _before_reduction(atom: cp.Expression, weight: Any) -> Any:
    """A weight on the result of a sum along an axis, as a weight on its argument."""
    if np.ndim(weight) == 0 or atom.axis is None or atom.keepdims:
        return weight
    return np.expand_dims(np.broadcast_to(weight, atom.shape), atom.axis)


def _summed_onto(shape: tuple[int, ...], weight: Any, broadcast: tuple[int, ...]) -> Any:
    """A weight on an expression that was broadcast from `shape`, as a weight on the original."""
    if shape == broadcast:
        return weight
    padded = (1,) * (len(broadcast) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.broadcast_to(weight, broadcast).sum(axis=axes).reshape(shape)
