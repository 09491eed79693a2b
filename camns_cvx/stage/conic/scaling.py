"""A cone program in the units that a solver likes, given the sizes of its unknowns.

Each row, or cone of rows, is divided by its own largest number, and so is the cost. That is why
one row's size never affects another's.
"""

from dataclasses import dataclass, replace

import numpy as np

from .program import ConeData, ConeProgram

# Clarabel stalls on logarithms whose weights are as small as its own regularisation, as a
# barrier's become. The cost is then made larger, by at most this factor.
MOST_LIFT = 100.0
# A sum under this fraction of its terms is the rounding error of cvxpy's compilation.
CANCELLED = 1e-10


@dataclass(frozen=True)
class Scales:
    """x is `columns` times the scaled x; the rows and the cost are multiplied by theirs."""

    columns: np.ndarray
    rows: np.ndarray
    cost: float


def largest_in(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    largest = np.zeros(count)
    np.maximum.at(largest, groups, values)
    return largest


class Scaling:
    """Powers and logarithms compare numbers in different units, like t ≥ x², so their cones have
    two scales. `shares` says, for each row, how far it takes the first rather than the second.
    """

    def __init__(self, program: ConeProgram) -> None:
        self._program, rows, columns = program, program.A.rows, program.A.columns
        self.shares = np.ones(len(program.row_block))
        counts = np.bincount(rows, minlength=len(self.shares) + 1)
        # cvxpy writes u·v ≥ ‖x‖² as a second-order cone whose first rows are u + v and u − v.
        is_pair = np.flatnonzero((rows[1:] == rows[:-1] + 1) & (columns[1:] == columns[:-1]))
        paired, firsts = np.bincount(rows[is_pair], minlength=len(counts)), program.second_order
        is_rotated = (paired[firsts] == counts[firsts]) & (paired[firsts] == counts[firsts + 1])
        self._rotated = firsts[is_rotated & (counts[firsts] > 0)]
        self._rotated_entries = is_pair[np.isin(rows[is_pair], self._rotated)]
        self.shares[np.isin(program.cone_of_row, program.cone_of_row[self._rotated])] = 0.5
        self.shares[self._rotated], self.shares[self._rotated + 1] = 1.0, 0.0
        # In y·exp(x/y) ≤ z with a constant y, a factor on z is a constant added to x.
        self._logarithms = program.exponential[counts[program.exponential + 1] == 0]
        self.shares[self._logarithms + 2] = 0.0
        self._logarithm_columns = columns[np.isin(rows, self._logarithms)]
        self.shares[program.powers + 1], self.shares[program.powers + 2] = 0.0, program.exponents
        self._has_two_scales = bool(self.shares.min(initial=1) < 1)

    def unrotated(self, data: ConeData) -> ConeData:
        """With u + v and u − v replaced by u and v."""
        return self._turned(data, 0.5)

    def _turned(self, data: ConeData, factor: float) -> ConeData:
        if not len(self._rotated):
            return data
        A, b = (
            _turned(data.A, self._rotated_entries, factor),
            _turned(data.b, self._rotated, factor),
        )
        return replace(data, A=A, b=b)

    def apply(
        self, data: ConeData, sizes: np.ndarray, cost: float | None
    ) -> tuple[ConeData, Scales]:
        """The scaled program. `cost` is the objective's size, or None to judge by its numbers."""
        program, data = self._program, self.unrotated(data)
        A, is_limit = data.A * sizes[program.A.columns], data.b < np.inf
        b = np.where(is_limit, data.b, 0.0)
        rows = is_limit * self._rows(
            np.maximum(largest_in(program.A.rows, np.abs(A), len(b)), np.abs(b))
        )
        b = b * rows + ~is_limit  # an infinite limit becomes 0 ≤ 1
        b[self._logarithms] += b[self._logarithms + 1] * self._shifts(rows)
        P, q = data.P * sizes[program.P.rows] * sizes[program.P.columns], data.q * sizes
        cost = cost or self._cost(P, q)
        scaled = ConeData(P / cost, q / cost, A * rows[program.A.rows], b)
        return self._turned(scaled, 1.0), Scales(sizes, rows, 1 / cost)

    def _cost(self, P: np.ndarray, q: np.ndarray) -> float:
        largest = max(np.abs(P).max(initial=0.0), np.abs(q).max()) or 1.0
        on_logarithms = np.abs(q[self._logarithm_columns]).max(initial=0.0) or largest
        return largest / min(np.sqrt(largest / on_logarithms), MOST_LIFT)

    def _rows(self, largest: np.ndarray) -> np.ndarray:
        cones, shares = self._program.cone_of_row, self.shares
        if self._program.is_polyhedral:
            return 1 / np.where(largest > 1e-300, largest, 1.0)
        first, second = (
            largest_in(cones, largest * (shares == side), len(cones)) for side in (1, 0)
        )
        first = np.where(first > 1e-300, first, 1.0)
        second = np.where(second > 1e-300, second, first)
        rows = first[cones] ** -shares * second[cones] ** (shares - 1)
        return rows / largest_in(cones, largest * rows, len(cones)).clip(1.0)[cones]

    def _shifts(self, rows: np.ndarray) -> np.ndarray:
        return np.log(rows[self._logarithms + 2] / rows[self._logarithms])

    def duals(self, z: np.ndarray, scales: Scales) -> np.ndarray:
        """The multipliers of the program as it was given, from those of the scaled one."""
        if not self._has_two_scales:
            return z * scales.rows / scales.cost
        z = _turned(z, self._rotated, 1.0)
        z[self._logarithms + 1] += z[self._logarithms] * self._shifts(scales.rows)
        return _turned(z * scales.rows / scales.cost, self._rotated, 0.5)


def _turned(values: np.ndarray, firsts: np.ndarray, factor: float) -> np.ndarray:
    """Each pair (a, b) that starts at one of `firsts` as factor · (a + b, a − b).

    A sum that cancels to rounding error becomes zero, or it would set the scale of its row.
    """
    turned, a, b = values.copy(), values[firsts], values[firsts + 1]
    for rows, total in ((firsts, a + b), (firsts + 1, a - b)):
        turned[rows] = factor * np.where(np.abs(total) < CANCELLED * np.abs(a), 0.0, total)
    return turned
