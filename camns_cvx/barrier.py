"""`barrier` and `nnqp`: a central path, followed in the open."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from .errors import warn
from .formulations import centring, nonnegative_centring
from .inputs import as_finite, require_path_options
from .methods.barrier import centring as general
from .methods.barrier import newton
from .methods.barrier.landscape import Landscape
from .methods.barrier.nnqp import Nnqp
from .methods.barrier.path import Iterate, follow
from .monitor import Callback, Monitor, interruptible
from .results.central_path import CentralPath
from .stage import Formulation, Model, Presolve, assign_dual, minimised, summands


@interruptible
def barrier(
    problem: cp.Problem,
    *,
    formulation: Formulation = centring,
    t0: float | None = None,
    growth: float = general.GROWTH,
    tol: float = general.TOLERANCE,
    solver: str | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> CentralPath:
    """Follow the central path of a problem with convex inequalities and affine equalities.

    Leaves the last centre in the problem's variables, and its dual point in the constraints.

    Args:
        formulation: `(objective, slack, mu, constraints) -> cp.Problem`, like `centring`.
        t0: the first t. By default the first gap is about the size of the objective.
        growth: what t is multiplied by after each centre.
        tol: the final gap, relative to the objective without its constant terms.
    """
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"barrier takes a cp.Problem, not {type(problem).__name__}")
    require_path_options(t0, growth, tol)
    monitor = Monitor(problem, callback, progress)
    terms = summands(minimised(problem))
    presolve = Presolve(problem.constraints)
    model = Model([term for term in terms if term.variables()], presolve.constraints)
    method = general.Barrier(model, formulation, solver)
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    constants = Model([term for term in terms if not term.variables()], [])

    def as_written(value: float) -> float:
        return sign * (value + constants.value())

    end, landscape = _followed(method, monitor, as_written, t0, growth, tol)
    method.assign(end.x)
    duals = end.duals or []
    for constraint, dual in zip(model.constraints, duals, strict=False):
        assign_dual(constraint, dual)
    presolve.restore_constraints()
    x = end.x.reshape(method.variables[0].shape) if len(method.variables) == 1 else end.x
    history, stages = monitor.history(), monitor.stages
    return CentralPath(
        x, as_written(end.value), end.gap, duals, history, end.converged, stages, landscape
    )


@interruptible
def nnqp(
    P: Any,
    q: Any,
    *,
    formulation: Formulation = nonnegative_centring,
    x0: Any = None,
    t0: float | None = None,
    growth: float = newton.GROWTH,
    tol: float = newton.TOLERANCE,
    solver: str | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> CentralPath:
    """Minimise ½xᵀPx + qᵀx over x ≥ 0, for a positive semidefinite P.

    Args:
        formulation: `(x, P, q, t) -> cp.Problem`; see `formulations.nonnegative_centring`.
        x0: a strictly positive start for Newton's method.
        t0: the first t. By default the first gap is about the size of the objective.
        growth: what t is multiplied by after each centre.
        tol: the final gap, relative to the size of the objective. It is at least 1e-6 for an edit
            that Newton's steps do not take.
    """
    P, q = as_finite(P, "P"), as_finite(q, "q")
    if q.ndim != 1 or P.shape != (len(q), len(q)):
        raise ValueError(f"P must be n × n and q of length n; they are {P.shape} and {q.shape}")
    if x0 is not None and ((x0 := as_finite(x0, "x0")).shape != q.shape or x0.min() <= 0):
        raise ValueError(f"x0 must be {len(q)} strictly positive numbers")
    require_path_options(t0, growth, tol)
    P = (P + P.T) / 2  # the same quadratic form
    monitor = Monitor((P, q), callback, progress)
    end, landscape = _followed(Nnqp(P, q, x0, formulation, solver), monitor, float, t0, growth, tol)
    history, stages = monitor.history(), monitor.stages
    return CentralPath(
        end.x, end.value, end.gap, end.duals, history, end.converged, stages, landscape
    )


def _followed(
    method: general.Barrier | Nnqp,
    monitor: Monitor,
    as_written: Callable[[float], float],
    *options: Any,
) -> tuple[Iterate, Landscape | None]:
    """The last centre, or wherever a callback stopped the run, and the problem to draw it on."""
    path, stage = follow(method, *options), method.stage
    point = end = next(path)
    with monitor.run(stage, lambda: {"x": point.x}):
        monitor.end_if_stopped()
        for point in path:
            if point.is_centre:
                end = point
                duals = np.hstack([[], *map(np.ravel, point.duals)])
                row = {"t": point.t, "gap": point.gap, "objective": as_written(point.value)}
                monitor.record(**row, steps=stage.solves, x=point.x, duals=duals)
            monitor.solved()
            monitor.end_if_stopped()
    if not end.converged and not monitor.stopped:
        warn(f"{stage.name} stopped at a gap of {end.gap:.2g}: the centres beyond are not accurate")
    centres = monitor.history()[stage.name].get("x")
    landscape = None
    if centres is not None and centres.shape[1] == 2:
        landscape = Landscape(centres, method.probe, as_written)
    return point if monitor.stopped else end, landscape
