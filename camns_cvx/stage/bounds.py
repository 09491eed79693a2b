"""The constraints that only bound single entries of a variable, or fix them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from .internals import MatMul, assign_dual, has_one_dual
from .reading import NoMatch, Reader, Reading, excess_of, places, selected_variable, spread
from .trees import nodes

# Bounds that cross by less than this share of their size differ by rounding alone.
ROUNDING = 1e-14
# Beside ordinary limits, one of at least this size is the usual way to write "no limit".
NO_LIMIT = 1e20


@dataclass(frozen=True)
class Box:
    """lower ≤ x ≤ upper. Each is a scalar, or broadcasts to the variable."""

    lower: Any = -np.inf
    upper: Any = np.inf

    def __and__(self, other: Box) -> Box:
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        if np.any(crosses := lower > upper):
            with np.errstate(invalid="ignore"):
                lower = np.where(crosses & (lower - upper < ROUNDING * abs(upper)), upper, lower)
        return Box(lower, upper)

    @property
    def is_empty(self) -> bool:
        return bool(
            np.any((self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf))
        )

    def holds(self, x: np.ndarray) -> bool:
        """False for NaN too."""
        is_above = x.min() >= self.lower if np.ndim(self.lower) == 0 else (x >= self.lower).all()
        if np.ndim(self.upper) == 0:
            return bool(is_above and (self.upper == np.inf or x.max() <= self.upper))
        return bool(is_above and (x <= self.upper).all())


@dataclass(frozen=True)
class Bound:
    """A constraint as `lower ≤ picked ≤ upper`, for a selection of entries.

    `slope` is that of the constraint's row in each entry, and `reductions` are the atoms, such as
    `max`, through which a row bounds several.
    """

    constraint: cp.Constraint
    picked: cp.Expression
    lower: Any
    upper: Any
    slope: Any
    reductions: list[cp.Expression]

    @property
    def variable(self) -> cp.Variable:
        return self.picked.variables()[0]

    @cached_property
    def box(self) -> Box:
        return Box(
            _plain(spread(self.picked, self.lower, np.maximum, -np.inf)),
            _plain(spread(self.picked, self.upper, np.minimum, np.inf)),
        )

    def claim(self, held: np.ndarray, box: Box) -> np.ndarray:
        """The multipliers for the part of a slope that this bound holds, which leaves `held`."""
        at: Any = ... if not self.picked.args else np.unravel_index(places(self.picked), held.shape)
        lower, upper = (np.broadcast_to(side, held.shape)[at] for side in (box.lower, box.upper))
        share = held[at] * np.where(held[at] > 0, self.lower >= lower, self.upper <= upper)
        if self.picked.args:  # an entry may be picked twice
            share = share / np.maximum(spread(self.picked, share != 0, np.add, 0.0)[at], 1)
        held -= spread(self.picked, share, np.add, 0.0)
        duals = -share / np.where(self.slope == 0, np.inf, self.slope) + 0.0
        if self.reductions:
            duals = np.abs(duals)
            for atom in self.reductions[::-1]:
                duals = (
                    duals.sum(axis=atom.axis).reshape(atom.shape)
                    if type(atom) is not cp.abs
                    else duals
                )
        return duals


def read_bound(reader: Reader, constraint: cp.Constraint) -> Bound:
    """Raises `NoMatch` if the constraint is no bound."""
    has_product = any(type(node) is MatMul and not node.is_constant() for node in nodes(constraint))
    if has_product or (excess := excess_of(constraint)) is None:  # before any long array is made
        raise NoMatch
    affine, is_equality = reader.affine(excess[0]), excess[1]
    core, gain, offset = affine.core, np.asarray(affine.gain), affine.full_offset
    edge = -offset / np.where(gain == 0, 1.0, gain) + 0.0
    has_lower, has_upper = (gain != 0, gain != 0) if is_equality else (gain < 0, gain > 0)
    # A row without the variable is true or false by itself.
    is_false = (gain == 0) & (offset != 0 if is_equality else offset > 0)
    lower = np.where(has_lower, edge, np.where(is_false, np.inf, -np.inf))
    upper = np.where(has_upper, edge, np.inf)
    reductions = []
    while core is not None and type(core) in (cp.max, cp.min, cp.norm_inf, cp.abs):
        if not constraint.is_dcp():  # `max(x) <= 1` bounds every entry, and `max(x) >= 1` none
            raise NoMatch
        if type(core) is not cp.abs and core.axis is not None and not core.keepdims:
            lower, upper, gain = (
                np.expand_dims(np.broadcast_to(side, core.shape), core.axis)
                for side in (lower, upper, gain)
            )
        if type(core) in (cp.abs, cp.norm_inf):
            lower = np.maximum(lower, -upper)
        inner = reader.affine(core.args[0])
        if core.parameters() or np.ndim(inner.gain) or not inner.gain:
            raise NoMatch  # a gain that may be zero is left to the check of rows
        ends = [(side - inner.full_offset) / inner.gain for side in (lower, upper)]
        reductions.append(core)
        core, (lower, upper) = inner.core, ends if inner.gain > 0 else ends[::-1]
        gain = gain * inner.gain
    if selected_variable(core) is None:
        raise NoMatch
    return Bound(constraint, core, lower, upper, gain, reductions)


def _plain(side: np.ndarray) -> Any:
    """A side that is the same everywhere, as the scalar that it is."""
    return float(side.flat[0]) if side.size == 1 or side.min() == side.max() else side


class Bounds:
    """Some constraints, parted into the `bounds` and the `others`."""

    def __init__(self, constraints: list[cp.Constraint]) -> None:
        self.bounds: list[cp.Constraint] = []
        self.others: list[cp.Constraint] = []
        self._readings: list[Reading[Bound]] = []
        for constraint in constraints:
            try:
                self._readings.append(Reading(lambda r, c=constraint: read_bound(r, c)))  # type: ignore[misc]
                self.bounds.append(constraint)
            except NoMatch:
                self.others.append(constraint)
        self._parts: list[Bound] = []
        self._boxes: dict[int, tuple[cp.Variable, Box]] = {}

    def boxes(self) -> dict[int, tuple[cp.Variable, Box]]:
        """Each bounded variable and its box, by its id, for the Parameters' current values."""
        parts = [reading.current() for reading in self._readings]
        if list(map(id, parts)) != list(map(id, self._parts)):
            self._parts, self._boxes = parts, {}
            for bound in parts:
                variable, box = self._boxes.get(bound.variable.id, (bound.variable, Box()))
                self._boxes[variable.id] = variable, box & bound.box
        return self._boxes

    def box(self, variable: cp.Variable) -> Box:
        return self.boxes().get(variable.id, (variable, Box()))[1]

    def assign_duals(self, variable: cp.Variable, held: np.ndarray) -> None:
        """Share out the slope that the bounds hold. Of two equal bounds, the first takes it."""
        box = self.box(variable)
        for bound in self._parts:
            if bound.variable is variable and has_one_dual(bound.constraint):
                assign_dual(bound.constraint, bound.claim(held, box))

    def on(self, variable: cp.Variable) -> list[cp.Constraint]:
        return [c for c in self.bounds if c.variables()[0].id == variable.id]
