"""How far a separation can be trusted."""

from dataclasses import dataclass, field

import numpy as np

from ..tables import Tabular


@dataclass(frozen=True)
class Doubt:
    """A reason why the data may not determine some sources, and what would settle it."""

    kind: str
    sources: tuple[int, ...]
    reason: str
    remedy: str

    def __str__(self) -> str:
        named = f"source{'s' * (len(self.sources) > 1)} {', '.join(map(str, self.sources))}"
        return f"not determined ({named}): {self.reason}. {self.remedy}"


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Tabular):
    """The paper's assumptions A1 to A4, as measured on a result.

    Attributes:
        certified: this is the one factorisation that meets A1 to A4.
        determined: under `assumption`, the data fixes the sources; None where that was not tested.
        doubts: why not, for which sources, and what would settle it.
        residual: ‖X − AS‖/‖X‖, over every entry at which both have a value.
        residual_used: the same without the entries that were left out; NaN if there are none.
        noise: one entry's standard deviation in the data's units, as a mean; NaN where unknown.
        negativity: A1. The deepest negative value of a source over its mean. This and the purity
            are measured before the sources are made non-negative.
        purity: A2. Each source's largest share of any one sample, with all means made equal.
        purest_samples: the flat indices of each source's purest samples, purest first.
        row_sum_error: A3. How far the rows of A are from summing to 1, at the best source scales.
        normalised: the sources have mean 1, because their true scale is unknown.
        condition: A4. The condition number of A with columns of unit length.
        empty_sources: sources that contribute nothing.
        left_out: how many samples took no part in the fit; `result.left_out` has the entries.
        left_out_mixtures: the constant, duplicate or empty mixtures that took none.
        notes: which stages ran, and why.
    """

    residual: float = np.nan
    negativity: float = np.nan
    purity: np.ndarray = field(default_factory=lambda: np.zeros(0))
    purest_samples: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), int))
    row_sum_error: float = np.nan
    condition: float = np.nan
    empty_sources: tuple[int, ...] = ()
    normalised: bool = False
    certified: bool = False
    determined: bool | None = None
    noise: float = np.nan
    left_out: int = 0
    left_out_mixtures: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    assumption: str | None = None
    doubts: tuple[Doubt, ...] = ()
    residual_used: float = np.nan

    def rows(self) -> list[tuple[str, str]]:
        shown = self.purest_samples[:8, 0]
        scale = "sources have mean 1" if self.normalised else "sources keep their scale"
        residual = f"{self.residual:.2g} of the data"
        if not np.isnan(self.residual_used):
            residual += f"; {self.residual_used:.2g} without what was left out"
        rows = [("assumption", self.assumption)] if self.assumption else []
        rows += [
            ("certified", "yes" if self.certified else "no"),
            ("determined", {True: "yes", False: "no", None: "not tested"}[self.determined]),
            ("residual", residual),
            ("noise level", "unknown" if np.isnan(self.noise) else f"{self.noise:.3g}"),
            ("A1 non-negative", f"lowest value is {-self.negativity + 0.0:.2g} of a source's mean"),
            ("A2 pure samples", f"purity {self.purity.min():.4f} to {self.purity.max():.4f}"),
            (
                "purest samples",
                ", ".join(map(str, shown)) + (", …" * (len(self.purity) > len(shown))),
            ),
            ("A3 unit row sums", f"off by {self.row_sum_error:.2g}; {scale}"),
            ("A4 full rank", f"condition number {self.condition:.3g}"),
        ]
        if self.empty_sources:
            rows.append(("empty sources", ", ".join(map(str, self.empty_sources))))
        if self.left_out:
            rows.append(("left out of the fit", f"{self.left_out:,} samples"))
        return rows + [("note", note) for note in self.notes]
