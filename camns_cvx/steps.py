"""The built-in steps of `cx.separate`, each as a function of its options.

A step's name, as a string, stands for it with its defaults. Those that find only the mixing
matrix are followed by `sources`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import Signature, signature
from typing import Any

import numpy as np

from .auto import ASSUMPTIONS, choose
from .formulations import extreme_point, frobenius, least_squares, soft_face
from .inputs import as_real, require_finite
from .methods.alternation.descent import MAX_ITERATIONS, TOLERANCE
from .methods.fit import Fit
from .methods.ica import rotated
from .methods.job import Job
from .methods.lp.cleaned import lp_step
from .methods.mixing import refit_mixing
from .methods.nmf.refine import nmf_step
from .methods.simplex.polish import polished
from .methods.simplex.purest import ROUNDS, purest_samples
from .methods.simplex.volume import volume_of_mixing, volume_of_sources
from .pipeline import SOURCES, Step
from .stage import Formulation

__all__ = [
    "Step",
    "auto",
    "ica",
    "lp",
    "mixing_volume",
    "nmf",
    "nnqp",
    "polish",
    "purest",
    "sources",
    "volume",
]
BY_NAME: dict[str, Callable[..., Step]] = {}


def _changed(takes: Signature, options: dict[str, Any]) -> dict[str, Any]:
    """Only for showing a step: it runs the same with or without the options that are left out."""
    return {k: v for k, v in options.items() if v is not takes.parameters[k].default}


def _step(**needs: bool) -> Callable[[Callable[..., Fit]], Callable[..., Step]]:
    """Turns `method(job, last, *, options)` into a function from those options to a `Step`."""

    def decorate(method: Callable[..., Fit]) -> Callable[..., Step]:
        takes = signature(method).replace(
            parameters=list(signature(method).parameters.values())[2:], return_annotation=Step
        )

        @wraps(method)
        def with_options(*arguments: Any, **options: Any) -> Step:
            if arguments or set(options) - set(takes.parameters):
                known = ", ".join(f"{name}=" for name in takes.parameters)
                raise TypeError(f"cx.steps.{method.__name__} takes the options {known}")
            return Step(method.__name__, method, _changed(takes, options), **needs)

        with_options.__signature__ = takes  # type: ignore[attr-defined]
        BY_NAME[method.__name__] = with_options
        return with_options

    return decorate


@_step()
def auto(job: Job, last: Fit | None, *, assume: str = "auto", volume: Step | None = None) -> Fit:
    """The pipeline of the assumption that the data supports best, or of the one named.

    Args:
        assume: "auto", "zeros in sources", "zeros in mixing" or "pure samples".
        volume: the step to use for "volume".
    """
    if assume != "auto" and assume not in ASSUMPTIONS:
        raise ValueError(f"assume must be one of auto, {', '.join(ASSUMPTIONS)}; not {assume!r}")
    defaults = {name: make() for name, make in BY_NAME.items()}
    chosen = defaults | ({"volume": volume} if volume else {})
    for name in ASSUMPTIONS.values() if last else ():
        chosen[name] = chosen[name].with_options(init=_start(job, None, last))
    return choose(job, assume, chosen)


@_step()
def lp(
    job: Job,
    last: Fit | None,
    *,
    formulation: Formulation = extreme_point,
    direction: Callable[..., Any] | None = None,
    clean: bool = False,
) -> Fit:
    """The paper's LPs, for exact data. They need no start, and use none.

    Args:
        formulation, direction: as for `cx.camns_lp`.
        clean: leave out dirty mixtures and samples, and not only missing ones.
    """
    return lp_step(job, formulation, direction, clean)


@_step()
def volume(
    job: Job, last: Fit | None, *, formulation: Formulation = soft_face, init: Any = None
) -> Fit:
    """For zeros in the sources: the largest simplex with soft faces. Finds A.

    Args:
        formulation: `(w, Z, c, mean, stiffness) -> cp.Problem`; see `formulations.soft_face`.
        init: a mixing matrix to start from. By default the last step's, or extreme samples.
    """
    return volume_of_sources(job, formulation, _start(job, init, last))


@_step()
def mixing_volume(
    job: Job, last: Fit | None, *, formulation: Formulation = soft_face, init: Any = None
) -> Fit:
    """For zeros in the mixing matrix: `volume` with mixtures and samples exchanged. Finds A."""
    return volume_of_mixing(job, formulation, _start(job, init, last))


@_step()
def purest(
    job: Job,
    last: Fit | None,
    *,
    formulation: Formulation = least_squares,
    max_iter: int = ROUNDS,
    init: Any = None,
) -> Fit:
    """For pure samples that vary: each column of A is a mean of its purest samples. Finds A.

    Args:
        formulation: `(X, A, S)`, for the shares from which purity is read. It gets X and A in
            the N coordinates of their span.
        max_iter: how many times to take the means.
        init: as for `volume`.
    """
    return purest_samples(job, formulation, max_iter, _start(job, init, last))


@_step(needs_start=True)
def polish(job: Job, last: Fit, *, max_iter: int = 30) -> Fit:
    """Plain NMF on the clean data, until both factors are non-negative. Finds A."""
    return polished(job, last, max_iter)


def sources(*, formulation: Formulation = least_squares) -> Step:
    """Solve for the sources with A held. The scale of its columns is fitted to an edit.

    Args:
        formulation: `(X, A, S)`. Each entry of its `X - A @ S` is weighted by the noise model.
    """
    return replace(SOURCES, options=_changed(signature(sources), {"formulation": formulation}))


BY_NAME["sources"] = sources


@_step(needs_start=True, needs_sources=True)
def nnqp(job: Job, last: Fit, *, formulation: Formulation = frobenius) -> Fit:
    """Solve for A with the sources held, one barrier NNQP for each row."""
    return refit_mixing(job.X, last, job.monitor, formulation, job.solver, job.is_last_step)


@_step(needs_sources=True)
def nmf(
    job: Job,
    last: Fit | None,
    *,
    formulation: Formulation = frobenius,
    init: Any = None,
    starts: int | None = None,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITERATIONS,
) -> Fit:
    """Alternate between the factors, from the last step. The options are those of `cx.nmf`."""
    return nmf_step(job, last, formulation, init, starts, tol, max_iter)


@_step()
def ica(job: Job, last: Fit | None, *, tol: float = 1e-7, max_iter: int = 2000) -> Fit:
    """Non-negative ICA, a baseline. It needs no start, and uses none."""
    require_finite(job.X, "X")
    return rotated(job.X, job.n_sources, job.precision, job.monitor, tol, max_iter, job.seed)


def _start(job: Job, init: Any, last: Fit | None) -> Any:
    if init is None:
        return None if last is None else _if_simplex(np.nan_to_num(last.A))
    A = np.nan_to_num(as_real(getattr(init, "mixing", init), "init").astype(float))
    if A.shape != (shape := (len(job.X), job.n_sources)):
        raise ValueError(f"init must be a mixing matrix of shape {shape}, not {A.shape}")
    if _if_simplex(A) is None:
        raise ValueError("init must have independent columns")
    return A


def _if_simplex(A: np.ndarray) -> np.ndarray | None:
    """After a source has emptied or been repeated, a step starts afresh."""
    unit = A / np.linalg.norm(A, axis=0).clip(1e-300)
    return A if np.linalg.matrix_rank(unit, tol=1e-10) == A.shape[1] else None
