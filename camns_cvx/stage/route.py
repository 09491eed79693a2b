"""What every way of solving a stage has in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import cvxpy as cp

from .model import Model
from .summary import size_of


@dataclass
class Settings:
    """What a stage asks of its routes. `tol`, the gaps and `sharpness` may change between solves.

    Attributes:
        solver: the cvxpy solver that was named, which must then get every solve; or None.
        routes: the routes to try, in order.
        sharpness: how little `improve` may round the corner of an absolute value, from 0 up.
        gap: the duality gap at which splitting stops, as a share of the objective.
        l1_gap: the same under an ℓ1 loss, where each digit costs far more.
        written: the ids of the user's own terms and constraints, until one is warned of as not DPP.
        held: the Parameters that are other stages' Variables, and change for every solve.
    """

    routes: Sequence[Callable[[Model, Settings], Route]]
    solver: str | None = None
    tol: float = 1e-10
    first_rows: Sequence[int] = ()
    held: Sequence[cp.Parameter] = ()
    written: set[int] = field(default_factory=set)
    sharpness: int = 0
    gap: float = 5e-7
    l1_gap: float = gap

    def own(self, parameters: list[cp.Parameter]) -> list[cp.Parameter]:
        """Those that are not held."""
        return [p for p in parameters if not any(p is held for held in self.held)]


class Route:
    """One way to solve a model. The constructor raises `NoMatch` if it is not the way for this one.

    A route is not trusted: the stage checks each answer, and goes on to the next route if the
    check fails or `solve` raises a `SolveError`.
    """

    solver = "its own"
    why = "it matched first"
    gap = 0.0  # between the solver's last primal and dual objective
    gaps: Mapping[int, float] = {}  # the latest solve's gap after each number of steps, if traced

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings

    def solve(self) -> float | None:
        """Leave the optimum in the variables. May return the sum of the terms, to save time."""
        raise NotImplementedError

    def improve(self) -> float | None:
        """The same for any feasible point that is no worse than the variables' values."""
        return self.solve()

    def value(self) -> float:
        """The sum of the terms at the current values."""
        return self.model.value()

    @property
    def reduced(self) -> cp.Problem:
        """The problem that the solver sees."""
        return self.model.problem()

    @property
    def reduced_size(self) -> str:
        return size_of(self.reduced)
