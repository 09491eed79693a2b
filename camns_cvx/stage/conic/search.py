"""Solving a cone program again, in other ways, until its answer can be believed.

Every route that ends in a solver ends here, so this is the one place that recovers from a stall,
from scales that missed the answer's size, and from a false "infeasible" or "unbounded".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from .backends import EFFORTS, Outcome, on_vertex, run_clarabel, run_named
from .program import ConeData, ConeProgram
from .scaling import Scaling
from .signs import RESOLVED, end_of_ray, far_limits, overlooked, size_of_cost, tightest_limit
from .sizes import Sizes

# A scaled answer outside this range means that the scales missed its size.
TRUSTED_SIZES = 1e-3, 1e4
# The gap that is wanted, as a share of the objective's terms.
WANTED_GAP = 1e-7
# An answer is loose if its gap is over the first share of the objective's terms and, since an
# exact fit has none, over the second share of their size before anything in them cancels.
LOOSE_GAP = 1e-5, 1e-8
MOST_ATTEMPTS = 8
SMALL_LP_ENTRIES = 50_000


@dataclass(frozen=True)
class Plan:
    """The sizes expected of the unknowns and of the objective, and which of `EFFORTS` to make."""

    sizes: np.ndarray
    cost: float | None = None
    effort: int = 0


@dataclass(frozen=True)
class Search:
    """`as_written` puts an outcome in the variables, and returns the objective or a breach.

    `magnitude` is the size of the objective as written there, if nothing in it cancelled.
    """

    program: ConeProgram
    scaling: Scaling
    sizes: Sizes
    data: ConeData
    solver: str
    tol: float
    as_written: Callable[[Outcome], float | str]
    magnitude: Callable[[], float]

    @cached_property
    def _units(self) -> np.ndarray:
        return self.sizes.units(self.data)

    def run(self) -> Outcome:
        """A status of "infeasible" or "unbounded" has been confirmed."""
        guess, status = self.sizes.guess(self.data, self._units), ""
        if (is_far := far_limits(self.program, self.data, guess)).any():
            # An optimum without the far limits that meets them is the optimum with them.
            near = replace(self, data=replace(self.data, b=np.where(is_far, np.inf, self.data.b)))
            outcome = near._refined(near._plan(self.sizes.guess(near.data, self._units)))
            if outcome.status == "optimal" and not outcome.is_loose:
                reached = self.program.A.filled(self.data.A) @ outcome.x
                if np.all(reached[is_far] <= self.data.b[is_far]):
                    return outcome
        loose: list[Outcome] = []
        # Sizes that are too large are the easier to recover from. The last are the user's own.
        for sizes in (guess, 1e4 * guess, np.ones_like(guess)):
            if (outcome := self._refined(self._plan(sizes))).is_loose:
                loose.append(outcome)
                continue
            if outcome.status in ("infeasible", "unbounded") and self._is_infeasible:
                return Outcome("infeasible")
            # Rays of curved cones are not checked, so one must be seen at two scales.
            is_seen = self.program.is_polyhedral or status == "unbounded"
            if outcome.status == "optimal" or (outcome.status == "unbounded" and is_seen):
                return outcome
            is_false = outcome.status == "infeasible"
            status = status or ("a false claim of infeasibility" if is_false else outcome.status)
        if loose:  # at every scale, as when the objective and its variables vanish together
            self.as_written(outcome := min(loose, key=lambda each: each.value))
            return outcome
        if self._is_infeasible:
            return Outcome("infeasible")
        return Outcome("a doubtful ray" if status == "unbounded" else status)

    def _plan(self, sizes: np.ndarray, effort: int = 0) -> Plan:
        return Plan(self.sizes.within_bounds(sizes, self.data), None, effort)

    def _refined(self, plan: Plan) -> Outcome:
        """Solve, and solve again as the answer suggests, for as long as that helps."""
        best: Outcome | None = None
        following: Plan | None = plan
        for _ in range(MOST_ATTEMPTS):
            if following is None:
                break
            outcome, following = self._judged(self._attempt(following), following)
            if outcome.status == "optimal" and best is not None:
                has_gained = outcome.value < best.value - min(best.gap, outcome.gap)
                # An attempt that stalled is no evidence that the best is as good as can be.
                is_open = best.is_loose or (outcome.is_rough and not best.is_rough)
                following = following if has_gained or is_open else None
                if has_gained or (outcome.gap < best.gap and outcome.value < best.value + best.gap):
                    best = outcome
            elif outcome.status == "optimal":
                best = outcome
            elif best is not None and not best.is_loose:
                break
        if best is not None and best is not outcome:
            self.as_written(best)
        return best or outcome

    def _attempt(self, plan: Plan) -> Outcome:
        """One solve, with the outcome in the user's units."""
        program = self.program
        scaled, scales = self.scaling.apply(self.data, plan.sizes, plan.cost)
        if self.solver == cp.CLARABEL:
            outcome = run_clarabel(program, scaled, self.tol, EFFORTS[plan.effort % len(EFFORTS)])
        else:
            outcome = run_named(program, scaled, self.solver)
        if outcome.x is None or outcome.z is None:
            return outcome
        is_small = 0 < scaled.q.size * scaled.b.size < SMALL_LP_ENTRIES
        if outcome.status == "optimal" and program.is_polyhedral and not len(scaled.P) and is_small:
            outcome = on_vertex(program, scaled, outcome)
        x = np.asarray(outcome.x) * scales.columns
        z = self.scaling.duals(np.asarray(outcome.z), scales)
        return replace(outcome, x=x, z=z, gap=outcome.gap / scales.cost, scales=scales)

    def _judged(self, outcome: Outcome, plan: Plan) -> tuple[Outcome, Plan | None]:
        """The outcome, "optimal" only if it can be used, and a plan that may do better, if any."""
        program, data, x = self.program, self.data, outcome.x
        if x is None or "infeasible" in outcome.status.lower() or not np.isfinite(x).all():
            return outcome, None
        if outcome.status == "unbounded":
            if (sizes := end_of_ray(program, data, x, plan.sizes)) is None:
                return outcome, None
            return Outcome("its answer ran away"), Plan(sizes, None, plan.effort)
        size = np.abs(x / plan.sizes).max()
        if size > TRUSTED_SIZES[1]:
            ran_away = Outcome("its answer ran away, so the problem may be unbounded")
            return ran_away, Plan(self._following(x, plan), None, plan.effort)
        if outcome.status != "optimal":
            return outcome, Plan(self._following(x, plan), plan.cost, plan.effort + 1)
        if (outcome := self._met(outcome, plan)).status != "optimal":
            return outcome, Plan(self._following(x, plan, by_entry=True), None, plan.effort + 1)
        cost = size_of_cost(program, data, x)
        if size >= RESOLVED and self._is_loose(outcome.gap, cost):
            # Some variable is far smaller than was expected, though another has hidden that.
            return replace(outcome, is_loose=True), Plan(
                self._following(x, plan), None, plan.effort
            )
        if (sizes := overlooked(program, data, outcome)) is not None:
            sizes = self.sizes.within_bounds(sizes, data)
            if np.any(sizes > 10 * plan.sizes):
                return outcome, Plan(sizes, None, plan.effort)
        if size < RESOLVED:  # zero, or else held by limits that are lost at this scale
            zero = self._met(replace(outcome, x=0 * x), plan)
            outcome = zero if zero.value <= outcome.value else self._met(outcome, plan)
            share = tightest_limit(program, self.scaling.apply(data, plan.sizes, None)[0])
            return outcome, self._plan(share * plan.sizes) if share < TRUSTED_SIZES[0] else None
        if size < TRUSTED_SIZES[0] or outcome.is_rough:
            return outcome, Plan(self._following(x, plan), None, plan.effort + outcome.is_rough)
        is_zero = plan.cost is not None and cost < 100 * outcome.gap
        if outcome.gap <= WANTED_GAP * cost or is_zero or outcome.scales is None:
            return outcome, None
        # The cost was scaled by a term that vanishes here, which has hidden the others.
        return outcome, Plan(plan.sizes, max(cost, RESOLVED / outcome.scales.cost), plan.effort)

    def _is_loose(self, gap: float, cost: float) -> bool:
        return gap > LOOSE_GAP[0] * cost and 0 < LOOSE_GAP[1] * self.magnitude() < gap

    def _following(self, x: np.ndarray, plan: Plan, by_entry: bool = False) -> np.ndarray:
        """The sizes that an answer shows: each variable's, or each entry's own."""
        found = np.abs(x)
        if not by_entry:
            found = self._units * self.sizes.by_variable(found / self._units)
        return self.sizes.within_bounds(np.maximum(found, RESOLVED * plan.sizes), self.data)

    def _met(self, outcome: Outcome, plan: Plan) -> Outcome:
        """The outcome if it meets the problem as written, if need be with its noise set to zero."""
        x, data = np.asarray(outcome.x), self.data
        if isinstance(value := self.as_written(outcome), str):
            x = np.where(np.abs(x) < 1e-2 * RESOLVED * plan.sizes, 0.0, x)
            if isinstance(value := self.as_written(outcome := replace(outcome, x=x)), str):
                return replace(outcome, status=f"it breaks {value}", value=np.nan)
        # The solver's own unknowns, for atoms like |x|, can be wrong where the user's are not.
        solved = x @ (self.program.times_P(data.P, x) / 2 + data.q) + data.constant
        assert outcome.scales is not None
        if abs(value - solved) <= 1e-5 * max(1 / outcome.scales.cost, abs(value)) < np.inf:
            return replace(outcome, value=value, gap=max(outcome.gap, value - solved))
        return replace(
            outcome, status="its objective is not the one that was written", value=np.nan
        )

    @cached_property
    def _is_infeasible(self) -> bool:
        """Judged without the objective, whose weights have no bearing on it."""
        program, b = self.program, self.data.b
        if program.is_polyhedral and b.min(initial=0) >= 0 and not b[: program.n_equalities].any():
            return False  # zero is feasible
        data = replace(self.data, P=np.zeros_like(self.data.P), q=np.zeros_like(self.data.q))
        bare, is_claimed = replace(self, data=data), False
        guess = self.sizes.guess(data, bare._units)
        for plan in (self._plan(guess), self._plan(1e3 * guess, effort=1)):
            outcome = bare._attempt(plan)
            if outcome.status == "optimal" and not isinstance(self.as_written(outcome), str):
                return False
            is_claimed |= "infeasible" in outcome.status.lower()
        return is_claimed
