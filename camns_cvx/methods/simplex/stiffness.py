"""Choosing each face's stiffness from the data.

A face is stiffened step by step, and the samples behind it are watched. Its true place is where
their edge is sharpest: many samples, only just behind, and no deeper than noise would put them.
"""

from dataclasses import dataclass, field
from itertools import pairwise, takewhile

import numpy as np

from .faces import SETTLED, Edge, Faces

GROWTH, HARDEST = 3, 1e12
# Fewer samples than this behind a face do not measure a depth.
FEW = 15
# Noise alone leaves a depth of 0.8σ behind a step in the density, and 1σ behind a pile of zeros.
STEP_DEPTH, NOISE_DEPTH = 0.8, 0.9
# How much deeper a pile lies, for each share of the samples in it; and that again by chance.
PILE_DEPTH, CHANCE = 0.4, 4
# What the share of samples behind an edge counts for, against its blur, as a power and in itself.
# They were fitted to simulations, and no derivation stands behind them.
SHARE_POWER, SHARE_WEIGHT = 0.15, 1.5
# A blur that keeps this share of itself from one stiffness to the next is noise. Behind a sharp
# edge it would fall to 1/√3, and one that falls faster than FLUKE among few samples is chance.
LINGERS, FALLS, FLUKE = 0.88, 0.6, 0.7
# A face tries its opposite side between these stiffnesses, the second times N: once it has found
# an edge, and before the others have hardened around it. The costs are logarithms of the volume.
FLIPPING, PROMISING, WORTHWHILE = (100, 1000), 0.3, 0.01
# Samples within this many depths of a face lie on it.
BAND, ALIGNING_STEPS = 3, 4


@dataclass
class Path:
    """One face's edges, from soft to stiff. It `ran_out` if the next had too few samples."""

    edges: list[Edge] = field(default_factory=list)
    ran_out: bool = False


def sharpness(edge: Edge, noise: float) -> float:
    """A logarithm, with no credit for being sharper than the noise."""
    blur_squared = max(edge.blur, NOISE_DEPTH * noise) * max(edge.blur, noise / NOISE_DEPTH)
    return SHARE_POWER * np.log(edge.share) + SHARE_WEIGHT * edge.share - np.log(blur_squared)


def is_explained(edge: Edge, noise: float) -> bool:
    """A large share behind the face is a pile, which lies deeper, and a small count is unsure."""
    pile = edge.share * (PILE_DEPTH + CHANCE / np.sqrt(edge.count))
    return bool(edge.blur <= (NOISE_DEPTH + pile) * noise)


def walk(faces: Faces, noise: float, hides_strays: bool) -> list[Path]:
    """Stiffen each face until noise explains what is behind it, or too little is left there.

    It also stops in the middle of a pile of zeros, or it could slide on into the tail.
    """
    moving, paths = list(range(faces.n)), [Path() for _ in range(faces.n)]
    faces.settle(moving, sweeps=8, tolerance=SETTLED / 5)
    if hides_strays and faces.hide_strays():
        faces.settle(moving)
    while moving:
        for i in moving[:]:
            is_soft = FLIPPING[0] < faces.stiffness[i] < FLIPPING[1] * faces.n
            if is_soft and faces.count[i] > FEW and _flips(faces, i):
                paths[i] = Path()
            path, edge = paths[i], faces.edge(i, BAND * noise or np.inf)
            # Copies of one sample, as from a flat region, would pass for a sharp edge.
            path.ran_out = bool(edge.count < FEW or faces.distinct[i] < FEW)
            if not (path.ran_out and path.edges):
                path.edges.append(edge)
            is_stiffest = edge.stiffness > HARDEST / 100
            if edge.is_in_pile:
                moving.remove(i)
            elif path.ran_out or is_explained(edge, noise) or is_stiffest:
                moving.remove(i)
                faces.restore(i, max(path.edges, key=lambda each: sharpness(each, noise)))
            else:
                faces.stiffness[i] *= GROWTH
        if hides_strays:
            faces.hide_strays()
        faces.settle(moving)
    return paths


def _flips(faces: Faces, i: int) -> bool:
    """A source with a ceiling has a sharp face there too. Take that side if it costs less.

    Among many sources a face can settle on the ceiling, and no small step takes it across.
    """
    before = faces.W[i].copy(), faces.count[i], faces.distinct[i], faces.depth[i]
    cost, c = faces.cost(i), np.linalg.inv(faces.W)[:, i]
    k = -int(faces.count[i])
    ceiling = np.partition(faces.W[i] @ faces.Z / np.maximum(faces.mean @ faces.Z, 1e-3), k)[k]
    opposite = ceiling * faces.mean - faces.W[i]

    def rise() -> float:
        return faces.cost(i) - np.log(abs(c @ faces.W[i])) - cost

    if opposite @ faces.mean > 0 and abs(c @ opposite) > 1e-6:
        faces.W[i] = opposite / (opposite @ faces.mean)
        if rise() < PROMISING:
            faces.settle([i], sweeps=3, tolerance=0.0)
            if rise() < -WORTHWHILE:
                return True
    faces.W[i], faces.count[i], faces.distinct[i], faces.depth[i] = before
    return False


def noise_on_plateau(paths: list[Path], clipped_size: float) -> float | None:
    """The noise, where clipping has cut off its tail: the lowest level at which a blur lingers.

    Beyond that level the faces slide out to the clipped values, so the paths are cut there.
    """
    levels = []
    for path in paths:
        steps = (pair for pair in pairwise(path.edges) if pair[1].count > 4 * FEW)
        if flat := [b.blur for a, b in steps if LINGERS * a.blur < b.blur < BAND * clipped_size]:
            levels.append(float(np.median(flat)))
    if not levels or min(path.edges[-1].blur for path in paths) > min(levels) / 2:
        return None
    for path in paths:
        kept = list(takewhile(lambda edge: edge.blur >= LINGERS * min(levels), path.edges))
        path.edges, path.ran_out = kept or path.edges[:1], False
    return min(levels) / STEP_DEPTH


def noise_seen(paths: list[Path]) -> float:
    """All sources share the noise, so the sharpest edge of any bounds it. 0 if none levels off."""
    levels = []
    for path in paths:
        for before, edge in zip(path.edges[:1] + path.edges, path.edges, strict=False):
            blur = max(edge.blur, FLUKE * before.blur * (edge.count < 3 * FEW))
            doubt = (1 + edge.count**-0.5) * (1 + edge.share / 2) / edge.share**SHARE_POWER
            levels.append(FLUKE * blur * doubt)
    if all(len(p.edges) > 2 and p.edges[-1].blur < FALLS * p.edges[-3].blur for p in paths):
        # Two hard faces would chase the faint samples at the apex.
        return 0.0 if len(paths) > 2 else min(levels) / 2
    return min(levels)


def choose(path: Path, noise: float) -> Edge:
    """The sharpest edge, not looking past a pile of zeros that noise explains."""
    last = path.edges[-1]
    is_exact = last.depth < 1e-6 or (path.ran_out and last.blur > 100 * noise)
    if last.is_in_pile or is_exact:
        return last
    piles = (k for k, e in enumerate(path.edges) if e.share > 0.1 and is_explained(e, noise))
    seen = path.edges[: next(piles, len(path.edges)) + 1]
    return max(seen, key=lambda edge: sharpness(edge, noise))


def align(faces: Faces, i: int) -> None:
    """Undo a soft face's tilt: pull it towards the samples on it, not towards all samples.

    The two differ when the sources are dependent. The sharpest edge that is met is kept.
    """
    best = faces.edge(i)
    for _ in range(ALIGNING_STEPS):
        w, corner, total = faces.W[i], np.linalg.inv(faces.W)[:, i], faces.W.sum(axis=0)
        heights = w @ faces.Z
        on_face = faces.Z.compress((heights > 0) & (heights < BAND * faces.depth[i]), axis=1).sum(
            axis=1
        )
        on_face, overall = (z - corner * (w @ z) for z in (on_face, faces.mean))
        if total @ on_face <= 0:
            break
        faces.shift[i] = (
            faces.shift[i] + on_face * (total @ overall) / (total @ on_face) - overall
        ) / 2
        faces.step(i)
        if (edge := faces.edge(i)).count >= FEW:
            best = max(best, edge, key=lambda each: sharpness(each, 0.0))
    faces.restore(i, best)


def harden(faces: Faces, i: int, edge: Edge, noise: float) -> None:
    """The samples ran out before noise showed, so go on: depth falls as 1/√stiffness, to σ/3."""
    target = min(edge.stiffness * (3 * edge.blur / max(noise, 1e-9 * edge.blur)) ** 2, HARDEST)
    while faces.stiffness[i] < target:
        faces.stiffness[i] = min(10 * faces.stiffness[i], target)
        faces.settle([i], sweeps=2 * faces.n)
