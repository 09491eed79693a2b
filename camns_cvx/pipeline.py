"""The driver: a loop over steps, each of which starts from the fit before it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .errors import warn
from .formulations import least_squares, unconstrained
from .inputs import Layout, as_count, as_mixtures
from .methods.fit import Fit
from .methods.given import aligned_start, given_fit, residual_of
from .methods.job import Job
from .methods.noise.count import counted
from .methods.sources import solve_sources
from .monitor import Monitor, interruptible
from .results.separation import Separation, separation
from .stage import StageSummary, source_of


@dataclass(frozen=True, repr=False)
class Step:
    """A step with its options. It can be called as any step is: `step(X, last)`.

    `method(job, last, **options)` does the work. `options` holds those that were changed.
    """

    name: str
    method: Callable[..., Fit] = field(compare=False)
    options: dict[str, Any] = field(default_factory=dict)
    needs_start: bool = False
    needs_sources: bool = False

    @interruptible
    def __call__(self, X: Any, last: Separation | None = None, n_sources: int | None = None) -> Any:
        monitor, (X, layout) = Monitor(X, None, None), as_mixtures(X)
        start = None if last is None else _as_fit(X, aligned_start(last, layout, "last"))
        n = None if n_sources is None else as_count(n_sources, "n_sources")
        return finished(
            run(Job(X, n, monitor, layout.precision), [self.aligned(layout)], start),
            layout,
            monitor,
            0,
        )

    def __str__(self) -> str:
        return repr(self) if self.options else self.name

    def __repr__(self) -> str:
        shown = (f"{name}={_name_of(value)}" for name, value in self.options.items())
        return f"{self.name}({', '.join(shown)})"

    def aligned(self, layout: Layout) -> Step:
        """This step with any labelled start in the order of the data."""
        inner = {k: v.aligned(layout) for k, v in self.options.items() if isinstance(v, Step)}
        start = {k: aligned_start(v, layout) for k, v in self.options.items() if k == "init"}
        return self.with_options(**inner, **start) if inner or start else self

    def with_options(self, **options: Any) -> Step:
        return replace(self, options=self.options | options)


def _name_of(value: Any) -> str:
    if callable(value):
        value = value.func if isinstance(value, partial) else value
        return getattr(value, "__name__", type(value).__name__).strip("<>")
    return repr(value) if np.isscalar(value) or value is None else "…"


def _sources(job: Job, last: Fit, formulation: Any = least_squares) -> Fit:
    return solve_sources(job, last.finding(notes=()), formulation)


SOURCES = Step("sources", _sources, needs_start=True)


def own_step(function: Callable[..., Any]) -> Step:
    """A user's `function(X, last)`, with a stage, a history and diagnostics like any other."""
    name = _name_of(function)
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise TypeError(f"step {name} must take two arguments, (X, last)") from None
    return Step(name, partial(_run_own, name), {"function": function}, needs_sources=True)


def _run_own(name: str, job: Job, last: Fit | None, function: Callable[..., Any]) -> Fit:
    X, monitor, fit = job.X.view(), job.monitor, last
    X.flags.writeable = False
    so_far = None
    if last is not None and last.S is not None:
        copied = replace(last, A=last.A.copy(), S=last.S.copy())
        so_far = separation(copied, Layout(X.shape[1:]), monitor, job.seed)
    stage = StageSummary(name, source_of(function) or name, "", "", "your own code", "", 0)

    def estimate() -> dict[str, Any]:
        return {"mixing": fit.A, "sources": fit.S} if fit else {}

    with monitor.run(stage, estimate):
        monitor.end_if_stopped()
        monitor.ctrl_c.waits = False  # It has no solves to stop between.
        returned = function(X, so_far)
        try:
            fit = _as_fit(X, returned)
        except (TypeError, ValueError) as error:
            raise type(error)(f"step {name}: {error}") from None
        for each in (last, fit):
            if each is not None and each.S is not None:
                monitor.record(residual=residual_of(X, each.A, each.S))
        monitor.solved(replace(stage, solves=1))
        if isinstance(returned, Separation) and returned is not so_far:
            monitor.adopt(returned.stages, returned.history)
        if last is not None:  # these are facts about the data
            found = fit.finding(left_out_mixtures=last.diagnostics.left_out_mixtures)
            fit = replace(
                found,
                noise_model=last.noise_model,
                left_out=last.left_out if last.left_out is not None else fit.left_out,
            )
        if returned is so_far:
            fit = fit.finding(notes=())
    if fit is None:
        raise ValueError(f"the callback stopped step {name} before there was any result")
    if last is None and job.n not in (None, fit.A.shape[1]):
        raise ValueError(
            f"step {name} returned {fit.A.shape[1]} sources, not the {job.n} asked for"
        )
    return replace(fit.finding(notes=()), converged=False) if fit is last else fit


def _as_fit(X: np.ndarray, returned: Any) -> Fit:
    if not isinstance(returned, Separation):
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            kind = type(returned).__name__
            raise TypeError(f"a step returns (A, S) or a Separation, not {kind}")
        return given_fit(X, *returned)
    fit = given_fit(X, returned.mixing, returned.sources)
    # It may be a result for other data, such as a smoothed copy, so it is measured afresh.
    fit = fit.finding(**{name: getattr(returned.diagnostics, name) for name in CARRIED})
    if returned.offset is not None and fit.S is not None:
        fit = fit.finding(residual=residual_of(X, fit.A, fit.S, returned.offset))
    kept = ("converged", "rule", "formulation", "starts", "variables", "offset")
    fit = replace(fit, **{name: getattr(returned, name) for name in kept})
    has_unit_row_sums = fit.diagnostics.assumption is not None and fit.rule == "nonnegative"
    return replace(fit, has_fixed_scale=not (fit.diagnostics.normalised or has_unit_row_sums))


CARRIED = ("normalised", "determined", "doubts", "assumption", "noise", "notes")


def run(job: Job, steps: Sequence[Step], fit: Fit | None = None) -> Fit:
    """The steps in turn. Where sources are needed and there are none, a step is added for them."""
    if fit is None and steps[0].needs_start:
        raise ValueError(f"steps must not begin with {steps[0].name}, which refines a result")
    notes = []
    if job.n is None and fit is None and "function" not in steps[0].options:
        job.n, why = counted(job.X, job.dirt, job.sigma)
        notes.append(why)
    for step in steps:
        if step.needs_sources and fit is not None:
            fit = with_sources(job, fit)
        if job.monitor.stopped and fit is not None:
            fit = replace(fit, converged=False)
            break
        try:
            job.is_last_step = step is steps[-1]
            fit = advance(job, step, fit)
        except KeyboardInterrupt:  # before the step had anything of its own to keep
            if fit is None:
                raise
            job.monitor.interrupted(step.name)
            fit = replace(fit, converged=False)
    assert fit is not None
    return with_sources(job, fit.finding(notes=(*notes, *fit.diagnostics.notes)))


def with_sources(job: Job, fit: Fit) -> Fit:
    if fit.S is not None:
        return fit
    is_linear = fit.rule == "linear"
    return advance(
        job, SOURCES.with_options(formulation=unconstrained) if is_linear else SOURCES, fit
    )


def advance(job: Job, step: Step, last: Fit | None) -> Fit:
    """One step's fit, with what the steps before it found out."""
    job.monitor.next_step()
    job.n = job.n if last is None else last.A.shape[1]
    fit = step.method(job, None if last is None else replace(last, steps=()), **step.options)
    fit = replace(fit, steps=fit.steps or (step,))  # "auto" lists the steps that it chose
    if last is None:
        return fit
    before, after = last.diagnostics, fit.diagnostics
    fit = fit.finding(notes=before.notes + after.notes)
    if np.isnan(after.noise):
        fit = fit.finding(noise=before.noise)
    if after.determined is None and before.determined is False:
        fit = fit.still_doubted(before)
    return replace(
        fit,
        converged=bool(last.converged and fit.converged),
        steps=last.steps + fit.steps,
        rivals=fit.rivals or last.rivals,
        C=last.C if fit.C is None else fit.C,
        d=last.d if fit.d is None else fit.d,
    )


def finished(fit: Fit, layout: Layout, monitor: Monitor, seed: Any) -> Separation:
    """The result, with its doubts noted and warned of."""
    if monitor.stopped and not fit.converged and fit.diagnostics.determined:
        fit = fit.finding(determined=None)
    doubts = list(map(str, fit.diagnostics.doubts))
    if fit.converged and doubts:
        warn(doubts[0] + f" `diagnostics.doubts` has {len(doubts) - 1} more." * (len(doubts) > 1))
    if fit.converged and fit.uncertified:
        warn(f"not certified: {fit.uncertified}. cx.separate's default is made for such data")
    fit = fit.noting(*(doubt for doubt in doubts if doubt not in fit.diagnostics.notes))
    return separation(fit, layout, monitor, seed)
