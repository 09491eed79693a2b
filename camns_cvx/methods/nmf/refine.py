"""NMF as a step: from the fit before it, or from a start of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...results.record import Record
from ...stage import Formulation
from ..fit import Fit
from ..job import Job
from .factorise import factorise


def nmf_step(
    job: Job,
    last: Fit | None,
    formulation: Formulation,
    init: Any,
    starts: int | None,
    tol: float,
    max_iter: int,
) -> Fit:
    X, keeps_order, keeps_scale = job.X, not isinstance(init, Record), False
    variables = None
    if isinstance(init, Record):
        variables = init.variables
        init = np.nan_to_num(init.mixing), np.nan_to_num(init.sources)
    elif init is None and last is not None and last.S is not None:
        init, keeps_order = (np.nan_to_num(last.A), np.nan_to_num(last.S)), False
        keeps_scale, variables = not last.diagnostics.normalised, last.variables
        X = last.without_bad_entries(X)
    fit = factorise(
        X,
        job.n_sources,
        job.monitor,
        formulation,
        "nndsvd" if init is None else init,
        starts,
        tol,
        max_iter,
        seed=job.seed,
        solver=job.solver,
        keeps_order=keeps_order,
        keeps_scale=keeps_scale,
        variables=variables,
    )
    return (
        replace(fit, has_fixed_scale=True) if keeps_scale and last and last.has_fixed_scale else fit
    )
