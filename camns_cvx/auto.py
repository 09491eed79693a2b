"""The step "auto": a short pipeline for each assumption, and the evidence between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .errors import SolveError
from .methods.fit import Fit
from .methods.job import Job
from .methods.lp.cleaned import pure_samples
from .methods.simplex.faces import FaceStage
from .methods.trust.verdict import MIXING, PILE, PILED, PURE, PURE_PLACES, REFUTING, SOURCES, doubt
from .metrics import spectral_angle
from .pipeline import Step, advance, with_sources

# The step that places the sources under each assumption.
ASSUMPTIONS = {SOURCES: "volume", MIXING: "mixing_volume", PURE: "purest"}
# Results this many degrees apart, in either factor, are different answers. Twice that is a doubt.
APART = 3.0
# With this share of exact zeros in undoubted sources, the other side is not worth the time.
SETTLING = 0.3
# A simplex encloses the samples if those outside it lie within this many times the noise.
ENCLOSED = 3
# Sources may be sparse if this share of the samples is within this many slices of each face.
SPARSE, SPARSE_WIDTHS = 0.4, 16


@dataclass(frozen=True)
class Candidate:
    """A fit with a history of its own, since it may be set aside."""

    job: Job
    fit: Fit

    @property
    def assumption(self) -> str:
        return str(self.fit.diagnostics.assumption)

    @property
    def doubts(self) -> set[str]:
        return {each.kind for each in self.fit.diagnostics.doubts}

    @property
    def is_refuted(self) -> bool:
        return bool(self.doubts & REFUTING)

    @property
    def zeros(self) -> float:
        evidence = self.fit.evidence
        return (evidence.mixtures if self.assumption == MIXING else evidence.samples).zeros

    def differs_from(self, other: Candidate, degrees: float = APART) -> bool:
        a, b = self.fit.evidence, other.fit.evidence
        angles = spectral_angle(a.S, b.S), spectral_angle(a.white_mixing.T, b.white_mixing.T)
        return bool(np.max(angles) > degrees)


type Other = Callable[[str], Candidate | None]


def choose(job: Job, assume: str, steps: Mapping[str, Step]) -> Fit:
    """`steps` holds the step to use for each name."""
    if is_edited := _is_edited(job, steps["volume"]):
        if assume not in ("auto", SOURCES):
            raise ValueError(f"there is an edit of volume, which is not a step of {assume!r}")
        assume = SOURCES
    if assume in ("auto", SOURCES) and not is_edited and (exact := _exact(job, steps["lp"])):
        return _adopted(job, exact.job, exact.fit)

    best = _run(job, steps[ASSUMPTIONS.get(assume, "volume")])
    tried, why = [best], "as asked" if assume != "auto" else "nothing speaks more for another"

    def other(assumption: str) -> Candidate | None:
        if found := _attempt(job, steps[ASSUMPTIONS[assumption]]):
            tried.append(found)
        return found

    if assume == "auto" and job.n_sources > 1:
        best, why = _for_pure_samples(best, other) or _for_mixing(best, other) or (best, why)
    rivals = [each for each in tried if each is not best and _is_rival(each, best)]
    fit = best.fit if is_edited else _nonnegative(best, steps["polish"])
    fit = fit.noting(f"assuming {best.assumption}: {why}")
    if any(
        not each.doubts and each.zeros >= PILED and each.differs_from(best, 2 * APART)
        for each in rivals
    ):
        contested = doubt("rival", np.ones(job.n_sources), best.assumption)
        fit = fit.finding(determined=False, doubts=(*fit.diagnostics.doubts, contested))
    for each in () if job.monitor.stopped else rivals:
        whole = with_sources(each.job, _nonnegative(each, steps["polish"]))
        fit = replace(fit, rivals=fit.rivals | {each.assumption: (whole, each.job.monitor)})
        job.monitor.stopped |= each.job.monitor.stopped
    return _adopted(job, best.job, fit)


def _for_pure_samples(sources: Candidate, other: Other) -> tuple[Candidate, str] | None:
    """Variation pushes faces outward, so where samples pile up at the corners, those are better."""
    evidence = sources.fit.evidence
    if evidence.varies and (pure := other(PURE)):
        found = pure.fit.evidence
        # Sharp faces with no pile on them say that the samples are mixed, unless the purest
        # samples' simplex holds all the others to within their variation.
        encloses = np.all(found.depth < ENCLOSED * found.sigma) and found.observed.is_structured
        is_likely = sources.is_refuted or sources.zeros >= PILED or encloses
        if is_likely and np.median(found.pure_places()) >= PURE_PLACES:
            return pure, "the sources vary, and are pure in many places"
    # With no residual the noise is unknown, and a face can slide past a pile into its tail.
    elif not evidence.observed.is_measured and "weak" not in sources.doubts:
        is_sparse = evidence.samples.share_near_faces(SPARSE_WIDTHS).mean() > SPARSE
        pure = other(PURE) if sources.is_refuted or is_sparse else None
        if pure and not pure.doubts and (sources.is_refuted or pure.zeros > sources.zeros + PILED):
            return pure, "they lie in piles, which the faces miss"
    return None


def _for_mixing(sources: Candidate, other: Other) -> tuple[Candidate, str] | None:
    """Any tight simplex touches some points, so only piles of zeros speak for a side."""
    M, n = sources.fit.evidence.A.shape
    is_settled = not sources.doubts and sources.zeros >= SETTLING
    if M <= 2 * n or is_settled or not (mixing := other(MIXING)) or mixing.zeros < PILED:
        return None
    is_ahead = mixing.zeros > sources.zeros or (sources.is_refuted and not mixing.is_refuted)
    # Many samples place a face better than a few mixtures, unless those are exact zeros.
    is_firm = mixing.fit.evidence.mixtures.sharpness().min() >= PILE
    if is_ahead and (sources.is_refuted or (is_firm and mixing.differs_from(sources))):
        return mixing, f"about {mixing.zeros:.0%} of A lies in piles at zero"
    return None


def _is_rival(other: Candidate, best: Candidate) -> bool:
    """Whether it is another answer, with both factors non-negative, and no more refuted."""
    evidence = other.fit.evidence
    is_feasible = not (evidence.is_negative(True).any() or evidence.is_negative(False).any())
    return is_feasible and (best.is_refuted or not other.is_refuted) and other.differs_from(best)


def _run(job: Job, step: Step) -> Candidate:
    own = job.fork()
    found = Candidate(own, advance(own, step, None))
    job.monitor.stopped |= own.monitor.stopped
    return found


def _attempt(job: Job, step: Step) -> Candidate | None:
    """A further candidate, whose failure must not cost the one in hand."""
    try:
        found = None if job.monitor.stopped else _run(job, step)
    except SolveError, np.linalg.LinAlgError:
        return None
    except KeyboardInterrupt:
        job.monitor.interrupted(step.name)
    return None if job.monitor.stopped else found


def _exact(job: Job, lp: Step) -> Candidate | None:
    """The paper's answer, if it is certified."""
    if pure_samples(job) is None:
        return None
    is_clean = job.observed(job.n_sources).left_out() is None
    try:
        found = _run(job, lp if is_clean else lp.with_options(clean=True))
    except SolveError:
        return None
    return found if found.fit.diagnostics.certified or job.monitor.stopped else None


def _nonnegative(candidate: Candidate, polish: Step) -> Fit:
    """Non-negative data gets a non-negative A, unless the samples leave no doubt of the faces."""
    fit, evidence = candidate.fit, candidate.fit.evidence
    if evidence.A.min() >= 0 or not evidence.observed.is_nonnegative or not fit.converged:
        return fit
    if (
        candidate.assumption == SOURCES
        and not candidate.doubts
        and evidence.is_negative(True).any()
    ):
        return fit.noting("the faces are firm, so the mixing matrix keeps its negative entries")
    if candidate.assumption == PURE:  # NMF would push the corners out again
        polish = polish.with_options(max_iter=0)
    return advance(candidate.job, polish, fit)


def _adopted(job: Job, own: Job, fit: Fit) -> Fit:
    job.monitor.adopt(own.monitor.stages, own.monitor.history())
    job.monitor.stopped |= own.monitor.stopped
    return replace(fit, converged=fit.converged and not job.monitor.stopped)


def _is_edited(job: Job, volume: Step) -> bool:
    if "formulation" not in volume.options:
        return False
    Z = np.random.default_rng(0).standard_normal((job.n_sources, job.X.shape[1]))
    return not FaceStage(volume.options["formulation"], Z, job.solver).is_soft_face()
