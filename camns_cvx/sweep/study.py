"""The sweep itself: what is left to run, the workers, and the rows put together."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager
from os import PathLike
from typing import Any

from ..errors import warn
from ..inputs import as_count
from ..interrupts import ctrl_c_in_force, watching_ctrl_c
from ..progress import progress_bar
from ..stage import next_id
from .checkpoint import Checkpoint
from .grid import Grid, Place, Row
from .isolation import one_blas_thread
from .table import SweepTable
from .trial import Study, Taker, run_draw

# A place in the grid and a trial make a draw, and a method on a draw makes a run.
type Draw = tuple[Place, int]
type Run = tuple[str, Place, int]


def sweep(
    methods: Mapping[str, Callable[..., Any]],
    data: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
    *,
    score: Callable[[Any, Any], Any],
    trials: int,
    n_jobs: int = 1,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | None = None,
) -> SweepTable:
    """Score every method on `trials` draws for each combination of settings.

    Args:
        methods: Each is called as `method(draw)`, plus the settings that it names as parameters.
            Its `**options` get those that `data` does not name, and a partial keeps its own.
            It runs once for all values of a setting that neither it nor `data` takes.
        data: `data(rng, **setting)` makes one draw for all methods. It may leave settings out.
        grid: The values of each setting.
        score: `score(result, draw)` returns a number, an array, or a dict of those and of text.
        trials: Draws for each setting. Trial k starts from the same `rng` state in every setting.
        n_jobs: joblib's number of workers; -1 is every core. The results do not depend on it.
        seed: The root of every trial's `rng`.
        checkpoint: A file that gets each draw's rows as they finish. Those in it are not run again.
        progress: Whether to show a bar. By default, in a notebook or a terminal.

    A failed trial is a row with its error. An interrupted sweep returns the rows so far.
    """
    if not isinstance(methods, Mapping) or not methods:
        raise TypeError("methods must be a dict from a name to a function, with at least one")
    settings = Grid(grid)
    for_data = settings.named_by(data)
    study = Study(
        {name: Taker(each, settings.taken_by(each, for_data)) for name, each in methods.items()},
        Taker(data, settings.taken_by(data)),
        score,
        as_count(seed, "seed", 0),
        next_id(),
    )
    takes = {method: study.takes(method) for method in methods}
    if unused := [name for name in grid if not any(name in names for names in takes.values())]:
        raise ValueError(f"neither data nor any method takes the setting {unused[0]!r}")

    every = itertools.product(settings.places(), range(as_count(trials, "trials")), methods)
    run_for = {
        (method, place, trial): (method, settings.first_like(place, takes[method]), trial)
        for place, trial, method in every
    }
    runs = list(dict.fromkeys(run_for.values()))
    file = None if checkpoint is None else Checkpoint(checkpoint, study, settings)
    done = {run: row for run in runs if file and (row := file.find(*run))}

    notes = []
    with watching_ctrl_c() as ctrl_c:
        try:
            _run_the_rest(study, settings, runs, done, file, n_jobs, progress)
            ctrl_c.waits = True
        except (KeyboardInterrupt, Exception) as stop:
            if not done:
                raise
            notes.append(f"{_cause(stop, ctrl_c.pressed)} after {len(done)} of {len(runs)} runs")
        rows = [
            done[run] | {"method": method, "trial": trial} | settings.setting(place)
            for (method, place, trial), run in run_for.items()
            if run in done
        ]
        table = SweepTable(rows, list(grid), complete=len(done) == len(runs))
        if notes := [*notes, *_troubles(table)]:
            warn("sweep: " + "; ".join(notes), UserWarning)
    return table


def _run_the_rest(
    study: Study,
    grid: Grid,
    runs: list[Run],
    done: dict[Run, Row],
    file: Checkpoint | None,
    n_jobs: int,
    progress: bool | None,
) -> None:
    """Adds to `done` as it goes, so that whatever ends it costs only the draws under way."""
    from joblib import Parallel, delayed

    left = defaultdict(list)
    for method, place, trial in runs:
        if (method, place, trial) not in done:
            left[place, trial].append(method)
    calls = (
        delayed(_named_draw)(draw, study, grid.setting(draw[0]), methods)
        for draw, methods in left.items()
    )
    # Without max_nbytes=None, large arrays would be read-only in workers alone.
    parallel = Parallel(n_jobs, return_as="generator_unordered", max_nbytes=None)
    # If the caller has set a limit of its own, only its thread can change that one.
    with (
        closing(progress_bar("sweep", len(left), progress)) as bar,
        one_blas_thread(),
        _cancelling(parallel(calls)) as results,
    ):
        for draw, rows in results:
            # Ctrl-C reaches the workers too, and a method there may have caught it and returned.
            ctrl_c_in_force().raise_if_pressed()
            done |= {(method, *draw): row for method, row in rows.items()}
            if file:
                file.add(rows, *draw)
            bar.update()


@contextmanager
def _cancelling(results: Generator[Any]) -> Iterator[Iterator[Any]]:
    """joblib ends its workers' tasks only for an exception that is raised inside its generator."""
    try:
        yield results
    except BaseException as stop:
        results.throw(stop)
        raise


def _named_draw(
    draw: Draw, study: Study, setting: Row, methods: list[str]
) -> tuple[Draw, dict[str, Row]]:
    """Results come back in any order, so each says which draw it is for."""
    return draw, run_draw(study, setting, draw[1], methods)


def _cause(stop: BaseException, is_pressed: bool) -> str:
    if is_pressed or isinstance(stop, KeyboardInterrupt):
        return "interrupted"
    return "a worker died" if isinstance(stop, BrokenExecutor) else f"stopped by {stop!r}"


def _troubles(table: SweepTable) -> Iterator[str]:
    for column, verb in [("error", "failed"), ("warnings", "warned")]:
        if counts := Counter(text for text in table[column] if text is not None):
            example = counts.most_common(1)[0][0]
            yield f"{counts.total()} of {len(table[column])} rows {verb}, such as {example}"
