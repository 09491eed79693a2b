"""The paper's Figures 1 to 3, for its own example or for any sources, mixing and direction."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.optimize import linear_sum_assignment

from .. import datasets, plots
from ..calls import camns_lp
from ..formulations import extreme_point
from ..geometry import vertices
from ..inputs import as_finite, is_frame, labels_of, taken
from ..matching import order_of
from ..plots.canvas import new_figure, plain
from ..plots.labels import names_of, title_of
from ..plots.polytopes import draw_lps
from ..stage import Stage

# Three samples, so that signals are points in space.
SOURCES = np.diag([1.0, 1.2, 0.9])
MIXING = np.array([[0.6, 0.25, 0.15], [0.2, 0.6, 0.2], [0.15, 0.25, 0.6]])


def _checked_mixing(mixing: Any, sources: Any) -> np.ndarray:
    A, n = as_finite(mixing, "mixing"), len(as_finite(sources, "sources"))
    if A.ndim != 2 or A.shape[1] != n or np.linalg.matrix_rank(A) < n:
        raise ValueError(f"mixing must have {n} independent columns, one for each source (A4)")
    order = order_of(labels_of(mixing)[1], labels_of(sources)[0], "mixing", "sources", "sources")
    return taken(A, order, 1)


def _checked_direction(direction: Any, sources: Any, length: int) -> np.ndarray:
    order = order_of(
        labels_of(direction)[0], labels_of(sources)[1], "direction", "samples", "sources"
    )
    r = taken(as_finite(direction, "direction").ravel(), order, 0)
    if len(r) != length or not r.any():
        raise ValueError(f"direction must be a non-zero vector of {length} samples")
    return r


@dataclass(frozen=True)
class _Plane:
    """Three sources and their mixtures, and the affine set {Cα + d} that holds both."""

    S: np.ndarray
    X: np.ndarray
    C: np.ndarray
    d: np.ndarray

    @staticmethod
    def of(sources: Any, mixing: Any) -> _Plane:
        sources = SOURCES if sources is None else sources
        S = np.atleast_2d(as_finite(sources, "sources"))
        S = S.reshape(len(S), -1)
        if len(S) != 3 or S.min() < 0 or np.linalg.matrix_rank(S) < 3:
            raise ValueError("this figure needs three independent, non-negative sources, one a row")
        A = _checked_mixing(MIXING if mixing is None else mixing, sources)
        if A.sum(axis=1).min() <= 0:
            raise ValueError("each row of mixing must have a positive sum, to be scaled to 1 (A3)")
        X = A / A.sum(axis=1, keepdims=True) @ S
        d = X.mean(axis=0)
        return _Plane(S, X, np.linalg.svd((X - d).T, full_matrices=False)[0][:, :2], d)

    def alpha(self, signals: np.ndarray) -> np.ndarray:
        return (signals - self.d) @ self.C

    def polygon(self) -> np.ndarray:
        """The vertices of {α: Cα + d ≥ 0}, found from the sources' centre, which is inside it."""
        centre = self.S.mean(axis=0)
        return vertices(self.C, centre) + self.alpha(centre)

    def is_triangle(self) -> bool:
        """Whether the polygon's vertices are the sources, as Theorem 2 has it under A2."""
        corners = self.alpha(self.S)
        apart = np.linalg.norm(self.polygon()[:, None] - corners, axis=2).min(axis=1)
        return bool(apart.max() < 1e-4 * np.ptp(corners))


def _purest_samples(S: np.ndarray) -> np.ndarray:
    """A different sample for each source: a bright one in which the others are faint."""
    shapes = S / S.max(axis=1, keepdims=True)
    excess = shapes * (shapes / shapes.sum(axis=0).clip(1e-300)) ** 10
    return linear_sum_assignment(excess, maximize=True)[1]


def hulls(sources: Any = None, mixing: Any = None) -> Figure:
    """Figure 1: the affine hull and the convex hull of three sources.

    Args:
        sources: three, one along axis 0. The axes are a nearly pure sample of each.
        mixing: M × 3. Each row is scaled to a sum of 1, as in A3.
    """
    plane, labels = _Plane.of(sources, mixing), labels_of(sources)[1]
    shown = _purest_samples(plane.S)
    word = title_of(labels, "sample")
    names = [f"{word} {i + 1 if labels is None else plain(names_of(labels)[i])}" for i in shown]
    # The axes have no ticks, so each takes the unit that keeps the example's proportions.
    units = SOURCES.diagonal() / plane.S[:, shown].max(axis=0).clip(1e-300)
    S, X = plane.S[:, shown] * units, plane.X[:, shown] * units
    frame = np.linalg.qr((S[1:] - S[0]).T)[0].T
    extent = (np.vstack([S, X]) - S[0]) @ frame.T
    low, high = extent.min(axis=0) - 0.18, extent.max(axis=0) + 0.18
    patch = np.array([low, [high[0], low[1]], high, [low[0], high[1]]]) @ frame + S[0]

    figure = new_figure(6.4, 5.4)
    ax = figure.add_subplot(projection="3d", computed_zorder=False)
    for axis, end, name, gap in zip(np.eye(3), SOURCES, names, (0.62, 0.62, 0.48), strict=True):
        ax.plot(*np.array([0 * end, end]).T, color="0.45", linestyle=":", linewidth=1)
        ax.quiver(*end, *0.4 * axis, color="0.2", linewidth=1, arrow_length_ratio=0.15, zorder=3)
        ax.text(*end + gap * axis, name, ha="center", va="center", fontsize="small")
    relation = "=" if plane.is_triangle() else r"\subset"
    for points, colour, label in (
        (patch, "#f2c98a", r"aff$\{s_1, s_2, s_3\} = \{C\alpha + d\}$"),
        (S, "#6ba3d6", rf"conv$\{{s_1, s_2, s_3\}} {relation} \{{C\alpha + d \succeq 0\}}$"),
    ):
        ax.add_collection3d(
            Poly3DCollection([points], facecolor=colour, edgecolor="0.3", alpha=0.55, label=label)
        )
    for i, source in enumerate(S, 1):
        shift = [0, 0, -0.12] if i < 3 else [0, 0.16, 0.06]
        ax.text(*source + shift, f"$s_{i}$", ha="center", fontsize="large")
    for i, mixture in enumerate(X if len(X) < 10 else (), 1):
        ax.text(*mixture + [0, 0, 0.05], f"$x_{i}$", ha="center")
    ax.plot(*S.T, "o", color="black", zorder=4, label="sources")
    ax.plot(*X.T, "s", color="C3", markersize=4, zorder=4, label="observations")
    ax.set(xlim=(0, 1.5), ylim=(0, 1.6), zlim=(0.1, 1.4), proj_type="ortho")
    ax.set_box_aspect((1, 1, 1), zoom=0.95)
    ax.view_init(22, 42)
    ax.set_axis_off()
    figure.legend(loc="lower center", ncols=2, frameon=False)
    return figure


def lp_geometry(sources: Any = None, mixing: Any = None, direction: Any = None) -> Figure:
    """Figure 2: an LP's optimum is a vertex, unless r is normal to a face.

    Args:
        sources, mixing: as for `hulls`.
        direction: the r of panel (a), in the shape of a source.
    """
    plane = _Plane.of(sources, mixing)
    polygon, corners = plane.polygon(), plane.alpha(plane.S)
    size, centre = np.ptp(polygon, axis=0).max(), corners.mean(axis=0)
    if direction is None:
        first = 0.3 * corners[2] - corners[0] + 0.7 * centre
    else:
        r = _checked_direction(direction, sources, len(plane.C))
        if np.linalg.norm(first := r @ plane.C) < 1e-9 * np.linalg.norm(r):
            raise ValueError("direction is normal to the sources' plane, so every point is optimal")
    # Panel (b) takes the face that lies nearest to the middle of s₂ and s₃.
    edges = np.roll(polygon, -1, axis=0) - polygon
    k = np.linalg.norm(polygon + edges / 2 - corners[1:].mean(axis=0), axis=1).argmin()
    normal = np.array([-edges[k, 1], edges[k, 0]])
    normal *= np.sign(normal @ (centre - polygon[k]))

    alpha, c = cp.Variable(2), cp.Parameter(2)
    stage = Stage(extreme_point, alpha, plane.C, plane.d, c)
    figure = new_figure(8.4, 3.9)
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, letter, cost in zip(axes, "ab", (first, normal), strict=True):
        c.value = cost / np.linalg.norm(cost)
        stage.solve()
        optimal = polygon[(polygon - alpha.value) @ c.value < 1e-6 * size]
        # The solver's own point on an optimal face depends on rounding, so the middle is drawn.
        middle = optimal.mean(axis=0)
        draw_lps(ax, polygon, np.array([c.value]), np.array([middle]), ["optimum"])
        ax.plot(*optimal.T, color="C0", linewidth=3)
        tip = middle - 0.21 * size * c.value
        ax.text(*tip, "$-r$", color="C0", ha="center", va="center")
        ax.update_datalim([tip])
        if not plane.is_triangle():
            ax.fill(*corners.T, facecolor="none", edgecolor="0.3", linestyle=":")
        for i, place in enumerate(corners + 0.2 * (centre - corners), 1):
            ax.text(*place, f"$s_{i}$", ha="center", va="center", fontsize="large")
        ax.text(*centre, r"$\mathcal{S}$", ha="center", va="center", fontsize="x-large")
        is_face = np.ptp(optimal, axis=0).max() > 1e-3 * size  # A shorter one looks like a point.
        title = "r is normal to a face: all of it is optimal"
        title = title if is_face else "the optimum is an extreme point"
        ax.set_title(f"({letter}) {title}", fontsize="medium")
        ax.locator_params(nbins=5)
        ax.autoscale_view()
        ax.label_outer()
    return figure


def faces(sources: Any = None, mixing: Any = None, direction: Any = None) -> Figure:
    """Figure 3: sources, mixtures of them, and what CAMNS-LP extracts.

    Args:
        sources: images or spectra, one along axis 0. By default five portraits.
        mixing: M × N. By default random and square.
        direction: the first r, in the shape of a source, or a function as for `cx.camns_lp`.
    """
    sources = datasets.portraits() if sources is None else sources
    S = as_finite(sources, "sources")
    X = (
        datasets.mix(S).X
        if mixing is None
        else np.tensordot(_checked_mixing(mixing, sources), S, 1)
    )
    if direction is not None and not callable(direction):
        direction = _beginning_with(_checked_direction(direction, sources, S[0].size))
    result = camns_lp(X, len(S), direction=direction)
    if is_frame(mixing) and X.ndim == 2:  # The observations take the names of its rows.
        X = type(mixing)(X, mixing.index, labels_of(sources)[1])
    return plots.comparison(sources, X, result)


def _beginning_with(first: np.ndarray) -> Any:
    """One r finds two sources at most, so the later ones are random, as in the paper's step 2."""
    rounds = count()

    def direction(found: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        w, Q = rng.standard_normal(len(first)), np.linalg.qr(found.T)[0]
        return w - Q @ (Q.T @ w) if next(rounds) else first

    return direction
