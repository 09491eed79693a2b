"""`separate`: its arguments as a list of steps, and that list run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .inputs import aligned, as_count, as_finite, as_mixtures
from .methods.job import Job
from .monitor import Callback, Monitor, interruptible
from .pipeline import Step, finished, own_step, run
from .results.separation import Separation
from .stage import Formulation
from .steps import BY_NAME

type Steps = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
# Under "auto", a formulation for one of the first kind runs in its place, and the rest follow.
PLACING, REFINING = ("lp", "mixing_volume", "purest"), ("sources", "nnqp", "nmf")


@interruptible
def separate(
    X: Any,
    n_sources: int | None = None,
    *,
    steps: Steps = "auto",
    assume: str = "auto",
    formulations: Mapping[str, Formulation] | None = None,
    noise: Any = None,
    axis: int = 0,
    seed: Any = 0,
    solver: str | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Separation:
    """Separate real mixtures, with nothing to tune.

    Args:
        X: the mixtures, one along `axis`. NaN and masked entries are left out.
        n_sources: by default, as `cx.count_sources` estimates it.
        steps: what to run in turn: names or steps from `cx.steps`, and functions of your own,
            `(X, last) -> (A, S)` or a `Separation`.
        assume: for the step "auto": "zeros in sources", "zeros in mixing" or "pure samples".
            By default the evidence decides.
        formulations: an edit for each step named. Under "auto", naming a step makes it run.
        noise: the noise's standard deviation in the units of X, if it is known: one number, or
            one for each mixture.
    """
    monitor, (X, layout) = Monitor(X, callback, progress), as_mixtures(X, axis)
    n = None if n_sources is None else as_count(n_sources, "n_sources")
    listed = _edited(_listed(steps), dict(formulations or {}), assume)
    noise = aligned(noise, "noise", layout.mixture_labels)
    job = Job(X, n, monitor, layout.precision, _sigma(noise, len(X), listed), seed, solver)
    return finished(run(job, [step.aligned(layout) for step in listed]), layout, monitor, seed)


def _listed(steps: Steps) -> list[Step]:
    given = [steps] if isinstance(steps, str) or callable(steps) else list(steps)
    if not given:
        raise ValueError("steps must not be empty")
    return list(map(_as_step, given))


def _as_step(step: Any) -> Step:
    if isinstance(step, Step):
        return step
    if isinstance(step, str):
        if step in BY_NAME:
            return BY_NAME[step]()
        hint = ". A saved or copied result has only the names of its options" * ("(" in step)
        raise ValueError(f"steps must be functions or {', '.join(BY_NAME)}; not {step!r}{hint}")
    if not callable(step):
        raise TypeError(f"steps must be names or functions, not {type(step).__name__}")
    return step() if step in BY_NAME.values() else own_step(step)


def _edited(steps: list[Step], edits: dict[str, Formulation], assume: str) -> list[Step]:
    """The steps with `assume` and each formulation in its place."""
    auto = BY_NAME["auto"]()
    if assume != "auto" and auto not in steps:
        raise ValueError('assume is for the step "auto", which is not among these steps')
    if steps == [auto]:
        first = [BY_NAME[name]() for name in PLACING if name in edits]
        if first and assume != "auto":
            raise ValueError(f"a formulation for {first[0].name} makes it run, so assume cannot")
        first += [BY_NAME["volume"]()] if first and "volume" in edits else []
        steps = (first or steps) + [BY_NAME[name]() for name in REFINING if name in edits]
    elif "sources" in edits and "sources" not in (step.name for step in steps):
        steps = [*steps, BY_NAME["sources"]()]
    if auto in steps:
        options: dict[str, Any] = {"assume": assume}
        if "volume" in edits and "volume" not in (step.name for step in steps):
            options["volume"] = BY_NAME["volume"](formulation=edits.pop("volume"))
        steps = [BY_NAME["auto"](**options) if step == auto else step for step in steps]
    for name, formulation in edits.items():
        named = [step for step in steps if step.name == name and "function" not in step.options]
        if not named or name in ("auto", "ica", "polish"):
            raise ValueError(
                f"there is a formulation for {name!r}, which is not a stage of {steps}"
            )
        if any("formulation" in step.options for step in named):
            raise ValueError(f"{name} has a formulation already, so there cannot be another")
        steps = [
            s.with_options(formulation=formulation) if id(s) in map(id, named) else s for s in steps
        ]
    return steps


def _sigma(noise: Any, M: int, steps: list[Step]) -> np.ndarray | None:
    if noise is None:
        return None
    sigma = as_finite(noise, "noise")
    if sigma.shape not in ((), (M,)) or not (np.all(sigma > 0) or np.all(sigma == 0)):
        raise ValueError(f"noise must be zero or more: one number, or {M} positive ones")
    if all(step.name in ("lp", "nnqp", "nmf", "ica") for step in steps):
        raise ValueError(f"noise is not used by any of {steps}")
    return np.broadcast_to(sigma, M)
