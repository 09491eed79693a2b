"""What a stage says of itself, and what is left of it in a copied or saved result."""

import inspect
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

import cvxpy as cp

from ..tables import as_html, as_text


@dataclass(frozen=True, repr=False)
class StageSummary:
    name: str
    source: str
    size: str
    reduced_size: str
    solver: str
    why: str
    solves: int

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("stage", self.name),
            ("as written", self.size),
            ("as solved", self.reduced_size),
            ("solver", self.solver),
            ("why", self.why),
            ("solves", str(self.solves)),
        ]

    def __repr__(self) -> str:
        return f"{as_text(self._rows())}\n\n{self.source}"

    def _repr_html_(self) -> str:
        return f"{as_html(self._rows())}<pre>{escape(self.source)}</pre>"


class Summarised:
    """Shows, copies and pickles as its summary: a solved cvxpy problem can do neither."""

    def summary(self) -> StageSummary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return StageSummary, tuple(vars(self.summary()).values())


def source_of(function: Any) -> str | None:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError, TypeError:  # typed at a prompt, or a partial
        return None


def size_of(problem: cp.Problem) -> str:
    unknowns = sum(variable.size for variable in problem.variables())
    rows = sum(constraint.size for constraint in problem.constraints)
    return f"{unknowns:,} unknowns, {rows:,} constraint rows"
