"""A whole result in one figure."""

from typing import Any

from matplotlib.figure import Figure

from ..results.central_path import CentralPath
from ..results.record import Record
from .canvas import figure_of, new_figure
from .convergence import central_path, draw_stage, drawn_stages, gap
from .signals import grid_shape, mixing, sources


def summary(result: Record, figure: Any = None) -> Figure:
    """The sources, and each rival's; below them the mixing matrix and each stage's convergence."""
    histories, shown = drawn_stages(result), [result, *result.rivals.values()]
    height, panels = 2.2 * grid_shape(result.sources)[0], 1 + len(histories)
    figure = figure or new_figure(max(10, 3 * panels), height * len(shown) + 2.7)
    *above, below = figure.subfigures(
        len(shown) + 1, 1, height_ratios=[height] * len(shown) + [2.7]
    )
    for each, canvas in zip(shown, above, strict=True):
        sources(each, canvas)
        if result.rivals:
            title = each.diagnostics.assumption or "the result"
            canvas.suptitle(title if each is result else f"rival: {title}")
    first, *others = below.subplots(1, panels, squeeze=False)[0]
    mixing(result, first)
    for ax, (stage, history) in zip(others, histories.items(), strict=True):
        draw_stage(ax, stage, history)
    return figure_of(figure)


def barrier_summary(path: CentralPath, figure: Any = None) -> Figure:
    """The gap against steps and, for two variables, the central path."""
    panels = 1 if path.landscape is None else 2
    figure = figure or new_figure(4.4 * panels, 3.7)
    axes = figure.subplots(1, panels, squeeze=False)[0]
    gap(path, axes[0])
    if panels == 2:
        central_path(path, axes[1])
    return figure_of(figure)
