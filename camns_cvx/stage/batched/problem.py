"""A model, sorted into what the batched solver takes and what it leaves."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np

from ...errors import SolveError
from ..internals import MatMul, assign_dual, assign_zero_dual
from ..linear import linear_map
from ..model import Model
from ..reading import NoMatch, Reader, Reading, excess_of
from ..trees import describe, nodes
from .columns import Columns
from .objective import Objective
from .rows import ColumnRows, as_column_rows
from .solver import ColumnSolver

DECLARATIONS = ("nonneg", "nonpos", "pos", "neg", "bounds")


def require_plain_variable(model: Model, solver: str) -> None:
    if len(model.variables) > 1:
        raise NoMatch(f"the {solver} solver takes one variable")
    for attribute, value in model.variables[0].attributes.items():
        if attribute not in DECLARATIONS and value is not False and value is not None:
            raise NoMatch(f"the {solver} solver does not take a variable with `{attribute}`")


def grouped(terms: list[cp.Expression]) -> list[list[cp.Expression]]:
    """Each term is read by itself, and again only when it changes; a likelihood's go together."""
    if not any(type(node) is cp.log for term in terms for node in nodes(term)):
        return [[term] for term in terms]
    has_product = [any(type(node) is MatMul for node in nodes(term)) for term in terms]
    pairs = list(zip(terms, has_product, strict=True))
    return [[term for term, has in pairs if has], *([term] for term, has in pairs if not has)]


def reading(solver: str, read: Callable[..., Any], *parts: Any) -> Reading:
    try:
        return Reading(lambda reader: read(reader, *parts))
    except NoMatch:
        named = " + ".join(map(describe, parts))
        raise NoMatch(f"{named} is not a pattern of the {solver} solver") from None


class ColumnLimits:
    """The constraints that keep within the columns. `joining` holds the model's others."""

    def __init__(self, model: Model, columns: Columns) -> None:
        self._bounds, self._columns = model.check.bounds, columns
        self.total: tuple[cp.Constraint, Reading] | None = None
        self.rows: list[tuple[cp.Constraint, Reading]] = []
        self.joining: list[cp.Constraint] = []
        for constraint in model.constraints:
            if any(constraint is other for other in self._bounds.others):
                self._sort(constraint)

    def _sort(self, constraint: cp.Constraint) -> None:
        for read in (self._columns.read_total, self._read_rows)[self.total is not None :]:
            try:
                found = constraint, reading("batched", read, constraint)
            except NoMatch:
                continue
            if read == self._read_rows:
                return self.rows.append(found)
            self.total = found
            return None
        return self.joining.append(constraint)

    def _read_rows(self, reader: Reader, constraint: cp.Constraint) -> tuple[ColumnRows, Any]:
        excess, (k, B) = excess_of(constraint), self._columns.shape
        most = k + 2  # each row adds an unknown, and the cost grows as the cube of those
        if excess is None or not excess[0].is_affine() or constraint.size > most * B:
            raise NoMatch
        # Each constraint adds its rows to every column, even if it is about one column alone.
        if len(self.rows) >= 2 * most and all(constraint is not c for c, _ in self.rows):
            raise NoMatch
        rows = linear_map(reader, excess[0], self._columns.index)
        return as_column_rows(rows, excess[1], (k, B), most)

    def solver(self, objective: Objective) -> ColumnSolver:
        """The problem for the Parameters' current values."""
        columns = self._columns
        box = self._bounds.box(columns.variable)
        lower, upper = (columns.broadcastable(side) for side in (box.lower, box.upper))
        total = self.total[1].current()[0] if self.total else None
        if total is not None and not np.isfinite(total).all():
            raise SolveError("the batched solver takes a plain sum of each column")
        if total is not None and np.any(upper < np.inf) and np.all(np.isfinite(lower)):
            # A cap that the sum and the floors imply, as `S <= 1` on the simplex, would make each
            # vertex degenerate.
            spare = total - np.broadcast_to(lower, (columns.shape[0], *np.shape(lower)[1:])).sum(0)
            is_implied = upper >= lower + spare
            upper = np.inf if is_implied.all() else np.where(is_implied, np.inf, upper)
        if objective.absolute is not None and np.all(lower >= 0):
            objective = replace(objective, absolute=None) + Objective(linear=objective.absolute)
        rows = [each.current()[0] for _, each in self.rows]
        joined = reduce(ColumnRows.__add__, rows) if rows else None
        return ColumnSolver(objective, columns.shape, lower, upper, total, joined)

    def assign_duals(self, solver: ColumnSolver) -> None:
        """Those of the solver's latest solve. What joins the columns is taken to be slack."""
        on_bounds, on_total, on_rows = solver.multipliers()
        self._bounds.assign_duals(self._columns.variable, self._columns.restored(on_bounds))
        if self.total:
            constraint, gain = self.total[0], self.total[1].current()[1]
            assign_dual(constraint, (on_total / gain).reshape(constraint.shape))
        for constraint, each in self.rows:
            rows, places = each.current()
            own, on_rows = np.split(on_rows, [len(rows.C)])
            assign_dual(constraint, np.append(own, 0.0)[places].reshape(constraint.shape))
        for constraint in self.joining:
            assign_zero_dual(constraint)
