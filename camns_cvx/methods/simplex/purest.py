"""For sources that vary from sample to sample: each column of A from its purest samples.

Such variation pushes a simplex's corners out to the most extreme samples, while the typical pure
sample lies inside.
"""

import numpy as np

from ...formulations import least_squares
from ...inputs import as_count
from ...stage import Formulation
from ..fit import Fit
from ..job import Job
from ..nmf.halves import HalfStep, Halves
from ..nnls import solve_nnls
from ..scales import fit_scales
from ..subspace import spread_out, successive_projection
from .placed import placed, require_rank

# A sample counts by its purity to this power, so that one which is 80% pure has a tenth of a say.
EMPHASIS, ROUNDS = 10, 3
MOST_SAMPLES, PUREST = 2**14, 256


def purest_samples(
    job: Job, formulation: Formulation, max_iter: int, start: np.ndarray | None
) -> Fit:
    observed, monitor = job.observed(n := job.n_sources), job.monitor
    require_rank(observed)
    scales = observed.spectrum.values[:n, None]
    Y = scales * observed.Z  # the noise is the same in every direction here
    if start is None:
        corners = Y[:, successive_projection(Y, n)]
    else:
        corners = scales * (observed.whitening @ start[observed.dirt.mixtures])
    places, counts = _representatives(Y, corners)
    Y = Y.take(places, axis=1)
    shares = HalfStep(formulation, Y, None, n, "S", solver=job.solver, name="purest")
    weights = None

    def estimate() -> dict[str, np.ndarray]:
        mixing = observed.loadings @ (corners / scales)
        return {
            "mixing": mixing,
            "sources": np.linalg.pinv(corners / scales) @ observed.coordinates,
        }

    with monitor.run(shares.stage, estimate, max_iter):
        for _ in range(as_count(max_iter, "max_iter")):
            monitor.end_if_stopped()
            before = _unit(corners)
            gains = _fit_corner_scales(formulation, shares, Y, before)
            parts = shares.run((before * gains, None))[1].clip(0) * gains[:, None]
            weights = (parts / parts.sum(axis=0).clip(1e-300)) ** EMPHASIS * counts
            corners = Y @ weights.T
            monitor.record(move=np.linalg.norm(_unit(corners) - before, axis=0).max())
            monitor.solved()
    A = estimate()["mixing"]
    if weights is not None:  # from the samples themselves, which also vary outside the span
        places = np.flatnonzero(observed.used)[places]
        spread = np.zeros((len(observed.factors), n))
        spread[places] = (weights * observed.factors[places]).T
        A = observed.X @ spread
    note = "purest: each column of the mixing matrix is a mean of its purest samples"
    return placed(job, A, "pure samples", None, note)


def _fit_corner_scales(
    formulation: Formulation, block: HalfStep, Y: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """The lengths that suit an edit. Purity is read with every corner at length 1."""
    if formulation is least_squares:
        return np.ones(len(Y))
    nmf_problem = Halves(formulation, Y, None, len(Y), None)
    return fit_scales(nmf_problem, block, (corners, solve_nnls(corners, Y)))


def _representatives(Y: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of many samples, and how many each stands for. A rare source's purest all take part."""
    L = Y.shape[1]
    if L <= MOST_SAMPLES:
        return np.arange(L), np.ones(L)
    counts = np.zeros(L)
    counts[spread_out(L, MOST_SAMPLES)] = L / MOST_SAMPLES
    parts = np.linalg.pinv(_unit(corners)) @ Y
    for excess in 2 * parts - np.abs(parts).sum(axis=0):
        counts[np.argpartition(excess, -PUREST)[-PUREST:]] = 1.0
    return np.flatnonzero(counts), counts[counts > 0]


def _unit(corners: np.ndarray) -> np.ndarray:
    return corners / np.linalg.norm(corners, axis=0).clip(1e-300)
