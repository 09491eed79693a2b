"""What every iterative call shares: its history, callback, progress bar and interruption."""

import time
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import wraps
from itertools import chain, count
from types import TracebackType
from typing import Any

import numpy as np

from .errors import InterruptWarning, warn
from .interrupts import ctrl_c_in_force, watching_ctrl_c
from .progress import progress_bar


@dataclass(frozen=True)
class State:
    """What a callback sees. `stage.name` says which stage is running.

    A separation has `mixing` and `sources` (N × L), the barrier has `x`; the rest are None.
    `variables` holds those of `alternate`, or the formulation's own in NMF.
    """

    data: Any
    stage: Any
    iteration: int
    history: dict[str, list[Any]]
    mixing: np.ndarray | None = None
    sources: np.ndarray | None = None
    x: np.ndarray | None = None
    variables: dict[str, np.ndarray] | None = None


type Callback = Callable[[State], bool | None]


def interruptible[**Arguments, Result](
    call: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Once `call` has solved something, Ctrl-C stops it as a callback would, between two solves."""

    @wraps(call)
    def watched(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with watching_ctrl_c() as ctrl_c:
            result: Any = call(*arguments, **options)
        if not ctrl_c.pressed:
            return result
        if not ctrl_c.is_reported:
            warn("interrupted after the last solve", InterruptWarning)
        return replace(result, converged=False)

    return watched


class _Stopped(Exception):
    pass


class Monitor:
    """A context for one stage's loop. An interrupt ends the loop and keeps what it has."""

    def __init__(self, data: Any, callback: Callback | None, progress: bool | None) -> None:
        self._data, self._callback, self._progress = data, callback, progress
        self._started = time.perf_counter()
        self.stages: dict[str, Any] = {}
        self._rows: dict[str, dict[str, list[Any]]] = {}
        self._keys: dict[str, str] = {}
        self.stopped = False
        self.ctrl_c = ctrl_c_in_force()

    def next_step(self) -> None:
        """A stage that runs again from now on gets a name of its own, such as "nmf 2"."""
        self._keys = {}

    def _key(self, name: str) -> str:
        if name not in self._keys:
            names = chain([name], (f"{name} {k}" for k in count(2)))
            self._keys[name] = next(key for key in names if key not in self.stages)
        return self._keys[name]

    def fork(self) -> Monitor:
        """One with the same callback and a history of its own, for a run that may be set aside."""
        other = copy(self)
        other.stages, other._rows, other._keys = {}, {}, {}
        return other

    def adopt(self, stages: dict[str, Any], history: Mapping[str, Mapping[str, Any]]) -> None:
        for name, stage in stages.items():
            self.next_step()
            key = self._key(stage.name)
            self.stages[key] = stage
            self._rows[key] = {column: list(values) for column, values in history[name].items()}

    def run(
        self,
        stage: Any,
        estimate: Callable[[], dict[str, Any]],
        total: int | None = None,
        is_restart: bool = False,
    ) -> Monitor:
        """Begin a stage. `estimate` gives its current estimates, if a callback wants them."""
        self._stage, self._estimate, self._total, self.iteration = stage, estimate, total, 0
        self.stages[key := self._key(stage.name)] = stage
        self.keep({} if is_restart else self._rows.get(key, {}))
        return self

    def keep(self, columns: dict[str, list[Any]]) -> None:
        """Make these the stage's history."""
        self.columns = self._rows[self._key(self._stage.name)] = columns

    def __enter__(self) -> Monitor:
        self._call_back()
        self._bar = progress_bar(self._stage.name, self._total, self._progress)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        self._bar.close()
        if kind is not KeyboardInterrupt or self.iteration == 0:
            return kind is _Stopped
        self.interrupted()
        return True

    def interrupted(self, name: str | None = None) -> None:
        self.stopped = self.ctrl_c.is_reported = True
        warn(
            f"interrupted in {name or self._stage.name}; the result is what there was",
            InterruptWarning,
        )

    def record(self, **row: Any) -> None:
        for name, value in (*row.items(), ("seconds", time.perf_counter() - self._started)):
            self.columns.setdefault(name, []).append(value)

    def end_if_stopped(self) -> None:
        """Leave the context, from however deep inside it, if the callback has asked to stop."""
        if self.stopped:
            raise _Stopped

    def solved(self, stage: Any = None) -> None:
        """Count a solve, and let the callback see it. `stage` is given if it was built anew."""
        self._stage = self.stages[self._key(self._stage.name)] = stage or self._stage
        self.iteration += 1
        self.ctrl_c.waits = True  # There is now something to lose.
        self._bar.update()
        self._call_back()

    def _call_back(self) -> None:
        if self._callback is not None:
            copies: Any = {
                name: v if isinstance(v, dict) else np.array(v)
                for name, v in self._estimate().items()
            }
            state = State(self._data, self._stage, self.iteration, self.columns, **copies)
            self.stopped |= bool(self._callback(state))
        if self.ctrl_c.pressed and not self.ctrl_c.is_reported:
            self.interrupted()
        self.stopped |= self.ctrl_c.pressed

    def history(self) -> dict[str, dict[str, np.ndarray]]:
        history = {}
        for stage, columns in self._rows.items():
            length = min(map(len, columns.values()), default=0)  # an interrupt can split a row
            history[stage] = {name: np.array(column[:length]) for name, column in columns.items()}
        return history
