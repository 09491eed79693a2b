"""A formulation, built once."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..errors import FormulationError, SolveError
from .check import domain_of, is_met
from .evaluation import scalar
from .internals import Indicator, assign, assign_dual, record_outcome
from .model import Model
from .presolve import Presolve
from .quadratics import with_quadratic_forms
from .refusals import require_convex, require_data_in_domain, require_numbers
from .route import Route, Settings
from .router import Router
from .routes import ROUTES
from .summary import StageSummary, Summarised, size_of, source_of
from .trees import contains, describe, minimised, require_values, summands

type Formulation = Callable[..., cp.Problem]


class Stage(Summarised):
    """Calls `formulation(*arguments)` once, then solves that problem as often as asked.

    Assign the Parameters' values, call `solve()`, and read the Variables' values.

    Args:
        formulation: a function that returns a `cp.Problem`.
        arguments: its Variables, Parameters and data. Arrays are passed as Constants.
        solver: a cvxpy solver. By default, the package's own solvers where the problem allows
            them and Clarabel otherwise.
        name: for messages and summaries; the formulation's by default.
        tol: the solver's tolerance, on the scaled problem.
        held: Parameters that are other stages' Variables. Constraints on them alone are left
            to those stages.
        first_rows: the rows with which a working set starts.
        routes: the routes to try, in order; by default `camns_cvx.stage.ROUTES`.
    """

    def __init__(
        self,
        formulation: Formulation,
        *arguments: Any,
        solver: str | None = None,
        name: str | None = None,
        tol: float = 1e-10,
        held: Sequence[cp.Parameter] = (),
        first_rows: Sequence[int] = (),
        routes: Sequence[Callable[[Model, Settings], Route]] | None = None,
    ) -> None:
        self.formulation, self.solves = formulation, 0
        self.name = name or getattr(formulation, "__name__", "stage")
        self.settings = Settings(list(routes or ROUTES), _known(solver), tol, first_rows, held)
        self.problem = build(formulation, arguments)
        self.sign = -1.0 if isinstance(self.problem.objective, cp.Maximize) else 1.0

        terms = summands(minimised(self.problem))
        indicated = [c for term in terms if type(term) is Indicator for c in term.args]
        terms = [with_quadratic_forms(term) for term in terms if type(term) is not Indicator]
        constraints = list({id(c): c for c in (*self.problem.constraints, *indicated)}.values())
        self.settings.written = set(map(id, [*terms, *constraints]))
        fixed = [term for term in terms if not term.variables()]
        self.held_terms = [term for term in fixed if contains(term, *held)]
        self._constant_terms = [term for term in fixed if not contains(term, *held)]
        self.model = Model(
            [t for t in terms if t.variables()], [c for c in constraints if c.variables()]
        )
        used = {variable.id for variable in self.model.variables}
        for argument in arguments:
            if isinstance(argument, cp.Variable) and argument.id not in used:
                raise FormulationError(f"the formulation does not use {argument.name()}")
        given = {id(a) for a in arguments if isinstance(a, cp.Constant)}
        require_numbers([*terms, *constraints], trusted=given)
        require_convex(self.model.terms, self.model.constraints)
        self.cost = np.nan
        self.written_constraints = self.model.constraints
        self._presolve = Presolve(constraints, held)
        self._use_presolved_constraints()

    def _use_presolved_constraints(self) -> None:
        """`constraints` has them all, and `model` those with a variable."""
        self.constraints = self._presolve.constraints
        self.model = Model(self.model.terms, [c for c in self.constraints if c.variables()])
        self._fixed_constraints = [
            c for c in self.constraints if not (c.variables() or contains(c, *self.settings.held))
        ]
        vars(self).pop("_router", None)

    @cached_property
    def _router(self) -> Router:
        require_values(self.problem.parameters())
        fixed = (pair for term in self._constant_terms for pair in domain_of(term))
        require_data_in_domain([*self.model.check.domain, *fixed])
        return Router(self.model, self.settings)

    @property
    def route(self) -> Route:
        """The route that gave the latest answer; before any, the first that matches."""
        return self._router.route

    @property
    def reduced(self) -> cp.Problem:
        """The problem that the solver sees. It has the same optimum as `problem`."""
        return self.route.reduced

    @property
    def solver(self) -> str:
        return self.route.solver

    @property
    def why(self) -> str:
        return self._router.why

    @property
    def handovers(self) -> Counter[str]:
        """How often a route had to hand a solve on to a plainer one, for each reason."""
        return self._router.handovers

    def solve(self) -> float:
        """Leave the optimum in the Variables and return the objective, or raise `SolveError`."""
        return self._run(exact=True)

    def improve(self) -> float:
        """Like `solve`, but an iterative route only takes a few steps from the current values."""
        return self._run(exact=False)

    def value(self) -> float:
        """The objective as written, at the current values."""
        return self._objective(self._router.value())

    def is_feasible(self) -> bool:
        """Whether the current values meet every constraint, those on the held Parameters too."""
        fixed = (c for c in self.constraints if not c.variables())
        return self.model.check.breach() is None and all(map(is_met, fixed))

    def _run(self, exact: bool) -> float:
        if self._presolve.update_constraints():
            self._use_presolved_constraints()
        router = self._router
        require_values(self.model.parameters)
        for constraint in (*self.written_constraints, *self.model.constraints):
            assign_dual(constraint, None)
        try:
            for constraint in self._fixed_constraints:
                if not is_met(constraint):
                    raise SolveError(f"{describe(constraint)} is false", "infeasible")
            self._require_numbers()
            value = self._objective(router.run(exact))
            self._presolve.restore_constraints()
        except SolveError as error:
            self._record_failure(error.status)
            raise type(error)(f"{self.name}: {error}", error.status) from None
        is_exact = exact or type(router.route).improve is Route.improve
        record_outcome(self.problem, cp.OPTIMAL if is_exact else cp.OPTIMAL_INACCURATE, value)
        self.solves += 1
        return value

    def _require_numbers(self) -> None:
        for parameter in self.settings.own(self.model.parameters):
            value = parameter.value
            if np.isnan(value.data if sp.issparse(value) else value).any():
                raise FormulationError(f"Parameter {parameter.name()} holds NaN")

    def _record_failure(self, status: str) -> None:
        """Leave the problem as cvxpy's own `solve` would."""
        for variable in self.model.variables:
            assign(variable, None)
        values = {cp.INFEASIBLE: self.sign * np.inf, cp.UNBOUNDED: -self.sign * np.inf}
        known = status if status in values else cp.SOLVER_ERROR
        record_outcome(self.problem, known, values.get(status))

    def _objective(self, varying: float) -> float:
        """Also sets `cost`: what is minimised, without the constants that would cost it digits."""
        self.cost = varying + sum(map(scalar, self.held_terms))
        return self.with_constants(self.cost)

    def with_constants(self, cost: float) -> float:
        """The objective as written, for a `cost`."""
        return self.sign * (cost + sum(map(scalar, self._constant_terms)))

    def summary(self) -> StageSummary:
        parts = self.problem.objective.expr, *self.problem.constraints
        source = source_of(self.formulation) or "\n".join(map(describe, parts))
        size = size_of(self.problem)
        if any(parameter.value is None for parameter in self.problem.parameters()):
            return StageSummary(self.name, source, size, "", "", "Parameters lack values", 0)
        return StageSummary(
            self.name, source, size, self.route.reduced_size, self.solver, self.why, self.solves
        )


def _known(solver: str | None) -> str | None:
    if solver is None:
        return None
    name = str(solver).upper()
    if name != cp.CLARABEL and name not in cp.installed_solvers():
        raise ValueError(f"solver {solver!r} is not one of {', '.join(cp.installed_solvers())}")
    return name


def build(formulation: Formulation, arguments: Sequence[Any]) -> cp.Problem:
    wrapped = [
        cp.Constant(a) if isinstance(a, np.ndarray) or sp.issparse(a) else a for a in arguments
    ]
    try:
        problem = formulation(*wrapped)
    except cp.DCPError as error:
        raise FormulationError(f"the formulation is not convex: {error}") from error
    except (ValueError, IndexError) as error:
        shapes = ", ".join(str(a.shape) for a in wrapped if isinstance(a, cp.Expression))
        raise FormulationError(
            f"the formulation cannot be built on arguments of shapes {shapes}. Does it hold an "
            f"array or an index that was made for other data? cvxpy says: {error}"
        ) from error
    if not isinstance(problem, cp.Problem):
        raise FormulationError(f"a formulation returns a cp.Problem, not {type(problem).__name__}")
    return problem
