"""Every model that the package solves, as plain cvxpy. Copy one, change a line, and pass it back.

`X ≈ A @ S`: X (M × L) holds a mixture in each row, A (M × N) mixes, S (N × L) holds the sources.
"""

import cvxpy as cp
from cvxpy import Constraint, Expression, Problem


def extreme_point(alpha: Expression, C: Expression, d: Expression, c: Expression) -> Problem:
    """The paper's (16) without its constant: c = Cᵀr, and −c gives (17).

    `C @ alpha + d` is the candidate source, in the data's units.
    """
    return cp.Problem(cp.Minimize(c @ alpha), [C @ alpha + d >= 0])


def soft_face(
    w: Expression, Z: Expression, c: Expression, mean: Expression, stiffness: Expression
) -> Problem:
    """One face of the largest simplex: `w @ Z` is a candidate source, with a mean of about 1.

    Z (N × L) holds the whitened mixtures, and `c @ w` is the volume as a function of this face
    alone. An infinite stiffness would give the paper's constraint `w @ Z >= 0`.
    """
    behind = cp.mean(cp.square(cp.neg(w @ Z)))
    return cp.Problem(cp.Minimize(-cp.log(c @ w) + mean @ w + stiffness / 2 * behind))


def frobenius(X: Expression, A: Expression, S: Expression) -> Problem:
    """NMF. Called twice: once with A free and S a Parameter, once the other way round."""
    return cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S)), [A >= 0, S >= 0])


def least_squares(X: Expression, A: Expression, S: Expression) -> Problem:
    """The same with A free in sign, as the paper has it."""
    return cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S)), [S >= 0])


def unconstrained(X: Expression, A: Expression, S: Expression) -> Problem:
    """The same with both free in sign, which gives the sources that an edited face has placed."""
    return cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S)))


def centring(
    objective: Expression, slack: Expression, mu: Expression, constraints: list[Constraint]
) -> Problem:
    """The barrier's centre for t = 1/mu: minimise f₀(x) − Σ log(−fᵢ(x))/t subject to Ax = b.

    `slack` holds each −fᵢ(x) over its value at the centre before, so that it stays near 1.
    `constraints` tie it to x, and hold the equalities.
    """
    return cp.Problem(cp.Minimize(objective - mu * cp.sum(cp.log(slack))), constraints)


def phase_one(
    margin: Expression,
    excesses: list[Expression],
    sizes: list[Expression],
    others: list[Constraint],
) -> Problem:
    """A point that meets every row `excess <= 0` by a share of that row's size, if there is one."""
    inside = [excess + margin * size <= 0 for excess, size in zip(excesses, sizes, strict=True)]
    return cp.Problem(cp.Maximize(margin), [*inside, *others, margin <= 0.5])


def nonnegative_centring(x: Expression, P: Expression, q: Expression, t: Expression) -> Problem:
    """The centre, for one t, of the barrier method for min ½xᵀPx + qᵀx over x ≥ 0."""
    objective = cp.quad_form(x, P) / 2 + q @ x
    return cp.Problem(cp.Minimize(t * objective - cp.sum(cp.log(x))))


def newton_step(
    u: Expression, gradient: Expression, R: Expression, scale: Expression, barrier: Expression
) -> Problem:
    """Newton's step for t(½xᵀPx + qᵀx) − Σ log x, whose Hessian is tP + diag(1/x²), with P = RᵀR.

    The step is D·u, for the D that gives the Hessian a unit diagonal: `scale` is √t·D, `barrier`
    is (D/x)², and `gradient` is D·(t(Px + q) − 1/x).
    """
    step = cp.Variable(u.shape)
    curvature = cp.sum_squares(R @ step) + cp.sum(cp.multiply(barrier, cp.square(u)))
    cost = cp.sum(cp.multiply(gradient, u)) + curvature / 2
    return cp.Problem(cp.Minimize(cost), [step == cp.multiply(scale, u)])


def widest_ray(weights: Expression, null: Expression, slopes: Expression) -> Problem:
    """The direction d = null @ weights ≥ 0 with most positive entries in which no cost rises."""
    reach = cp.Variable(null.shape[0])
    inside = [reach >= 0, reach <= 1, reach <= null @ weights, slopes @ weights <= 0]
    return cp.Problem(cp.Maximize(cp.sum(reach)), inside)


def band_step(
    step: Expression, c: Expression, G: Expression, slack: Expression, radius: Expression
) -> Problem:
    """The paper's LP for all sources at once: a step towards one end of a feasible band.

    `G @ step <= slack` holds the constraints on S, and those on A to first order. `excess` lets
    a step start from a point that breaks them, at a price that makes mending them come first.
    """
    excess = cp.Variable()
    inside = [G @ step <= slack + excess, excess >= 0, step <= radius, step >= -radius]
    return cp.Problem(cp.Minimize(c @ step + 1000 * excess), inside)
