"""Starting pairs for NMF."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...inputs import as_finite
from ...stage import column_qp, dense
from ..nnls import solve_nnls
from ..subspace import leading_vectors, successive_projection

type Pair = tuple[np.ndarray, ...]
CLEANING_ROUNDS = 8
SETTLING_ITERATIONS = 50


def given_pair(init: Any, X: Any, n: int) -> Pair:
    if not isinstance(init, tuple | list) or len(init) != 2 or all(part is None for part in init):
        raise TypeError(
            "init must be a name, a Separation, or (A, S) with at most one of them None"
        )
    A, S = (
        None if part is None else as_finite(part, f"the start's {name}")
        for part, name in zip(init, "AS", strict=True)
    )
    S = S.reshape(len(S), -1) if S is not None and S.ndim > 2 else S
    for part, name, shape in ((A, "A", (X.shape[0], n)), (S, "S", (n, X.shape[1]))):
        if part is not None and part.shape != shape:
            raise ValueError(f"the start's {name} has shape {part.shape}, not {shape}")
    if A is None:
        assert S is not None
        return solve_nnls(S.T, X.T).T, S.copy()
    return A.copy(), solve_nnls(A, X) if S is None else S.copy()


def _truncated(X: Any, n: int, rng: np.random.Generator) -> Pair:
    """A rank-n approximation U @ V, with orthogonal columns in U and rows in V."""
    if X.shape[0] > X.shape[1]:
        V, U = _truncated(X.T, n, rng)
        return U.T, V.T
    U = leading_vectors(X, n, rng, passes=2)
    return U, U.T @ X


def random_pair(X: Any, n: int, rng: np.random.Generator) -> Pair:
    size = np.sqrt(4 * abs(X).sum() / (np.prod(X.shape) * n))
    return size * rng.random((X.shape[0], n)), size * rng.random((n, X.shape[1]))


def nndsvd(X: Any, n: int, rng: np.random.Generator) -> Pair:
    """Boutsidis and Gallopoulos: the stronger sign of each singular pair."""
    U, V = _truncated(X, n, rng)
    A, S = np.zeros((X.shape[0], n)), np.zeros((n, X.shape[1]))
    strengths = np.zeros(n)
    for j in range(len(V)):
        for sign in (1, -1):
            u, v = np.maximum(sign * U[:, j], 0), np.maximum(sign * V[j], 0)
            left, right = np.linalg.norm(u), np.linalg.norm(v)
            if left * right > strengths[j]:
                strengths[j] = left * right
                A[:, j], S[j] = u * np.sqrt(right / left), v * np.sqrt(left / right)
    if (weak := strengths <= 1e-9 * strengths.max()).any():  # a zero pair would never move
        spare_A, spare_S = random_pair(X, n, rng)
        A[:, weak], S[weak] = spare_A[:, weak] / 10, spare_S[weak] / 10
    return A, S


def spa(X: Any, n: int, rng: np.random.Generator) -> Pair:
    """The most extreme samples as the columns of A."""
    mass = np.asarray(abs(X).sum(axis=0)).ravel()
    # Faint samples are mostly noise, which must not make them look extreme.
    picked = successive_projection(_truncated(X, n, rng)[1], n, mass + mass.mean() / 10)
    A = np.maximum(dense(X[:, picked]), 0)
    return A, solve_nnls(A, X)


NAMED = {"nndsvd": nndsvd, "spa": spa, "random": random_pair}


def cleaned(
    X: Any, missing: np.ndarray | None, n: int, is_robust: bool, rng: np.random.Generator
) -> Any:
    """X with a low-rank fit in place of missing entries and, for a robust loss, of outliers."""
    if sp.issparse(X) or (missing is None and not is_robust):
        return X
    known = np.ones(X.shape, dtype=bool) if missing is None else missing == 0
    Y = np.where(known, X, X.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1))
    if is_robust:
        ceiling = np.quantile(np.abs(X[X != 0]), 0.9)
        Y = Y.clip(-ceiling, ceiling)
    for _ in range(CLEANING_ROUNDS):
        fitted = np.matmul(*_truncated(Y, n, rng))
        residual = np.where(known, X - fitted, 0.0)
        if is_robust:
            limit = 2 * np.quantile(np.abs(residual[known]), 0.9)
            residual.clip(-limit, limit, out=residual)
        Y = fitted + residual
    return Y


def settled(pair: Pair, X: Any) -> Pair:
    """After plain NMF for a while, so that the components look like sources."""
    factors = [np.array(pair[0].T, order="C"), np.array(pair[1], order="C")]
    for _ in range(SETTLING_ITERATIONS):
        for (held, free), target in ((factors, X), (factors[::-1], X.T)):
            column_qp.sweep(held @ held.T, held @ target, 0.0, np.inf, free, 2)
    return factors[0].T, factors[1]
