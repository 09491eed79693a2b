"""The step "nnqp": the mixing matrix by barrier NNQPs, with the sources held."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..monitor import Monitor
from ..results.diagnostics import Diagnostics
from ..stage import Formulation
from .fit import Fit
from .given import residual_of, residuals
from .measures import diagnose
from .nmf.halves import HalfStep, Halves, without_missing
from .nmf.symmetry import Parts, stretched
from .scales import fit_scales
from .sources import require_held_to_comply, rule_of
from .trust.misfit import check_misfit


def refit_mixing(
    X: Any, last: Fit, monitor: Monitor, formulation: Formulation, solver: str | None, is_last: bool
) -> Fit:
    """Each row of A is one NNQP. A named `solver` solves the barrier's own steps."""
    assert last.S is not None
    is_absent = np.isnan(last.S).any(axis=0)
    A, S = np.nan_to_num(last.A), np.nan_to_num(last.S)  # zeros on both sides cost nothing
    Y, missing = without_missing(cleaned := last.without_bad_entries(X))
    if missing is not None:
        Y += missing * (A @ S)  # the barrier takes no weights, so the last fit fills the gaps
    Y = np.where(is_absent, 0.0, Y) if is_absent.any() else Y
    half = HalfStep(formulation, Y, None, len(S), "A", solver=solver, by_barrier=True, name="nnqp")
    stage = Halves(formulation, Y, None, len(S), None)
    stage.follow(stage.completed((A, S)))
    half.follow((A, S))
    rule, scales = rule_of(stage), np.ones(len(S))
    if is_last:
        require_held_to_comply(half, rule, "nnqp holds the sources, and they break")
    with monitor.run(half.stage, lambda: {"mixing": A, "sources": S}):
        monitor.end_if_stopped()
        if rule == "edited" and not last.has_fixed_scale:
            scales = fit_scales(stage, half, (A, S))
            A, S = stretched((A, S), scales)
        A, _ = half.run((A, S))
        for steps, gap in half.stage.route.gaps.items():
            monitor.record(steps=steps, gap=gap)
        monitor.solved()
    A, sources = np.where(np.isnan(last.A), np.nan, A), last.S / scales[:, None]
    known = last.diagnostics
    variables, offset = (half.variables(), half.offset()) if half.stage.solves else ({}, None)
    left_out = None if missing is None else missing > 0
    residual, residual_used = residuals(X, A, sources, left_out, offset)
    found = diagnose(np.nan_to_num(A), S, residual, known=Diagnostics(residual_used=residual_used))
    notes = ("nnqp: the mixing matrix is refitted by the barrier",)
    found = replace(
        found,
        normalised=known.normalised and bool(np.all(scales == 1)),
        notes=notes,
        left_out_mixtures=known.left_out_mixtures,
    )
    if rule == "edited" and is_last:
        edited = residual if left_out is None else residual_used
        unedited = residual_of(cleaned, last.A, last.S)
        found = check_misfit(replace(found, noise=known.noise), Y, edited, unedited)
    fit = Fit(A, sources, found, half.stage.solves > 0, last.rule, last.formulation)
    fit = replace(fit, left_out=left_out)
    has_fixed_scale = last.has_fixed_scale or not Parts(stage).is_scale_invariant()
    fit = replace(fit, variables=variables, offset=offset, has_fixed_scale=has_fixed_scale)
    return replace(fit, rule="edited", formulation=formulation) if rule == "edited" else fit
