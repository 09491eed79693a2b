"""Reasons to doubt that the data, under one assumption, pins the sources down."""

from collections.abc import Iterator

import numpy as np

from ...results.diagnostics import Doubt
from ..noise.observed import CLIFF, FURTHER
from .evidence import ON_FACE, TRACE, WIDER, Evidence, Points, stretches

SOURCES, MIXING, PURE = "zeros in sources", "zeros in mixing", "pure samples"
# Noise of this share of a source is an error of −16 dB by itself.
NOISY = 0.15
# Variation is bounded by its strongest direction, so twice as much is allowed; and it may put
# this share of a source behind its face.
VARIED, BEHIND = 0.3, 1 / 3
# A direction left in the residual matters from this share of the weakest source's.
MATTERS = 0.03
# The weakest source must be this many times the strongest direction of the residual.
CLEAR = 1.5
# Points hold a face if they touch it in this many separate places, as a cloud does. Those on a
# smooth curve hold it only as a pile, and must scatter further.
MANY_PLACES, PILE, SCATTERED_CLOUD, SCATTERED_CURVE = 12, 0.75, 0.1, 0.6
# A cloud has no edge at a face if it has under this share near it, of all or of those in a
# slice four times as thick. An even cloud has a quarter of the latter.
HARDLY_ANY, THINNING = 0.005, 0.1
# A source needs pure samples in this many places. With this share of zeros, faces hold piles.
PURE_PLACES, PILED = 5, 0.1
# Another simplex is as well supported if it is under this many times the volume.
AS_SMALL = 2

MORE = "Try one source more"
CONSTRAIN = "See cx.bands for the range, and add what you know as a constraint in cx.nmf"
DOUBTS = {
    "residual": ("the residual holds a direction that stands above the noise", MORE),
    "weak": ("the noise rivals it", "Try fewer sources, or measure more mixtures"),
    "few": ("too few {points} stand above the noise", "Measure more of them"),
    "grazed": ("the {points} only graze its face, so it may never reach zero", CONSTRAIN),
    "thin": ("it is hardly ever near zero, so stray {points} place it", CONSTRAIN),
    "blurred": ("samples lie further behind its face than noise would put them", CONSTRAIN),
    "scatter": ("the {points} are not sufficiently scattered, so its face can pivot", CONSTRAIN),
    "opposite": ("the simplex upside down encloses the {points} nearly as tightly", CONSTRAIN),
    "negative": ("it needs negative {other}, though the data is not negative", CONSTRAIN),
    "impure": ("it has no pile of pure samples", 'Try assume="zeros in sources"'),
    "misfit": (
        "the edited formulation more than doubles the residual",
        "Check that its constraints hold for this data, and lower its penalty weights",
    ),
    "rival": (
        "the data supports another assumption as well",
        "Compare result.rivals, and name one with assume=",
    ),
}
# These speak against the assumption itself, and not against the data or the number of sources.
REFUTING = {"grazed", "thin", "blurred", "scatter", "opposite", "negative", "impure"}


def doubt(kind: str, sources: np.ndarray, assumption: str | None) -> Doubt:
    reason, remedy = DOUBTS[kind]
    points, other = ("mixtures", "sources") if assumption == MIXING else ("samples", "mixing")
    named = tuple(np.flatnonzero(sources).tolist())
    return Doubt(kind, named, reason.format(points=points, other=other), remedy + ".")


def doubts_about(evidence: Evidence, assumption: str | None) -> list[Doubt]:
    n = evidence.observed.n
    checks = [*_of_the_count(evidence, assumption == PURE)]
    if n > 1:
        checks += _of_corners(evidence) if assumption == PURE else _of_faces(evidence, assumption)
    failed = ((kind, np.broadcast_to(fails, n)) for kind, fails in checks)
    return [doubt(kind, fails, assumption) for kind, fails in failed if fails.any()]


type Checks = Iterator[tuple[str, np.ndarray | bool]]


def _of_the_count(evidence: Evidence, may_vary: bool) -> Checks:
    observed = evidence.observed
    weakest, *rest = observed.spectrum.values[observed.n - 1 :]
    noisiness = evidence.sigma / np.sqrt(np.mean(evidence.S**2, axis=1)).clip(1e-300)
    structure = observed.structure
    is_variation = may_vary and len(structure) >= FURTHER and structure[0] < CLIFF * structure[1]
    matters = len(structure) > 0 and structure[0] > MATTERS * weakest
    yield "residual", observed.has_lone_direction or (matters and not is_variation)
    is_buried = observed.is_measured and rest and weakest < CLEAR * rest[0]
    is_noisy = noisiness > (VARIED if may_vary and observed.is_structured else NOISY)
    yield "weak", is_noisy | (bool(is_buried) & (noisiness == noisiness.max()))


def _of_corners(evidence: Evidence) -> Checks:
    # Without variation to explain them, samples behind the faces show that the corners are mixed.
    is_thin = np.all(evidence.depth < ON_FACE * evidence.sigma)
    is_explained = evidence.observed.is_structured or (is_thin and evidence.samples.zeros >= PILED)
    yield "impure", (evidence.pure_places() < PURE_PLACES) | (not is_explained)
    yield "blurred", evidence.negativity(of_mixing=False) > BEHIND


def _of_faces(evidence: Evidence, assumption: str | None) -> Checks:
    points: Points = evidence.mixtures if assumption == MIXING else evidence.samples
    if points.count <= 2 * points.n:
        yield "few", True
        return
    sharpness, scattering = points.sharpness(), points.scattering()
    places = stretches(points.near_faces(WIDER))
    if is_curve := np.median(places) < MANY_PLACES:
        # Any tight face touches a curve in N − 1 places, and now and then in one more.
        is_loose = (sharpness < PILE) & (np.median(sharpness) < PILE) & (places <= points.n)
        yield "grazed", is_loose | (points.zeros < PILED)
    else:
        near, wider = (points.share_near_faces(k * (WIDER - 1)) for k in (1, WIDER))
        yield "thin", near < np.maximum(HARDLY_ANY, THINNING * wider)
    yield "scatter", scattering < (SCATTERED_CURVE if is_curve else SCATTERED_CLOUD)
    if assumption != MIXING:
        depth = evidence.depth / evidence.S.clip(0).mean(axis=1).clip(1e-300)
        yield "blurred", (evidence.depth > WIDER * evidence.sigma) & (depth > WIDER * TRACE)
    yield "opposite", points.n > 2 and points.opposite_volume() < AS_SMALL
    yield "negative", evidence.is_negative(assumption != MIXING) & (points.zeros < PILED)
