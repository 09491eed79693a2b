"""A separation's data. Plots and files depend on this, and `Separation` depends on them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..stage import Formulation
from ..tables import Tabular
from ..version import __version__
from .diagnostics import Diagnostics
from .noise import NoiseModel

type History = dict[str, dict[str, np.ndarray]]
# How the sources follow from the mixing matrix, and so how a fit applies to new data.
type Rule = Literal["nmf", "nonnegative", "linear", "edited"]


def stage_rows(stages: dict[str, Any]) -> list[tuple[str, str]]:
    return [(f"stage {name}", f"{s.solves} solves by {s.solver}") for name, s in stages.items()]


def variable_rows(variables: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    shapes = (" × ".join(map(str, value.shape)) or "a number" for value in variables.values())
    named = ", ".join(f"{name} ({shape})" for name, shape in zip(variables, shapes, strict=True))
    return [("variables", named)] if variables else []


@dataclass(frozen=True, repr=False, eq=False)
class Record(Tabular):
    sources: Any
    mixing: Any
    history: History
    converged: bool
    diagnostics: Diagnostics
    stages: dict[str, Any]
    rule: Rule
    seed: int | None = None
    mixture_labels: Any = None
    sample_labels: Any = None
    version: str = __version__
    formulation: Formulation | None = None
    C: np.ndarray | None = None
    d: np.ndarray | None = None
    starts: np.ndarray | None = None
    steps: list[Any] = field(default_factory=list)
    rivals: dict[str, Any] = field(default_factory=dict)
    left_out: np.ndarray | None = None
    noise_model: NoiseModel | None = None
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    offset: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A function from a notebook does not pickle.
        return {**vars(self), "formulation": None, "steps": list(map(str, self.steps))}

    def rows(self) -> list[tuple[str, str]]:
        M, N = self.mixing.shape
        shape = " × ".join(f"{size:,}" for size in self.sources.shape[1:])
        return [
            ("separation", f"{N} sources of {shape} samples, from {M} mixtures"),
            ("converged", "yes" if self.converged else "no"),
            *variable_rows(self.variables),
            *stage_rows(self.stages),
            *([("rivals", ", ".join(self.rivals))] if self.rivals else []),
            *self.diagnostics.rows(),
        ]
