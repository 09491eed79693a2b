"""One formulation as a stage for each block, with the other blocks held in Parameters."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

import cvxpy as cp
import numpy as np

from ...stage import (
    Bounds,
    Box,
    NotConvex,
    Stage,
    assign,
    build,
    next_id,
    rewrite,
    substitute_nodes,
)
from ..barrier.routes import BARRIER_ROUTES
from .lagged import Lagged
from .own_variables import as_held, own_variables, owners

type Point = tuple[np.ndarray, ...]
type Shapes = Mapping[str, tuple[int, ...]]


class Block:
    """The stage that frees one block. `formulation` takes every block, in the order of `shapes`.

    `own` holds the formulation's own variables by name. They are all free, unless it `shares_own`
    with other blocks: a Parameter then stands for each that moves in another's step.
    """

    def __init__(
        self,
        formulation: Callable[..., cp.Problem],
        shapes: Shapes,
        free: str,
        name: str,
        solver: str | None = None,
        by_barrier: bool = False,
        shares_own: bool = False,
    ) -> None:
        self.name, self._shares_own = free, shares_own
        self.index = list(shapes).index(free) if free in shapes else -1
        if isinstance(solver, str) and solver.lower() == "barrier":
            solver, by_barrier = None, True

        def make(signs: Mapping[str, dict[str, bool]]) -> None:
            leaves = {
                key: (cp.Variable if key == free else cp.Parameter)(
                    shape, name=key, **signs.get(key, {})
                )
                for key, shape in shapes.items()
            }
            self.leaves = list(leaves.values())
            self.held = [leaf for key, leaf in leaves.items() if key != free]
            changing = list(self.held)

            @wraps(formulation)
            def sorted_out(*arguments: cp.Expression) -> cp.Problem:
                self._made_after = next_id()
                problem = formulation(*arguments)
                if isinstance(problem, cp.Problem):
                    problem = self._with_own_sorted(problem, leaves)
                    changing.extend(p for p in self.own.values() if isinstance(p, cp.Parameter))
                    changing.extend(self.lagged)
                return problem

            self.stage = Stage(
                sorted_out,
                *self.leaves,
                solver=solver,
                name=name,
                tol=1e-9,
                held=changing,
                routes=BARRIER_ROUTES if by_barrier else None,
            )

        try:
            make({})
        except NotConvex:  # a term may be convex only thanks to the sign of a held block
            constraints = build(formulation, self.leaves).constraints
            make({leaf.name(): _sign(leaf, constraints) for leaf in self.held})
        self.free = self.leaves[self.index] if free in shapes else self.own[free]
        self.own_names = list(self.own)

    def _with_own_sorted(self, problem: cp.Problem, leaves: dict[str, Any]) -> cp.Problem:
        self.lagged = [p for p in problem.parameters() if isinstance(p, Lagged)]
        self.own: dict[str, Any] = own_variables(problem, leaves, self._made_after)
        self.owners = owners(problem, leaves, self.own) if self.own else {}
        held = {key: self.own[key] for key, free in self.owners.items() if self.name not in free}
        if not (held and self._shares_own):
            return problem
        self.own |= {key: as_held(variable, key) for key, variable in held.items()}
        swaps = {id(variable): self.own[key] for key, variable in held.items()}
        swapped = partial(substitute_nodes, replacements=swaps)
        for parameter in self.lagged:
            parameter.rewrite(swapped)
        return cp.Problem(swapped(problem.objective), list(map(swapped, problem.constraints)))

    def given_value(self, key: str) -> Any:
        """A variable's `value=`. One made outside the formulation may hold an earlier result."""
        return self.own[key].value if self.own[key].id >= self._made_after else None

    def assign(self, point: tuple[Any, ...]) -> None:
        """A point may stop short of the own variables, which then keep their values."""
        leaves = *self.leaves, *map(self.own.get, self.own_names)
        for leaf, value in zip(leaves, point, strict=False):
            if leaf is not None:
                assign(leaf, value)

    def follow(self, point: tuple[Any, ...], is_trial: bool = False) -> None:
        self.assign(point)
        for parameter in self.lagged:
            parameter.follow(is_trial)

    def run(self, point: tuple[Any, ...], exact: bool = True, follows: bool = True) -> Point:
        """The point with this block moved. The stage's `cost` is then its cost."""
        self.follow(point) if follows else self.assign(point)
        self.stage.solve() if exact else self.stage.improve()
        leaves = *self.leaves, *map(self.own.get, self.own_names)
        pairs = zip(leaves, point, strict=False)
        return tuple(leaf.value if isinstance(leaf, cp.Variable) else old for leaf, old in pairs)

    def variables(self) -> dict[str, np.ndarray]:
        """Copies of the own variables' values."""
        return {key: np.array(leaf.value) for key, leaf in self.own.items()}

    def box(self, variable: cp.Variable | None = None) -> Box:
        """The bounds that are known now, and do not depend on another block."""
        variable = self.free if variable is None else variable
        held = {leaf.id for leaf in self.stage.settings.held}

        def is_known(constraint: cp.Constraint) -> bool:
            return all(p.id not in held and p.value is not None for p in constraint.parameters())

        known = filter(is_known, self.stage.model.constraints)
        return Bounds([*known, *variable.domain]).box(variable)


def _sign(held: cp.Parameter, constraints: list[cp.Constraint]) -> dict[str, bool]:
    """The attribute that the constraints without any other Parameter or Variable give a block."""
    variable = cp.Variable(held.shape)
    alone = [
        c for c in constraints if not c.variables() and [p.id for p in c.parameters()] == [held.id]
    ]
    freed = [rewrite(c, lambda node: variable if node is held else None) for c in alone]
    box = Bounds(freed).box(variable)
    return {"nonneg": True} if np.all(box.lower >= 0) else {"nonpos": bool(np.all(box.upper <= 0))}
