"""The range of each entry of S and A over the factorisations (A T⁻¹)(T S) that the data allows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...errors import SolveError
from ...progress import progress_bar
from ...stage import Stage
from ..subspace import spread_out
from .conditions import MIXING, SOURCES, Conditions, Linear, box, floor, maps
from .factors import Factor
from .regions import polygons
from .rotations import TOLERANCE, Search, is_endless

# Aims are picked from this many entries, until the rest lie along them within this share.
MOST_ENTRIES, ALIGNED = 4096, 1e-3


@dataclass
class Feasible:
    """The matrices T that were found, for sources of mean 1, and the constraints that they meet.

    `regions` has, for each of three sources, polygons of the rows of T that it may have.
    """

    linears: list[Linear]
    found: list[np.ndarray] = field(default_factory=list)
    regions: list[list[np.ndarray]] = field(default_factory=list)
    stage: Stage | None = None
    warnings: list[str] = field(default_factory=list)


def explore(
    factors: list[Factor],
    linears: list[Linear] | None,
    sigmas: float,
    directions: int,
    solver: str | None,
    progress: bool | None,
) -> Feasible:
    """Without `linears`, both factors are non-negative, or as nearly so as the result is."""
    n = len(factors[SOURCES].values)
    feasible, search = _start(factors, linears, sigmas, solver)
    if search is None:
        return feasible
    found, aims = feasible.found, list(_aims(factors, directions))
    on_mixing = np.array([each.factor == MIXING for each in feasible.linears])
    feasible.regions = [[] for _ in range(n)] if n == 3 else []
    starts, bar = [maps(found[0])], progress_bar("bands", len(aims), progress)
    try:
        for aim in aims:
            start = max(starts, key=lambda U: np.vdot(aim, U))[SOURCES]
            if (T := search.furthest(start, aim)) is not None:
                found.append(T)
                if not is_endless(T):
                    starts.append(maps(T))
                for source, region in enumerate(feasible.regions):
                    since = found[0] if aim[SOURCES, source].any() else T
                    region.extend(polygons(search, since, T, source, on_mixing))
            bar.update()
    finally:
        bar.close()
    if any(map(is_endless, found)):
        feasible.warnings.append(
            "some ranges have no end, and are cut off: the constraints let two sources merge, or "
            "the noise hides one"
        )
    return feasible


def _start(
    factors: list[Factor], linears: list[Linear] | None, sigmas: float, solver: str | None
) -> tuple[Feasible, Search | None]:
    n = len(factors[SOURCES].values)
    unit = np.eye(n)

    def floors(depths: np.ndarray) -> list[Linear]:
        return [floor(i, depths[i], len(factor.known)) for i, factor in enumerate(factors)]

    wanted = floors(np.zeros((2, n))) if linears is None else linears
    conditions = Conditions.of(wanted, factors, sigmas)
    search = Search(conditions, solver) if n > 1 else None
    excess = conditions.excess(maps(unit))
    T: np.ndarray | None = unit
    if excess.max() > TOLERANCE:
        T = search.furthest(unit, np.zeros((2, n, n))) if search else None
    if T is not None:
        return Feasible(wanted, [T], stage=search.stage if search else None), search
    broken = (wanted[i].name for i in np.unique(conditions.owners[excess > TOLERANCE]))
    failure = (
        "no factorisation was found that meets the constraints within the noise; the result "
        f"breaks {' and '.join(dict.fromkeys(broken))}"
    )
    if linears is not None:
        raise SolveError(
            f"{failure}. Start from a fit with this formulation, or raise noise=", "infeasible"
        )
    depths = np.array([_depths(factor, sigmas) for factor in factors])
    feasible, search = _start(factors, floors(depths), sigmas, solver)
    feasible.warnings.append(
        f"{failure}. Each source and column of A may go as far below zero as it does in the result"
    )
    return feasible, search


def _depths(factor: Factor, sigmas: float) -> np.ndarray:
    """How far each row may lie below zero, if noise does not explain its negative values."""
    noise = sigmas * _sigma(factor, np.eye(len(factor.values)))
    return np.max(noise - factor.values, axis=1) * np.any(factor.values < -noise, axis=1)


def _sigma(factor: Factor, U: np.ndarray) -> np.ndarray:
    return np.outer(factor.spread(U), np.sqrt(factor.variances))


def _aims(factors: list[Factor], directions: int) -> Iterator[np.ndarray]:
    """Up and down, for a few entries of each source and column of A that stand for all others."""
    n = len(factors[SOURCES].values)
    for index, factor in enumerate(factors):
        entries = factor.values[:, spread_out(len(factor.known), MOST_ENTRIES)]
        if index == SOURCES:  # what all sources share of a sample, no T changes
            entries = entries - entries.mean(axis=0)
        squares = np.sum(entries**2, axis=0)
        apart = squares.copy()
        for _ in range(directions):
            if apart.max() <= ALIGNED**2 * squares.max():
                break
            entry = entries[:, apart.argmax()] / np.sqrt(squares[apart.argmax()])
            apart = np.minimum(apart, squares - (entry @ entries) ** 2)
            for source, sign in np.ndindex(n, 2):
                aim = np.zeros((2, n, n))
                aim[index, source] = (-1) ** sign * entry
                yield aim


def envelope(factors: list[Factor], feasible: Feasible, sigmas: float, index: int) -> np.ndarray:
    """The lowest and highest values of one factor, with its noise."""
    factor, sources = factors[index], factors[SOURCES]
    ends = np.array([np.full(factor.values.shape, end) for end in (np.inf, -np.inf)])
    for T in feasible.found:
        U = maps(T)[index]
        values, sigma = U @ factor.values, _sigma(factor, U)
        if index == MIXING:  # a source's sum is noisy too, and sets the scale of its column
            blur = sources.spread(T) * np.sqrt(sources.variances.sum()) / sources.known.sum()
            sigma = np.hypot(sigma, values * blur[:, None])
        np.minimum(ends[0], values - sigmas * sigma, out=ends[0])
        np.maximum(ends[1], values + sigmas * sigma, out=ends[1])
    return np.where(factor.known, ends.clip(*box(feasible.linears, index, ends[0].shape)), np.nan)
