"""From a mixing matrix for the clean data to a fit: its scale, its order and its verdict."""

import numpy as np

from ...results.diagnostics import Diagnostics
from ..fit import Fit, by_contribution
from ..job import Job
from ..noise.observed import Observed
from ..subspace import spread_out
from ..trust.evidence import Evidence
from ..trust.verdict import doubts_about

# Rows of A that can be brought this close to summing to 1 are taken to meet A3.
ROW_SUM_TOLERANCE = 0.01
MOST_SAMPLES = 2**16


def require_rank(observed: Observed) -> None:
    if (rank := observed.spectrum.rank) < observed.n:
        raise ValueError(
            f"X has {rank} independent mixtures, fewer than the {observed.n} sources asked for"
        )


def placed(
    job: Job,
    A: np.ndarray,
    assumption: str | None,
    level: float | None,
    note: str,
    keeps_scale: bool = False,
    is_exact: bool = False,
) -> Fit:
    """`level` is the noise, over the noise model's, if the step knows it.

    With `keeps_scale` an edit has fixed S = WX.
    """
    observed = job.observed(A.shape[1])
    S = np.linalg.pinv(observed.whitening @ A) @ observed.coordinates
    used = np.flatnonzero(observed.used)
    some = S[:, used[spread_out(len(used), MOST_SAMPLES)]].clip(0)
    sizes = np.linalg.lstsq(A, np.ones(len(A)))[0]
    has_a3 = sizes.min() > 0 and np.abs(A @ sizes - 1).max() < ROW_SUM_TOLERANCE
    if keeps_scale or not has_a3:
        sizes = np.ones(len(S)) if keeps_scale else some.mean(axis=1)
        sizes[sizes <= 0] = 1.0
    order = by_contribution(A, np.linalg.norm(some, axis=1))
    whole = job.with_every_mixture(A, S, observed.dirt.mixtures, observed.used)
    A, whole = (A * sizes)[:, order], (whole * sizes)[:, order]
    evidence = Evidence(observed, A)
    level = evidence.level if level is None else level
    if observed.is_measured and level:
        # `level` bounds the noise within the span by the residual's strongest direction. For one
        # entry, the noise model itself is the estimate.
        level = 1.0
    doubts = () if is_exact else tuple(doubts_about(evidence, assumption))
    found = Diagnostics(
        normalised=not (has_a3 or keeps_scale),
        determined=not doubts,
        doubts=doubts,
        assumption=assumption,
        noise=level * observed.noise.mean_level,
        notes=(note,),
    )
    return Fit(
        whole,
        None,
        found,
        not job.monitor.stopped,
        "linear" if keeps_scale else "nonnegative",
        evidence=evidence,
        has_fixed_scale=keeps_scale,
    )
