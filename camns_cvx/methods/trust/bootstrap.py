"""How far refits to the same signal under new noise lie from each other."""

from collections.abc import Iterable

import numpy as np
import scipy


def aligned(A: np.ndarray, S: np.ndarray, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same product, with the sources in the order and at the sums of those in `like`."""
    known = ~np.isnan(S + like).any(axis=0)
    old, new = like[:, known], S[:, known]
    cosines = old @ new.T / np.outer(*(np.linalg.norm(x, axis=1).clip(1e-150) for x in (old, new)))
    order = scipy.optimize.linear_sum_assignment(cosines, maximize=True)[1]
    sums = new.sum(axis=1)[order]
    scales = np.divide(old.sum(axis=1), sums, out=np.ones(len(S)), where=sums != 0)
    return A[:, order] / scales, S[order] * scales[:, None]


def deviations(
    refits: Iterable[tuple[np.ndarray, np.ndarray]], A: np.ndarray, S: np.ndarray
) -> list[np.ndarray]:
    """The standard deviation of each entry of A and of S, without keeping the refits."""
    sums, count = [np.zeros((2, *factor.shape)) for factor in (A, S)], 0
    for refit in refits:
        count += 1
        for total, new, old in zip(sums, aligned(*refit, S), (A, S), strict=True):
            total += new - old, (new - old) ** 2
    return [np.sqrt((second - first**2 / count).clip(0) / (count - 1)) for first, second in sums]
