"""Any affine expression of one variable, as a sparse matrix and an offset."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..limits import require_memory
from .internals import (
    BROADCASTS,
    SELECTIONS,
    Add,
    AffineAtom,
    MatMul,
    Sum,
    with_args,
)
from .reading import NoMatch, Reader, full, picks, places, selected_variable
from .trees import dense

# A map, the copies that building it takes, and what a solver then keeps for it.
BYTES_PER_ENTRY = 100


@dataclass(frozen=True)
class Map:
    """`K @ u + b` holds an expression's entries in C order."""

    K: sp.csr_array
    b: np.ndarray

    def __add__(self, other: Map) -> Map:
        return Map(self.K + other.K, self.b + other.b)

    def __getitem__(self, rows: np.ndarray) -> Map:
        return Map(self.K[rows], self.b[rows])

    def times(self, gains: Any) -> Map:
        K = self.K
        each = np.repeat(gains, np.diff(K.indptr)) if np.ndim(gains) else gains
        return Map(sp.csr_array((K.data * each, K.indices, K.indptr), K.shape), self.b * gains)

    def after(self, matrix: Any) -> Map:
        return Map(sp.csr_array(matrix @ self.K), matrix @ self.b)

    @classmethod
    def stacked(cls, maps: list[Map]) -> Map:
        if len(maps) == 1:
            return maps[0]
        return cls(sp.vstack([m.K for m in maps], "csr"), np.concatenate([m.b for m in maps]))


def picking(columns: np.ndarray, width: int) -> sp.csr_array:
    """The matrix whose rows pick these entries of a vector."""
    count = columns.size
    kind = sp.get_index_dtype(maxval=max(count, width))
    starts = np.arange(count + 1, dtype=kind)
    return sp.csr_array((np.ones(count), columns.ravel().astype(kind), starts), (count, width))


def linear_map(reader: Reader, expr: cp.Expression, index: np.ndarray) -> Map:
    """`index` has the variable's shape, and holds each entry's place in u.

    cvxpy's own gradient of a whole tree takes longer than the solve that needs it. So sums,
    products and selections are composed here, and cvxpy is asked about each other atom alone.
    """
    kind, args, n = type(expr), expr.args, index.size
    if expr.is_complex():
        raise NoMatch("the data is complex")
    if expr.is_constant():
        return Map(sp.csr_array((expr.size, n)), _flat(reader.number(expr), expr.shape))
    if selected_variable(expr) is not None:
        return Map(picking(index.ravel()[places(expr)], n), np.zeros(expr.size))
    if not isinstance(expr, AffineAtom):
        raise NoMatch
    affine: Any = reader.affine(expr)
    if affine.core is not expr:
        gain = _flat(affine.gain, expr.shape) if np.ndim(affine.gain) else float(affine.gain)
        core = linear_map(reader, affine.core, index).times(gain)
        return Map(core.K, core.b + _flat(affine.full_offset, expr.shape))
    if kind in SELECTIONS:
        return Map.stacked([linear_map(reader, arg, index) for arg in args])[picks(expr)[1]]
    if kind is Add or kind in BROADCASTS:
        return reduce(Map.__add__, (_broadcast(reader, arg, expr.shape, index) for arg in args))
    varying = [i for i, arg in enumerate(args) if not arg.is_constant()]
    if len(varying) > 1:
        raise NoMatch
    inner = linear_map(reader, args[varying[0]], index)
    matrix = _matrix_of(reader, expr, varying[0])
    entries = matrix.nnz * max(inner.K.nnz / inner.K.shape[0], 1)
    require_memory(int(BYTES_PER_ENTRY * entries), f"a linear map with {entries:,.0f} entries")
    return inner.after(matrix)


def _flat(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(full(values), shape).ravel()


def _broadcast(
    reader: Reader, expr: cp.Expression, shape: tuple[int, ...], index: np.ndarray
) -> Map:
    found = linear_map(reader, expr, index)
    if expr.shape == shape:
        return found
    return found[_flat(np.arange(expr.size).reshape(expr.shape), shape)]


def _matrix_of(reader: Reader, atom: cp.Expression, varying: int) -> Any:
    """The matrix of an atom that is linear in one argument."""
    arg = atom.args[varying]
    if type(atom) is Sum:
        rows = np.arange(atom.size).reshape(atom.shape)
        rows = rows if atom.axis is None or atom.keepdims else np.expand_dims(rows, atom.axis)
        return picking(np.broadcast_to(rows, arg.shape), atom.size).T.tocsr()
    if type(atom) is MatMul and max(each.ndim for each in atom.args) <= 2:
        other = atom.args[1 - varying]
        value = reader.number(other)
        value = value if sp.issparse(value) else np.broadcast_to(value, other.shape)
        matrix = sp.csr_array(np.atleast_2d(value) if other.ndim < 2 else value)
        matrix = matrix.T if other.ndim == 2 and not varying else matrix
        copies = arg.size // matrix.shape[1]
        require_memory(BYTES_PER_ENTRY * matrix.nnz * copies, f"a product of shape {atom.shape}")
        pair = [matrix, sp.eye_array(copies)]
        return sp.kron(*(pair if varying else pair[::-1]), "csr")
    stand_in = cp.Variable(arg.shape, value=np.zeros(arg.shape))
    args = [
        stand_in if each is arg else cp.Constant(_flat(reader.number(each), each.shape))
        for each in atom.args
    ]
    args = [cp.reshape(new, old.shape, order="C") for new, old in zip(args, atom.args, strict=True)]
    try:
        alone = with_args(atom, args)
        gradient, at_zero = alone.grad[stand_in], dense(alone.value)
    except NotImplementedError:
        raise NoMatch from None
    if gradient is None or np.any(at_zero):
        raise NoMatch
    gradient = sp.csr_array(gradient if sp.issparse(gradient) else np.atleast_2d(gradient))
    # cvxpy counts entries in Fortran order.
    columns, rows = (np.arange(e.size).reshape(e.shape, order="F").ravel() for e in (arg, atom))
    return gradient[columns].T.tocsr()[rows]
