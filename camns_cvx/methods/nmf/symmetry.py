"""Which sources a formulation lets us rescale or exchange without changing anything.

It is tested at random points, so it depends on the problem alone, however it is spelled. A test
can miss a dependence, so `normalize_factors` also checks the factors that it returns.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np

from ...stage import (
    NO_LIMIT,
    POWER_ATOMS,
    NoMatch,
    Reader,
    Rows,
    contains,
    dense,
    describe,
    excess_of,
    is_met,
    is_product_of,
    nodes,
    read_bound,
    scalar,
    value_of,
)
from ..alternation.blocks import Block, Point
from ..alternation.lagged import Lagged
from ..fit import Symmetry, normalised
from .halves import Halves, has_values

STRETCH = 1e4
# Far enough to break any limit but 0, infinity, and the 1e20 that stands for infinity.
EXTREME = 1e19
# Values that are equal in exact arithmetic agree to this relative tolerance.
EQUALITY_RTOL = 1e-10


def stretched(point: Point, factors: Any) -> Point:
    """The same product, with the columns of A multiplied by `factors`."""
    factors = np.broadcast_to(factors, len(point[1]))
    return point[0] * factors, point[1] / factors[:, None]


def reordered(point: Point, order: Any) -> Point:
    return point[0][:, order], point[1][order]


def is_of_product(part: Any, block: Block) -> bool:
    """Whether the factors enter a term or a constraint only through their product."""
    if is_product_of(part, *block.leaves):
        return True
    if isinstance(part, Lagged):
        return is_of_product(part.of, block)
    return not any(part is leaf for leaf in block.leaves) and all(
        is_of_product(arg, block) for arg in part.args
    )


def excess(constraint: cp.Constraint) -> np.ndarray:
    """f in f ≤ 0 or f = 0, row by row."""
    with np.errstate(all="ignore"):
        if (found := excess_of(constraint)) is None:
            return np.atleast_1d(constraint.violation())
        return np.broadcast_to(dense(value_of(found[0])), found[0].shape)


class Parts:
    """The terms and constraints that can tell sources, or their scales, apart.

    `is_whole` is False if some cannot be evaluated from the factors alone, and are left out.
    """

    def __init__(self, nmf_problem: Halves) -> None:
        self._nmf_problem, self.n, self.is_whole = nmf_problem, nmf_problem.n, True
        self._blocks = blocks = nmf_problem.blocks
        self.terms: list[cp.Expression] = []
        self.constraints: list[cp.Constraint] = []
        for block in blocks:
            stage = block.stage
            # What also holds an earlier block's factor has been seen there.
            seen = [block.leaves[other.index] for other in blocks[: blocks.index(block)]]
            for part in (*stage.model.terms, *stage.model.constraints):
                if contains(part, *seen) or is_of_product(part, block) or _is_sign(part, block):
                    continue
                if not has_values(part, block):
                    self.is_whole = False
                else:
                    (self.terms if isinstance(part, cp.Expression) else self.constraints).append(
                        part
                    )
        self.constraints = [each for c in self.constraints for each in _as_limits(c)]
        self.is_equality = [(excess_of(c) or (None, False))[1] for c in self.constraints]

    def _assign(self, point: Point) -> None:
        for block in self._blocks:
            block.follow(point[:2], is_trial=True)

    def costs(self, point: Point) -> np.ndarray:
        self._assign(point)
        return np.array([scalar(term) for term in self.terms])

    def excesses(self, point: Point) -> list[np.ndarray]:
        self._assign(point)
        return [np.array(excess(constraint)) for constraint in self.constraints]

    def split_rows(self, point: Point) -> list[np.ndarray]:
        """For each constraint, its rows' varying parts above their constant ones."""
        self._assign(point)
        return [Rows(constraint).split() for constraint in self.constraints]

    def are_met(self, point: Point) -> bool:
        self._assign(point)
        return all(map(is_met, self.constraints))

    @cached_property
    def trial(self) -> Point:
        rng = np.random.default_rng(0)
        return tuple(0.5 + rng.random(leaf.shape) for leaf in self._blocks[0].leaves)

    @cached_property
    def _trial_points(self) -> list[Point]:
        """One of unit size and, if the data is far from that, one with each factor at its size."""
        (A, S), magnitude = self.trial, self._nmf_problem.data_magnitude
        is_unit_size = 1 / STRETCH < magnitude < STRETCH
        return [(A, S)] if is_unit_size else [(A, S), (magnitude * A, S), (A, magnitude * S)]

    def are_equivalent(self, point: Point, candidate: Point) -> bool:
        """Whether `candidate` has the terms' values at `point`, and meets the constraints."""
        costs = [np.sort(self.costs(each)) for each in (candidate, point)]
        return _are_close(*costs) and self.are_met(candidate)

    def normalize_factors(self, point: Point) -> tuple[Point, bool]:
        """Return `normalised(*point)`, as far as that changes no term and breaks no constraint.

        Also return whether every source then has mean 1.
        """
        found, fixed = self.symmetry(), Symmetry.none(self.n)
        unsorted, unscaled = (
            replace(found, groups=fixed.groups),
            replace(fixed, groups=found.groups),
        )
        for symmetry in (found, unsorted, unscaled):
            if self.are_equivalent(point, candidate := normalised(point[0], point[1], symmetry)):
                return candidate, bool(symmetry.is_free.all())
        return point, False

    def symmetry(self) -> Symmetry:
        n = self.n
        if not self.is_whole:
            return Symmetry.none(n)
        if not self.terms and not self.constraints:
            return Symmetry.full(n)
        groups = self.groups()
        is_free = np.zeros(n, bool)
        for group in np.unique(groups):
            is_free[groups == group] = self._has_free_scale(group)
        return Symmetry(groups, is_free)

    def is_scale_invariant(self) -> bool:
        """Whether every source can be rescaled."""
        return self.is_whole and all(map(self._has_free_scale, range(self.n)))

    def _has_free_scale(self, index: int) -> bool:
        source = np.arange(self.n) == index
        return all(
            self._are_terms_invariant(point, source) and self._are_rows_homogeneous(point, source)
            for point in (self._trial_points if self.terms or self.constraints else ())
        )

    def treats_alike(self, point: Point) -> bool:
        """Whether this pair would cost the same, and break the same, in any order."""

        def seen(point: Point) -> np.ndarray:
            rows = zip(self.excesses(point), self.is_equality, strict=True)
            broken = (np.abs(f) if is_equality else f.clip(0) for f, is_equality in rows)
            return np.array([self.costs(point).sum(), sum(f.sum() for f in broken)])

        places = np.arange(self.n)
        orders = [np.roll(way, k) for way in (places, places[::-1]) for k in range(self.n)]
        return all(_are_close(seen(reordered(point, order)), seen(point)) for order in orders[1:])

    def terms_name_sources(self) -> bool:
        orders = np.roll(range(self.n), 1), np.arange(self.n)[::-1]
        before = self._compute_fingerprint(np.arange(self.n), self.terms)
        return not all(_are_close(self._compute_fingerprint(o, self.terms), before) for o in orders)

    def groups(self) -> np.ndarray:
        """For each source, the first with which it can be exchanged."""
        n, places = self.n, np.arange(self.n)
        if not self.terms and not self.constraints:
            return np.zeros(n, int)
        parts = *self.terms, *self.constraints
        before = self._compute_fingerprint(places, parts)

        def is_symmetric(order: np.ndarray) -> bool:
            return _are_close(self._compute_fingerprint(order, parts), before)

        def exchanged(i: int, j: int) -> np.ndarray:
            return np.where(places == i, j, np.where(places == j, i, places))

        # One exchange and one rotation generate every order.
        if n == 1 or (is_symmetric(exchanged(0, 1)) and is_symmetric(np.roll(places, 1))):
            return np.zeros(n, int)
        groups = places.copy()
        for j in range(1, n):
            firsts = (i for i in np.unique(groups[:j]).tolist() if is_symmetric(exchanged(i, j)))
            groups[j] = next(firsts, j)
        return groups

    def _compute_fingerprint(
        self, order: np.ndarray, parts: Sequence[cp.Expression | cp.Constraint]
    ) -> np.ndarray:
        """The sorted values of `parts` at the trial points, with the sources in `order`."""
        values: list[list[Any]] = []
        for point in self._trial_points:
            self._assign(reordered(point, order))
            with np.errstate(all="ignore"):
                values += [
                    [scalar(part) for part in parts if isinstance(part, cp.Expression)],
                    [excess(part) for part in parts if isinstance(part, cp.Constraint)],
                    [each for part in parts for each in _evaluate_breakpoint_distances(part)],
                ]
        return np.concatenate([np.sort(np.concatenate([[], *each], axis=None)) for each in values])

    def _are_terms_invariant(self, point: Point, source: np.ndarray) -> bool:
        costs = self.costs(point)
        return all(_are_close(self.costs(each), costs) for each in _rescale_source(point, source))

    def _are_rows_homogeneous(self, point: Point, source: np.ndarray) -> bool:
        """Whether each row is multiplied by a power of the scale of `source`, or has no limit.

        Only then is its sign the same at every scale, for all factors and not just this `point`.
        """
        values = map(self.excesses, (point, *_rescale_source(point, source)))
        for middle, large, small in zip(*values, strict=True):
            with np.errstate(all="ignore"):
                is_power = (large / middle > 0) & np.isclose(large / middle * (small / middle), 1)
            is_zero = (middle == 0) & (large == 0) & (small == 0)
            if not np.all(is_power | is_zero | (np.maximum(large, small) < -NO_LIMIT / 2)):
                return False
        return True

    def escaping_penalty(self, point: Point) -> str | None:
        """A message, if shrinking some source's factor without end is feasible and keeps paying."""
        if not self.terms or not self.is_whole:
            return None
        at_start = self.costs(point)
        for sources in (np.ones(self.n), *np.eye(self.n)):
            for factor, grown in ((STRETCH, "A"), (1 / STRETCH, "S")):
                near, far = (self.costs(stretched(point, factor ** (k * sources))) for k in (1, 2))
                pays = far.sum() <= near.sum() < at_start.sum() - 1e-6 * np.abs(at_start).sum()
                if pays and self.are_met(stretched(point, factor ** (2 * sources))):
                    return (
                        f"{describe(self.terms[np.argmax(at_start - far)])} can be driven to zero "
                        f"or to its minimum by rescaling, so it only makes {grown} grow. Fix the "
                        f"scale with the constraint `{grown} <= 1`, or penalise {grown} too"
                    )
        return None


def _rescale_source(point: Point, source: np.ndarray) -> list[Point]:
    return [stretched(point, np.where(source, factor, 1.0)) for factor in (EXTREME, 1 / EXTREME)]


def _as_limits(constraint: cp.Constraint) -> list[cp.Constraint]:
    """A bound in any spelling, such as |S − library| ≤ 1, as a plain floor and a plain cap."""
    is_lagged = any(isinstance(parameter, Lagged) for parameter in constraint.parameters())
    if is_lagged or (excess_of(constraint) or (None, True))[1]:
        return [constraint]
    try:
        bound = read_bound(Reader(), constraint)
    except NoMatch:
        return [constraint]
    variable, box = bound.variable, bound.box
    floor = [variable >= box.lower] if np.any(box.lower > -np.inf) else []
    return floor + ([variable <= box.upper] if np.any(box.upper < np.inf) else [])


def _evaluate_breakpoint_distances(part: cp.Expression | cp.Constraint) -> list[np.ndarray]:
    """The magnitudes of the arguments of each atom that may be piecewise, such as `pos(S - c)`.

    Such an atom is flat or linear away from its breakpoint, where its value does not show `c`.
    """
    distances = []
    for node in nodes(part):
        is_skipped = isinstance(node, (cp.Constraint, *POWER_ATOMS)) or not node.args
        if not (is_skipped or node.is_atom_affine()):
            values = [dense(value_of(arg)) for arg in node.args]
            if type(node) in (cp.maximum, cp.minimum):
                values = [first - second for first, second in combinations(values, 2)]
            distances += [np.abs(value) for value in values]
    return distances


def _are_close(a: np.ndarray, b: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        is_equal = (a == b) | (np.isnan(a) & np.isnan(b))
        return bool(np.all(is_equal | (np.abs(a - b) <= EQUALITY_RTOL * np.abs(b))))


def _is_sign(constraint: Any, block: Block) -> bool:
    """Whether it compares a whole factor with zero, which saves the usual model any trial."""
    return (
        isinstance(constraint, cp.Constraint)
        and len(constraint.args) == 2
        and any(
            any(factor is leaf for leaf in block.leaves)
            and not (zero.variables() or zero.parameters() or np.any(dense(value_of(zero))))
            for factor, zero in (constraint.args, constraint.args[::-1])
        )
    )
