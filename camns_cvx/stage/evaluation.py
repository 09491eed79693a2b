"""The value of an expression as written, and the size of the numbers that go into it."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from .internals import (
    BROADCASTS,
    ENTRYWISE,
    Add,
    AffineAtom,
    Atom,
    Divide,
    MatMul,
    Negate,
    applied,
    own_domain,
)
from .trees import dense, signed_terms

# The relative step of the differences that measure how sensitive an atom is.
NUDGE = 1e-7


def value_of(expr: cp.Expression) -> Any:
    """Like `expr.value`, with fewer temporary arrays. The result broadcasts to `expr.shape`."""
    if not isinstance(expr, Atom):
        return expr.value
    kind = type(expr)
    if kind in BROADCASTS:
        return value_of(expr.args[0])
    if kind is Add:
        return sum_of(signed_terms(expr))
    values = [value_of(arg) for arg in expr.args]
    if kind in (Negate, cp.multiply, Divide):
        return applied(expr, values)
    values = _in_shape(values, expr)
    if kind is cp.quad_over_lin and expr.size == 1:
        entries = dense(values[0]).ravel(order="K")
        return np.vdot(entries, entries).real / values[1]
    value = applied(expr, values)  # a few atoms return another shape than they declare
    return value if np.shape(value) == expr.shape else np.reshape(value, expr.shape)


def _in_shape(values: list[Any], atom: Atom) -> list[Any]:
    return [
        value if getattr(value, "shape", None) == arg.shape else np.broadcast_to(value, arg.shape)
        for value, arg in zip(values, atom.args, strict=True)
    ]


def sum_of(
    terms: Sequence[tuple[int, cp.Expression]],
    factor: float = 1.0,
    then: Sequence[tuple[int, cp.Expression]] = (),
) -> Any:
    """`factor` times some signed terms, plus others. A matrix product's array is written over."""
    total: Any = 0.0
    is_own = False  # whether `total` is an array that nobody else has
    for i, (sign, term) in enumerate((*terms, *then)):
        value, is_new = dense(value_of(term)), type(term) is MatMul
        if not i:
            total, is_own = (value, is_new) if sign > 0 else (-value, True)
        elif np.ndim(value) or value != 0:
            into, other = (total, value) if is_own else (value, total)
            fits = (is_own or is_new) and np.ndim(into) and np.shape(other) in ((), into.shape)
            out = into if fits and into.dtype == np.result_type(into, other) else None
            total, is_own = (np.add if sign > 0 else np.subtract)(total, value, out=out), True
        if i + 1 == len(terms) and factor != 1:
            out = total if is_own and np.ndim(total) and total.dtype == float else None
            total, is_own = np.multiply(total, factor, out=out), True
    return total


def scalar(term: cp.Expression) -> float:
    """The value of a term of an objective; infinite where it has none."""
    with np.errstate(all="ignore"):
        value = np.asarray(value_of(term)).real.item()
        if not np.isfinite(value):
            value = np.asarray(on_the_edge(term)).real.item()
    return np.inf if np.isnan(value) else float(value)


def on_the_edge(expr: cp.Expression) -> Any:
    """The value with each argument moved into its atom's domain, and with 0 · ∞ = 0.

    A solver's answer may lie outside a domain by rounding. How far is for `Check` to judge.
    """
    if not isinstance(expr, Atom):
        return dense(expr.value)
    values = _in_shape([on_the_edge(arg) for arg in expr.args], expr)
    if type(expr) is cp.multiply:
        return np.where((values[0] == 0) | (values[1] == 0), 0.0, values[0] * values[1])
    for limit in own_domain(expr):
        for i, arg in enumerate(expr.args):
            if limit.args[-1] is arg and len(limit.args) == 2 and limit.args[0].is_constant():
                values[i] = np.maximum(values[i], value_of(limit.args[0]))
    return applied(expr, values)


def long_factor(expr: cp.Expression) -> int | None:
    """Which side of a matrix-vector product is a constant matrix."""
    if type(expr) is MatMul and expr.ndim == 1:
        for side, matrix in enumerate(expr.args):
            if matrix.ndim == 2 and matrix.is_constant():
                return side
    return None


def measure(
    expr: cp.Expression, size_of: Callable[[Any], Any], rows: np.ndarray | None = None
) -> tuple[Any, Any]:
    """Each entry's value, and the size of all that is added up in it: |A|·|x| + |b| for Ax + b.

    `size_of` gives the sizes of a variable's entries from its value. `rows` picks entries of a
    vector, and the others are not computed where that can be helped.
    """
    if rows is not None and expr.size == 1:
        return measure(expr, size_of)
    if rows is not None and (side := long_factor(expr)) is not None:
        matrix, (value, size) = value_of(expr.args[side]), measure(expr.args[1 - side], size_of)
        if isinstance(matrix, np.ndarray) and matrix.ndim == 2:
            some = (matrix.T if side else matrix)[rows]
            return some @ value, np.abs(some) @ size
    if isinstance(expr, Atom) and (rows is None or isinstance(expr, ENTRYWISE)):
        values, sizes = zip(*(measure(arg, size_of, rows) for arg in expr.args), strict=True)
        if type(expr) in BROADCASTS:
            shape = expr.shape if rows is None else rows.shape
            return np.broadcast_to(values[0], shape), np.broadcast_to(sizes[0], shape)
        value, size = _measure_atom(expr, list(values), list(sizes))
        shape = expr.shape if rows is None else np.shape(value)
        return np.reshape(value, shape), np.reshape(size, shape)
    if rows is not None:
        if not expr.args and expr.is_constant():
            return (value := dense(expr.value)[rows]), np.abs(value)
        value, size = measure(expr, size_of)
        return value[rows], size[rows]
    value = expr.value if sp.issparse(expr.value) and expr.is_constant() else dense(expr.value)
    value = value if sp.issparse(value) else np.asarray(value)
    return value, abs(value) if expr.is_constant() else np.broadcast_to(size_of(value), expr.shape)


def _measure_atom(atom: Atom, values: list[Any], sizes: list[Any]) -> tuple[Any, Any]:
    if type(atom) is not MatMul:
        values, sizes = list(map(dense, values)), list(map(dense, sizes))
    value = dense(applied(atom, values))
    if type(atom) is cp.imag:
        return value, sizes[0]
    if isinstance(atom, AffineAtom):
        return value, abs(dense(applied(atom, sizes)))
    # How far the atom moves when its arguments do, upwards, downwards or away from zero.
    size = np.zeros(np.shape(value))
    for way in (np.ones_like, lambda v: -np.ones_like(v), np.sign):
        moved = [v + NUDGE * way(v) * s for v, s in zip(values, sizes, strict=True)]
        change = np.abs(applied(atom, moved) - value) / NUDGE
        size = np.fmax(size, np.where(np.isfinite(change), change, 0.0))
    return value, size
