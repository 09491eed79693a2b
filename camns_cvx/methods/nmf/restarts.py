"""Which starts to run, and when one has been enough."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from ...errors import SolveError
from ...stage import contains, is_met
from ..alternation.blocks import Point
from ..alternation.descent import Descent
from ..subspace import relative_residual
from .halves import Halves, has_values
from .placing import exchanges, likely_orders, misfits, scaled
from .starts import NAMED, cleaned, given_pair, settled
from .symmetry import Parts, reordered

# Orders of the components race for a few steps, and the leaders are then run to the end.
MOST_RACED, RACE_STEPS, MOST_FINISHED = 24, 6, 3
MOST_STARTS = 5


class Starts:
    """`init` is a name, or a pair. With `keeps_order`, a pair is used just as it is."""

    def __init__(
        self, stage: Halves, init: Any, keeps_order: bool, rng: np.random.Generator
    ) -> None:
        self._stage, self._init, self._keeps_order, self._rng = stage, init, keeps_order, rng
        self._given = None if isinstance(init, str) else given_pair(init, self._clean, stage.n)
        if self._given is None and init not in NAMED:
            raise ValueError(
                f"init must be one of {', '.join(NAMED)}, a Separation or (A, S); not {init!r}"
            )
        self._plain: Point | None = None

    @cached_property
    def _clean(self) -> Any:
        stage = self._stage
        is_robust = isinstance(self._init, str) and stage.is_robust
        return cleaned(stage.X, stage.missing, stage.n, is_robust, self._rng)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self._stage)

    @cached_property
    def _groups(self) -> np.ndarray:
        return self._parts.groups()

    def __iter__(self) -> Iterator[Point]:
        """Without end: those from `init`, then from the other named starts, then random ones."""
        if self._given is None:
            yield from self._placed(self._named(self._init))
        elif self._keeps_order or self._parts.treats_alike(self._given):
            yield self._given if self._keeps_order else self._scaled_if_broken(self._given)
        else:
            yield from self._placed(self._given)
        # Any start that is fitted to the filled-in data would share the first one's mistakes.
        while self._stage.missing is not None and not self._groups.any():
            yield scaled(self._named("random"), self._parts)
        others = [name for name in NAMED if self._given is not None or name != self._init]
        for name in chain(others, repeat("random")):
            yield next(self._placed(self._named(name)))

    def is_enough(self, runs: list[Descent]) -> bool:
        """Whether the default can stop. Named sources or missing data can mislead one start."""
        if (self._keeps_order and self._given is not None) or len(runs) >= MOST_STARTS:
            return True
        best = min(runs, key=lambda run: run.cost)
        return self._is_in_order(best.point[:2]) and self._is_confirmed(best, runs)

    def _is_in_order(self, point: Point) -> bool:
        if not self._groups.any():
            return True
        return self._parts.treats_alike(point) if self._plain is None else self._fits(point)

    def _is_confirmed(self, best: Descent, runs: list[Descent]) -> bool:
        """Missing entries make local minima, and so do the concave terms that a lag stands for."""
        is_plain = self._stage.missing is None and not self._stage.has_lag
        if is_plain or self._given is not None or not best.converged:
            return True
        return any(run.agrees_with(best) for run in runs if run is not best)

    def _fits(self, point: Point) -> bool:
        """Whether the constraints cost so little fit that no other order could do much better."""
        stage = self._stage
        if self._plain is None or self._parts.terms_name_sources() or stage.is_robust:
            return False
        (M, L), n = stage.X.shape, stage.n
        # The true factors leave more than a free fit does, by the share that it spends on noise.
        spent = min(n * (M + L - n) / (M * L), 0.5)
        ours, free = (relative_residual(self._clean, *pair) ** 2 for pair in (point, self._plain))
        return ours <= free * (1 + spent / 2)

    def _named(self, name: str) -> Point:
        point = NAMED[name](self._clean, self._stage.n, self._rng)
        if self._stage.has_lag:  # a lagged bound must have a value before the bounds are read
            self._stage.follow(self._stage.completed(point))
        if any(block.stage.model.check.domain for block in self._stage.blocks):
            return tuple(np.maximum(x, x.mean() / 100) for x in point)  # log 0 is not a start
        return point

    def _scaled_if_broken(self, point: Point) -> Point:
        return point if self._parts.are_met(point) else scaled(point, self._parts)

    def _is_confining(self, point: Point) -> bool:
        """Whether the constraints would hold a rough start close to where its first step lands."""
        block = self._stage.for_S
        block.follow(point)
        joining = (c for c in block.stage.model.constraints if contains(c, *block.held))
        is_broken = any(has_values(c, block) and not is_met(c) for c in joining)
        return is_broken or any(self._parts.is_equality)

    def _placed(self, point: Point) -> Iterator[Point]:
        parts, groups = self._parts, self._groups
        if self._given is None and not groups.any() and self._is_confining(point):
            point = settled(point, self._clean)
        first = scaled(point, parts)
        if not groups.any() or (self._plain is None and parts.treats_alike(first)):
            yield first
        if not groups.any():
            return
        self._plain = plain = settled(point, self._clean)
        orders = likely_orders(misfits(plain, parts), groups)

        def placed(order: tuple[int, ...]) -> Point:
            return scaled(reordered(plain, list(order)), parts)

        yield placed(orders[0])
        for order in self._raced(orders, placed)[: MOST_FINISHED - 1]:
            yield placed(order)

    def _raced(self, orders: list[tuple[int, ...]], placed: Any) -> list[tuple[int, ...]]:
        """The orders after the first, by their cost after a few steps."""
        costs: dict[tuple[int, ...], float] = {}
        waiting, stage, solves = orders[:MOST_RACED], self._stage, self._stage.solves
        while waiting and len(costs) < 3 * MOST_RACED:
            for order in waiting:
                run = Descent(stage, placed(order), 0.0, lambda point, cost: 1.0)
                try:
                    run.begin()
                    for _ in range(RACE_STEPS):
                        run.advance()
                except SolveError:
                    pass  # this order cannot meet the constraints
                costs[order] = run.cost
            leader = min(costs, key=costs.__getitem__)
            waiting = [o for o in exchanges(leader, self._groups) if o not in costs][:MOST_RACED]
        stage.solves = solves
        return sorted(costs.keys() - {orders[0]}, key=lambda order: (costs[order], order))
