"""A stage for each block of one formulation, solved in turn."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from ...errors import FormulationError, SolveError
from ...stage import (
    Box,
    MatMul,
    Stage,
    StageSummary,
    Summarised,
    Watch,
    assign,
    assign_dual,
    nodes,
    put_off_duals,
)
from .blocks import Block, Point


class Alternation(Summarised):
    """A stage of which one solve is one step for each block, from the last block to the first.

    `make(name)` builds the block that frees that name. `blocks` are those of the formulation's
    arguments, and `every_block` goes on with those of its own variables. A point holds the
    arguments, and then the variables in `own_names`. `problem` and `reduced` are those of the
    last argument.
    """

    def __init__(self, make: Callable[[str], Block], names: list[str], name: str) -> None:
        self.blocks, self.name, self.solves = [make(each) for each in names[::-1]][::-1], name, 0
        owners = {key: found for block in self.blocks for key, found in block.owners.items()}
        self.every_block = self.blocks + [make(key) for key in owners if key in owners[key]]
        self.moving, self.names, self.own_names = self.every_block, names, list(owners)
        self.own = {key: self._owner(key).own[key] for key in owners}
        self._given = {key: self._owner(key).given_value(key) for key in owners}
        for block in self.every_block:
            block.own_names = self.own_names
            if any(leaf.shape != self.own[key].shape for key, leaf in block.own.items()):
                raise FormulationError("the formulation's variables differ from call to call")
        self.problem, self.sign = self.blocks[-1].stage.problem, self.blocks[-1].stage.sign
        stages = [block.stage for block in self.every_block]
        own = (p for stage in stages for p in stage.settings.own(stage.problem.parameters()))
        self.own_parameters = list({p.id: p for p in own}.values())
        self._watch = Watch(self.own_parameters)
        self.has_lag = any(block.lagged for block in self.every_block)

    def _owner(self, key: str) -> Block:
        return next(b for b in self.every_block if isinstance(b.own.get(key), cp.Variable))

    @property
    def steps(self) -> dict[str, Stage]:
        """Each block's stage, by the name that it frees."""
        return {block.name: block.stage for block in self.every_block}

    @property
    def reduced(self) -> cp.Problem:
        return self.blocks[-1].stage.reduced

    @property
    def solver(self) -> str:
        return self._solvers([block.stage.solver for block in self.every_block])

    def _solvers(self, solvers: list[str]) -> str:
        pairs = zip(solvers[::-1], self.every_block[::-1], strict=True)
        named = (f"{solver} for {block.name}" for solver, block in pairs)
        return solvers[0] if len(set(solvers)) == 1 else ", ".join(named)

    def boxes(self) -> list[Box]:
        """The bounds on each part of a point."""
        own = (self._owner(key).box(variable) for key, variable in self.own.items())
        return [*(block.box() for block in self.blocks), *own]

    def completed(self, point: Point, known: dict[str, Any] | None = None) -> Point:
        """With a start for each own variable: a known value of its shape, its `value=`, or zero."""
        if len(point) > len(self.names):
            return point
        rng, own = np.random.default_rng(0), []
        for key, variable in self.own.items():
            value = (known or {}).get(key)
            if value is None or np.shape(value) != variable.shape:
                value = self._given[key]
            if value is None:  # a product of two zeros could never move
                is_factor = self._multiplies_another(key)
                value = rng.random(variable.shape) if is_factor else np.zeros(variable.shape)
            own.append(np.array(value))
        return (*point, *own)

    def _multiplies_another(self, key: str) -> bool:
        block = self._owner(key)
        ids = {leaf.id for leaf in block.own.values()}

        def own_in(expr: cp.Expression) -> set[int]:
            return {leaf.id for leaf in (*expr.variables(), *expr.parameters())} & ids

        sides = (
            [own_in(arg) for arg in node.args]
            for term in block.stage.model.terms
            for node in nodes(term)
            if isinstance(node, MatMul)
        )
        return any(a and b and block.own[key].id in a | b for a, b in sides)

    def variables(self, point: Point) -> dict[str, np.ndarray]:
        """Copies of the own variables' values."""
        values = point[len(self.names) :]
        return {key: np.array(value) for key, value in zip(self.own_names, values, strict=True)}

    def step(self, point: Point, exact: bool, reverse: bool = False) -> tuple[Point, float]:
        """The next point, which is feasible whether or not this one was, and its cost."""
        for block in self.moving if reverse else self.moving[::-1]:
            point = block.run(point, exact, follows=False)
        self.solves += 1
        return point, block.stage.cost

    def cost(self, point: Point, if_feasible: bool = True) -> float:
        """What is minimised, without its constant terms; infinite if it cannot be judged yet."""
        block = self.blocks[0]
        block.assign(point)
        if any(variable.value is None for variable in block.stage.model.variables):
            return np.inf
        if if_feasible and not self._is_feasible(point):
            return np.inf
        block.stage.value()
        return block.stage.cost

    def _is_feasible(self, point: Point) -> bool:
        """As each block's own stage judges it. Nothing is asked of those that do not move."""
        self.assign(point)
        return all(block.stage.model.check.breach() is None for block in self.moving)

    def assign(self, point: Point) -> None:
        for block in self.every_block:
            block.assign(point)

    def follow(self, point: Point) -> None:
        """Bring the lagged Parameters up to a point."""
        for block in self.every_block:
            block.follow(point)

    def settle(self, point: Point) -> None:
        """Leave a result in the stages. Its duals cost a solve, so they wait until one is read."""
        if self.has_lag:
            self.follow(tuple(map(np.nan_to_num, point)))
        self.assign(point := tuple(map(np.array, point)))  # the caller may modify the result
        values = [copy(parameter.value) for parameter in self.own_parameters]
        for block in self.every_block:
            for constraint in block.stage.written_constraints:
                put_off_duals(constraint, partial(self._find_duals, block, point, values))

    def assign_parameters(self, values: list[np.ndarray | None]) -> None:
        for parameter, value in zip(self.own_parameters, values, strict=True):
            assign(parameter, value)

    def _find_duals(self, block: Block, point: Point, values: list[np.ndarray | None]) -> None:
        """`values` are those that the formulation's own Parameters had at the result."""
        current_values = [parameter.value for parameter in self.own_parameters]
        self.assign_parameters(values)
        try:
            block.run(tuple(map(np.nan_to_num, point)), follows=False)
        except SolveError:
            for constraint in block.stage.written_constraints:
                assign_dual(constraint, None)
        finally:
            self.assign_parameters(current_values)
            self.assign(point)

    def objective(self, cost: float) -> float:
        return self.blocks[0].stage.with_constants(cost)

    def parameters_changed(self) -> bool:
        """Whether a callback has changed the formulation's own Parameters since the last call."""
        if changed := self._watch.changed():
            self._watch = Watch(self.own_parameters)
        return changed

    def summary(self) -> StageSummary:
        parts = {block.name: block.stage.summary() for block in self.every_block}

        def each(field: str) -> str:
            return ". ".join(f"{key}: {getattr(parts[key], field)}" for key in reversed(parts))

        source = next(iter(parts.values())).source
        solver = self._solvers([part.solver for part in parts.values()])
        return StageSummary(
            self.name, source, each("size"), each("reduced_size"), solver, each("why"), self.solves
        )
