"""A run of CAMNS-LP: its history, the scale and order of its sources, and its certificate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...inputs import as_finite
from ...monitor import Monitor
from ...results.diagnostics import Diagnostics
from ...stage import Formulation
from ..fit import Fit, by_contribution
from ..measures import diagnose
from .polytope import ExtremePointLP, Polytope
from .search import Optimum, extreme_points

type Direction = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def fit_lp(
    polytope: Polytope,
    monitor: Monitor,
    formulation: Formulation,
    direction: Direction | None,
    seed: Any,
    solver: str | None,
) -> Fit:
    lp, affine = ExtremePointLP(polytope, formulation, solver), polytope.affine
    found = _monitored(polytope, lp, direction, np.random.default_rng(seed), monitor)
    norms = np.linalg.norm(found @ affine.frame, axis=1)
    found = found[by_contribution(polytope.mixing(found), norms)]
    is_scale_free = lp.is_scale_free()
    if is_normalised := not affine.has_unit_row_sums and is_scale_free:
        found = found / affine.d.mean()
    A, S = polytope.mixing(found), found @ affine.basis
    diagnostics = diagnose(A, S, polytope.subspace.relative_residual)
    if is_nonnegative := diagnostics.negativity <= 100 * polytope.tolerance:
        np.maximum(S, 0.0, out=S)

    is_whole = len(S) == len(affine.frame)
    failure = _failed_check(polytope, diagnostics, is_nonnegative) if is_whole else "stopped early"
    notes = [f"not certified: {failure}" if failure else "lp: A1 to A4 hold, so this is exact"]
    if not affine.has_unit_row_sums:
        notes.insert(0, "A3 fails, so the data was normalised and the sources' scale is unknown")
    diagnostics = replace(diagnostics, normalised=is_normalised, notes=tuple(notes))
    fit = Fit(A, S, diagnostics, is_whole, "nonnegative" if is_nonnegative else "linear")
    fit = replace(
        fit, C=affine.C, d=affine.d, uncertified=failure, has_fixed_scale=not is_scale_free
    )
    if failure:
        return fit
    return fit.finding(certified=True, determined=True, noise=0.0, assumption="zeros in sources")


def _failed_check(polytope: Polytope, diagnostics: Diagnostics, is_nonnegative: bool) -> str:
    if not polytope.subspace.is_exact(polytope.precision):
        return f"noise or more sources leave a residual of {diagnostics.residual:.2g}"
    if not is_nonnegative:
        return "A1 fails, as a source has negative values"
    if len(impure := np.flatnonzero(diagnostics.purity < 1 - 10 * polytope.tolerance)):
        return f"A2 fails, as no sample is pure in source {', '.join(map(str, impure))}"
    return ""


def _monitored(
    polytope: Polytope,
    lp: ExtremePointLP,
    direction: Direction | None,
    rng: np.random.Generator,
    monitor: Monitor,
) -> np.ndarray:
    """The search with its history and callbacks. Returns a row [α, 1] for each source."""
    basis, frame = polytope.affine.basis, polytope.affine.frame
    found: list[Optimum] = []
    solved: list[Optimum] = []

    def points() -> np.ndarray:
        return np.reshape([each.point for each in found], (-1, len(frame)))

    def next_direction(B: np.ndarray) -> np.ndarray:
        if direction is None:
            return B @ rng.standard_normal(B.shape[1:])
        r = as_finite(direction(points() @ basis, rng), "the direction").ravel()
        if len(r) != basis.shape[1] or not r.any():
            raise ValueError(
                f"`direction` must return a non-zero vector of {basis.shape[1]} samples"
            )
        return np.linalg.solve(frame, basis @ r)

    with monitor.run(
        lp.stage, lambda: {"mixing": polytope.mixing(points()), "sources": points() @ basis}
    ):
        for optimum in extreme_points(polytope, lp, next_direction, found):
            solved.append(optimum)
            value = optimum.value * (1 if len(solved) % 2 else -1)  # (17) is a maximum
            row = {"alpha": optimum.point[:-1], "value": value, "new": optimum.is_new}
            monitor.record(direction=optimum.c, pinned=lp.pinned(), **row)
            monitor.columns["kept"] = [each in found for each in solved]
            monitor.solved()
            if monitor.stopped and found:
                break
    return points()
