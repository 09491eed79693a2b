"""The combinations of settings, and which settings each function takes."""

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

type Row = dict[str, Any]
OWN_COLUMNS = ("method", "trial", "seconds", "error", "warnings")
# For each setting, the position of its value in the grid. The values need not be hashable.
type Place = tuple[int, ...]


class Grid:
    def __init__(self, grid: Mapping[str, Iterable[Any]]) -> None:
        self.choices: dict[str, list[Any]] = {}
        for name, values in grid.items():
            if name in (*OWN_COLUMNS, "score"):
                raise ValueError(
                    f"a setting cannot be named {name!r}, which is a column of the table"
                )
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"grid[{name!r}] must be a list of values, not {values!r}")
            self.choices[name] = list(values)
            if not self.choices[name]:
                raise ValueError(f"grid[{name!r}] has no values")

    def places(self) -> Iterable[Place]:
        return itertools.product(*(range(len(values)) for values in self.choices.values()))

    def setting(self, place: Place) -> Row:
        return {name: self.choices[name][at] for name, at in zip(self.choices, place, strict=True)}

    def first_like(self, place: Place, names: Iterable[str]) -> Place:
        """The first place that agrees with this one on the settings named."""
        return tuple(at * (name in names) for name, at in zip(self.choices, place, strict=True))

    def named_by(self, function: Callable[..., Any]) -> list[str]:
        """The settings that `function` names after its first parameter."""
        return [each.name for each in _parameters(function)[1:] if each.name in self.choices]

    def taken_by(self, function: Callable[..., Any], spoken_for: Collection[str] = ()) -> list[str]:
        """The settings that `function` names and, if it has `**options`, those not spoken for."""
        names = self.named_by(function)
        if any(each.kind is each.VAR_KEYWORD for each in _parameters(function)):
            names += [name for name in self.choices if name not in (*names, *spoken_for)]
        # A signature shows what a partial has fixed as a mere default.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        return [name for name in names if name not in fixed]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return []
