"""What in a factorisation the data does not support: entries with no data, and sources too many."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from ...errors import FormulationError
from ...stage import Columns, NoMatch, Reader, describe, excess_of, scalar, usual_size
from ..alternation.blocks import Block, Point
from .halves import Halves
from .symmetry import excess, is_of_product

# Singular values under this share of the first are rounding, in float32 too.
ROUNDING = 1e-6


def without_unsupported(blocks: list[Block], missing: np.ndarray | None, point: Point) -> Point:
    """NaN for each entry that neither the data nor the formulation says anything about."""
    result = list(point)
    for block in blocks:
        block.assign(point)
        axis = 1 - block.index  # along which the data of one mixture, or of one sample, lies
        columns = Columns(block.free, transposed=block.index == 0)
        is_empty, joining = _read(block, columns)
        if missing is not None:
            is_empty = is_empty | missing.all(axis=axis)
        if is_empty.any():
            box, is_tied = block.box(), _tied(block, point, columns, is_empty, joining)
            is_unknown = columns.oriented(np.outer(~is_tied, is_empty)) & (box.lower != box.upper)
            result[block.index] = np.where(is_unknown, np.nan, point[block.index])
    return tuple(result)


def _read(block: Block, columns: Columns) -> tuple[np.ndarray, list]:
    """The columns to which the loss gives no weight, and the other parts that join columns."""
    model, fits, joining, is_known = block.stage.model, [], [], True
    for term in model.terms:
        try:
            fits += columns.read(Reader(), term).fits
        except NoMatch:
            if is_of_product(term, block):
                is_known = False
            else:
                joining.append(term)
    for constraint in model.check.bounds.others:
        try:
            if (excess_of(constraint) or (None, False))[1]:
                columns.read_total(Reader(), constraint)
        except NoMatch:
            joining.append(constraint)
    is_empty = np.full(columns.shape[1], is_known and bool(fits))
    for fit in fits:
        is_empty[fit.columns] &= ~np.atleast_2d(fit.weight).any(axis=0)
    return is_empty, joining


def _tied(
    block: Block, point: Point, columns: Columns, is_empty: np.ndarray, joining: list
) -> np.ndarray:
    """The sources whose empty columns follow from their neighbours, as under smoothness."""

    def values(factor: np.ndarray) -> list[np.ndarray]:
        block.assign((*point[: block.index], factor, *point[block.index + 1 :]))
        return [np.array(excess(p) if isinstance(p, cp.Constraint) else scalar(p)) for p in joining]

    factor = point[block.index]
    before, size = values(factor), np.abs(factor).max() or 1.0
    moves = (columns.oriented(size * np.outer(one, is_empty)) for one in np.eye(columns.shape[0]))
    return np.array(
        [not all(map(np.array_equal, values(factor + move), before, strict=True)) for move in moves]
    )


def excess_rank(stage: Halves, A: np.ndarray, S: np.ndarray, residual: float) -> str | None:
    """A message, if X has fewer directions than sources, above rounding or above its noise."""
    X, (M, L), n = stage.X, stage.X.shape, stage.n
    if stage.missing is not None:  # what is made up for a mixture or sample with no data is no rank
        A, S = A * (stage.missing == 0).any(axis=1)[:, None], S * (stage.missing == 0).any(axis=0)
    basis, triangle = np.linalg.qr(A)
    fitted = _singular_values(triangle @ S)
    if len(fitted) == n and fitted[-1] > max(1.5 * residual, ROUNDING) * np.linalg.norm(fitted):
        return None  # the weakest direction is stronger than all that is left over
    if stage.missing is not None:
        X = np.where(stage.missing, A @ S, X)
    sketch = np.random.default_rng(0).standard_normal((min(n + 4, M), M))
    values = _singular_values(sketch @ X if M > n + 4 else X)
    rank, floor = int(np.sum(values > ROUNDING * values[0])), "rounding"
    squares = stage.sampled_residual(A, S) ** 2
    has_outliers = squares.mean() > 1.5 * usual_size(squares)  # which are no floor of noise
    if rank >= n and min(M, L) > n and stage.is_plain_fit and not (has_outliers or sp.issparse(X)):
        known = M * L - (0 if stage.missing is None else stage.missing.sum())
        values = _singular_values(basis.T @ X)
        left = max(np.vdot(X, X) - np.sum(values**2), 0.0)
        noise = np.sqrt(left / max(known - n * (M + L - n), 1))
        # White noise reaches this far (Marchenko and Pastur), and a little further by chance.
        rank, floor = int(np.sum(values > 1.05 * noise * (np.sqrt(M) + np.sqrt(L)))), "its noise"
    if rank >= n:
        return None
    return (
        f"X has rank {rank} above {floor}, fewer than the {n} sources asked for, so the data does "
        "not determine them all"
    )


def require_fit_for_others(block: Block) -> None:
    """Refuse a formulation that speaks of the fitted data's own mixtures or samples.

    The block must have at least two of them, for one to stand out from another.
    """
    columns, box = Columns(block.free, transposed=block.index == 0), block.box()
    sides = [np.atleast_2d(columns.oriented(side)) for side in (box.lower, box.upper)]
    is_uniform = all(np.all(side == side[:, :1]) for side in sides)
    named = [] if is_uniform else block.stage.model.check.bounds.on(block.free)
    if named := named + [
        part for part in _read(block, columns)[1] if isinstance(part, cp.Constraint)
    ]:
        raise FormulationError(
            f"the fit's constraints {', '.join(map(describe, named))} single out or join its own "
            f"{('mixtures', 'samples')[block.index]}, so they say nothing of these others. "
            "Pass the `formulation=` that holds for the new data"
        )


def _singular_values(Y: np.ndarray) -> np.ndarray:
    gram = Y @ Y.T
    return np.sqrt(np.linalg.eigvalsh(gram.toarray() if sp.issparse(gram) else gram)[::-1].clip(0))
