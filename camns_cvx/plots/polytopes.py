"""The paper's polytope for three sources, and the LPs over it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..geometry import vertices
from ..results.record import Record
from .canvas import axes_or_new, figure_of


def draw_lps(
    ax: Axes, corners: np.ndarray, directions: np.ndarray, optima: np.ndarray, labels: Sequence[str]
) -> None:
    """A polygon and, for each LP, its optimum, its level line there, and the way its cost falls."""
    size = np.ptp(corners, axis=0).max()
    ax.fill(*corners.T, facecolor="0.9", edgecolor="0.3")
    for i, (c, alpha, label) in enumerate(zip(directions, optima, labels, strict=True)):
        down = -0.16 * size * c / np.linalg.norm(c)
        level = alpha + 1.3 * np.outer([-1, 1], [down[1], -down[0]])
        ax.plot(*level.T, color=f"C{i}", linestyle="--", linewidth=1)
        ax.plot(*alpha, "o", color=f"C{i}", label=label)
        ax.annotate("", alpha + down, alpha, arrowprops={"arrowstyle": "-|>", "color": f"C{i}"})
        ax.update_datalim([alpha + down])
    ax.set(aspect="equal", xlabel=r"$\alpha_1$", ylabel=r"$\alpha_2$")
    ax.autoscale_view()


def polytope(result: Record, ax: Axes | None = None, *, lps: slice = slice(None)) -> Figure:
    """The polygon of a three-source `camns_lp` result, with each LP's direction and optimum."""
    if result.C is None or result.d is None or result.C.shape[1] != 2:
        raise ValueError("the polytope is drawn for a result of camns_lp with three sources")
    ax, history = axes_or_new(ax, 5.5, 4.2), result.history["lp"]
    verdicts = [
        f"LP {i + 1}: {'a new source' if new else 'nothing new'}"
        for i, new in enumerate(history["new"])
    ]
    draw_lps(
        ax,
        vertices(result.C, result.d),
        history["direction"][lps],
        history["alpha"][lps],
        verdicts[lps],
    )
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure_of(ax)
