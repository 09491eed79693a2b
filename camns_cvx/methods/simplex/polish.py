"""Making both factors non-negative, by no more NMF than that takes."""

import numpy as np

from ...formulations import frobenius
from ...inputs import as_count
from ..alternation.descent import TOLERANCE, Descent
from ..fit import Fit
from ..job import Job
from ..nmf.halves import Halves
from ..nnls import solve_nnls
from ..subspace import spread_out
from .placed import placed

MOST_SAMPLES = 2**13


def polished(job: Job, last: Fit, max_iter: int) -> Fit:
    """NMF run to the end would widen the simplex to take in the noise, so it stops at the noise."""
    observed, monitor = job.observed(n := last.A.shape[1]), job.monitor
    max_iter, before = as_count(max_iter, "max_iter", 0), last.diagnostics
    levels, used = observed.noise.levels[:, None], np.flatnonzero(observed.used)
    some = used[spread_out(len(used), MOST_SAMPLES)]
    Y = observed.X[:, some] * observed.factors[some] / levels
    A = np.nan_to_num(last.A[observed.dirt.mixtures]) / levels
    stage = Halves(frobenius, Y, None, n, job.solver)
    stage.name = "polish"
    run = Descent(stage, (A.clip(0), solve_nnls(A.clip(0), Y)), TOLERANCE, stage.misfit)

    has_level = before.noise > 0 and (job.sigma is not None or not observed.is_measured)
    level = before.noise / observed.noise.mean_level if has_level else observed.variation
    # True factors leave the noise that a free fit takes up in A, and that behind half the faces.
    free = np.sum((Y - A @ (np.linalg.pinv(A) @ Y)) ** 2)
    enough = free + level**2 * n * (len(A) + len(some) / 2)

    def estimate() -> dict[str, np.ndarray]:
        A = run.point[0] * levels
        return {
            "mixing": A,
            "sources": np.linalg.pinv(observed.whitening @ A) @ observed.coordinates,
        }

    with monitor.run(stage, estimate, max_iter):
        run.begin()
        stage.assign(run.point)
        monitor.record(objective=run.cost)
        while run.cost > enough and not run.converged and run.steps < max_iter:
            monitor.end_if_stopped()
            run.advance()
            monitor.record(objective=run.cost)
            monitor.solved()
    note = f"polish: A is clipped at zero, and then takes {run.steps} alternations of NMF"
    fit = placed(job, run.point[0] * levels, before.assumption, level, note)
    if before.doubts and not fit.diagnostics.doubts:  # being made to fit is no evidence
        return fit.still_doubted(before)
    return fit
