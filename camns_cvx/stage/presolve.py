"""Constraint rows whose coefficients are rounding error, and the constraints without them.

Every route scales each row to unit size, which would turn such a row into a real constraint. A
*null row* arises in two ways: terms cancel in the expression, as in `S == S @ P`, or they have
cancelled before, in a matrix such as `np.eye(L) - P`.
"""

from collections import Counter
from collections.abc import Sequence

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..errors import SolveError
from .evaluation import measure, value_of
from .internals import (
    ADDITIVE,
    MatMul,
    Sum,
    is_shared,
    share_duals,
    shared_constant,
    with_args,
)
from .reading import excess_of
from .trees import Watch, contains, dense, describe, nodes, rewrite, substitute_nodes

# Relative errors up to the first bound are rounding in any computation. Up to the second they are
# rounding in an ill-conditioned one, which needs further evidence.
ROUNDING, ILL_CONDITIONED_ROUNDING = 1e-13, 1e-10
# A matrix with a row between rounding error and this relative norm is graded, as the tail of a
# peak is. Its small rows are then accurate, and all are kept.
SMALLEST_REGULAR_NORM = 1e-7

# By the id of a matrix product: the relative norm of each row that is rounding error, else 1.
type RowNorms = dict[int, np.ndarray]


class Presolve:
    """`constraints` are the written ones, each replaced if it has null rows.

    The Parameters in `held` change for every solve, so a row is null only if it is for any value
    of them. The other Parameters are read at their current values.
    """

    def __init__(
        self, constraints: Sequence[cp.Constraint], held: Sequence[cp.Parameter] = ()
    ) -> None:
        self._analyses = [_ConstraintAnalysis(constraint, held) for constraint in constraints]

    @property
    def constraints(self) -> list[cp.Constraint]:
        return [analysis.current for analysis in self._analyses]

    def update_constraints(self) -> bool:
        """Follow changes of the Parameters. Return whether `constraints` has changed."""
        return sum(analysis.update_constraint() for analysis in self._analyses) > 0

    def restore_constraints(self) -> None:
        """After a solve, copy the duals to the written constraints and check their null rows."""
        for analysis in self._analyses:
            if analysis.current is not analysis.written and analysis.written.variables():
                share_duals(analysis.written, analysis.current)
                analysis.require_null_rows_met()


class _ConstraintAnalysis:
    def __init__(self, written: cp.Constraint, held: Sequence[cp.Parameter]) -> None:
        self.written = self.current = written
        self._held = [parameter for parameter in held if contains(written, parameter)]
        self._products = [node for node in nodes(written) if self._has_known_matrix(node)]
        self._row_norms: RowNorms = {}
        self._is_null = np.zeros((), bool)
        self._watch: Watch | None = None
        excess, self._is_equality = excess_of(written) or (None, False)
        is_linear = excess is not None and excess.is_affine() and not _has_complex_node(excess)
        self._linear_excess = excess if is_linear else None
        self._may_cancel = is_linear and self._can_cancel(written)
        self._parameters = [
            parameter
            for part in ([written] if self._may_cancel else self._products)
            for parameter in part.parameters()
            if not contains(parameter, *self._held)
        ]
        self.update_constraint()

    def _is_unknown(self, node: cp.Expression) -> bool:
        return isinstance(node, cp.Variable) or any(node is held for held in self._held)

    def _is_known(self, expr: cp.Expression) -> bool:
        return not any(map(self._is_unknown, nodes(expr)))

    def _has_known_matrix(self, node: cp.Expression) -> bool:
        """Whether `node` multiplies an unknown by a matrix of the user's, and not by the data."""
        if type(node) is not MatMul or self._is_known(node):
            return False
        is_known = [a.ndim == 2 and self._is_known(a) and not is_shared(a) for a in node.args]
        return any(is_known) and max(arg.ndim for arg in node.args) == 2

    def _can_cancel(self, constraint: cp.Constraint) -> bool:
        """Whether one entry of an unknown can reach a row along several paths."""
        counts = Counter(id(node) for node in nodes(constraint) if self._is_unknown(node))
        sums = [n for n in nodes(constraint) if type(n) in (MatMul, Sum, cp.cumsum)]
        is_nested = any(contains(arg, *sums) for n in sums for arg in n.args)
        return max(counts.values(), default=0) > 1 or is_nested

    def update_constraint(self) -> bool:
        if self._watch is not None and not self._watch.changed():
            return False
        self._watch = Watch(self._parameters)
        if any(parameter.value is None for parameter in self._parameters):
            return False
        found = ((node, self._find_small_rows(node)) for node in self._products)
        self._row_norms = {id(node): norms for node, norms in found if norms is not None}
        previous, excess = self.current, self._linear_excess
        if excess is None:  # inside an atom, as in `abs(S @ P) <= 0`, only the matrix is cleaned
            self.current = self._scale_small_rows(self.written, 0.0)
        elif not np.array_equal(is_null := self._find_null_rows(excess), self._is_null):
            self._is_null, self.current = is_null, self.written
            if is_null.any():
                kept = cp.multiply(1.0 * ~is_null, excess)
                # An inequality's row becomes 0 ≤ 1, as a barrier needs it to be strictly feasible.
                self.current = kept == 0 if self._is_equality else kept <= 1.0 * is_null
        return self.current is not previous

    def _find_small_rows(self, product: cp.Expression) -> np.ndarray | None:
        """Return `RowNorms`' entry for `product`, in a shape that broadcasts to it, or None."""
        is_left = self._is_known(product.args[0])
        operand = product.args[0 if is_left else 1]
        matrix = value_of(operand)
        matrix = matrix if sp.issparse(matrix) else np.broadcast_to(matrix, operand.shape)
        norms = _find_rounding_rows(matrix if is_left else matrix.T)
        return norms[:, None] if norms is not None and is_left and product.ndim == 2 else norms

    def _scale_small_rows[T](self, tree: T, relative_norm: float) -> T:
        """Return `tree` with the matrices' rows of rounding error scaled to `relative_norm`."""

        def scale_product(node: cp.Expression) -> cp.Expression | None:
            if (norms := self._row_norms.get(id(node))) is None:
                return None
            product = with_args(node, [rewrite(arg, scale_product) for arg in node.args])
            return cp.multiply(np.where(norms < 1, relative_norm / norms, 1.0), product)

        return rewrite(tree, scale_product)

    def _find_null_rows(self, excess: cp.Expression) -> np.ndarray:
        """A linear form that vanishes at two random points is zero, with probability one."""
        if not (self._row_norms or self._may_cancel):
            return np.zeros((), bool)
        trees = [self._drop_offsets(tree) for tree in (self._scale_small_rows(excess, 0.0), excess)]
        rng, ratios = np.random.default_rng(0), np.zeros(excess.shape)
        for _ in range(2):
            point = {
                id(node): shared_constant(_draw_point(rng, node.shape), "point")
                for node in filter(self._is_unknown, nodes(excess))
            }
            cleaned, written = (substitute_nodes(tree, point) for tree in trees)
            with np.errstate(all="ignore"):
                # A row that is exactly zero gives NaN. The routes handle that as it is written.
                sizes = dense(measure(written, np.abs)[1])
                ratios = np.maximum(ratios, np.abs(dense(value_of(cleaned))) / sizes)
            largest = np.fmax.reduce(ratios, None, initial=0.0)
            if not (is_null := ratios <= max(ROUNDING, ILL_CONDITIONED_ROUNDING * largest)).any():
                return np.zeros((), bool)
        # A row with an infinite limit is inactive as it is written.
        return is_null & np.isfinite(dense(value_of(substitute_nodes(excess, point))))

    def _drop_offsets(self, expr: cp.Expression) -> cp.Expression:
        """Return the linear part of `expr`."""
        if self._is_known(expr) or not expr.args:
            return expr
        is_offset = [type(expr) in ADDITIVE and self._is_known(arg) for arg in expr.args]
        args = [
            shared_constant(np.broadcast_to(0.0, arg.shape), "0")
            if drop
            else self._drop_offsets(arg)
            for arg, drop in zip(expr.args, is_offset, strict=True)
        ]
        return with_args(expr, args)

    def require_null_rows_met(self) -> None:
        """A null row holds if its constant is no more than the rounding error of a regular row."""
        if (excess := self._linear_excess) is None:
            return
        with np.errstate(all="ignore"):
            values = dense(value_of(excess))
            sizes = measure(self._scale_small_rows(excess, 1.0), lambda x: np.abs(x).max())[1]
        tolerance = SMALLEST_REGULAR_NORM * sizes + ILL_CONDITIONED_ROUNDING * np.median(sizes)
        if np.any(self._is_null & ((np.abs(values) if self._is_equality else values) > tolerance)):
            raise SolveError(
                f"the problem is infeasible: {describe(self.written)} has a row whose coefficients "
                "are rounding error and whose constant is not",
                "infeasible",
            )


def _find_rounding_rows(matrix: np.ndarray | sp.sparray) -> np.ndarray | None:
    """Return each row's relative norm if it is rounding error and otherwise 1; None if none is."""
    norms = np.ravel(dense(abs(matrix).max(axis=1)))
    if not 0 < norms.max() < np.inf:
        return None
    norms = norms / norms.max()
    is_small = (norms > 0) & (norms < SMALLEST_REGULAR_NORM)
    if not is_small.any() or (largest := norms[is_small].max()) > ILL_CONDITIONED_ROUNDING:
        return None
    if largest > ROUNDING and largest > 100 * _estimate_rounding_error(matrix, ~is_small):
        return None
    return np.where(is_small, norms, 1.0)


def _estimate_rounding_error(matrix: np.ndarray | sp.sparray, is_regular: np.ndarray) -> float:
    """If the regular rows are dependent, the singular values that should be zero show the error."""
    if sp.issparse(matrix):
        return 0.0
    values = np.linalg.svdvals(matrix[is_regular])
    values /= values[0]
    largest = values.max(where=values < SMALLEST_REGULAR_NORM, initial=0.0)
    return largest if largest <= 100 * ILL_CONDITIONED_ROUNDING else 0.0


def _draw_point(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Entries of either sign and similar magnitude, so that none is lost in another's rounding."""
    values = rng.uniform(-1, 1, shape)
    return np.asarray(values + np.sign(values))


def _has_complex_node(expr: cp.Expression) -> bool:
    return any(node.is_complex() for node in nodes(expr))
