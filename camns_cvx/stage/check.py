"""Whether the variables' values meet a problem's constraints and lie in its atoms' domains.

A row is met if it would hold after changing each number in it by one part in a million. So each
row is judged at its own scale, and a huge or infinite entry in one row loosens no other.
"""

from typing import Any

import cvxpy as cp
import numpy as np

from .bounds import Bounds
from .evaluation import measure, on_the_edge, sum_of
from .internals import AffineAtom, Atom, assign, own_domain
from .reading import excess_of
from .trees import dense, describe, nodes, signed_terms

FEASIBILITY = 1e-6
# A row like x₁ ≤ x₂ has no scale of its own where both are zero. It then takes that of the
# constraint's largest row, with this tolerance.
RESOLUTION = 1e-9
# Relative errors under this are rounding.
ROUNDING = 1e-11
ROWS_AT_ONCE = 2**15


def domain_of(part: Any) -> list[tuple[cp.Constraint, cp.Expression]]:
    """What each atom in a term or a constraint needs of its arguments, and that atom.

    A limit need not be convex: `(abs(x) - 1) ** 1.5` needs `abs(x) >= 1`. Such a limit can be
    checked, but not solved for. It is omitted if the argument's sign implies it, as for `abs(x)`.
    """
    return [
        (limit, node)
        for node in nodes(part)
        if isinstance(node, Atom)
        and not isinstance(node, AffineAtom)
        and not (type(node) is cp.quad_over_lin and node.args[1].is_constant())
        for limit in own_domain(node)
        if limit.is_dcp() or not limit.expr.is_nonpos()
    ]


class Rows:
    """One constraint, row by row. `label` names it in a message."""

    def __init__(self, constraint: cp.Constraint, atom: cp.Expression | None = None) -> None:
        self.constraint, self._atom = constraint, atom
        self._excess: Any
        self._excess, self._is_equality = excess_of(constraint) or (None, False)
        terms = [] if self._excess is None else signed_terms(self._excess, -1)
        self._varying = [(sign, term) for sign, term in terms if not term.is_constant()]
        self._fixed = [(sign, term) for sign, term in terms if term.is_constant()]

    @property
    def label(self) -> str:
        if self._atom is None:
            return describe(self.constraint)
        if self.constraint.is_dcp():
            return f"the domain of {describe(self._atom)}"
        return (
            f"the domain of {describe(self._atom)}, {describe(self.constraint)}, which is not "
            "convex; apply cp.pos to the argument to allow negative values"
        )

    def slack(self) -> np.ndarray:
        """A quick screen, flattened: a row is met to rounding unless this is negative or NaN."""
        with np.errstate(all="ignore"):
            if self._is_equality:
                fixed = sum_of(self._fixed)
                slack = ROUNDING * np.abs(fixed) - np.abs(sum_of(self._varying) + fixed)
            else:  # shrinking the varying part passes the rows that it overshoots by rounding
                slack = sum_of(self._varying, factor=1 - ROUNDING, then=self._fixed)
        assert self._excess is not None
        if np.shape(slack) != self._excess.shape:
            slack = np.broadcast_to(slack, self._excess.shape)
        return np.ravel(slack)

    def split(self) -> np.ndarray:
        """f in f ≤ 0 or f = 0, flattened: the part with a Variable in it, above the rest."""
        if self._excess is None:
            return np.zeros((2, 0))
        with np.errstate(all="ignore"):
            parts = [sum_of(terms) for terms in (self._varying, self._fixed)]
        return -np.array([np.broadcast_to(part, self._excess.shape).ravel() for part in parts])

    def relative_excess(self, rows: np.ndarray) -> np.ndarray:
        """By how much some rows are broken, each over its own scale; 0 or less if they are not."""
        with np.errstate(all="ignore"):
            value, size = self._measure(np.abs, rows)
            if np.isnan(value).any():
                edge = np.broadcast_to(on_the_edge(self._excess), self._excess.shape)
                value = np.where(np.isnan(value), edge.ravel()[rows], value)
            value = np.abs(value) if self._is_equality else value
            relative = np.where(value <= 0, 0.0, value / size)
            if not np.all(relative <= FEASIBILITY):
                reach = self._measure(lambda x: np.abs(x).max(), rows)[1]
                has_no_scale = self._measure(lambda x: 0.0, rows)[1] <= np.finfo(float).eps * reach
                reach = np.minimum(reach, self._largest_row(rows))
                resolved = value / reach * (FEASIBILITY / RESOLUTION)
                relative = np.where(has_no_scale, np.fmin(relative, resolved), relative)
        return np.where(np.isnan(relative), np.inf, relative)

    def _largest_row(self, rows: np.ndarray) -> float:
        some = np.arange(0, self._excess.size, 1 + self._excess.size // ROWS_AT_ONCE)
        return float(np.nanmax(self._measure(np.abs, np.concatenate([rows, some]))[1]))

    def _measure(self, size_of: Any, rows: np.ndarray) -> tuple[Any, ...]:
        assert self._excess is not None
        if self._excess.ndim == 1:
            return tuple(
                np.broadcast_to(a, rows.shape) for a in measure(self._excess, size_of, rows)
            )
        return tuple(np.ravel(dense(part))[rows] for part in measure(self._excess, size_of))

    def broken(self, slack: np.ndarray, tolerance: float = FEASIBILITY) -> np.ndarray:
        """Some of the rows that are broken beyond the tolerance; none only if there are none."""
        suspects = np.flatnonzero(~(slack >= 0))
        step = ROWS_AT_ONCE if self._excess.ndim == 1 else len(slack)
        for start in range(0, len(suspects), step):
            rows = suspects[start : start + step]
            if len(rows := rows[self.relative_excess(rows) > tolerance]):
                return rows
        return suspects[:0]

    def is_met(self) -> bool:
        if self._excess is not None:
            return (slack := self.slack()).min(initial=0) >= 0 or not len(self.broken(slack))
        with np.errstate(all="ignore"):
            size = max(np.max(dense(measure(arg, np.abs)[1])) for arg in self.constraint.args)
            return bool(np.max(self.constraint.violation()) <= FEASIBILITY * size)


def is_met(constraint: cp.Constraint) -> bool:
    """Whether the current values meet a constraint, inside the domain of its atoms."""
    return all(Rows(c).is_met() for c in (constraint, *(c for c, _ in domain_of(constraint))))


class Check:
    """All that a point must meet: the constraints, the atoms' domains, and what variables declare.

    `bounds` holds those on single entries, and `rows` the others.
    """

    def __init__(
        self, terms: list[cp.Expression], constraints: list[cp.Constraint], variables: list[Any]
    ) -> None:
        self._variables = variables
        self.domain = [pair for part in (*terms, *constraints) for pair in domain_of(part)]
        limits = [(c, atom) for c, atom in self.domain if c.variables()]
        declared = [c for variable in variables for c in variable.domain]
        self.bounds = Bounds([*constraints, *declared, *(c for c, _ in limits)])
        self.convex_domain = [c for c, _ in limits if c.is_dcp()]
        atoms = {id(c): atom for c, atom in limits}
        self.rows = [Rows(c, atoms.get(id(c))) for c in self.bounds.others]
        self._passed: tuple[list[Any], list[Rows]] = [], []

    def clip(self) -> None:
        """Put every entry within its bounds."""
        for variable, box in self.bounds.boxes().values():
            if not box.holds(x := np.asarray(dense(variable.value))):
                assign(variable, np.clip(x, box.lower, box.upper))

    def passed(self, rows: list[Rows]) -> None:
        """Note that these rows were found met at the current values, to save a second scan."""
        self._passed = [variable.value for variable in self._variables], rows

    def breach(self) -> str | None:
        """What the values break, if anything. If nothing, every bound now holds exactly."""
        (seen, skipped), self._passed = self._passed, ([], [])
        for variable in self._variables:
            if np.shape(variable.value) != variable.shape or variable.value is None:
                return f"the shape {variable.shape} of {variable.name()}"
        for variable, box in self.bounds.boxes().values():
            if not box.holds(np.asarray(dense(variable.value))):
                for bound in self.bounds.on(variable):
                    if not Rows(bound).is_met():
                        return describe(bound)
                self.clip()
        if any(v.value is not value for v, value in zip(self._variables, seen, strict=False)):
            skipped = []
        return next((r.label for r in self.rows if r not in skipped and not r.is_met()), None)
