"""Fitting a start to the formulation: which component goes in which place, and at what scale."""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np
import scipy

from ...stage import NO_LIMIT, largest_in
from ..alternation.blocks import Point
from .symmetry import Parts, reordered, stretched

# A start stays this factor inside a cap that nothing pushes it against, to leave it room to move.
ROOM = 3.0
# Scales are sought up to e to this power, which spans the units that X may have.
WIDEST = 256
# Up to this many sources, every order is scored.
MOST_ENUMERATED = 6
# A row that grows as a lower power of the scales than this says too little about them.
LEAST_POWER = 0.25


def scaled(point: Point, parts: Parts) -> Point:
    """The same product, at the scales that the constraints ask for and the penalties prefer.

    At a wrong scale the first half-step empties a source, or makes all sources alike.
    """
    if not parts.terms and not parts.constraints:
        return point
    return stretched(point, np.exp(estimate_log_scales(point, parts, is_start=True)))


def estimate_log_scales(point: Point, parts: Parts, is_start: bool = False) -> np.ndarray:
    """Return the logarithm of a factor for each column of A that suits the constraints.

    In logarithms, each row `varying + constant` is about linear in the scales. If `is_start`, the
    penalties count too, and the point stays `ROOM` inside a cap.
    """
    n = len(point[1])
    logs, is_set = np.zeros(n), np.zeros(n, bool)
    for _ in range(4 * any(parts.is_equality)):
        values, slopes, weights = _linearised(stretched(point, np.exp(logs)), parts, True)
        is_set[:] = slopes.any(axis=0)
        if not is_start:  # the sources are accurate, so a dim one's rows count as much as any
            sources = np.abs(slopes).argmax(axis=1)
            weights = weights / largest_in(sources, weights, n)[sources]
        # A sum can often be met by one component alone, so keep the others from vanishing.
        # A start gets columns of equal length, and any other point keeps its proportions.
        sizes = (logs + is_start * np.log(np.linalg.norm(point[0], axis=0).clip(1e-300))) * is_set
        evenness = (
            0.03
            * np.linalg.norm(weights)
            * (np.diag(1.0 * is_set) - np.outer(is_set, is_set) / max(int(is_set.sum()), 1))
        )
        if len(values):  # a row that asks for a very different scale is probably noise
            weights = weights / np.hypot(1, values - np.median(values))
        system = np.vstack([slopes * weights[:, None], evenness])
        logs -= np.linalg.lstsq(system, np.append(values * weights, evenness @ sizes), 1e-6)[0]
    point = stretched(point, np.exp(logs))
    wanted = 0.0
    if is_start and parts.terms:
        wanted = minimize_log_scale(
            lambda log: parts.costs(stretched(point, np.exp(log * ~is_set))).sum()
        )
    values, slopes, weights = _linearised(point, parts, False)
    # A row on several sources is met if each of them moves this far.
    with np.errstate(all="ignore"):
        edges = (-values / slopes.sum(axis=1))[:, None]
    low = np.max(np.where(slopes < 0, edges, -np.inf), axis=0, initial=-np.inf)
    high = np.min(np.where(slopes > 0, edges, np.inf), axis=0, initial=np.inf)
    with np.errstate(invalid="ignore"):
        room = np.minimum(np.log(ROOM), (high - low) / 2) * (is_start and wanted == 0)
        shifts = np.clip(wanted, low + room, high - room)
        shifts = np.where(np.isfinite(shifts), shifts, np.clip(0.0, low, high))
        shifts = np.where(low > high, np.clip(_middle(edges, slopes, weights), high, low), shifts)
    return logs + np.where(is_set | ~np.isfinite(shifts), 0.0, shifts)


def _middle(edges: np.ndarray, slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For a source whose floors and caps no scale can meet together: where most of them lie."""
    shares = (slopes != 0) * weights[:, None] ** 2
    return np.nansum(shares * edges, axis=0) / shares.sum(axis=0)


def _linearised(point: Point, parts: Parts, equalities: bool) -> tuple[np.ndarray, ...]:
    """Rows as log|varying / constant|, signed so that ≤ 0 is met; their slopes; their weights."""
    n = len(point[1])

    def rows(point: Point) -> np.ndarray:
        chosen = zip(parts.split_rows(point), parts.is_equality, strict=True)
        return np.hstack([np.zeros((2, 0)), *(pair for pair, kind in chosen if kind == equalities)])

    varying, constant = rows(point)
    is_far = (np.abs(constant) >= NO_LIMIT) & (np.abs(varying) < np.abs(constant))
    used = (np.sign(varying) == -np.sign(constant)) & (constant != 0) & (equalities | ~is_far)
    varying, constant, sign = varying[used], constant[used], np.sign(varying[used])
    slopes = np.zeros((len(varying), n))
    for j in range(n if used.any() else 0):
        moved = rows(stretched(point, np.where(np.arange(n) == j, np.exp(1e-3), 1.0)))[0, used]
        slopes[:, j] = sign * (moved / varying - 1) / np.expm1(1e-3)
    slopes[~(np.abs(slopes) > 1e-6)] = 0.0
    slopes[np.abs(slopes.sum(axis=1)) < LEAST_POWER] = 0.0
    weights = np.abs(constant) / np.abs(constant).max(initial=0.0)  # small entries are mostly noise
    return sign * np.log(np.abs(varying / constant)), slopes, weights


@np.errstate(all="ignore")
def minimize_log_scale(cost: Callable[[float], float]) -> float:
    """Return the minimiser of `cost(log)` that is nearest to 0; infinite if there is none."""
    if not np.isfinite(here := cost(0.0)):
        return 0.0
    lowest, way = min((cost(0.1 * way), way) for way in (1.0, -1.0))
    if not lowest < here - 1e-12 * abs(here):
        return 0.0
    for reach in 2.0 ** np.arange(np.log2(WIDEST) + 1):
        if not (value := cost(way * reach)) <= lowest:
            bounds = sorted((way * (reach // 4), way * reach))
            return scipy.optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 0.05}).x
        if value == 0 < here and reach < WIDEST / 2:  # a hinge; further out it would be underflow
            return scipy.optimize.bisect(
                lambda log: (cost(log) > 0) - 0.5, 0, way * reach, xtol=0.01
            )
        lowest = value
    return way * np.inf


def misfits(point: Point, parts: Parts) -> np.ndarray:
    """For each place and component, how badly the component suits the rows about that place alone.

    Each constraint shares out one unit of misfit among the components, whatever their scale.
    """
    n = len(point[1])
    unit = tuple(
        x / np.linalg.norm(x, axis=i, keepdims=True).clip(1e-300) for i, x in enumerate(point)
    )
    everywhere = [parts.split_rows(reordered(unit, np.full(n, j))) for j in range(n)]
    before, (A, S) = parts.split_rows(parts.trial), parts.trial
    changed = [parts.split_rows((A ** (1 + is_i), S ** (1 + is_i[:, None]))) for is_i in np.eye(n)]
    total = np.zeros((n, n))
    for k, is_equality in enumerate(parts.is_equality):
        touched = np.array([rows[k][0] != before[k][0] for rows in changed])
        for i, own in enumerate(touched & (touched.sum(axis=0) == 1)):
            varying, constant = (
                np.array([rows[k][0][own] for rows in everywhere]),
                before[k][1][own],
            )
            if is_equality and constant.any():
                cosines = -varying @ constant / np.linalg.norm(varying, axis=1).clip(1e-300)
                bad = 1 + 1e-9 - (cosines.clip(0) / np.linalg.norm(constant)) ** 2
            else:
                rows = varying[:, constant == 0]
                bad = np.square(rows if is_equality else rows.clip(0)).sum(axis=1)
            total[i] += np.nan_to_num(bad / (bad.sum() or 1.0))
    return total


def likely_orders(misfit: np.ndarray, groups: np.ndarray) -> list[tuple[int, ...]]:
    """Orders of the components, from the best suited down, no two alike to the formulation."""
    n = len(groups)
    if n <= MOST_ENUMERATED:
        orders = list(permutations(range(n)))
    else:
        best = tuple(scipy.optimize.linear_sum_assignment(misfit)[1])
        orders = [best, *exchanges(best, groups)]
    distinct = {canonical(order, groups) for order in orders}
    return sorted(distinct, key=lambda order: (misfit[range(n), order].sum(), order))


def exchanges(order: tuple[int, ...], groups: np.ndarray) -> list[tuple[int, ...]]:
    """The orders that differ in two places which the formulation tells apart."""
    found = []
    for i, j in combinations(range(len(order)), 2):
        if groups[i] != groups[j]:
            other = list(order)
            other[i], other[j] = order[j], order[i]
            found.append(canonical(tuple(other), groups))
    return found


def canonical(order: tuple[int, ...], groups: np.ndarray) -> tuple[int, ...]:
    """The order with the components of each group of alike places sorted."""
    result = np.array(order)
    result[np.argsort(groups, kind="stable")] = result[np.lexsort((result, groups))]
    return tuple(result.tolist())
