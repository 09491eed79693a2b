"""The Variables that a formulation makes for itself: their names, and when they are free."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import cvxpy as cp

from ...stage import minimised, summands

type Leaves = Mapping[str, cp.Expression]


def own_variables(problem: cp.Problem, leaves: Leaves, made_after: int) -> dict[str, cp.Variable]:
    """By names that are the same each time the formulation is called.

    cvxpy numbers an unnamed variable anew in each call, so those are counted from var0.
    """
    given = {leaf.id for leaf in leaves.values()}
    found: dict[str, cp.Variable] = {}
    numbers = count()
    for variable in sorted(problem.variables(), key=lambda variable: variable.id):
        if variable.id not in given:
            is_unnamed = variable.id >= made_after and variable.name() == f"var{variable.id}"
            name = first = f"var{next(numbers)}" if is_unnamed else variable.name()
            for repeat in count(2):
                if name not in found and name not in leaves:
                    break
                name = f"{first} {repeat}"
            found[name] = variable
    return found


def owners(problem: cp.Problem, leaves: Leaves, own: Leaves) -> dict[str, set[str]]:
    """For each variable, the blocks in whose steps it is free.

    One that a constraint ties to some blocks moves with those, as neither could move alone. So
    does one whose terms hold a single block. Any other, such as an offset in the fit, is a block
    of its own, which leaves each step a problem in one variable.
    """
    names = {leaf.id: name for name, leaf in (*leaves.items(), *own.items())}

    def names_in(parts: list[Any]) -> list[set[str]]:
        found = ((*part.variables(), *part.parameters()) for part in parts)
        return [{names[leaf.id] for leaf in some if leaf.id in names} for some in found]

    constraints, terms = names_in(problem.constraints), names_in(summands(minimised(problem)))
    found: dict[str, set[str]] = {}
    for name in own:
        if name not in found:
            group = {name}
            for _ in own:
                group |= _beside(group, constraints) & own.keys()
            tied, shared = (_beside(group, parts) & leaves.keys() for parts in (constraints, terms))
            found |= dict.fromkeys(group, tied or (shared if len(shared) == 1 else {name}))
    return found


def _beside(group: set[str], parts: list[set[str]]) -> set[str]:
    return set().union(*(part for part in parts if part & group))


def as_held(variable: cp.Variable, name: str) -> cp.Parameter:
    signs = {"nonneg": variable.is_nonneg(), "nonpos": variable.is_nonpos()}
    return cp.Parameter(variable.shape, name=name, complex=variable.is_complex(), **signs)
