"""The centres of min ½xᵀPx + qᵀx over x ≥ 0, from a centring formulation that can be edited."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from ...errors import FormulationError, SolveError
from ...stage import (
    ROUTES,
    Formulation,
    Model,
    Reader,
    Stage,
    assign,
    excess_of,
    require_values,
)
from .newton import MAX_STEPS_PER_CENTRE, require_semidefinite
from .path import Iterate
from .routes import NewtonSteps

# The centres that a cone solver finds lose their accuracy at about this relative gap.
CONIC_TOLERANCE = 1e-6


class Nnqp:
    """One stage for every t. Newton's steps solve it if it has their form, and Clarabel if not.

    The objective is those terms of the formulation that t weighs most, and the rest is the barrier.
    """

    def __init__(
        self,
        P: np.ndarray,
        q: np.ndarray,
        x0: np.ndarray | None,
        formulation: Formulation,
        solver: str | None,
    ) -> None:
        require_semidefinite(P)
        self._x, self._x0 = cp.Variable(len(q), name="x"), x0
        self._t = cp.Parameter(pos=True, name="t", value=1.0)
        arguments = self._x, cp.psd_wrap(P), q, self._t
        self.stage = Stage(
            formulation, *arguments, solver=solver, name="nnqp", routes=[NewtonSteps, *ROUTES]
        )
        require_values(self.stage.problem.parameters())
        terms = self.stage.model.terms
        at_two, at_one = ([self._weight(term, t) for term in terms] for t in (2.0, 1.0))
        powers = np.log2(
            np.divide(at_two, at_one, out=np.full(len(terms), np.nan), where=np.array(at_one) > 0)
        )
        if not np.nanmax(powers) > np.nanmin(powers):
            raise FormulationError("t must weigh the objective against the barrier")
        self._power = float(np.nanmax(powers))
        self._objective = [
            t for t, p in zip(terms, powers, strict=True) if not p < self._power - 1e-9
        ]

    def _weight(self, term: cp.Expression, t: float) -> float:
        assign(self._t, np.asarray(t))
        return sum(np.abs(piece.weight).sum() for piece in Reader().pieces(term))

    def probe(self, x: np.ndarray) -> tuple[float, float]:
        """The objective at x, and a number that is positive where x is not allowed."""
        kept = self._x.value
        assign(self._x, x)
        excesses = [np.max(c.expr.value) for c in self._limits if c.variables() == [self._x]]
        values = self._value(), max(excesses, default=-1.0)
        assign(self._x, kept)
        return values

    def _value(self) -> float:
        return Model(self._objective, []).value() / float(self._t.value) ** self._power

    @cached_property
    def _limits(self) -> list[cp.Constraint]:
        """The constraints, and the domain to which the barrier keeps x."""
        model = self.stage.model
        return [*Model(model.terms, []).check.convex_domain, *model.constraints]

    @cached_property
    def _end(self) -> Iterate:
        """The end of the path, by one solve. It measures the gap where Newton's method does not."""
        kept, solver = self._x.value, self.stage.settings.solver
        stage = Stage(Model(self._objective, self._limits).problem, solver=solver, name="nnqp")
        stage.solve()
        factor = float(self._t.value) ** self._power
        duals = self._floor_duals() / factor
        end = Iterate(self._x.value, self._value(), duals, gap=stage.route.gap / factor)
        assign(self._x, kept)
        return end

    def _floor_duals(self) -> np.ndarray:
        """The multipliers of x's floor, which several limits share if each of them states it."""
        shares = []
        for limit in self._limits:
            excess, is_equality = excess_of(limit) or (None, True)
            if excess is not None and not is_equality:
                affine = Reader().affine(excess)
                if affine.core is self._x and np.all(affine.gain < 0):
                    shares.append(-affine.gain * limit.dual_value)
        return np.sum(shares, axis=0) if shares else np.full(self._x.size, np.nan)

    def start(self) -> tuple[Iterate, float]:
        if isinstance(route := self.stage.route, NewtonSteps):
            point, t = route.newton()[0].start()
            x, self._scale = point.x[:, 0], self._x.size / t * route.newton()[1]
        else:
            x = self._end.x
            self._scale = abs(self._end.value) or abs(self.probe(np.ones(len(x)))[0]) or 1.0
            t = len(x) / self._scale
        assign(self._x, x := x if self._x0 is None else self._x0)
        return Iterate(x, self.probe(x)[0], np.full(len(x), np.nan)), t

    def approach(self, t: float) -> Iterator[Iterate]:
        assign(self._t, np.asarray(t))
        for _ in range(MAX_STEPS_PER_CENTRE):
            try:
                self.stage.improve()
            except SolveError as error:
                cause = "; do the constraints leave any x strictly inside the barrier?"
                raise SolveError(f"{error}{cause}", error.status) from None
            x, value, route = self._x.value, self._value(), self.stage.route
            if not isinstance(route, NewtonSteps):
                gap = abs(value - self._end.value) + self._end.gap
                relative = gap / self._scale if gap > CONIC_TOLERANCE * self._scale else 0.0
                yield Iterate(x, value, self._end.duals, t, gap, relative)
                return
            point, factor = route.latest, route.newton()[1] / t**self._power
            point = replace(point, x=x, value=value, duals=factor * point.duals[:, 0])
            yield replace(point, t=t, gap=factor * point.gap) if point.is_centre else point
            if point.is_centre:
                return
        raise SolveError("Newton's method no longer centres")
