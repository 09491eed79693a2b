"""A problem as the routes see it."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp

from .check import Check
from .evaluation import scalar


@dataclass(frozen=True, eq=False)
class Model:
    """Terms to minimise and constraints to meet, each with a variable in it."""

    terms: list[cp.Expression]
    constraints: list[cp.Constraint]

    def problem(self) -> cp.Problem:
        cost = sum(self.terms[1:], self.terms[0]) if self.terms else 0
        return cp.Problem(cp.Minimize(cost), self.constraints)

    @cached_property
    def variables(self) -> list[cp.Variable]:
        parts = (*self.terms, *self.constraints)
        return list({v.id: v for part in parts for v in part.variables()}.values())

    @cached_property
    def parameters(self) -> list[cp.Parameter]:
        parts = (*self.terms, *self.constraints)
        return list({p.id: p for part in parts for p in part.parameters()}.values())

    @cached_property
    def check(self) -> Check:
        return Check(self.terms, self.constraints, self.variables)

    def value(self) -> float:
        """The sum of the terms as written, at the current values."""
        return sum(scalar(term) for term in self.terms)
