"""NMF from one biconvex formulation: the best of its starts, and what to say of the result."""

from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from ...errors import SolveError, warn
from ...inputs import as_count
from ...limits import require_memory
from ...monitor import Monitor
from ...stage import Formulation, contains
from ..alternation.descent import MAX_ITERATIONS, TOLERANCE, Descent, checked_limits
from ..fit import Fit
from ..measures import diagnose
from ..subspace import relative_residual
from .halves import Halves, without_missing
from .restarts import Starts
from .support import excess_rank, without_unsupported
from .symmetry import Parts

# A half-step can be infeasible only because of the factor that it holds, so others get a turn.
MOST_FAILURES = 4
# With a larger residual, heavy noise may be all that hides a source, which is only noted.
LOW_NOISE = 0.1


@dataclass(frozen=True)
class Finished:
    """One start's descent, with its history and the values that it left in the Parameters."""

    run: Descent
    columns: dict[str, list[Any]]
    parameters: list[Any]


def factorise(
    X: Any,
    n: int,
    monitor: Monitor,
    formulation: Formulation,
    init: Any,
    starts: int | None = None,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITERATIONS,
    *,
    seed: Any,
    solver: str | None,
    keeps_order: bool = True,
    keeps_scale: bool = False,
    variables: dict[str, np.ndarray] | None = None,
) -> Fit:
    """`keeps_order` uses a given start as it is. With `keeps_scale`, its scale means something."""
    max_iter = checked_limits(tol, max_iter)
    starts = None if starts is None else as_count(starts, "starts")
    require_memory(10 * 8 * n * (sum(X.shape) + n), f"a factorisation into {n:,} sources")
    X, missing = without_missing(X)
    X = X.copy() if missing is None else X  # the stages outlive the call, and the caller owns X
    if not (X.data if sp.issparse(X) else X).any():
        raise ValueError("X is all zeros" if missing is None else "X is all zeros or missing")
    stage = Halves(formulation, X, missing, n, solver)
    plan = Starts(stage, init, keeps_order, np.random.default_rng(seed))
    best, costs = _best_run(stage, plan, starts, monitor, tol, max_iter, variables)

    (A, S, *own), parts = best.point, Parts(stage)
    notes = [
        f"nmf: {best.steps} alternations" + f", the best of {len(costs)} starts" * (len(costs) > 1)
    ]
    if not best.converged and not monitor.stopped:
        warn(f"nmf stopped at max_iter={max_iter} before it converged")
    if best.is_coarse:
        best.converged = False
        warn("nmf: one huge term leaves the solver too few digits; mark gross outliers as missing")
    if message := parts.escaping_penalty((A, S)):
        notes.append(message)
        warn(message)
    (A, S), is_normalised = ((A, S), False) if keeps_scale else parts.normalize_factors((A, S))
    stage.assign((A, S, *own))
    offset = stage.for_A.offset()
    diagnostics = diagnose(A, S, relative_residual(X, A, S, missing, offset))
    if empty := ", ".join(map(str, diagnostics.empty_sources)):
        warn(f"source {empty} emptied: try fewer sources or a lighter penalty")
    elif best.converged and (message := excess_rank(stage, A, S, diagnostics.residual)):
        notes.append(message)
        if diagnostics.residual < LOW_NOISE:
            warn(message)
    A, S = without_unsupported(stage.blocks, missing, (A, S))
    stage.settle((A, S, *own))
    diagnostics = replace(diagnostics, normalised=is_normalised, notes=tuple(notes))
    whole = stage if missing is None else Halves(formulation, X, None, n, solver)
    whole.assign((A, S, *own))
    rule: Any = "nmf" if whole.is_plain_nmf() else "edited"
    objectives = np.array([stage.objective(cost) for cost in costs])
    left_out = None if missing is None else missing > 0
    fit = Fit(A, S, diagnostics, bool(best.converged), rule, formulation)
    fit = replace(fit, has_fixed_scale=rule == "edited" and not is_normalised)
    variables = stage.variables(best.point)
    return replace(fit, starts=objectives, left_out=left_out, variables=variables, offset=offset)


def _best_run(
    stage: Halves,
    plan: Starts,
    starts: int | None,
    monitor: Monitor,
    tol: float,
    max_iter: int,
    known: Any,
) -> tuple[Descent, list[float]]:
    """The run with the lowest cost, and each start's cost: infinite if it failed."""
    parameters = stage.own_parameters
    initial = [copy(p.value) for p in parameters]
    finished: list[Finished] = []
    costs: list[float] = []
    failures = []
    for point in islice(plan, starts):
        if costs:
            stage.assign_parameters(list(map(copy, initial)))
        run = Descent(stage, stage.completed(point, None if costs else known), tol, stage.misfit)
        try:
            with monitor.run(stage, run.estimates, max_iter, is_restart=bool(costs)):
                run.run(monitor, max_iter)
        except SolveError as error:
            failures.append(error)
        except KeyboardInterrupt:
            if not finished:
                raise
            monitor.interrupted()
        else:
            finished.append(Finished(run, monitor.columns, [p.value for p in parameters]))
        costs.append(run.cost if finished and finished[-1].run is run else np.inf)
        if monitor.stopped or len(failures) == (starts or MOST_FAILURES):
            break
        if starts is None and finished and plan.is_enough([each.run for each in finished]):
            break
    if not finished:
        if not any(contains(c, *stage.for_S.held) for c in stage.sources.model.constraints):
            raise failures[0]
        raise SolveError(
            f"{failures[0]}, with the other factor held at any of {len(failures)} starts. "
            "Constraints join the factors, so give a start that meets them"
        )
    best = min(finished, key=lambda each: each.run.cost)
    monitor.keep(best.columns)
    stage.assign_parameters(best.parameters)
    return best.run, costs
