"""Factors that came from elsewhere: another library, or a step of the user's own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..inputs import Layout, aligned, as_real, has_missing, is_frame, taken
from ..matching import order_if_same, order_of
from ..results.record import Record, Rule
from ..stage import dense
from .fit import Fit
from .measures import diagnose
from .subspace import blocks, relative_residual, subset


def aligned_factors(A: Any, S: Any, layout: Layout) -> tuple[Any, Any]:
    """With the mixtures and samples in the order of X, and the sources of S in the order of A."""
    if is_frame(A) and is_frame(S):
        S = taken(S, order_if_same(S.index, A.columns), 0)
    return aligned(A, "A", layout.mixture_labels), aligned(S, "S", None, layout.sample_labels)


def aligned_start(start: Any, layout: Layout, name: str = "init") -> Any:
    """A result, a pair of factors or a mixing matrix, in the order of X. Others pass unchanged."""
    if isinstance(start, tuple | list) and len(start) == 2:
        return aligned_factors(start[0], start[1], layout)
    if not isinstance(start, Record):
        return aligned(start, name, layout.mixture_labels)
    rows = order_of(start.mixture_labels, layout.mixture_labels, name, "mixtures", "X")
    columns = order_of(start.sample_labels, layout.sample_labels, name, "samples", "X")
    if rows is not None:
        A = taken(start.mixing, rows, 0)
        start = replace(start, mixing=A, mixture_labels=layout.mixture_labels)
    if columns is not None:
        S = taken(start.sources, columns, 1)
        start = replace(start, sources=S, sample_labels=layout.sample_labels)
    return start if rows is None and columns is None else replace(start, variables={})


def given_factors(shape: tuple[int, ...], A: Any, S: Any) -> tuple[np.ndarray, np.ndarray]:
    """Copies as plain matrices. NaN may mark a mixture or a sample that has no value."""
    A, S = (np.array(as_real(x, name), float) for x, name in ((A, "A"), (S, "S")))
    given = f"{A.shape} and {S.shape}"
    S = S.reshape(len(S), -1) if S.ndim > 2 else S
    if A.ndim != 2 or S.shape != (A.shape[1], shape[1]) or len(A) != shape[0]:
        raise ValueError(f"A must be {shape[0]} × N and S must be N × {shape[1]}; they are {given}")
    for factor, name, axis in ((A, "A", 1), (S, "S", 0)):
        if has_missing(factor, name) and np.isnan(factor).any(axis=axis).all():
            raise ValueError(f"{name} has NaN in every {('sample', 'mixture')[axis]}")
    return A, S


def residual_of(X: Any, A: np.ndarray, S: np.ndarray, offset: Any = None) -> float:
    return residuals(X, A, S, None, offset)[0]


def residuals(
    X: Any, A: np.ndarray, S: np.ndarray, left_out: Any, offset: Any = None
) -> tuple[float, float]:
    """‖X − AS − offset‖/‖X‖ where all have a value; and without the entries `left_out`."""
    if left_out is None and not any(map(has_missing, (X, A, S))):
        return relative_residual(X, A, S, None, offset), np.nan
    X, sums = dense(X), np.zeros((2, 2))
    for at in blocks(X):
        rest = A @ S[:, at] - X[:, at]
        rest += 0.0 if offset is None else np.broadcast_to(offset, X.shape)[:, at]
        masks = [np.isnan(rest)] + ([] if left_out is None else [left_out[:, at]])
        data = X[:, at].copy()
        for row, mask in zip(sums, masks, strict=False):
            rest[mask] = data[mask] = 0.0
            row += np.vdot(rest, rest), np.vdot(data, data)
    whole, used = (float(np.sqrt(a / b)) if b else np.nan for a, b in sums)
    return whole, used


def given_fit(X: Any, A: Any, S: Any) -> Fit:
    A, S = given_factors(X.shape, A, S)
    mixtures, samples = ~np.isnan(A).any(axis=1), ~np.isnan(S).any(axis=0)
    found = diagnose(A[mixtures], subset(S, None, samples), residual_of(X, A, S))
    rule: Rule = "linear" if found.negativity > 1e-9 else "nonnegative"
    fit = Fit(A, S, found, True, rule, has_fixed_scale=True)
    fit = fit.finding(purest_samples=np.flatnonzero(samples)[found.purest_samples])
    return replace(fit, left_out=np.isnan(X)) if has_missing(X) else fit
