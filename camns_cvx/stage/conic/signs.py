"""Signs, in a solver's answer, that the problem was given to it at the wrong scale."""

import numpy as np

from ..bounds import NO_LIMIT
from .backends import Outcome
from .program import ConeData, ConeProgram

# Scaled numbers under this are zero for all that the solver can tell.
RESOLVED = 1e-7
# At an optimum the pulls on each unknown cancel, to well within this share.
UNBALANCED = 1e-3
FAR = 1e6


def size_of_cost(program: ConeProgram, data: ConeData, x: np.ndarray) -> float:
    return float(x @ program.times_P(data.P, x) / 2 + np.abs(data.q) @ np.abs(x))


def far_limits(program: ConeProgram, data: ConeData, sizes: np.ndarray) -> np.ndarray:
    """The inequalities that lie far beyond the nearest one, or beyond the sizes expected."""
    rows = slice(program.n_equalities, program.n_linear)
    b, is_far = data.b[rows], np.zeros(len(data.b), bool)
    reach = np.bincount(program.A.rows, np.abs(data.A) * sizes[program.A.columns], len(data.b))[
        rows
    ]
    is_cap = (b > 0) & (b < np.inf) & (reach > 0)
    distances = b / reach
    is_far[rows] = is_cap & (
        (distances > FAR * distances.min(where=is_cap, initial=1.0)) | (b >= NO_LIMIT)
    )
    return is_far


def overlooked(program: ConeProgram, data: ConeData, outcome: Outcome) -> np.ndarray | None:
    """Larger sizes for the unknowns that were scaled so small that the solver overlooked them.

    Such an unknown is pulled one way by the cost and the multipliers, with nothing to hold it.
    """
    x, z, scales = outcome.x, outcome.z, outcome.scales
    assert x is not None and z is not None and scales is not None
    rows, columns, n = program.A.rows, program.A.columns, len(x)
    pulls = data.A * z[rows]
    net = np.abs(program.times_P(data.P, x) + data.q + np.bincount(columns, pulls, n))
    gross = np.abs(data.q) + np.bincount(columns, np.abs(pulls), n)
    if not (is_overlooked := net > UNBALANCED * gross).any():
        return None
    is_real = np.abs(z) * scales.cost / scales.rows > 10 * RESOLVED  # and not the solver's noise
    real = np.abs(data.q) + np.bincount(columns, np.abs(pulls) * is_real[rows], n)
    is_overlooked &= (real > gross / 2) & (net * scales.columns * scales.cost < 10 * RESOLVED)
    visible = np.clip(1e-3 / (gross * scales.cost), scales.columns, 1e8 * scales.columns)
    return np.where(is_overlooked, visible, scales.columns)


def end_of_ray(
    program: ConeProgram, data: ConeData, ray: np.ndarray, sizes: np.ndarray
) -> np.ndarray | None:
    """The sizes at which a loose limit or a slight curvature stops a ray, if anything does."""
    scaled = np.abs(ray / sizes)
    ray = np.where(scaled > 1e-5 * scaled.max(), ray / scaled.max(), 0.0)
    rates = program.A.filled(data.A) @ ray
    stops = rates > 1e-3 * (program.A.filled(np.abs(data.A)) @ np.abs(ray))
    stops[: program.n_equalities] = stops[program.n_linear :] = False
    stops &= (data.b > 0) & (data.b < np.maximum(NO_LIMIT, 1e12 * rates))
    lengths = [*(data.b[stops] / rates[stops])]
    curvature = ray @ program.times_P(data.P, ray)
    if curvature > 1e-3 * np.abs(ray) @ program.times_P(np.abs(data.P), np.abs(ray)):
        lengths.append(abs(data.q @ ray) / curvature)
    return np.maximum(min(lengths) * np.abs(ray), sizes) if lengths else None


def tightest_limit(program: ConeProgram, scaled: ConeData) -> float:
    """The smallest constant of a scaled program that is not zero."""
    sizes = np.abs(np.concatenate([scaled.b, scaled.q if len(scaled.P) else []]))
    return float(sizes.min(where=sizes > 0, initial=1.0))
