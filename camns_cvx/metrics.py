"""How close an estimate is to the truth. Sources lie along axis 0, in any order and scale."""

from typing import Any

import numpy as np
import scipy

from .inputs import as_real


def _unit_rows(truth: Any, estimate: Any, centre: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Both as rows of unit length, on the samples that both have."""
    pair = [np.atleast_2d(as_real(truth, "truth")), np.atleast_2d(as_real(estimate, "estimate"))]
    pair = [rows.reshape(len(rows), -1).astype(float) for rows in pair]
    if pair[0].shape != pair[1].shape:
        raise ValueError(f"truth and estimate differ in shape: {pair[0].shape} and {pair[1].shape}")
    shared = ~np.isnan(pair[0] + pair[1]).any(axis=0)
    if not shared.any():
        raise ValueError("truth and estimate have no sample in common that is not NaN")
    pair = [rows[:, shared] for rows in pair]
    for rows in pair:
        if centre:
            rows -= rows.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        rows /= np.where(norms > 0, norms, 1.0)
    return pair[0], pair[1]


def _matched_angles(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    order = scipy.optimize.linear_sum_assignment(np.arccos((truth @ estimate.T).clip(-1, 1)))[1]
    # Unlike arccos, this keeps its digits for tiny angles.
    apart, along = (np.linalg.norm(truth + sign * estimate[order], axis=1) for sign in (-1, 1))
    return 2 * np.arctan2(apart, along)


def best_matching(truth: Any, estimate: Any) -> np.ndarray:
    """The order such that `estimate[order]` lines up with `truth`."""
    truth, estimate = _unit_rows(truth, estimate)
    return scipy.optimize.linear_sum_assignment(truth @ estimate.T, maximize=True)[1]


def matched(truth: Any, estimate: Any) -> np.ndarray:
    """The estimate in the order of the truth, each source scaled to fit by least squares."""
    ordered = np.asarray(estimate, dtype=float)[best_matching(truth, estimate)]
    rows, wanted = ordered.reshape(len(ordered), -1), np.reshape(truth, (len(ordered), -1))
    energy = np.nansum(rows**2, axis=1)
    scales = np.nansum(rows * wanted, axis=1) / np.where(energy > 0, energy, 1.0)
    return (rows * scales[:, None]).reshape(np.shape(truth))


def source_error(truth: Any, estimate: Any) -> float:
    """The mean of ‖s/‖s‖ − ŝ/‖ŝ‖‖² over the best matching, in dB."""
    truth, estimate = _unit_rows(truth, estimate)
    error = np.square(truth - estimate[best_matching(truth, estimate)]).sum(axis=1).mean()
    return float(10 * np.log10(max(error, np.finfo(float).eps ** 2)))


def spectral_angle(truth: Any, estimate: Any) -> np.ndarray:
    """Each true row's angle to its match, in degrees."""
    return np.degrees(_matched_angles(*_unit_rows(truth, estimate)))


def mrsa(true_mixing: Any, mixing: Any) -> float:
    """The mean angle between matched, mean-removed columns of two mixing matrices, times 100/π."""
    columns = _unit_rows(np.transpose(true_mixing), np.transpose(mixing), centre=True)
    return float(100 / np.pi * _matched_angles(*columns).mean())
