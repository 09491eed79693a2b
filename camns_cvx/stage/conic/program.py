"""A cvxpy problem compiled to: minimise ½xᵀPx + qᵀx subject to b − Ax in a product of cones."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..internals import Compiled


@dataclass(frozen=True)
class ConeData:
    """The numbers of one solve. `P` and `A` are the entries of the program's two patterns."""

    P: np.ndarray
    q: np.ndarray
    A: np.ndarray
    b: np.ndarray
    constant: float = 0.0


class Pattern:
    """Where a sparse matrix has entries, in column order."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> None:
        self.rows, self.columns = rows, columns
        starts = np.searchsorted(columns, np.arange(shape[1] + 1))
        self._matrix = sp.csc_array((np.zeros(len(rows)), rows, starts), shape=shape)

    def filled(self, entries: np.ndarray) -> sp.csc_array:
        """The matrix with these entries, valid until the next call."""
        self._matrix.data = entries
        return self._matrix


class ConeProgram:
    """A DPP problem, compiled once. Its rows are equalities, inequalities, and then other cones.

    `row_block` and `column_block` number the constraint and the variable that each row and column
    came from. `cone_of_row` numbers the cones, with each linear row a cone of its own.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self._compiled = compiled = Compiled(problem)
        self.cones, self.unpack = compiled.cones, compiled.unpack
        self.n_equalities, self.n_linear = compiled.n_equalities, compiled.n_linear
        self.row_block = _numbered(compiled.constraint_sizes)
        n_rows, n = len(self.row_block), compiled.n_columns
        self.is_polyhedral = self.n_linear == n_rows
        self.column_block = np.searchsorted(compiled.variable_starts, np.arange(n), "right") - 1
        before_exponential = [*[1] * self.n_linear, *compiled.second_order, *compiled.semidefinite]
        n_triples = compiled.n_exponential + len(compiled.exponents)
        sizes = [*before_exponential, *[3] * n_triples, *compiled.general_powers]
        self.cone_of_row = _numbered(sizes)
        # The first row of each second-order, exponential and power cone.
        self.second_order = self.n_linear + np.cumsum([0, *compiled.second_order])[:-1]
        triples = sum(before_exponential) + 3 * np.arange(n_triples)
        self.exponential, self.powers = np.split(triples, [compiled.n_exponential])
        self.exponents = np.array(compiled.exponents, dtype=float)

        Ab, P = compiled.Ab, compiled.P
        self._n_entries = end = np.searchsorted(Ab.columns, n)  # b is the last column
        self.A = Pattern(Ab.rows[:end], Ab.columns[:end], (n_rows, n))
        upper = P.rows <= P.columns
        self._P_map = P.matrix if upper.all() else P.matrix[upper]
        self.P = Pattern(P.rows[upper], P.columns[upper], (n, n))

    def data(self) -> ConeData:
        """The numbers for the Parameters' current values."""
        compiled = self._compiled
        values = compiled.parameters()
        Ab = compiled.Ab.matrix @ values
        b = np.zeros(len(self.row_block))
        b[compiled.Ab.rows[self._n_entries :]] = Ab[self._n_entries :]
        q = compiled.q @ values
        return ConeData(self._P_map @ values, q[:-1], -Ab[: self._n_entries], b, q[-1])

    def times_P(self, entries: np.ndarray, x: np.ndarray) -> np.ndarray:
        """P @ x, from the entries of P's upper triangle."""
        rows, columns = self.P.rows, self.P.columns
        mirrored = np.bincount(columns, entries * x[rows] * (rows != columns), len(x))
        return np.bincount(rows, entries * x[columns], len(x)) + mirrored


def _numbered(sizes: list[int]) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)
