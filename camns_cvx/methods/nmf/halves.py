"""NMF's two half-steps, and what the formulation says of its two factors."""

from functools import cached_property, partial, wraps
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ...inputs import has_missing
from ...stage import (
    Formulation,
    NoMatch,
    NotConvex,
    Piece,
    Reader,
    contains,
    is_met,
    is_robust_loss,
    nodes,
    product_in,
    scalar,
    usual_size,
)
from ..alternation.alternation import Alternation
from ..alternation.blocks import Block, Point
from .prediction import Data

# A residual under this share of the prediction counts as a perfect fit.
PERFECT_FIT = 3e-5
SAMPLED_ENTRIES = 4096


def without_missing(X: Any) -> tuple[Any, np.ndarray | None]:
    """X with zeros for its missing entries, and ones where those are."""
    if not has_missing(X):
        return X, None
    if sp.issparse(X):
        raise ValueError("a sparse X cannot hold NaN; make it dense to leave entries out")
    missing = np.isnan(X)
    return np.where(missing, 0.0, X), missing.astype(float)


class HalfStep(Block):
    """One block of a formulation `(X, A, S)`. X is 0 where it is `missing`."""

    def __init__(
        self, formulation: Formulation, X: Any, missing: Any, n: int, free: str, **options: Any
    ) -> None:
        self._data = data = Data(X, missing)

        @wraps(formulation)
        def on_data(A: cp.Expression, S: cp.Expression) -> cp.Problem:
            problem = formulation(data.expression(A, S), A, S)
            is_problem = isinstance(problem, cp.Problem)
            return data.with_own_predictions(problem, A, S) if is_problem else problem

        options.setdefault("name", {"S": "sources", "A": "mixing"}.get(free, free))
        try:
            super().__init__(on_data, {"A": (X.shape[0], n), "S": (n, X.shape[1])}, free, **options)
        except NotConvex as error:
            if missing is None:
                raise
            hint = "The missing entries may be the cause: there, X stands for the prediction"
            raise NotConvex(f"{error}. {hint}") from None

    def offset(self) -> np.ndarray | None:
        """What the formulation adds to `A @ S` at the current values, if anything."""
        return self._data.offset(self.stage.problem, *self.leaves)

    def find_broken_held_constraint(self) -> cp.Constraint | None:
        """Return a constraint on the held factor alone that its current value does not meet."""
        fixed = (c for c in self.stage.constraints if not c.variables() and has_values(c, self))
        return next((constraint for constraint in fixed if not is_met(constraint)), None)


def has_values(part: cp.Expression | cp.Constraint, block: Block) -> bool:
    """Whether a part can be evaluated from the factors alone, now."""
    leaves = (*part.variables(), *part.parameters())
    known = {leaf.id for leaf in (*block.leaves, *block.lagged)}
    own = {leaf.id for leaf in block.own.values()}
    return all(
        x.id in known or (isinstance(x, cp.Parameter) and x.value is not None and x.id not in own)
        for x in leaves
    )


class Halves(Alternation):
    """The stage "nmf". `sources` and `mixing` are the half-steps' own stages."""

    def __init__(
        self,
        formulation: Formulation,
        X: Any,
        missing: np.ndarray | None,
        n: int,
        solver: str | None,
    ) -> None:
        self.X, self.missing, self.n = X, missing, n
        make = partial(HalfStep, formulation, X, missing, n, solver=solver, shares_own=True)
        super().__init__(make, ["A", "S"], "nmf")
        self.for_A, self.for_S = for_A, for_S = cast(list[HalfStep], self.blocks)
        self.mixing, self.sources = for_A.stage, for_S.stage
        A, S = for_A.leaves
        terms = [*self.mixing.model.terms, *self.mixing.held_terms]
        self.losses = [term for term in terms if contains(term, A) and contains(term, S)]
        self.penalties = [term for term in terms if contains(term, A) != contains(term, S)]

    def pieces(self) -> list[Piece]:
        """The pieces of the loss that hold the product, as far as they can be read yet."""
        reader, known = Reader(), (t for t in self.losses if has_values(t, self.for_A))
        try:
            pieces = [piece for term in known for piece in reader.pieces(term)]
        except NoMatch, TypeError:  # complex, or weighted by a factor that has no value yet
            return []
        return [p for p in pieces if all(contains(p.of, leaf) for leaf in self.for_A.leaves)]

    @cached_property
    def is_robust(self) -> bool:
        """Whether the loss forgives outliers, in which case the start must ignore them too."""
        losses = (node for term in self.losses for node in nodes(term))
        # A variable for each entry can only be there to take up what the product should not.
        entrywise = [v for v in self.for_A.own.values() if v.size == np.prod(self.X.shape)]
        return any(contains(term, *entrywise) for term in self.losses) or any(
            is_robust_loss(node) and all(contains(node, leaf) for leaf in self.for_A.leaves)
            for node in losses
        )

    def is_plain_nmf(self) -> bool:
        """Whether the problem is least squares with both factors non-negative, and no more."""
        boxes = [block.box() for block in self.blocks]
        is_orthant = all(np.all(box.lower == 0) and np.all(box.upper == np.inf) for box in boxes)
        others = [c for block in self.blocks for c in block.stage.model.check.bounds.others]
        return self.is_plain_fit and is_orthant and not (self.penalties or others or self.own)

    @cached_property
    def is_plain_fit(self) -> bool:
        """Whether the loss is one unweighted sum of squares, with nothing else inside its term."""
        pieces = self.pieces()
        if len(self.losses) != 1 or len(pieces) != 1 or pieces[0].loss != "square":
            return False
        is_alone = len(Reader().pieces(self.losses[0])) == 1 and np.ndim(pieces[0].weight) == 0
        return is_alone and not self.losses[0].variables()[1:] and _is_residual(pieces[0])

    def misfit(self, point: Point, cost: float) -> float:
        """The objective's size, measured by differences so that no constant in it counts.

        For the loss it is the rise when the prediction is off by the usual residual, which for
        a sum of squares is that sum, and ignores an outlier's share of a robust loss.
        """
        A, S, *own = point
        self.for_A.assign(point)
        off = max(self._usual_residual(A, S, self.for_A.offset()), PERFECT_FIT)
        penalties = []
        for factor in (0.5, 1.0):
            self.for_A.assign((factor * A, factor * S) if self.penalties else point)
            penalties.append(np.array([scalar(term) for term in self.penalties]))
        changes = np.nan_to_num(np.abs(penalties[1] - penalties[0]), posinf=0.0).sum()
        if self.is_plain_fit and off > PERFECT_FIT:
            return cost - penalties[1].sum() + changes
        costs = [
            self.cost((factor * A, S, *own), if_feasible=False) for factor in (1 - off, 1 + off)
        ]
        rise = abs(sum(costs) / 2 - cost)
        return changes + (rise if np.isfinite(rise) and self.losses else abs(cost))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and values of some entries of X."""
        size = self.X.shape[0] * self.X.shape[1]
        places = np.random.default_rng(0).integers(size, size=SAMPLED_ENTRIES)
        rows, columns = np.divmod(
            places if size > SAMPLED_ENTRIES else np.arange(size), self.X.shape[1]
        )
        if self.missing is not None and (known := self.missing[rows, columns] == 0).any():
            rows, columns = rows[known], columns[known]
        return rows, columns, np.ravel(self.X[rows, columns])

    @cached_property
    def data_magnitude(self) -> float:
        """The largest magnitude among the sampled entries of X, or 1 if they are all zero."""
        return float(np.abs(self._sample[2]).max()) or 1.0

    def sampled_residual(self, A: np.ndarray, S: np.ndarray) -> np.ndarray:
        rows, columns, values = self._sample
        return values - np.einsum("ki,ik->k", A[rows], S[:, columns])

    def _usual_residual(self, A: np.ndarray, S: np.ndarray, offset: Any) -> float:
        """Over the prediction's size, and at most a half."""
        residual = self.sampled_residual(A, S)
        fitted = self._sample[2] - residual
        if offset is not None:
            residual -= np.broadcast_to(offset, self.X.shape)[self._sample[:2]]
        sizes = usual_size(residual**2), np.mean(fitted**2)
        return float(np.sqrt(sizes[0] / sizes[1])) if 4 * sizes[0] < sizes[1] else 0.5


def _is_residual(piece: Piece) -> bool:
    affine = Reader().affine(piece.of)
    return product_in(affine.core) is not None and np.ndim(affine.gain) == 0
