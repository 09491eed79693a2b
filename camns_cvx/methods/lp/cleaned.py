"""The LP as a step, on data that may have gaps or dirt."""

from dataclasses import replace

import numpy as np

from ...inputs import as_count, has_missing
from ...stage import Formulation
from ..fit import Fit
from ..job import Job
from ..subspace import fit_subspace, subset
from .certified import Direction, fit_lp
from .exactness import enclosing_samples
from .polytope import Polytope


def lp_step(job: Job, formulation: Formulation, direction: Direction | None, clean: bool) -> Fit:
    X, n = job.X, as_count(job.n, "n_sources", 2)
    if clean:
        observed = job.observed(n)
        X, mixtures, kept = observed.X, observed.dirt.mixtures, observed.used | observed.dirt.dead
    elif has_missing(X):
        mixtures = ~np.isnan(X).all(axis=1)
        kept = ~np.isnan(X := subset(X, mixtures, None)).any(axis=0)
        if not (kept.any() and mixtures.any()):
            raise ValueError("every sample of X has a missing value; the default steps allow that")
    else:
        mixtures, kept = (np.ones(size, bool) for size in X.shape)
    if not kept.all():
        # The mean sample moves no face, and keeps the others in the places that an edit may name.
        X = np.where(kept, X, X[:, kept].mean(axis=1, keepdims=True))
    polytope = Polytope.of(X, n, job.precision)
    fit = fit_lp(polytope, job.monitor, formulation, direction, job.seed, job.solver)
    if X is job.X:
        return fit
    assert fit.S is not None
    return replace(fit, A=job.with_every_mixture(fit.A, fit.S, mixtures, kept), S=None)


def pure_samples(job: Job) -> np.ndarray | None:
    """A pure sample of each source, as columns, if the clean data meets A1, A2 and A4 exactly."""
    observed = job.observed(n := job.n_sources)
    spectrum = observed.spectrum
    has_residual = spectrum.leftover(n)[1] > 30 * job.precision * spectrum.values[0]
    if n == 1 or has_residual or (job.sigma is not None and job.sigma.any()):
        return None
    X = subset(observed.X, None, observed.used)
    picked = enclosing_samples(X, fit_subspace(X, n, job.precision), job.precision)
    return None if picked is None else X[:, picked]
