"""A problem solved as it is given: compiled once, scaled, solved and checked."""

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from ...errors import FormulationError, SolveError
from ..conic.backends import Outcome, solve_by_cvxpy
from ..conic.program import ConeProgram
from ..conic.scaling import Scaling
from ..conic.search import Search
from ..conic.sizes import Sizes
from ..evaluation import measure, value_of
from ..internals import assign, share_duals
from ..model import Model
from ..refusals import require_room, warn_unless_dpp
from ..route import Route, Settings
from ..router import NoOptimum
from ..trees import dense, rewrite

# cvxpy's map from Parameters to the solver's numbers can take a float for each row and each
# Parameter entry. Beyond this many, the values are compiled in for each solve, in linear memory.
LARGEST_PARAMETRIC = 5e6


class Unbounded(NoOptimum):
    """`ray` holds a direction for each variable, if the solver gave one."""

    ray: list[np.ndarray] | None = None


class Direct(Route):
    why = "it is solved as written"

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self.solver = settings.solver or cp.CLARABEL
        self._problem = model.problem()
        rows = require_room(self._problem)
        self._is_integer = self._problem.is_mixed_integer()
        if self._is_integer and self.solver == cp.CLARABEL:
            raise FormulationError("integer variables need a mixed-integer `solver=`, like HIGHS")
        entries = sum(parameter.size for parameter in model.parameters)
        self._is_large = rows * entries > LARGEST_PARAMETRIC
        self._given = self._problem
        self._fed: list[tuple[cp.Parameter, cp.Expression]] = []
        if not (self._is_large or self._is_integer or self._problem.is_dpp()):
            self._given = self._with_constants_as(self._fed_parameter)
            self._is_large = (
                rows * sum(p.size for p in self._given.parameters()) > LARGEST_PARAMETRIC
            )
        self._is_dpp = not self._is_large and self._given.is_dpp()
        self._compiled: tuple[ConeProgram, Scaling, Sizes] | None = None

    @property
    def reduced(self) -> cp.Problem:
        return self._problem

    def solve(self) -> None:
        if self._is_integer:
            return self._solve_unscaled()
        for parameter, expr in self._fed:
            assign(parameter, np.broadcast_to(dense(value_of(expr)), expr.shape))
        if self._compiled is None and not (self._is_dpp or self._is_large):
            parts = (*self.model.terms, *self.model.constraints)
            own = [part for part in parts if self.settings.own(part.parameters())]
            warn_unless_dpp(own, self.settings.written)
        if self._compiled is None or not self._is_dpp:
            try:
                if not self._is_dpp:
                    self._given = self._with_constants_as(lambda node: cp.Constant(node.value))
                program = ConeProgram(self._given)
            except cp.SolverError as error:
                raise FormulationError(f"Clarabel cannot take this problem: {error}") from None
            self._compiled = program, (scaling := Scaling(program)), Sizes(program, scaling)
        program = self._compiled[0]
        if self.solver != cp.CLARABEL and not program.is_polyhedral:
            return self._solve_unscaled()

        violations: list[str] = []

        def as_written(outcome: Outcome) -> float | str:
            assert outcome.x is not None and outcome.z is not None
            program.unpack(outcome.x, outcome.z)
            if violation := self._breach():
                violations.append(violation)
            return violation or self.model.value()

        with np.errstate(all="ignore"):  # the iterates of a failed attempt can be huge
            data = program.data()
            _require_finite(program, data.b, data.P, data.q, data.A)
            outcome = Search(
                *self._compiled, data, self.solver, self.settings.tol, as_written, self._magnitude
            ).run()
        self.gap = outcome.gap
        if outcome.status == "unbounded" and outcome.x is not None and outcome.z is not None:
            program.unpack(outcome.x, outcome.z)
            unbounded = Unbounded("the problem is unbounded", "unbounded")
            unbounded.ray = [variable.value for variable in self.model.variables]
            raise unbounded
        for own, given in zip(self._problem.constraints, self._given.constraints, strict=True):
            share_duals(own, given)
        if violations and outcome.status not in ("optimal", "infeasible", "unbounded"):
            # The first answer names the cause better than the last retry's status does.
            return self._require_optimal(f"it breaks {violations[0]}")
        return self._require_optimal(outcome.status)

    def _magnitude(self) -> float:
        sizes = (measure(term, lambda x: np.abs(x).max())[1] for term in self.model.terms)
        return float(sum(map(np.sum, sizes)))

    def _breach(self) -> str | None:
        check = self.model.check
        check.clip()  # an interior-point answer is within its tolerance of a bound, on either side
        if (breach := check.breach()) is None:
            check.passed(check.rows)
        return breach

    def _fed_parameter(self, expr: cp.Expression) -> cp.Expression:
        """One Parameter for a function of several, which the DPP rules would not allow."""
        if isinstance(expr, cp.Parameter) or expr.is_complex():
            return expr
        nonneg = expr.is_nonneg()
        parameter = cp.Parameter(expr.shape, nonneg=nonneg, nonpos=expr.is_nonpos() and not nonneg)
        self._fed.append((parameter, expr))
        return parameter

    def _with_constants_as(self, swap: Callable[[cp.Expression], cp.Expression]) -> cp.Problem:
        """The problem with each largest part that has Parameters and no Variable swapped."""

        def frozen(node: cp.Expression) -> cp.Expression | None:
            is_parametric = isinstance(node, cp.Expression) and node.parameters()
            return swap(node) if is_parametric and node.is_constant() else None

        return Model(
            [rewrite(term, frozen) for term in self.model.terms],
            [rewrite(constraint, frozen) for constraint in self.model.constraints],
        ).problem()

    def _solve_unscaled(self) -> None:
        is_dpp = self._is_dpp and not self._fed
        self._require_optimal(solve_by_cvxpy(self._problem, self.solver, is_dpp))
        self.model.check.clip()

    def _require_optimal(self, status: str) -> None:
        if status in ("infeasible", "unbounded"):
            raise NoOptimum(f"the problem is {status}", status)
        if status != "optimal":
            raise SolveError(f"{self.solver} stopped short of an accurate optimum ({status})")


def _require_finite(program: ConeProgram, b: np.ndarray, *coefficients: np.ndarray) -> None:
    """Only the limit of an inequality may be infinite."""
    limits = b[program.n_equalities : program.n_linear]
    rest = (b[: program.n_equalities], b[program.n_linear :], *coefficients)
    if np.isnan(limits).any() or not all(np.isfinite(part).all() for part in rest):
        raise SolveError("a Parameter or a constant of the problem is NaN or infinite")
    if limits.min(initial=0.0) == -np.inf:
        raise NoOptimum("the problem is infeasible: a limit is infinite", "infeasible")
