"""What the separation methods return."""

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ..inputs import Layout, as_mixtures
from ..methods import new_data
from ..methods.fit import Fit
from ..methods.given import aligned_factors, given_fit
from ..monitor import Monitor
from ..stage import Formulation
from . import saving
from .record import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Separation(Record):
    """`X ≈ mixing @ sources`.

    Attributes:
        sources: one source along the first axis, in the shape of a mixture.
        mixing: M × N.
        history: for each stage's name, columns of equal length.
        converged: every stage reached its own stopping rule.
        stages: for each name, the `Stage` that ran; in a copy, its summary.
        steps: the steps that ran; `steps=result.steps` runs them again. A copy has their names.
        rivals: by assumption, the other separations that the data does not rule out.
        left_out: a mask over X of the entries that the fit did not use.
        noise_model: the noise of each entry, if a step estimated it.
        C, d: the affine set of the paper's Theorem 1, if the LP ran.
        starts: the final objective from each start, if NMF ran; infinite for one that failed.
        variables: the values of the formulation's own cvxpy Variables, by name.
        offset: what those add to `mixing @ sources`, if anything. It broadcasts against M × L.
    """

    @staticmethod
    def of(X: Any, A: Any, S: Any, *, axis: int = 0) -> Separation:
        """Any other method's factors, as they are, with diagnostics, plots and saving."""
        X, layout = as_mixtures(X, axis, keep_sparse=True)
        A, S = aligned_factors(A, S, layout)
        return separation(given_fit(X, A, S), layout, Monitor(X, None, False), None)

    def sources_for(self, X: Any, *, axis: int = 0, formulation: Formulation | None = None) -> Any:
        """The sources of new mixtures, with the mixing matrix held and the fit's own loss.

        Labelled mixtures are matched to the fit's by label. A vector is one sample, and gives N
        values.
        """
        return new_data.sources_for(self, X, axis, formulation)

    def mixing_for(self, X: Any, *, axis: int = 0, formulation: Formulation | None = None) -> Any:
        """The mixing matrix of new mixtures of the same samples, with the sources held.

        Labelled samples are matched to the fit's by label. One mixture, in the shape of a source,
        gives N values.
        """
        return new_data.mixing_for(self, X, axis, formulation)

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """The sources, those of any rivals, the mixing matrix and each stage's convergence."""
        from .. import plots  # on first use, as Matplotlib is slow to import

        return plots.summary(self, figure)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one .npz file, whole or not at all."""
        saving.save(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Separation:
        return saving.load(path, Separation)


def separation(fit: Fit, layout: Layout, monitor: Monitor, seed: Any) -> Separation:
    """A method's fit in the shape, and with the labels, of the caller's data."""
    assert fit.S is not None
    shape = len(fit.A), fit.S.shape[1]
    return Separation(
        layout.as_sources(fit.S),
        layout.as_mixing(fit.A),
        monitor.history(),
        fit.converged,
        fit.diagnostics,
        dict(monitor.stages),
        fit.rule,
        int(seed) if isinstance(seed, int | np.integer) else None,
        layout.mixture_labels,
        layout.sample_labels,
        formulation=fit.formulation,
        C=fit.C,
        d=fit.d,
        starts=fit.starts,
        steps=list(fit.steps),
        rivals={name: separation(f, layout, m, seed) for name, (f, m) in fit.rivals.items()},
        left_out=layout.as_data(
            np.broadcast_to(False, shape) if fit.left_out is None else fit.left_out
        ),
        noise_model=fit.noise_model,
        variables=fit.variables,
        offset=fit.offset,
    )
