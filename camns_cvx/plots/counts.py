"""The evidence for the number of sources."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..results.count import Count
from .canvas import figure_of, new_figure


def count(found: Count, figure: Any = None) -> Figure:
    """The singular values with the floor of noise, and the error on held-out entries."""
    figure = figure or new_figure(8, 3)
    left, right = figure.subplots(1, 2)
    most = max(12, 3 * (found.best or 0))
    values, errors = found.singular_values[:most].clip(1e-16), found.held_out[: most + 1]
    left.semilogy(np.arange(1, len(values) + 1), values, "o-", markersize=4)
    left.set(xlabel="direction", ylabel="singular value, over the first")
    right.semilogy(errors.clip(1e-32), "o-", markersize=4)
    right.set(xlabel="number of sources", ylabel="error on held-out entries")
    if np.isfinite(found.floor):
        left.axhline(found.floor, color="0.4", linestyle=":", label="noise alone")
    for ax in (left, right):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if found.best:
            ax.axvline(found.best, color="C1", linestyle="--", label=f"estimate: {found.best}")
    if found.best:
        left.legend(fontsize="small")
    return figure_of(figure)
