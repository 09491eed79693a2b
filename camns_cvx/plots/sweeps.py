"""A sweep's medians and spread."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..sweep.labels import Level
from ..sweep.summary import Spread, Summary
from .canvas import figure_of, legend_entry, new_figure, plain
from .labels import name_ticks

# Eleven markers against ten colours, so that a pair comes round again only after 110 series.
MARKERS, DASHES = "os^Dv<>PX*h", ("-", "--", "-.", ":")
PANEL, PER_ROW = (3.0, 2.4), 4
# Settings or scores that span this ratio, as weights of a penalty do, get a logarithmic axis.
WIDE = 100
type Curve = dict[Level, Spread]


def sweep_curves(summary: Summary, ax: Axes | None = None, figure: Any = None) -> Figure:
    if ax is not None and figure is not None:
        raise ValueError("give ax or figure, not both")
    return _in_panels(summary, figure) if ax is None else _in_one(summary, ax)


def _in_panels(summary: Summary, canvas: Any) -> Figure:
    """The last further setting runs across, and the others run down."""
    count, is_new = len(summary.spreads), canvas is None
    across = len({others[-1:] for others in summary.spreads})
    across *= max(PER_ROW // across, 1) if len(summary.further) > 2 else 1
    rows = -(-count // (across if len(summary.further) > 1 else PER_ROW))
    columns = across if len(summary.further) > 1 else -(-count // rows)
    canvas = canvas or new_figure(max(PANEL[0] * columns, 4.2), max(PANEL[1] * rows + 0.4, 3.4))
    axes = canvas.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
    lines = {}
    for i, (ax, (others, curves)) in enumerate(zip(axes, summary.spreads.items(), strict=False)):
        for method, curve in curves.items():
            series = summary.methods.index(method), len(summary.methods)
            everywhere = [each.get(method, {}) for each in summary.spreads.values()]
            lines[method] = _draw(ax, summary, curve, _name([method.label], everywhere), *series)
        ax.set_title(plain("\n".join(_equations(summary, others))), fontsize="medium")
        if i + columns >= count:  # Nothing is below this panel.
            ax.set_xlabel(plain(summary.x))
            ax.tick_params(labelbottom=True)
        _set_places(ax, summary)
    for ax in axes[count:]:
        ax.remove()
    canvas.supylabel(_y_label(summary), fontsize="medium")
    spreads = [s for each in summary.spreads.values() for c in each.values() for s in c.values()]
    lower, medians, _ = np.transpose([spread.quartiles for spread in spreads])
    if not (lower <= 0).any() and _is_wide(medians[np.isfinite(medians)]):
        axes[0].set_yscale("log")

    figure = figure_of(canvas)
    if is_new:  # Long names at a slant get room of their own too.
        names = axes[count - 1].get_xticklabels()
        tallest = max(name.get_window_extent().height for name in names) / figure.dpi
        figure.set_figheight(figure.get_figheight() + tallest)
    if _needs_legend(summary, list(lines.values())):
        legend = canvas.legend(handles=lines.values(), loc="outside right center", frameon=False)
        width, height = legend.get_window_extent().size / figure.dpi
        if is_new:  # The legend gets room of its own, and takes none from the panels.
            figure.set_size_inches(
                figure.get_figwidth() + width, max(figure.get_figheight(), height + 0.2)
            )
        elif figure.get_layout_engine() is None:
            canvas.subplots_adjust(right=max(0.93 - width * figure.dpi / canvas.bbox.width, 0.4))
    return figure


def _in_one(summary: Summary, ax: Axes) -> Figure:
    """Every method and further setting as a series in the caller's axes."""
    skipped = len(ax.lines)
    named = [
        (_name([method.label, *_equations(summary, others)], [curve]), curve)
        for others, curves in summary.spreads.items()
        for method, curve in curves.items()
    ]
    lines = [
        _draw(ax, summary, curve, name, i, len(named), skipped)
        for i, (name, curve) in enumerate(named)
    ]
    _set_places(ax, summary)
    ax.set(xlabel=plain(summary.x), ylabel=_y_label(summary))
    if summary.further or _needs_legend(summary, lines):
        legend = ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        if figure_of(ax).get_layout_engine() is None:  # Nothing else will make room for it.
            box, share = ax.get_position(), legend.get_window_extent().width / ax.bbox.width
            ax.set_position((box.x0, box.y0, box.width * max(1 - share, 0.4), box.height))
    return figure_of(ax)


def _equations(summary: Summary, others: tuple[Level, ...]) -> list[str]:
    return [f"{name} = {level.label}" for name, level in zip(summary.further, others, strict=True)]


def _name(parts: list[str], curves: list[Curve]) -> str:
    missing = sum(spread.missing for curve in curves for spread in curve.values())
    return ", ".join(parts) + f" ({missing} without a score)" * bool(missing)


def _needs_legend(summary: Summary, lines: list[Any]) -> bool:
    """If the axis names the methods, a legend can only add the count of missing scores."""
    names = [legend_entry(method.label) for method in summary.methods]
    return summary.x != "method" or [line.get_label() for line in lines] != names


def _y_label(summary: Summary) -> str:
    return plain(f"{summary.y} (median and quartiles)")


def _numbers(summary: Summary) -> np.ndarray | None:
    """The values of x, if they are numbers in an order."""
    values = [place.value for place in summary.places]
    is_ordered = all(isinstance(value, Real) and not np.isnan(float(value)) for value in values)
    is_ordered &= summary.x != "method" and not isinstance(values[0], bool)
    return np.array(values, float) if is_ordered else None


def _is_wide(values: np.ndarray) -> bool:
    """Whether the positive values would crowd one end of a linear axis."""
    positive = values[values > 0]
    return len(positive) > 0 and positive.max() >= WIDE * positive.min()


def _has_scale(values: np.ndarray) -> bool:
    """No axis has a place for an infinite SNR, or for a weight of 0 among powers of ten."""
    return bool(np.isfinite(values).all()) and not (values.min() == 0 and _is_wide(values))


def _positions(summary: Summary) -> np.ndarray:
    """Where each value of x is drawn: on a scale, or else at equal steps."""
    values = _numbers(summary)
    if values is None:
        return np.arange(len(summary.places))
    return values if _has_scale(values) else values.argsort().argsort()


def _draw(
    ax: Axes, summary: Summary, curve: Curve, name: str, series: int, count: int, skipped: int = 0
) -> Any:
    """`skipped` looks are in use already, as by another table in the caller's axes."""
    look = series + skipped
    is_ordered = _numbers(summary) is not None
    position = dict(zip(summary.places, _positions(summary), strict=True))
    # Without an order the series stand side by side, or their bars would hide each other.
    is_alone = count == len(summary.places) and summary.x == "method"
    shift = 0 if is_ordered or is_alone else 0.6 * (series - (count - 1) / 2) / count
    places = sorted(curve, key=position.__getitem__)
    at = [position[place] + shift for place in places]
    lower, median, upper = np.transpose([curve[place].quartiles for place in places])
    (line,) = ax.plot(
        at,
        median,
        color=f"C{look}",
        marker=MARKERS[look % len(MARKERS)],
        markersize=5,
        linestyle=DASHES[look % len(DASHES)] if is_ordered else "none",
        label=legend_entry(name),
    )
    if is_ordered and len(places) > 1:
        ax.fill_between(at, lower, upper, color=line.get_color(), alpha=0.15, linewidth=0)
    else:
        ax.vlines(at, lower, upper, color=line.get_color())
    return line


def _set_places(ax: Axes, summary: Summary) -> None:
    values = _numbers(summary)
    if values is None or not _has_scale(values):
        name_ticks(ax, _positions(summary), [place.label for place in summary.places])
        ax.set_xlim(-0.5, len(summary.places) - 0.5)
    elif values.min() > 0 and _is_wide(values):
        ax.set_xscale("log")
    elif (values == values.round()).all():
        ax.locator_params(axis="x", integer=True)
