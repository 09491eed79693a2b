"""Walking and rewriting cvxpy's expression trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ..errors import FormulationError
from .internals import Add, Divide, Negate, is_named, with_args


def nodes(tree: Any) -> Iterator[cp.Expression]:
    """The root and everything under it."""
    yield tree
    for arg in tree.args:
        yield from nodes(arg)


def contains(tree: Any, *wanted: cp.Expression) -> bool:
    """Whether any of these very nodes is in the tree."""
    return any(node is one for node in nodes(tree) for one in wanted)


def rewrite(tree: Any, replacement: Callable[[Any], Any]) -> Any:
    """The tree with each node swapped for `replacement(node)`, where that is not None."""
    if (swapped := replacement(tree)) is not None:
        return swapped
    args = [rewrite(arg, replacement) for arg in tree.args]
    unchanged = all(new is old for new, old in zip(args, tree.args, strict=True))
    return tree if unchanged else with_args(tree, args)


def substitute_nodes[T](tree: T, replacements: Mapping[int, object]) -> T:
    """The tree with each node whose `id` is in `replacements` swapped for its value there."""
    return rewrite(tree, lambda node: replacements.get(id(node)))


def constant_factor(expr: cp.Expression) -> tuple[cp.Expression, cp.Expression] | None:
    """`(constant, rest)` of an entrywise product that has a constant side."""
    if type(expr) is cp.multiply:
        for constant, rest in (expr.args, expr.args[::-1]):
            if constant.is_constant():
                return constant, rest
    return None


def summands(expr: cp.Expression) -> list[cp.Expression]:
    """The terms of a sum, with signs and constant factors multiplied in."""
    if type(expr) is Add:
        return [term for arg in expr.args for term in summands(arg)]
    if type(expr) is Negate and len(terms := summands(expr.args[0])) > 1:
        return [-term for term in terms]
    if (factor := constant_factor(expr)) and len(terms := summands(factor[1])) > 1:
        return [cp.multiply(factor[0], term) for term in terms]
    is_quotient = type(expr) is Divide and expr.args[1].is_constant()
    if is_quotient and len(terms := summands(expr.args[0])) > 1:
        return [term / expr.args[1] for term in terms]
    return [expr]


def signed_terms(expr: cp.Expression, sign: int = 1) -> list[tuple[int, cp.Expression]]:
    """The terms of a sum as they stand in the tree, each with its sign."""
    if type(expr) is Add:
        return [term for arg in expr.args for term in signed_terms(arg, sign)]
    return signed_terms(expr.args[0], -sign) if type(expr) is Negate else [(sign, expr)]


def minimised(problem: cp.Problem) -> cp.Expression:
    """The objective, negated if the problem maximises it."""
    expr = problem.objective.expr
    return -expr if isinstance(problem.objective, cp.Maximize) else expr


def describe(tree: Any, limit: int = 160) -> str:
    """A term or constraint as text, with unnamed arrays shown by shape."""

    def by_shape(node: Any) -> cp.Parameter | None:
        if type(node) is cp.Constant and node.size > 4 and not is_named(node):
            is_square = node.shape == node.shape[:1] * 2  # which a quadratic form must see
            return cp.Parameter(node.shape, name=f"array{node.shape}", symmetric=is_square)
        return None

    text = " ".join(str(rewrite(tree, by_shape)).split())
    return f"`{text if len(text) <= limit else text[:limit] + '…'}`"


def require_values(parameters: Iterable[cp.Parameter]) -> None:
    for parameter in parameters:
        if parameter.value is None:
            raise FormulationError(
                f"Parameter {parameter.name()} has no value: give it one, or set it in a callback"
            )


class Watch:
    """Tells whether any of some Parameters has changed, by assignment or in place."""

    def __init__(self, parameters: Iterable[cp.Parameter] = ()) -> None:
        self._seen: dict[int, tuple[cp.Parameter, Any]] = {}
        self.add(parameters)

    def add(self, parameters: Iterable[cp.Parameter]) -> None:
        for parameter in parameters:
            self._seen[parameter.id] = parameter, np.copy(dense(parameter.value))

    def changed(self) -> bool:
        return any(not np.array_equal(dense(p.value), old) for p, old in self._seen.values())


def dense(value: Any) -> Any:
    return value.toarray() if sp.issparse(value) else value
