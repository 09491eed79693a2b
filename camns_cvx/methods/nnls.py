"""Non-negative least squares for many right-hand sides at once."""

from typing import Any

import numpy as np
import scipy
import scipy.sparse as sp

from ..inputs import as_finite, require_finite
from ..stage import column_qp
from .subspace import blocks

# The Gram matrix squares the condition number. Up to the first limit that costs no accuracy that
# matters; up to the second, one step of refinement wins it back.
PLAIN_CONDITION, REFINED_CONDITION = 30.0, 1e4
FEW_COLUMNS = 40


def nnls(A: Any, B: Any) -> np.ndarray:
    """The S ≥ 0 that minimises ‖A @ S − B‖², with exact zeros. B is a vector or a matrix."""
    A = as_finite(A, "A")
    if sp.issparse(B) and B.ndim == 2:
        B = sp.csr_array(B)
        require_finite(B, "B")
    else:
        B = as_finite(B, "B")
    if A.ndim != 2 or B.ndim > 2 or B.shape[:1] != A.shape[:1]:
        raise ValueError(
            f"A must be a matrix with as many rows as B; they are {A.shape} and {B.shape}"
        )
    return solve_nnls(A, B) if B.ndim == 2 else solve_nnls(A, B[:, None])[:, 0]


def solve_nnls(A: np.ndarray, B: Any) -> np.ndarray:
    """The same, for a checked A and matrix B."""
    norms = np.sqrt(np.einsum("ij,ij->j", A, A))
    norms[norms == 0] = 1.0
    R = A / norms
    Q = None
    if B.shape[1] > 1 or sp.issparse(B):
        Q, R = np.linalg.qr(R)
    is_batched = B.shape[1] > FEW_COLUMNS and len(R) == A.shape[1]
    condition = float(np.linalg.cond(R)) if is_batched else np.inf
    S = np.empty((A.shape[1], B.shape[1]))
    for block in [np.s_[:, :]] if sp.issparse(B) else (np.s_[:, at] for at in blocks(S)):
        S[block] = (
            _solve_block(R, B[block] if Q is None else Q.T @ B[block], condition) / norms[:, None]
        )
    return S


def _solve_block(R: np.ndarray, B: np.ndarray, condition: float) -> np.ndarray:
    if condition < REFINED_CONDITION:
        S, solved = _pivoted(R, np.ascontiguousarray(B), condition)
    else:
        S, solved = np.zeros((R.shape[1], B.shape[1])), np.zeros(B.shape[1], dtype=bool)
    for column in np.flatnonzero(~solved):
        size = np.abs(B[:, column]).max() or 1.0
        S[:, column] = size * scipy.optimize.nnls(R, B[:, column] / size, maxiter=30 * len(S))[0]
    return S


def _pivoted(R: np.ndarray, B: np.ndarray, condition: float) -> tuple[np.ndarray, np.ndarray]:
    S = np.linalg.inv(R) @ B
    solved = S.min(axis=0) > 1e-12 * condition * S.max(axis=0)
    if solved.all():
        return S, solved
    # Columns whose unconstrained answer is positive are done.
    rest: Any = np.flatnonzero(~solved) if solved.mean() > 0.1 else slice(None)
    B, start = column_qp.take(B, rest), column_qp.take(S, rest).clip(0)
    G, c = (R.T @ R)[:, :, None], R.T @ B
    column_qp.sweep(G[:, :, 0], c, 0.0, np.inf, start, 2 + len(R) // 2)
    found, solved[rest] = column_qp.solve(G, c, 0.0, np.inf, None, start)
    if condition > PLAIN_CONDITION:
        found = column_qp.refined(G, R.T @ (B - R @ found), found)
    S[:, rest] = found
    return S, solved
