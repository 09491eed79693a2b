"""Guessing the sizes of a cone program's unknowns from its numbers, whatever the user's units."""

from itertools import pairwise

import numpy as np

from ..bounds import NO_LIMIT
from .program import ConeData, ConeProgram
from .scaling import Scaling, largest_in

# A block this many times smaller than the fit expects is negligible, and says nothing of sizes.
NEGLIGIBLE = 30.0
# How much each kind of block has to say about sizes. A weight in the cost says least.
LINK, LIMIT, COST = 1.0, 3e-2, 1e-3


class Sizes:
    """A block is one variable, or the constants, in one kind of row or in the cost.

    Each variable and the cost have one scale to fit, and each constraint has the two of `Scaling`.
    """

    def __init__(self, program: ConeProgram, scaling: Scaling) -> None:
        self._program, self._scaling = program, scaling
        column, shares = program.column_block, scaling.shares
        self._n_variables = none = int(column.max()) + 1
        # Three kinds of row in a constraint: of its first scale, of its second, and of both.
        row = 3 * program.row_block + (shares < 1) + ((shares > 0) & (shares < 1))
        cost = 3 * (int(program.row_block.max(initial=-1)) + 1)
        kinds = np.zeros((cost + 1, cost + 1))
        kinds[row, row // 3 * 3], kinds[row, row // 3 * 3 + 1], kinds[cost, cost] = (
            shares,
            1 - shares,
            1,
        )
        shape = cost + 1, none + 1, none + 1
        keys = [
            (cost, column[program.P.rows], column[program.P.columns]),
            (cost, column, none),
            (row[program.A.rows], column[program.A.columns], none),
            (row, none, none),
        ]
        flat = np.concatenate([np.ravel_multi_index(key, shape) for key in keys])
        flat, self._block_of_entry = np.unique(flat, return_inverse=True)
        self._owner, first, second = np.unravel_index(flat, shape)
        variables = np.eye(none + 1)[:, :none]
        self._design = np.hstack([variables[first] + variables[second], kinds[self._owner]])
        is_b = first == none
        self._weights = np.where(self._owner == cost, COST, np.where(is_b, LIMIT, LINK))
        n_linked = np.bincount(self._owner[~is_b], minlength=cost + 1)
        self._is_on_one = (n_linked[row] == 1) & (np.arange(len(row)) < program.n_linear)
        starts = np.searchsorted(program.row_block, np.arange(cost // 3 + 1))
        self._inequalities = [
            (slice(start, end), self._block_of_entry[start - len(row)])
            for start, end in pairwise(starts)
            if program.n_equalities <= start < min(end, program.n_linear)
        ]
        self._inverses: dict[bytes, np.ndarray] = {}
        alone = np.bincount(program.A.rows, minlength=len(row))[program.A.rows] == 1
        alone &= program.A.rows < program.n_linear
        self._alone = np.flatnonzero(alone)
        self._columns = np.concatenate(
            [program.P.columns, np.arange(len(column)), program.A.columns]
        )
        # Only a block on all of a variable's entries can compare them, and a bound never does.
        blocks = self._block_of_entry[: len(self._columns)]
        counted = np.concatenate(
            [program.P.rows == program.P.columns, np.ones(len(column), bool), ~alone]
        )
        pairs = np.unique(blocks[counted] * len(column) + self._columns[counted])
        covered = np.bincount(pairs // len(column), minlength=len(flat))
        self._shows_units = counted & (
            covered[blocks] == np.bincount(column)[column[self._columns]]
        )

    def guess(self, data: ConeData, units: np.ndarray) -> np.ndarray:
        """The unknowns' sizes: those that best bring each block's largest entry to 1, in logs."""
        program, data = self._program, self._scaling.unrotated(data)
        A = np.abs(data.A) * units[program.A.columns]
        # Rows on one variable count at unit width, so that a row's own factor makes no difference.
        widths = np.where(self._is_on_one, largest_in(program.A.rows, A, len(data.b)), 1.0)
        factors = np.divide(1.0, widths, out=np.zeros_like(widths), where=widths > 0)
        b = np.where(data.b < np.inf, data.b, 0.0) * factors
        P = np.abs(data.P) * units[program.P.rows] * units[program.P.columns]
        parts = P, np.abs(data.q) * units, A * factors[program.A.rows], np.abs(b)
        largest = largest_in(self._block_of_entry, np.concatenate(parts), len(self._owner))
        is_cap = np.zeros(len(largest), bool)
        for rows, block in self._inequalities:
            largest[block], is_cap[block] = _limit(b[rows])
        return units * np.exp(self._fit(largest, is_cap)[program.column_block])

    def units(self, data: ConeData) -> np.ndarray:
        """Each entry's size within its variable: large if it is weak in every block."""
        entries = np.concatenate([np.sqrt(np.abs(data.P)), np.abs(data.q), np.abs(data.A)])
        entries *= self._shows_units
        blocks = self._block_of_entry[: len(entries)]
        shares = entries / largest_in(blocks, entries, len(self._owner)).clip(1e-300)[blocks]
        strongest = largest_in(self._columns, shares, len(data.q))
        return 1 / np.where((strongest > 1e-14) & (strongest < 1 / NEGLIGIBLE), strongest, 1.0)

    def _fit(self, largest: np.ndarray, is_cap: np.ndarray) -> np.ndarray:
        """Least squares, again without each negligible block, like a tiny weight or a loose cap."""
        used = largest > 0
        logs = np.log(np.where(used, largest, 1.0))
        while True:
            if (inverse := self._inverses.get(key := used.tobytes())) is None:
                if len(self._inverses) > 64:
                    self._inverses.clear()
                weights = self._weights * used
                inverse = np.linalg.pinv(self._design * weights[:, None], 1e-9) * weights
                self._inverses[key] = inverse
            exponents = inverse @ -logs
            excess = np.where(used, logs + self._design @ exponents, 0.0)
            doubt = np.where(is_cap, excess, -excess) - np.log(NEGLIGIBLE) / 2
            if doubt.max(initial=0.0) <= 0:
                return exponents
            # A loose cap and small data look alike, and the cap is the one to doubt.
            used[np.argmax(doubt * is_cap if np.any(doubt[is_cap] > 0) else doubt)] = False

    def within_bounds(self, sizes: np.ndarray, data: ConeData) -> np.ndarray:
        """An entry is no larger and no smaller than its own bounds allow."""
        if not len(alone := self._alone[data.A[self._alone] != 0]):
            return sizes
        program, slopes = self._program, data.A[alone]
        rows, columns = program.A.rows[alone], program.A.columns[alone]
        edges, is_equality = data.b[rows] / slopes, rows < program.n_equalities
        lower, upper = np.full(len(sizes), -np.inf), np.full(len(sizes), np.inf)
        np.maximum.at(lower, columns, np.where(is_equality | (slopes < 0), edges, -np.inf))
        np.minimum.at(upper, columns, np.where(is_equality | (slopes > 0), edges, np.inf))
        most = np.maximum(-lower, upper)
        return np.maximum(
            np.where(most > 0, np.minimum(sizes, most), sizes), np.maximum(lower, -upper)
        )

    def by_variable(self, entries: np.ndarray) -> np.ndarray:
        """Each entry replaced by the largest of its variable."""
        blocks = self._program.column_block
        return largest_in(blocks, entries, self._n_variables)[blocks]


def _limit(b: np.ndarray) -> tuple[float, bool]:
    """The size that rows Ax ≤ b suggest, and whether it is only a cap, which x = 0 would meet."""
    if (push := -b.min()) > 0:
        return push, False
    caps = np.sort(b[b > 0])
    if not len(caps):
        return 0.0, False
    count = np.searchsorted(caps, NO_LIMIT) if caps[0] < NO_LIMIT / 1e6 else len(caps)
    return caps[count // 2], True  # too large a guess is the easier one to recover from
