"""Solving for the sources with A held, with each entry weighted by its noise."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import FormulationError
from ..results.noise import NoiseModel
from ..results.record import Rule
from ..stage import Formulation, contains, describe
from .fit import Fit
from .given import residuals
from .job import Job
from .measures import diagnose
from .nmf.halves import HalfStep, Halves
from .nmf.support import without_unsupported
from .nmf.symmetry import Parts, stretched
from .nnls import solve_nnls
from .noise.outliers import from_known, magnification
from .scales import fit_scales
from .subspace import subset
from .trust.misfit import check_misfit

# With noise, a sample under this share of the mean sample can look pure by chance.
FAINT = 0.5


class SourcesProblem:
    """A formulation `(X, A, S)` on weighted data. `block` is the stage that solves it.

    `HalfStep` makes X + missing ∘ (AS) of its data, so X ∘ W and 1 − W there put the weights W on
    the residual. Scaling the rows of X and A does the same more cheaply, but changes A.
    """

    def __init__(
        self,
        formulation: Formulation,
        X: np.ndarray,
        missing: np.ndarray | None,
        A: np.ndarray,
        noise: NoiseModel,
        solver: str | None = None,
    ) -> None:
        rows: Any = noise.mixture_weights[:, None]
        Y, (U, triangle), n = X * rows, np.linalg.qr(A * rows), A.shape[1]
        self.is_lost, gaps = np.zeros(X.shape[1], bool), np.zeros(0, int)
        if missing is not None:
            gaps = np.flatnonzero(missing.any(axis=0))
            coordinates, covariance = from_known(U, Y[:, gaps], ~missing[:, gaps])
            self.is_lost[gaps] = is_lost = np.isinf(magnification(covariance))
            Y[:, gaps] = np.where(missing[:, gaps], U @ (coordinates * ~is_lost), Y[:, gaps])
        self.linear = np.linalg.pinv(A * rows) @ Y
        self.halves = halves = Halves(formulation, Y, None, n, solver)
        self.rule = rule_of(halves)
        self._gaps: tuple[np.ndarray, HalfStep] | None = None
        halves.follow(halves.completed((A, self.linear)))
        self._triangle = triangle

        weights: Any = 1.0
        if noise.weighs_entries and halves.is_plain_fit and self.rule != "linear":
            weights = noise.relative_variance(A @ self.linear) ** -0.5
        model, held = halves.sources.model, halves.for_S.held
        if (
            not halves.is_plain_fit
            or halves.own
            or any(contains(c, *held) for c in model.constraints)
        ):
            # Another loss has a noise model of its own, and a constraint needs the true A.
            Y, weights, rows = Y / rows, weights * rows if halves.is_plain_fit else 1.0, 1.0
        self._mixing, self._A, self.block = A, A * rows, halves.for_S
        if missing is not None:
            known = ~(missing[:, gaps] | self.is_lost[gaps])
            if self.rule != "edited" and np.ndim(weights) == 0:  # these samples stand apart
                self._gaps = (
                    gaps,
                    HalfStep(formulation, Y[:, gaps] * known, 1.0 - known, n, "S", solver=solver),
                )
            else:
                weights = np.ones(Y.shape) * weights
                weights[:, gaps] *= known
        if np.ndim(weights):
            shares = np.broadcast_to(1 - weights, Y.shape)
            self.block = HalfStep(formulation, Y * weights, shares, n, "S", solver=solver)
        elif np.ndim(rows) == 0:
            self.block = HalfStep(formulation, Y, None, n, "S", solver=solver)

    @cached_property
    def plain(self) -> np.ndarray:
        """The sources by non-negative least squares, at the given scale of A."""
        return solve_nnls(self._triangle, self._triangle @ self.linear)

    def fit_scales(self, sample_weights: np.ndarray) -> np.ndarray:
        """Rescale the columns of A to suit the formulation, and return the factors."""
        if self.rule != "edited":
            return np.ones(self.halves.n)
        scales = fit_scales(self.halves, self.block, (self._mixing, self.plain), sample_weights)
        self._mixing, self._A = self._mixing * scales, self._A * scales
        self.linear = self.linear / scales[:, None]
        return scales

    def solve(self) -> np.ndarray:
        self.halves.follow(self.halves.completed((self._mixing, self.linear)))
        complaint = "sources holds the mixing matrix, which breaks"
        require_held_to_comply(self.halves.for_S, self.rule, complaint)
        S = self.block.run((self._A, self.linear))[1]
        if self._gaps is not None:
            gaps, block = self._gaps
            S[:, gaps] = block.run((self._A, S[:, gaps]))[1]
        if not self.is_lost.any():
            return S
        lost = np.broadcast_to(self.is_lost, (len(self._A), len(self.is_lost)))
        return without_unsupported([self.block], lost, (self._A, S))[1]

    def offset(self, mixtures: np.ndarray) -> np.ndarray | None:
        """What own variables add to the product, with zeros for the mixtures that were left out."""
        found = self.block.offset() if self.block.own else None
        if found is None or len(found) == 1:
            return found
        whole = np.zeros((len(mixtures), found.shape[1]))
        whole[mixtures] = found
        return whole


def rule_of(stage: Halves) -> Rule:
    """What the problem is: least squares for sources that are free, or non-negative, or else."""
    has_others = any(block.stage.model.check.bounds.others for block in stage.blocks)
    mixing, sources = (block.box() for block in stage.blocks)
    is_open = all(np.all(box.upper == np.inf) for box in (mixing, sources))
    is_sign = np.all(mixing.lower == 0) or np.all(mixing.lower == -np.inf)
    if (
        not (stage.is_plain_fit and is_open and is_sign)
        or stage.penalties
        or has_others
        or stage.own
    ):
        return "edited"
    if np.all(sources.lower == -np.inf):
        return "linear"
    return "nonnegative" if np.all(sources.lower == 0) else "edited"


def require_held_to_comply(block: HalfStep, rule: Rule, complaint: str) -> None:
    """Plain least squares asks nothing of the held factor, but an edit may."""
    if rule == "edited" and (constraint := block.find_broken_held_constraint()) is not None:
        raise FormulationError(f"{complaint} {describe(constraint)}")


def solve_sources(job: Job, last: Fit, formulation: Formulation) -> Fit:
    observed, monitor = job.observed(last.A.shape[1]), job.monitor
    mixtures, noise, A = observed.dirt.mixtures, observed.noise, last.A
    held = np.nan_to_num(A[mixtures])
    if observed.is_structured and job.sigma is None and last.rule != "linear":
        noise = replace(noise, is_all=False)
    problem = SourcesProblem(formulation, observed.X, observed.missing, held, noise, job.solver)
    stage, S = problem.block.stage, None

    def estimate() -> dict[str, np.ndarray]:
        return {"mixing": A, "sources": problem.linear.clip(0) if S is None else S}

    try:
        with monitor.run(stage, estimate):
            if not last.has_fixed_scale:
                A = A * problem.fit_scales(observed.factors)
            S = problem.solve()
            monitor.record(objective=stage.problem.value)
            monitor.solved()
    except KeyboardInterrupt:
        monitor.interrupted()
    S, parts = estimate()["sources"], Parts(problem.halves)
    is_scale_free = parts.is_scale_invariant()
    if is_normalised := last.diagnostics.normalised and is_scale_free:
        means = subset(S, None, ~problem.is_lost).mean(axis=1)
        means[~(means > 0)] = 1.0
        point = np.nan_to_num(A[mixtures]), np.nan_to_num(S) if problem.is_lost.any() else S
        if is_normalised := problem.rule != "edited" or parts.are_equivalent(
            point, stretched(point, means)
        ):
            A, S = A * means, S / means[:, None]
    if not observed.is_measured:  # the levels were only the mixtures' sizes
        seen = np.nan_to_num(last.diagnostics.noise) / noise.mean_level
        noise = replace(noise, levels=noise.levels * max(seen, job.precision))

    left_out, used = observed.left_out(), observed.used
    variables, offset = (
        problem.block.variables(),
        problem.offset(mixtures) if stage.solves else None,
    )
    residual, residual_used = residuals(job.X, A, S, left_out, offset)
    # Measured on the linear estimate, since clipping makes any sample behind two faces look pure.
    faint = FAINT if last.diagnostics.noise else 1e-9
    found = diagnose(held, subset(problem.linear, None, used), residual, faint, last.diagnostics)
    found = replace(
        found,
        purest_samples=np.flatnonzero(used)[found.purest_samples],
        normalised=is_normalised,
        residual_used=residual_used,
        left_out=int(np.count_nonzero(~(used | observed.dirt.dead))),
        left_out_mixtures=tuple(np.flatnonzero(~mixtures).tolist()),
    )
    if problem.rule == "edited" and stage.solves:
        at = int(not np.isnan(residual_used))  # without the entries that were left out, if any
        unedited = residuals(job.X, last.A, problem.plain, left_out)[at]
        found = check_misfit(found, observed.X, (residual, residual_used)[at], unedited)
    return replace(
        last,
        has_fixed_scale=last.has_fixed_scale or not is_scale_free,
        A=A,
        S=S,
        diagnostics=found,
        rule=problem.rule,
        converged=stage.solves > 0,
        formulation=formulation if problem.rule == "edited" else None,
        left_out=left_out,
        noise_model=noise.among(mixtures),
        variables=variables if stage.solves else {},
        offset=offset,
    )
