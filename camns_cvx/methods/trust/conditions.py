"""A formulation's constraints as conditions on T, for the factorisation (A T⁻¹)(T S)."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ...errors import FormulationError
from ...stage import (
    NO_LIMIT,
    Formulation,
    Presolve,
    build,
    describe,
    is_met,
    minimised,
    require_values,
    rewrite,
    summands,
)
from ..alternation.lagged import Lagged
from .factors import Factor

SOURCES, MIXING = 0, 1
SIDES = {
    cp.constraints.Inequality: [1],
    cp.constraints.NonNeg: [-1],
    cp.constraints.Equality: [1, -1],
    cp.constraints.Zero: [1, -1],
}


@dataclass(frozen=True)
class Linear:
    """`G @ values.ravel() <= h` for the N-row `values` of one factor, S or Aᵀ."""

    name: str
    factor: int
    G: sp.csr_array
    h: np.ndarray

    def scaled(self, scales: np.ndarray) -> Linear:
        """The same constraint, once the factor's rows are multiplied by `scales`."""
        back = sp.diags_array(np.repeat(1 / scales, self.G.shape[1] // len(scales)))
        return Linear(self.name, self.factor, sp.csr_array(self.G @ back), self.h)


def read(formulation: Formulation, X: np.ndarray, n: int) -> list[Linear]:
    """Every constraint of `formulation(X, A, S)`. What cannot be honoured is refused."""
    A, S = cp.Variable((len(X), n), name="A"), cp.Variable((n, X.shape[1]), name="S")
    problem = build(formulation, [np.nan_to_num(X), A, S])
    if lagged := [p.name() for p in problem.parameters() if isinstance(p, Lagged)]:
        raise FormulationError(
            f"bands cannot honour the lagged Parameter {lagged[0]}, which would change with the "
            "factors. Pass a `formulation=` with fixed linear constraints"
        )
    require_values(problem.parameters())

    def as_fixed(node: Any) -> cp.Parameter | None:
        is_product = type(node) is type(A @ S) and node.args[0] is A and node.args[1] is S
        return cp.Parameter(X.shape) if is_product else None

    for term in summands(minimised(problem)):
        if rewrite(term, as_fixed).variables():
            raise FormulationError(
                f"bands cannot honour {describe(term)}: it prefers some factorisations, but rules "
                "none out. Leave it out, or write it as a linear constraint"
            )
    A.value, S.value = np.zeros(A.shape), np.zeros(S.shape)
    constraints = Presolve(problem.constraints).constraints
    linears = [side for constraint in constraints for side in _linear(constraint, A, S)]
    if not any(np.any(linear.h < NO_LIMIT) for linear in linears):
        raise FormulationError("the formulation has no constraints, so the ranges have no end")
    return linears


def _linear(constraint: cp.Constraint, A: cp.Variable, S: cp.Variable) -> list[Linear]:
    name, variables = describe(constraint), constraint.variables()
    if not variables:
        if not is_met(constraint):
            raise FormulationError(f"{name} is false")
        return []
    free = variables[0]
    is_plain = type(constraint) in SIDES and len(variables) == 1 and (free is A or free is S)
    if not is_plain or not constraint.expr.is_affine() or constraint.expr.is_complex():
        raise FormulationError(
            f"bands cannot honour {name}: a constraint must be linear, in A alone or in S alone"
        )
    expr = constraint.expr
    slopes = expr.grad[free]
    G = sp.csr_array(slopes.T if sp.issparse(slopes) else np.reshape(slopes, (free.size, -1)).T)
    if free is S:  # cvxpy counts entries down the columns, which for A is along the rows of Aᵀ
        G = G[:, np.arange(S.size).reshape(S.shape, order="F").ravel()]
    G.eliminate_zeros()
    h = -np.ravel(expr.value, order="F")
    if np.isnan(h).any() or not np.isfinite(G.data).all():
        raise FormulationError(f"{name} holds NaN")
    factor = SOURCES if free is S else MIXING
    return [Linear(name, factor, side * G, side * h) for side in SIDES[type(constraint)]]


def floor(factor: int, depths: np.ndarray, length: int) -> Linear:
    """No entry in row j of the factor is below `-depths[j]`."""
    h = np.repeat(depths, length)
    return Linear(f"`{'SA'[factor]} >= 0`", factor, -sp.eye_array(len(h), format="csr"), h)


def box(linears: list[Linear], factor: int, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The lowest and highest value that constraints on single entries allow."""
    lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
    for linear in (each for each in linears if each.factor == factor):
        is_single = np.diff(linear.G.indptr) == 1
        G = linear.G[is_single]
        ends, is_cap = linear.h[is_single] / G.data, G.data > 0
        np.minimum.at(upper.ravel(), G.indices[is_cap], ends[is_cap])
        np.maximum.at(lower.ravel(), G.indices[~is_cap], ends[~is_cap])
    return lower, upper


def maps(T: np.ndarray) -> np.ndarray:
    """What T multiplies S and Aᵀ by."""
    return np.array([T, np.linalg.inv(T).T])


def by_step(slopes: np.ndarray, U: np.ndarray) -> np.ndarray:
    """From slopes in `U = maps(T)` to slopes in D, for the step from T to (I + D) T."""
    moved = slopes @ U.mT
    return moved[..., SOURCES, :, :] - moved[..., MIXING, :, :].mT


@dataclass(frozen=True)
class Conditions:
    """With U = maps(T), row r reads ⟨Jᵣ, U⟩ − hᵣ ≤ √⟨Qᵣ, U C Uᵀ⟩, which is what its noise allows.

    Each row is scaled to a size of 1. `owners` has the index of the `Linear` that it came from.
    """

    J: Any
    Q: Any
    h: np.ndarray
    C: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, linears: list[Linear], factors: list[Factor], sigmas: float) -> Conditions:
        Js, Qs, hs = zip(*(_rows(each, factors[each.factor]) for each in linears), strict=True)
        J, Q, h = sp.vstack(Js, "csr"), sp.vstack(Qs, "csr"), np.concatenate(hs)
        C = sigmas**2 * np.array([factor.covariance for factor in factors])
        sizes = np.sqrt(J.power(2).sum(axis=1) + Q @ C.ravel())
        shrink = sp.diags_array(1 / np.where(sizes > 0, sizes, 1))
        owners = np.repeat(np.arange(len(hs)), list(map(len, hs)))
        return cls(shrink @ J, shrink @ (shrink @ Q), shrink @ h, C, owners)

    def some(self, rows: np.ndarray) -> Conditions:
        """These rows, as dense arrays."""
        J, Q = self.J[rows].toarray(), self.Q[rows].toarray()
        return Conditions(J, Q, self.h[rows], self.C, self.owners[rows])

    def allowance(self, U: np.ndarray) -> np.ndarray:
        return np.sqrt(np.abs(self.Q @ (U @ self.C @ U.mT).ravel()))

    def excess(self, U: np.ndarray) -> np.ndarray:
        return self.J @ U.ravel() - self.h - self.allowance(U)

    def slopes(self, U: np.ndarray) -> np.ndarray:
        """Of `excess`, in the step D. The rows must be dense."""
        shape = -1, *U.shape
        Q = self.Q / self.allowance(U).clip(1e-150)[:, None]
        return by_step(self.J.reshape(shape) - Q.reshape(shape) @ (U @ self.C), U)


def _rows(linear: Linear, factor: Factor) -> tuple[Any, Any, np.ndarray]:
    n, length = factor.values.shape
    on_known, on_unknown = (abs(linear.G) @ np.tile(at, n) for at in (factor.known, ~factor.known))
    is_limit = linear.h < NO_LIMIT
    if np.any(is_limit & (on_known > 0) & (on_unknown > 0)):
        what = ("sample", "mixture")[linear.factor]
        raise FormulationError(
            f"bands cannot honour {linear.name}: it ties other entries to a {what} without data"
        )
    kept = is_limit & (on_unknown == 0)
    G = linear.G[kept].tocsc()
    parts = [G[:, j * length : (j + 1) * length] for j in range(n)]
    J = [part @ sp.csc_array(factor.values.T) for part in parts]
    variances = sp.csc_array(factor.variances[:, None])
    Q = [one.multiply(other) @ variances for one in parts for other in parts]
    empty = [sp.csc_array((G.shape[0], n * n))]
    J, Q = (each + empty if linear.factor == SOURCES else empty + each for each in (J, Q))
    return sp.hstack(J).tocsr(), sp.hstack(Q).tocsr(), linear.h[kept]
