"""Phase I and the centring problems of any convex model."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from ...errors import FormulationError, SolveError
from ...formulations import centring, phase_one
from ...stage import (
    NO_LIMIT,
    Bounds,
    Formulation,
    Model,
    Rows,
    Stage,
    assign,
    describe,
    domain_of,
    excess_of,
    measure,
    require_convex,
    require_values,
    scalar,
    value_of,
)
from .path import Iterate

GROWTH, TOLERANCE = 10.0, 1e-6
# The solver's tolerance follows the relative gap, within this range.
SOLVER_TOLERANCES = 1e-11, 1e-8
# Slack beyond this many times its row's size earns nothing, so a centre always exists.
SLACK_CAP = 100.0
# An optimum of zero has no size of its own, so it takes this share of the objective's at the start.
ZERO_OPTIMUM = 1e-2
ROUNDING = 1e-13
# A limit this many times further off than x reaches would only drag x out towards it.
FAR = 1e6
# An entry's bounds are tight if they are within this share of another entry's.
TIGHT = 1e-3
DECLARATIONS = ("nonneg", "nonpos", "pos", "neg", "bounds", "symmetric")


def _excess(constraint: cp.Constraint) -> tuple[cp.Expression, bool]:
    if isinstance(constraint, cp.SOC | cp.ExpCone) or (excess := excess_of(constraint)) is None:
        raise FormulationError(
            f"the barrier cannot treat the {type(constraint).__name__} cone constraint "
            f"{describe(constraint)}; write it as an inequality"
        )
    return excess


def _declared(variable: cp.Variable) -> list[cp.Constraint]:
    """The inequalities that a variable's attributes stand for."""
    for attribute, value in variable.attributes.items():
        if attribute not in DECLARATIONS and value is not False and value is not None:
            raise FormulationError(
                f"the barrier cannot treat {variable.name()}, which is declared `{attribute}`"
            )
    return variable.domain


def _outer_box(x: cp.Variable, constraints: list[cp.Constraint]) -> list[cp.Constraint]:
    """Bounds that are never reached, for entries whose own are far tighter than the others'.

    The slacks hide a bound from the scaling, which would give such an entry the others' size.
    """
    box = Bounds([c for c in constraints if not c.parameters()]).box(x)
    reach = np.broadcast_to(np.maximum(np.abs(box.lower), np.abs(box.upper)), x.shape)
    is_tight = (reach > 0) & (reach < TIGHT * min(reach.max(), NO_LIMIT / FAR))
    if not is_tight.any():
        return []
    return [x[is_tight] <= 2 * reach[is_tight], x[is_tight] >= -2 * reach[is_tight]]


class Barrier:
    """The Phase I and centring stages of one model, built once.

    Duals follow the model's constraints, and then the bounds declared on its variables.
    """

    def __init__(
        self, model: Model, formulation: Formulation = centring, solver: str | None = None
    ) -> None:
        require_convex(model.terms, model.constraints)
        self.model, self.variables = model, model.variables
        self._constraints = [*model.constraints, *(c for v in self.variables for c in _declared(v))]
        excesses = [_excess(c) for c in self._constraints]
        self._excesses = [f for f, is_equality in excesses if not is_equality]
        if not self._excesses or not self.variables:
            raise FormulationError("the problem has no inequality on a variable, and so no barrier")
        self._equalities = [f == 0 for f, is_equality in excesses if is_equality]
        rows = [cp.vec(f, order="C") for f in self._excesses]
        self._sizes = [cp.Parameter(f.size, nonneg=True, name="size") for f in rows]
        self._ends = np.cumsum([f.size for f in rows])
        self._resize(np.ones(self._ends[-1]))

        self._margin = cp.Variable(name="margin")
        others = [*self._equalities, *model.check.convex_domain]
        self._phase_one = Stage(phase_one, self._margin, rows, self._sizes, others, solver=solver)
        slack = cp.Variable(self._ends[-1], name="slack")
        self._mu = cp.Parameter(nonneg=True, value=1.0, name="mu")
        self._cap = cp.Parameter(value=1.0, name="cap")
        self._links = [
            f + cp.multiply(size, slack[end - f.size : end]) <= 0
            for f, size, end in zip(rows, self._sizes, self._ends, strict=True)
        ]
        links, equalities = iter(self._links), iter(self._equalities)
        self._priced = [next(equalities if is_equality else links) for _, is_equality in excesses]
        given = [*self._links, slack <= self._cap, *self._equalities]
        given += [side for x in self.variables for side in _outer_box(x, self._constraints)]
        objective = model.problem().objective.expr
        self.stage = Stage(
            formulation, objective, slack, self._mu, given, solver=solver, name="barrier"
        )
        written = {id(c) for c in self.stage.problem.constraints}
        if not all(id(c) in written for c in given):
            raise FormulationError("a centring formulation must keep all of `constraints`")
        self._added = [c for c in self.stage.written_constraints if id(c) not in map(id, given)]

    def _is_a_barrier(self) -> bool:
        """Whether an edit leaves x to the objective and constraints, as the gap's proof needs."""
        own = {variable.id for variable in self.variables}

        def on_x(parts: list) -> list:
            return [part for part in parts if any(v.id in own for v in part.variables())]

        # A term can vanish at the optimum, so compare them at the start too.
        def is_same_at(x: np.ndarray) -> bool:
            self.assign(x)
            models = self.stage.model, self.model
            edited, original = (sum(map(scalar, on_x(model.terms))) for model in models)
            return abs(edited - original) <= 1e-12 * abs(original)

        here = self.point()
        return all([is_same_at(self._start), is_same_at(here)]) and not on_x(self._added)

    def point(self) -> np.ndarray:
        return np.concatenate([np.ravel(variable.value) for variable in self.variables])

    def assign(self, x: np.ndarray) -> None:
        ends = np.cumsum([variable.size for variable in self.variables])
        for variable, values in zip(self.variables, np.split(x, ends[:-1]), strict=True):
            assign(variable, values.reshape(variable.shape).copy())

    def probe(self, x: np.ndarray) -> tuple[float, float]:
        """The objective and the largest constraint value at x. The variables keep their values."""
        kept = self.point()
        self.assign(x)
        values = self.model.value(), -self._slacks().min()
        self.assign(kept)
        return values

    def _slacks(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return -np.concatenate(
                [np.broadcast_to(value_of(f), f.shape).ravel() for f in self._excesses]
            )

    def _magnitudes(self, excesses: list[cp.Expression]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.hstack([[], *(np.ravel(measure(f, np.abs)[1]) for f in excesses)])

    def _resize(self, sizes: np.ndarray) -> None:
        """A row with no limit has no size, and any will do."""
        sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
        for parameter, part in zip(self._sizes, np.split(sizes, self._ends[:-1]), strict=True):
            assign(parameter, part)

    def _near(self, slacks: np.ndarray) -> np.ndarray:
        """The rows' sizes: their slacks, or x's reach for a far limit, whose barrier is flat."""
        parts = (Rows(f <= 0).split()[0] for f in self._excesses)
        reach = np.concatenate([np.full(len(p), np.abs(p).max() or self._borrowed) for p in parts])
        return np.where(slacks > FAR * np.maximum(reach, self._borrowed), reach, slacks)

    def _enter(self) -> None:
        """Phase I."""
        require_values(self.stage.problem.parameters())
        self.assign(np.zeros(sum(variable.size for variable in self.variables)))
        sizes = self._magnitudes(self._excesses)
        # x ≥ 0 has no size of its own at zero, so it borrows the smallest that is known.
        known = np.append(sizes, self._magnitudes([c.expr for c in self._equalities]))
        known = known[(known > 0) & (known < NO_LIMIT)]
        self._borrowed = known.min() if len(known) else 1.0
        self._resize(np.where((sizes > 0) & (sizes < FAR * self._borrowed), sizes, self._borrowed))
        try:
            self._phase_one.solve()
            is_inside = self._margin.value > 1e-9 and self._slacks().min() > 0
        except SolveError as error:
            if error.status != "infeasible":
                raise
            is_inside = False
        if not is_inside:
            raise SolveError("barrier: Phase I finds no strictly feasible point", "infeasible")

    def _draw_in(self) -> None:
        """Phase I ends midway between the limits, which is absurdly far out if all are loose."""
        x = self.point()
        at_zero = abs(self.probe(0 * x)[0])
        if 0 < at_zero < np.inf and abs(self.model.value()) > FAR * at_zero:
            while abs(self.probe(x)[0]) > 10 * at_zero and self.probe(x / 10)[1] < 0:
                x, self._borrowed = x / 10, self._borrowed / 10
            self.assign(x)

    def _is_on_an_edge(self) -> bool:
        """Phase I may end on the edge of the objective's domain, where 1/x has no useful size."""
        limits = (limit for term in self.model.terms for limit, _ in domain_of(term))
        excesses = (found[0] for c in limits if c.variables() and (found := excess_of(c)))
        with np.errstate(all="ignore"):
            measured = [measure(f, lambda x: np.abs(x).max()) for f in excesses]
        return any(np.any(value >= -size / FAR) for value, size in measured)

    def start(self) -> tuple[Iterate, float]:
        """Also sizes the objective and the rows, from one rough solve."""
        self._enter()
        self._draw_in()
        start, slacks = Iterate(self.point(), self.model.value()), self._slacks()
        self._start = start.x
        self._resize(self._near(slacks))
        assign(self._cap, np.asarray(1.0))
        self.stage.settings.tol = SOLVER_TOLERANCES[1]
        # The start may happen to be optimal, so also look at a point some way off.
        nearby = self.probe(start.x * np.linspace(0.5, 1.0, len(start.x)))[0]
        values = [nearby] if self._is_on_an_edge() else [start.value, nearby]
        seen = [abs(value) for value in values if np.isfinite(value)]
        assign(self._mu, np.asarray((max(seen, default=0.0) or 1.0) / len(slacks)))
        self.stage.solve()
        self._scale = max([*seen, abs(self.model.value())]) or 1.0
        self._largest = self._near(np.maximum(slacks, self._slacks()))
        self._resize(self._largest)
        assign(self._cap, np.asarray(SLACK_CAP))
        self.assign(start.x)
        return start, len(slacks) / self._scale

    def approach(self, t: float) -> Iterator[Iterate]:
        nominal = self._ends[-1] / t
        self.stage.settings.tol = np.clip(1e-5 * nominal / self._scale, *SOLVER_TOLERANCES)
        assign(self._mu, np.asarray(1 / t))
        self.stage.solve()
        x, value, slacks = self.point(), self.model.value(), self._slacks()
        multipliers = np.concatenate([link.dual_value for link in self._links])
        gap = float(multipliers @ np.where(slacks < np.inf, slacks, 0.0))
        rounding = self.probe(x * (1 + ROUNDING * np.linspace(0.0, 1.0, len(x))))[0] - value
        error = self.stage.route.gap + (abs(rounding) if np.isfinite(rounding) else 0.0)
        if slacks.min() <= 0 or not 10 * error < max(gap, nominal):
            raise SolveError("barrier: the centre is too rough to bound the gap")
        gap += error
        duals = [
            np.reshape(priced.dual_value, constraint.shape)
            for priced, constraint in zip(self._priced, self._constraints, strict=True)
        ]
        relative = gap / max(abs(value), ZERO_OPTIMUM * self._scale)
        # The duals lag behind the objective, so go on a little while the centres are accurate.
        pursued = 10 * gap / max(abs(value), 1e-20 * self._scale)
        bound = gap if self._is_a_barrier() else np.nan
        self._resize(np.minimum(slacks, self._largest))
        yield Iterate(x, value, duals, t, bound, relative, pursued)
