"""The polytope {Cα + d ≥ 0} of the paper's Theorem 2, and the LP over it."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ...errors import SolveError
from ...formulations import extreme_point
from ...stage import Formulation, Stage, assign, excess_of, rewrite, shared_constant, value_of
from ..subspace import Subspace, fit_subspace, successive_projection
from .affine_set import AffineSet, affine_hull, equal_mean_slice, may_have_unit_row_sums

CAUSES = {
    "infeasible": "no non-negative signal lies in the mixtures' affine set. The likely cause is "
    "noise, negative sources, a wrong n_sources or an edit that no source can meet; "
    "cx.separate allows for noise",
    "unbounded": "the constraints do not enclose the sources",
}


@dataclass(frozen=True)
class Polytope:
    """The paper's set S in (13). `seeds` are the samples most likely to be its faces."""

    subspace: Subspace
    affine: AffineSet
    seeds: list[int]
    precision: float

    @classmethod
    def of(cls, X: np.ndarray, n: int, precision: float) -> Polytope:
        """In the mixtures' affine hull if A3 can hold, and otherwise after normalising."""
        subspace = fit_subspace(X, n, precision)
        if may_have_unit_row_sums(subspace, precision):
            polytope = cls._seeded(subspace, affine_hull(X, subspace), precision)
            if polytope._is_bounded():
                return polytope
            del polytope
        return cls._seeded(subspace, equal_mean_slice(X, subspace), precision)

    @classmethod
    def _seeded(cls, subspace: Subspace, affine: AffineSet, precision: float) -> Polytope:
        # A sample's face is (its row of C)·α/d ≥ −1: the outermost such rows are the tightest.
        scales = 1 / np.linalg.norm(affine.frame, axis=1)
        seeds = successive_projection(affine.basis, len(scales), affine.d, scales)
        return cls(subspace, affine, seeds, precision)

    def _is_bounded(self) -> bool:
        """If not, no positive scaling of the sources gives unit row sums."""
        faces = self.affine.C[self.seeds]
        balance = np.linalg.svd(faces)[0][:, -1]
        if self.affine.d[self.seeds].min() > 0 and (balance.min() > 1e-9 or balance.max() < -1e-9):
            return True  # the seeds' normals surround the origin
        lp = ExtremePointLP(self, extreme_point, None)
        c = np.random.default_rng(0).standard_normal(len(faces) - 1)
        try:
            lp.solve(c), lp.solve(-c)
        except SolveError:
            return False
        return True

    @property
    def tolerance(self) -> float:
        return self.subspace.tolerance(self.precision)

    def mixing(self, found: np.ndarray) -> np.ndarray:
        """The least-squares A for sources given as rows [α, 1]."""
        coordinates = found @ self.affine.frame
        norms = np.linalg.norm(coordinates, axis=1, keepdims=True)
        return self.subspace.loadings @ np.linalg.pinv(coordinates / norms) / norms.T


class ExtremePointLP:
    """The stage of (16) and (17)."""

    def __init__(self, polytope: Polytope, formulation: Formulation, solver: str | None) -> None:
        C, d = shared_constant(polytope.affine.C, "C"), shared_constant(polytope.affine.d, "d")
        self._alpha, self._c = (
            cp.Variable(C.shape[1], name="alpha"),
            cp.Parameter(C.shape[1], name="c"),
        )
        self._d = d
        assign(self._c, np.ones(C.shape[1]))
        self.stage = Stage(
            formulation,
            self._alpha,
            C,
            d,
            self._c,
            solver=solver,
            name="lp",
            tol=1e-12,
            first_rows=polytope.seeds,
        )

    def solve(self, c: np.ndarray) -> np.ndarray:
        assign(self._c, c)
        try:
            self.stage.solve()
        except SolveError as error:
            cause = f": {CAUSES[error.status]}" if error.status in CAUSES else ""
            raise SolveError(f"{error}{cause}", error.status) from None
        return np.array(self._alpha.value)

    def pinned(self) -> np.ndarray:
        """The N − 1 samples with the largest multipliers in the latest LP, and −1 for any fewer."""
        length, count = self._d.size, self._alpha.size
        rows = np.unique(getattr(self.stage.route, "rows", np.arange(0)))
        rows = rows if len(rows) else np.arange(length)
        duals = (c.dual_value for c in self.stage.problem.constraints if c.shape == (length,))
        sizes = sum((np.abs(each[rows]) for each in duals if each is not None), np.zeros(len(rows)))
        best = np.argsort(-sizes, kind="stable")[:count]
        best = best[sizes[best] > 1e-6 * sizes.max()]
        return np.pad(rows[best], (0, count - len(best)), constant_values=-1)

    def is_scale_free(self) -> bool:
        """Whether the constraints hold for any multiple of a source: all are tight at zero."""

        def at_zero(node: object) -> cp.Constant | None:
            is_source = node is self._alpha or node is self._d
            return shared_constant(np.zeros(node.shape), "0") if is_source else None  # type: ignore[attr-defined]

        found = (excess_of(rewrite(c, at_zero)) for c in self.stage.problem.constraints)
        return all(f and not f[0].variables() and not np.any(value_of(f[0])) for f in found)
