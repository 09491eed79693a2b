"""Where a formulation compares the data with a prediction, which need not be `A @ S` alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from ...errors import FormulationError
from ...stage import (
    REARRANGEMENTS,
    Add,
    contains,
    dense,
    describe,
    excess_of,
    is_product_of,
    rewrite,
    shared_constant,
    signed_terms,
    substitute_nodes,
    value_of,
    with_args,
)

type Terms = list[tuple[int, cp.Expression]]
DIVERGENCES = cp.kl_div, cp.rel_entr


@dataclass(frozen=True)
class Comparison:
    """A sum `given − predicted`, or a divergence or a constraint with those as its two sides."""

    node: Any
    given: Terms
    predicted: Terms


class Data:
    """X as a formulation sees it. A missing entry equals its prediction, and so costs nothing."""

    def __init__(self, X: Any, missing: np.ndarray | None) -> None:
        self._X = shared_constant(X, "X")
        self._masks = [] if missing is None else [shared_constant(missing, "missing")]

    def expression(self, A: cp.Expression, S: cp.Expression) -> cp.Expression:
        return self._X + cp.multiply(self._masks[0], A @ S) if self._masks else self._X

    def with_own_predictions(self, problem: cp.Problem, A: Any, S: Any) -> cp.Problem:
        """The problem with each prediction other than `A @ S` in place of the missing entries."""
        if not self._masks:
            return problem
        parts = problem.objective, *problem.constraints
        found = (c for part in parts for c in self._comparisons(part, A, S))
        swaps = {id(c.node): self._filled(c, A, S) for c in found if not self._is_plain(c, A, S)}
        if not swaps:
            return problem
        objective, *constraints = (substitute_nodes(p, swaps) for p in parts)
        return cp.Problem(objective, constraints)

    def offset(self, problem: cp.Problem, A: Any, S: Any) -> np.ndarray | None:
        """The prediction less `A @ S`, without the axes along which that is constant."""
        total: Any = None
        for each in self._fits(problem, A, S):
            if self._is_plain(each, A, S) or not self._is_entrywise(each.given):
                continue
            others = [(s, t) for s, t in each.predicted if s < 0 or not is_product_of(t, A, S)]
            if self._is_whole(each.given) and len(others) + 1 == len(each.predicted):
                total = np.atleast_2d(_value(others))
                break
            total = np.zeros(self._X.shape) if total is None else total
            gain = self._at(each.given, np.ones(total.shape), each)
            numbers = self._at(each.given, np.arange(total.size).reshape(total.shape), each)
            rest = _value(each.predicted) - self._at(each.given, A.value @ S.value, each)
            rest = np.where(np.abs(rest) <= 1e-12 * np.abs(_value(each.predicted)), 0.0, rest)
            used = gain != 0
            total.flat[np.rint(numbers[used] / gain[used]).astype(int)] = rest[used] / gain[used]
        if total is None or not total.any():
            return None
        for axis in (0, 1):
            first = total.take([0], axis)
            total = first if np.allclose(total, first, 1e-9, 0) else total
        return total

    def _fits(self, problem: cp.Problem, A: Any, S: Any) -> Iterator[Comparison]:
        """Those in the objective, and each `X == A @ S + E` without the E that is minimised."""
        yield from self._comparisons(problem.objective, A, S)
        minimised = *problem.objective.variables(), *problem.objective.parameters()
        for constraint in (c for c in problem.constraints if (excess_of(c) or (c, False))[1]):
            for each in self._comparisons(constraint, A, S):
                kept = [
                    p for p in each.predicted if contains(p[1], A) or not contains(p[1], *minimised)
                ]
                yield replace(each, predicted=kept)

    def _is_filling(self, node: Any) -> bool:
        return type(node) is cp.multiply and any(node.args[0] is mask for mask in self._masks)

    def _holds(self, tree: Any, *leaves: Any) -> bool:
        """Whether any of the leaves is in the tree, outside what fills the missing entries."""
        if self._is_filling(tree):
            return False
        return any(tree is x for x in leaves) or any(self._holds(a, *leaves) for a in tree.args)

    def _comparisons(self, node: Any, A: Any, S: Any) -> Iterator[Comparison]:
        if self._is_filling(node) or not self._holds(node, self._X):
            return
        terms: Terms = []
        if type(node) is Add:
            terms = signed_terms(node)
        elif len(node.args) == 2 and (isinstance(node, cp.Constraint) or type(node) in DIVERGENCES):
            terms = signed_terms(node.args[0]) + signed_terms(node.args[1], -1)
        given = [(s, t) for s, t in terms if self._holds(t, self._X) or self._is_filling(t)]
        predicted = [(-s, t) for s, t in terms if not any(t is term for _, term in given)]
        has_factors = all(any(contains(t, factor) for _, t in predicted) for factor in (A, S))
        if has_factors and given and not any(self._holds(t, A, S) for _, t in given):
            sign = given[0][0]
            given, predicted = ([(sign * s, t) for s, t in side] for side in (given, predicted))
            yield Comparison(node, given, predicted)
        else:
            for arg in node.args:
                yield from self._comparisons(arg, A, S)

    def _is_whole(self, given: Terms) -> bool:
        return [id(term) for _, term in given if not self._is_filling(term)] == [id(self._X)]

    def _is_plain(self, found: Comparison, A: Any, S: Any) -> bool:
        (sign, first), *others = found.predicted
        return (
            self._is_whole(found.given) and sign > 0 and not others and is_product_of(first, A, S)
        )

    def _is_entrywise(self, given: Terms) -> bool:
        """Whether each entry is a multiple of one entry of X."""

        def keeps_entries(node: Any) -> bool:
            if node is self._X or not self._holds(node, self._X):
                return True
            is_sum = type(node) is Add and self._is_whole(signed_terms(node))
            return is_sum or (type(node) in REARRANGEMENTS and all(map(keeps_entries, node.args)))

        terms = [term for _, term in given if not self._is_filling(term)]
        return len(terms) == 1 and keeps_entries(terms[0])

    def _on(self, given: Terms, X: cp.Expression) -> cp.Expression:
        """The given side for other data, with nothing filled in."""

        def swap(node: Any) -> Any:
            is_filled = type(node) is Add and self._is_whole(signed_terms(node))
            return X if node is self._X or is_filled else None

        return _sum([(s, rewrite(t, swap)) for s, t in given if not self._is_filling(t)])

    def _at(self, given: Terms, X: np.ndarray, found: Comparison) -> np.ndarray:
        value = dense(value_of(self._on(given, shared_constant(X * 1.0, "X"))))
        return np.broadcast_to(value, found.node.shape)

    def _filled(self, found: Comparison, A: Any, S: Any) -> Any:
        """None keeps `A @ S` in the missing entries, which is right if nothing else is added."""
        node, predicted = found.node, _sum(found.predicted)
        given = self._on(found.given, self._X)
        if given.parameters() or given.variables() or not self._is_entrywise(found.given):
            if any(v is not A and v is not S for v in predicted.variables()):
                raise FormulationError(
                    f"the missing entries cannot be left out of {describe(node)}, which mixes or "
                    "rescales them before it compares them. Write it with X − prediction inside"
                )
            return None
        mask = self._masks[0].value  # which need not be 0 or 1, as it may stand for weights
        gain = self._at(found.given, np.ones(mask.shape), found)
        mask = self._at(found.given, mask, found) / np.where(gain == 0, 1.0, gain)
        self._masks.append(shared_constant(mask, "missing"))
        given = given + cp.multiply(self._masks[-1], predicted)
        if type(node) is Add:
            sign = next(s for s, term in signed_terms(node) if self._holds(term, self._X))
            return given - predicted if sign > 0 else predicted - given
        is_first = self._holds(node.args[0], self._X)
        return with_args(node, [given, predicted] if is_first else [predicted, given])


def _sum(terms: Terms) -> cp.Expression:
    first, *others = (term if sign > 0 else -term for sign, term in terms)
    return sum(others, first)


def _value(terms: Terms) -> Any:
    return sum(sign * dense(value_of(term)) for sign, term in terms)
