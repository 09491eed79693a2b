"""The largest simplex inside the paper's polytope, with faces as soft as the noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...stage import Formulation
from ..fit import Fit
from ..job import Job
from ..lp.affine_set import require_nonzero_mean
from ..lp.cleaned import pure_samples
from ..noise.dirt import DARK, LEAST_PILE
from ..noise.observed import Observed
from ..subspace import spread_out
from . import stiffness
from .faces import Faces, FaceStage
from .placed import placed, require_rank

# The stiffness is chosen on at most this many samples. The faces then settle on all of them.
SUBSAMPLE = 2**16
# Samples of pure noise only bend the faces, and are left out once they are this share of all.
MOSTLY_EMPTY = 0.6


@dataclass(frozen=True)
class Cloud:
    """White samples Z, the singular values that whitened them, and the noise before that, if known.

    If the formulation `names_samples`, each must stay in its place.
    """

    Z: np.ndarray
    scales: np.ndarray
    level: float | None
    names_samples: bool = False
    clipped: float = 0.0


def volume_of_sources(job: Job, formulation: Formulation, start: np.ndarray | None) -> Fit:
    observed = job.observed(n := job.n_sources)
    require_rank(observed)
    probe = FaceStage(
        formulation,
        np.broadcast_to(np.arange(1.0, n + 1)[:, None], (n, job.X.shape[1])),
        job.solver,
    )
    Z, names_samples = observed.Z, not probe.treats_samples_alike()
    if names_samples:  # the mean sample moves no face
        Z, used = observed.coordinates, observed.used
        Z = np.where(used | observed.dirt.dead, Z, Z[:, used].mean(axis=1, keepdims=True))
    require_nonzero_mean(Z.mean(axis=1))
    cloud = Cloud(
        Z, observed.spectrum.values[:n], _level(job, observed), names_samples, _clipped(observed)
    )

    def estimate(W: np.ndarray) -> dict[str, np.ndarray]:
        return {"mixing": observed.loadings @ np.linalg.inv(W), "sources": W @ observed.coordinates}

    keeps_scale = names_samples or bool(probe.stage.problem.constraints)
    corners = pure = None if keeps_scale else pure_samples(job)
    if pure is None and start is not None:
        corners = start[observed.dirt.mixtures]
    corners = None if corners is None else observed.whitening @ corners
    W, level = largest_simplex(
        cloud, job, formulation, "volume", estimate, corners, pure is not None
    )
    note = "volume: the largest simplex, with faces as soft as the noise"
    A = observed.loadings @ np.linalg.inv(W)
    return placed(job, A, "zeros in sources", level, note, keeps_scale, pure is not None)


def volume_of_mixing(job: Job, formulation: Formulation, start: np.ndarray | None) -> Fit:
    observed = job.observed(n := job.n_sources)
    require_rank(observed)
    spectrum, levels = observed.spectrum, observed.noise.levels[:, None]
    root = np.sqrt(len(levels))
    Z = np.ascontiguousarray(spectrum.vectors[:, :n].T * root)
    probe = FaceStage(formulation, Z, job.solver)
    scales = spectrum.values[:n] * np.sqrt(spectrum.L) / root
    cloud = Cloud(Z, scales, _level(job, observed) or 0.0, not probe.treats_samples_alike())

    def estimate(W: np.ndarray) -> dict[str, np.ndarray]:
        A = (W @ Z).T * levels
        return {
            "mixing": A,
            "sources": np.linalg.solve(observed.whitening @ A, observed.coordinates),
        }

    corners = None
    if start is not None:
        corners = np.linalg.pinv((start[observed.dirt.mixtures] / levels).T @ Z.T)
    W, level = largest_simplex(cloud, job, formulation, "mixing_volume", estimate, corners)
    note = "mixing_volume: the largest simplex around the mixtures"
    return placed(job, (W @ Z).T * levels, "zeros in mixing", level, note)


def _clipped(observed: Observed) -> float:
    """How bright the dark samples are whose noise was cut off at zero; 0 if there are none."""
    if observed.is_measured or observed.X.min() != 0:
        return 0.0
    X = observed.X / observed.noise.levels[:, None]
    high = X.max(axis=0)
    cut = high[(X.min(axis=0) == 0) & (high > 0)]
    usual = float(np.median(cut)) if len(cut) >= LEAST_PILE else 0.0
    return usual if usual < DARK * np.quantile(high, 0.95) else 0.0


def _level(job: Job, observed: Observed) -> float | None:
    if job.sigma is not None:
        return float(job.sigma.any())
    return observed.variation if observed.is_measured else None


def largest_simplex(
    cloud: Cloud,
    job: Job,
    formulation: Formulation,
    name: str,
    estimate: Callable[[np.ndarray], dict[str, np.ndarray]],
    corners: np.ndarray | None,
    is_exact: bool = False,
) -> tuple[np.ndarray, float]:
    """W, such that W @ Z is non-negative, and the noise level, as given or as the edges show."""
    Z, n, level = cloud.Z, len(cloud.Z), cloud.level or 0.0
    hides_strays = not cloud.names_samples and len(job.observed(n).X) == n
    if hides_strays:
        Z = Z.copy()

    def some_of(Z: np.ndarray) -> np.ndarray:
        if Z.shape[1] <= SUBSAMPLE or cloud.names_samples or is_exact:
            return Z
        return Z.take(spread_out(Z.shape[1], SUBSAMPLE), axis=1)

    faces = Faces(formulation, job.solver, job.monitor, some_of(Z), cloud.scales, name)
    if corners is not None:
        faces.start_from(corners)
    with job.monitor.run(faces.stage, lambda: estimate(faces.W)):
        if is_exact:
            faces.stiffness[:] = stiffness.HARDEST
            faces.settle(range(n), sweeps=20)
            return faces.W, 0.0
        paths = stiffness.walk(faces, level, hides_strays)
        if cloud.level is None:
            level = stiffness.noise_on_plateau(paths, cloud.clipped) or stiffness.noise_seen(paths)
        if not cloud.names_samples and (lit := _lit(Z, faces, level)) is not None:
            faces.show_strays()
            shrink = np.sqrt(lit.mean())  # keeps Z about white
            Z, faces.scales = Z.compress(lit, axis=1) * shrink, cloud.scales / shrink
            faces.use(some_of(Z))
            faces.restart()
            paths = stiffness.walk(faces, level, hides_strays)
        _finish(faces, paths, Z, level, hides_strays)
    faces.show_strays()
    return faces.W, level


def _above_noise(Z: np.ndarray, scales: np.ndarray, level: float) -> np.ndarray:
    energy = np.einsum("i,ij,ij->j", scales**2, Z, Z)
    return energy > level**2 * (len(Z) + 5 * np.sqrt(2 * len(Z)))


def _lit(Z: np.ndarray, faces: Faces, level: float) -> np.ndarray | None:
    """The samples above the noise, if they are a small share but enough to fit."""
    if _above_noise(faces.Z, faces.scales, level).mean() >= 1 - MOSTLY_EMPTY:
        return None
    lit = _above_noise(Z, faces.scales, level)
    return lit if lit.sum() > stiffness.FEW * faces.n else None


def _finish(
    faces: Faces, paths: list[stiffness.Path], Z: np.ndarray, level: float, hides_strays: bool
) -> None:
    """Put each face at its chosen edge, and settle it on all samples."""
    everyone, unfinished = range(faces.n), {}
    for i, path in enumerate(paths):
        edge = stiffness.choose(path, level)
        faces.restore(i, edge)
        if path.ran_out and edge is path.edges[-1] and not stiffness.is_explained(edge, level):
            unfinished[i] = edge
    faces.settle(everyone, tolerance=0.15)
    for i in everyone:
        if i not in unfinished:
            stiffness.align(faces, i)
    if faces.Z is not Z:
        faces.use(Z)
        if hides_strays:
            faces.hide_strays()
        faces.settle(everyone)
    for i, edge in unfinished.items():
        stiffness.harden(faces, i, edge, level)
