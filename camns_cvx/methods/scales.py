"""The scale of a held factor, fitted to a formulation that depends on it.

The data fixes only `A @ S`, so the scale of A's columns is a convention. A constraint such as
`sum(S, axis=0) == 1` replaces that convention. The new scales bring the plain least-squares
solution as close to the constraints as possible, with every source counting equally.

Minimising the formulation's own loss instead is ill-posed: where brightness varies between
samples, it shrinks one source towards zero so that the others escape the constraint.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np
import scipy

from ..errors import SolveError
from ..stage import (
    Model,
    Stage,
    assign,
    contains,
    require_values,
    scalar,
    shared_constant,
    substitute_nodes,
)
from .alternation.blocks import Block, Point
from .nmf.halves import Halves, has_values
from .nmf.placing import estimate_log_scales, minimize_log_scale
from .nmf.symmetry import Parts, excess, is_of_product, stretched

# Inequalities that move no entry by this fraction of its source's size leave the scale as it is.
NEGLIGIBLE_SHIFT = 0.02
# The search ends when `STALL_SOLVES` solves in a row lower the cost by under this fraction.
COST_RTOL, STALL_SOLVES = 1e-3, 2
MAX_SOLVES = 50
WEIGHT_INCREASE, MAX_WEIGHT_INCREASES = 100.0, 15
# A relative distance or correction under this is zero.
RESOLUTION = 1e-8
# Alternation hands over to L-BFGS once no logarithm of a scale moves by this much.
LARGE_STEP = 0.1
# A source is idle if the projection moves it by under this fraction of another one's move.
IDLE_RATIO = 0.1
# L-BFGS stays within this factor of its initial estimate.
MAX_CORRECTION = 1e3


def fit_scales(
    nmf_problem: Halves, block: Block, point: Point, sample_weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return the factor by which to multiply each column of A, and to divide each row of S.

    Args:
        nmf_problem: the formulation, for its constraints on both factors.
        block: the half-step that will be solved.
        point: the held factor, and the free one by plain least squares.
        sample_weights: how much each sample of a free S counts.
    """
    require_values(nmf_problem.own_parameters)
    parts, zeros = Parts(nmf_problem), np.zeros(nmf_problem.n)
    if parts.is_scale_invariant() or not _is_held_factor_feasible(nmf_problem, block, point):
        return np.exp(zeros)  # a constraint on the held factor alone must hold as it is given
    block.follow(point, is_trial=True)
    terms, constraints = _select_linked_parts(block)
    auxiliary = [c for c in constraints if _has_auxiliary_variable(block, c)]
    penalties = [term for term in terms if _prefers_finite_scale(block, point, term, auxiliary)]
    logs = zeros
    if penalties:  # first, and alone, so that they decide only what the constraints leave open
        search = _ScaleSearch(nmf_problem, block, point, sample_weights, auxiliary, penalties)
        known = [term for term in penalties if has_values(term, block)]
        log = minimize_log_scale(partial(_evaluate_terms, block, point, known))
        search.balance_penalties(zeros + (log if np.isfinite(log) else 0.0))
        logs = search.refine_scales(logs)
    if parts.is_whole and parts.are_met(stretched(point, np.exp(logs))):
        return np.exp(logs)
    search = _ScaleSearch(nmf_problem, block, point, sample_weights, constraints, [])
    given = None if any(parts.is_equality) else search.project(logs)
    if given and given.shift < NEGLIGIBLE_SHIFT:
        return np.exp(logs)
    estimate = logs + estimate_log_scales(stretched(point, np.exp(logs)), parts)
    if parts.is_whole and parts.are_met(stretched(point, np.exp(estimate))):
        return np.exp(estimate)
    if search.project(estimate) is None:  # a constraint on the held factor may hold only as given
        search.project(logs)
    # If no scale is feasible, the solve itself reports that.
    return np.exp(search.refine_scales(logs))


def _select_linked_parts(block: Block) -> tuple[list[cp.Expression], list[cp.Constraint]]:
    """The terms and constraints that reach the free factor, other than through `A @ S`.

    They may reach it through auxiliary variables.
    """
    parts = [
        part
        for part in (*block.stage.model.terms, *block.stage.written_constraints)
        if not (contains(part, block.free) and is_of_product(part, block))
    ]
    variables = [block.free]
    for _ in block.stage.model.variables:
        linked = [part for part in parts if contains(part, *variables)]
        variables = list({v.id: v for part in linked for v in part.variables()}.values())
    terms = [part for part in linked if isinstance(part, cp.Expression)]
    return terms, [part for part in linked if isinstance(part, cp.Constraint)]


def _has_auxiliary_variable(block: Block, part: cp.Expression | cp.Constraint) -> bool:
    return any(variable is not block.free for variable in part.variables())


def _prefers_finite_scale(
    block: Block, point: Point, term: cp.Expression, auxiliary: list[cp.Constraint]
) -> bool:
    """True for a soft sum to one, and False for a term that rescaling drives to its infimum.

    A term with auxiliary variables cannot be evaluated yet. It counts if it has a constant offset,
    or one of the `auxiliary` constraints has.
    """
    if _has_auxiliary_variable(block, term):
        return any(map(_has_offset, (term, *auxiliary)))
    cost = partial(_evaluate_terms, block, point, [term])
    is_invariant = np.isclose(cost(1.0), cost(-1.0), atol=0)
    return not is_invariant and bool(np.isfinite(minimize_log_scale(cost)))


def _has_offset(part: cp.Expression | cp.Constraint) -> bool:
    """Whether `part` is not zero where all its variables are."""
    zeros = {id(variable): cp.Constant(np.zeros(variable.shape)) for variable in part.variables()}
    at_zero = substitute_nodes(part, zeros)
    return bool(np.any(excess(at_zero) if isinstance(part, cp.Constraint) else scalar(at_zero)))


def _evaluate_terms(block: Block, point: Point, terms: list[cp.Expression], log: float) -> float:
    """The sum of `terms` at `point`, with all scales multiplied by `exp(log)`."""
    block.follow(stretched(point, np.exp(log)), is_trial=True)
    return sum(map(scalar, terms))


def _is_held_factor_feasible(nmf_problem: Halves, block: Block, point: Point) -> bool:
    unweighted = nmf_problem.for_S if block.index else nmf_problem.for_A
    unweighted.follow(point, is_trial=True)
    return unweighted.find_broken_held_constraint() is None


@dataclass(frozen=True)
class _Projection:
    """The squared distance from the constraints at `logs`, and its derivatives in them.

    `cost` includes the `penalty`. `errors` holds the root mean square change of each source, and
    `shift` the largest change of an entry, both over the root mean square of that source.
    """

    logs: np.ndarray
    cost: float
    penalty: float
    gradient: np.ndarray
    curvature: np.ndarray
    errors: np.ndarray
    shift: float


class _ScaleSearch:
    """Projects the free factor onto `constraints`, at given scales. `best` is the nearest so far.

    With `penalties`, the projection is their proximal step.
    """

    def __init__(
        self,
        nmf_problem: Halves,
        block: Block,
        point: Point,
        sample_weights: np.ndarray | float,
        constraints: list[cp.Constraint],
        penalties: list[cp.Expression],
    ) -> None:
        self._nmf_problem, self._block, self._point = nmf_problem, block, point
        self._constraints, self._penalties = constraints, penalties
        self._sign = 1 if block.index else -1  # the free factor is divided by exp(sign · logs)

        # Each row of the target is one component of the free factor, of unit root mean square.
        plain = point[1] if block.index else point[0].T
        self._weights = np.square(sample_weights) * plain.any(axis=0)
        self._sizes = np.sqrt(plain**2 @ self._weights / (self._weights.sum() or 1.0))
        self._sizes[self._sizes == 0] = 1.0
        self._target = plain / self._sizes[:, None]
        self._gains = cp.Parameter((nmf_problem.n, nmf_problem.n), name="gains")
        self._free = block.free if block.index else block.free.T
        # Beside the penalties, the distance starts with the weight of the fit that it replaces.
        A, S = point
        self._build_stage(plain.size / (np.sum((A.T @ A) * (S @ S.T)) or 1.0))

    def _build_stage(self, penalty_weight: float) -> None:
        target, settings = shared_constant(self._target, "plain"), self._block.stage.settings
        self._weighted_penalties = [penalty_weight * term for term in self._penalties]
        terms = [cp.sum_squares(target - self._gains @ self._free), *self._weighted_penalties]
        self._stage = Stage(
            Model(terms, self._constraints).problem,
            solver=settings.solver,
            held=[*settings.held, self._gains],
            name="scales",
        )
        self._penalty_weight = penalty_weight
        self.best: _Projection | None = None

    def balance_penalties(self, logs: np.ndarray) -> None:
        """Raise the penalties' weight until they move the factor. A weak one has no gradient."""
        for _ in range(MAX_WEIGHT_INCREASES):
            found = self.project(logs)
            if found is None or abs(found.penalty) <= found.cost - found.penalty:
                return
            self._build_stage(WEIGHT_INCREASE * self._penalty_weight)
        self.project(logs)

    def project(self, logs: np.ndarray) -> _Projection | None:
        """Solve at `logs`, and update `best`. Return None if the problem is infeasible there."""
        if self.best is not None and np.array_equal(logs, self.best.logs):
            return self.best
        point = stretched(self._point, np.exp(logs))
        if not _is_held_factor_feasible(self._nmf_problem, self._block, point):
            return None
        self._block.follow(point, is_trial=True)
        assign(self._gains, np.diag(np.exp(self._sign * logs) / self._sizes))
        try:
            self._stage.solve()
        except SolveError:
            return None
        projected = self._gains.value @ self._free.value
        errors = projected - self._target
        penalty = sum(map(scalar, self._weighted_penalties))
        found = _Projection(
            logs,
            cost=np.sum(errors**2 @ self._weights) + penalty,
            penalty=penalty,
            # By the envelope theorem, the free factor can be held in the derivative.
            gradient=2 * self._sign * (errors * projected) @ self._weights,
            curvature=2 * projected**2 @ self._weights,
            errors=np.sqrt(errors**2 @ self._weights / (self._weights.sum() or 1.0)),
            shift=np.abs(errors).max(where=self._weights > 0, initial=0.0),
        )
        if self.best is None or found.cost < self.best.cost:
            self.best = found
        return found

    def refine_scales(self, default: np.ndarray) -> np.ndarray:
        """Return the best logarithms, or `default` if no projection was feasible.

        A source that is far too small to matter in a sum has almost no gradient, and the projection
        hardly moves it. The search then starts again with that source moving as much as any.
        """
        self._descend()
        if (first := self.best) is None:
            return default
        ratios = first.errors / (first.errors.max() or 1.0)
        is_idle = (ratios > RESOLUTION) & (ratios < IDLE_RATIO)
        if not is_idle.any() or first.errors.max() < NEGLIGIBLE_SHIFT:
            return first.logs
        self.best = None
        self.project(first.logs + np.sign(first.gradient) * np.log(np.where(is_idle, ratios, 1.0)))
        self._descend()
        is_better = (second := self.best or first).cost < first.cost / 2
        return second.logs if is_better else first.logs

    def _descend(self) -> None:
        """Move from `best` to a local minimum.

        Alternation, which fits the scales to the last projection, goes first while its steps are
        large: from far away, the gradient in a logarithm is too small for L-BFGS.
        """
        while (start := self.best) is not None:
            with np.errstate(all="ignore"):
                steps = np.log(1 - self._sign * start.gradient / start.curvature)
                common = np.log(1 - self._sign * start.gradient.sum() / start.curvature.sum())
            for step in (np.where(np.isfinite(steps), steps, common), common):
                if self.best is start and LARGE_STEP < np.abs(step).max() < np.inf:
                    self.project(start.logs + self._sign * step)
            if not (best := self.best or start).cost < start.cost - COST_RTOL * abs(start.cost):
                with suppress(StopIteration):
                    self._run_lbfgs(best)
                return

    def _run_lbfgs(self, start: _Projection) -> None:
        """Raises StopIteration once the cost has stalled."""
        # A source that the projection has emptied gets the curvature that it has at the optimum.
        curvature = np.maximum(start.curvature, 2 * self._weights.sum())
        negligible_cost = RESOLUTION**2 * curvature.sum()
        if not (newton_gain := np.sum(start.gradient**2 / curvature)) > negligible_cost:
            return
        # In these units the first step of L-BFGS, which has length 1, is the diagonal Newton step.
        units, costs = np.sqrt(newton_gain / curvature), []

        def evaluate_step(step: np.ndarray) -> tuple[float, np.ndarray]:
            found, best = self.project(start.logs + units * step), self.best or start
            costs.append(best.cost)
            gain = costs[-1 - STALL_SOLVES] - best.cost if len(costs) > STALL_SOLVES + 1 else np.inf
            if gain <= COST_RTOL * abs(best.cost) + negligible_cost:
                raise StopIteration
            if found is None:
                return 1.0, np.zeros_like(step)  # above the start, so the line search backtracks
            return (found.cost - start.cost) / newton_gain, found.gradient * units / newton_gain

        limits = np.log(MAX_CORRECTION) / units
        scipy.optimize.minimize(
            evaluate_step,
            np.zeros(len(units)),
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([-limits, limits]),
            options={"maxfun": MAX_SOLVES, "ftol": 0, "gtol": 0},
        )
