import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize

import camns_cvx as cx
from camns_cvx.stage.conic import search
from camns_cvx.stage.conic.backends import run_clarabel


def make(kind, seed, unit=1.0):
    rng, x = np.random.default_rng(seed), cp.Variable(6)
    G, h = rng.standard_normal((20, 6)), unit * (rng.random(20) + 0.5)
    F, c = rng.standard_normal((8, 6)), rng.standard_normal(6)
    misfit = cp.sum_squares(F @ x - 5 * unit * rng.standard_normal(8))
    if kind == "lp":
        return cp.Problem(cp.Minimize(c @ x), [G @ x <= h, x <= 3 * unit, x >= -3 * unit])
    if kind == "qp":
        return cp.Problem(cp.Minimize(misfit), [G @ x <= h, cp.sum(x) == 0.1 * unit])
    if kind == "nnls":
        return cp.Problem(cp.Minimize(misfit), [x >= 0])
    if kind == "qcqp":
        return cp.Problem(
            cp.Minimize(misfit), [cp.sum_squares(G @ x) <= 9, cp.sum_squares(x - 0.1) <= 0.6]
        )
    if kind == "norm":
        return cp.Problem(cp.Maximize(c @ x), [cp.norm(F @ x) <= unit, G @ x <= h])
    return cp.Problem(
        cp.Maximize(cp.sum(cp.entr(x))),
        [G @ x <= G @ rng.dirichlet(np.ones(6)) + 0.05, cp.sum(x) == 1],
    )


@pytest.mark.parametrize("kind", ["lp", "qp", "nnls", "qcqp", "norm", "entropy"])
@pytest.mark.parametrize("seed", range(5))
def test_barrier_agrees_with_clarabel(kind, seed):
    reference, problem = make(kind, seed), make(kind, seed)
    optimum = reference.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    path = cx.barrier(problem)
    assert path.converged and path.value == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_array_equal(problem.variables()[0].value, path.x)
    size = max(1, *(np.abs(c.dual_value).max() for c in reference.constraints))
    for dual, mine, theirs in zip(
        path.duals, problem.constraints, reference.constraints, strict=True
    ):
        np.testing.assert_allclose(dual, theirs.dual_value, atol=1e-3 * size)
        np.testing.assert_array_equal(dual, mine.dual_value)
    history = path.history["barrier"]
    assert np.all(np.abs(history["objective"] - optimum) <= history["gap"] + 2e-9 * abs(optimum))


@pytest.mark.parametrize(("kind", "power"), [("lp", 1), ("qp", 2), ("nnls", 2), ("norm", 1)])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_barrier_in_any_units(kind, power, unit):
    path = cx.barrier(make(kind, 0, unit))
    assert path.converged
    assert path.value / unit**power == pytest.approx(
        make(kind, 0).solve(solver=cp.CLARABEL), rel=1e-6
    )


def test_the_centres_are_those_of_the_notes():
    x = cp.Variable(3, nonneg=True)
    c = np.array([1.0, 2.0, 4.0])
    history = cx.barrier(cp.Problem(cp.Minimize(c @ x + 1)), t0=2, growth=5).history["barrier"]
    t = history["t"][:4]
    np.testing.assert_allclose(t, [2, 10, 50, 250])
    np.testing.assert_allclose(history["x"][:4], 1 / np.outer(t, c), rtol=1e-3)
    np.testing.assert_allclose(history["gap"][:4], 3 / t, rtol=1e-3)
    np.testing.assert_allclose(history["duals"][:4], np.tile(c, (4, 1)), rtol=1e-3)


def test_declared_bounds_and_several_variables():
    x, y = cp.Variable(2, bounds=[np.array([1, -np.inf]), 3]), cp.Variable(nonpos=True)
    path = cx.barrier(cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([0, 5])) + (y - 1) ** 2)))
    np.testing.assert_allclose(path.x, [1, 3, 0], atol=1e-5)


def test_an_unbounded_optimal_set_still_gives_an_optimum():
    x = cp.Variable(2)
    path = cx.barrier(cp.Problem(cp.Minimize((x[0] - x[1] - 1) ** 2), [x >= 0]))
    assert path.converged and path.value < 1e-8 and path.x.max() < 1e6


def test_a_weighted_barrier_has_its_own_gap():
    weights = np.array([1.0, 5.0, 0.5])

    def weighted(objective, slack, mu, constraints):
        return cp.Problem(cp.Minimize(objective - mu * (weights @ cp.log(slack))), constraints)

    def proximal(objective, slack, mu, constraints):
        return weighted(objective + cp.sum_squares(x), slack, mu, constraints)

    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(x) + 1), [x >= 0])
    history = cx.barrier(problem, formulation=weighted).history["barrier"]
    np.testing.assert_allclose((history["gap"] * history["t"])[:4], weights.sum(), rtol=1e-3)
    assert np.isnan(cx.barrier(problem, formulation=proximal).gap)


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        (lambda x: [x >= 1, x <= 0], cx.SolveError, "no strictly feasible"),
        (lambda x: [x >= 1, x <= 1], cx.SolveError, "no strictly feasible"),
        (lambda x: [x >= 0, cp.sum(x) == 0], cx.SolveError, "no strictly feasible"),
        (lambda x: [x <= 1], cx.SolveError, "unbounded"),
        (lambda x: [cp.SOC(x[0], x)], cx.FormulationError, "SOC"),
        (lambda x: [cp.diag(x) >> 0], cx.FormulationError, "PSD"),
        (lambda x: [x >= cp.Variable(integer=True)], cx.FormulationError, "integer"),
        (lambda x: [cp.norm(x) >= 1], cx.FormulationError, "not convex"),
    ],
)
def test_barrier_refuses_by_name(constraints, error, message):
    x = cp.Variable(2)
    with pytest.raises(error, match=message):
        cx.barrier(cp.Problem(cp.Minimize(cp.sum(x)), constraints(x)))


def least_squares(kind, seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((6 if kind == "wide" else 25, 10))
    if kind == "scaled":
        A *= 10.0 ** rng.uniform(-6, 6, 10)
    elif kind == "singular":
        A[:, 1], A[:, 2], A[:, 3] = A[:, 0], 0, -A[:, 4]
    elif kind == "collinear":
        A = 1e-3 * A + rng.random((25, 1))
    return A, rng.standard_normal(len(A)) * 10.0 ** rng.integers(-9, 10)


@pytest.mark.parametrize("kind", ["plain", "scaled", "singular", "wide", "collinear"])
@pytest.mark.parametrize("seed", range(6))
def test_nnqp_closes_a_gap_that_is_a_bound(kind, seed):
    A, b = least_squares(kind, seed)
    path = cx.nnqp(2 * A.T @ A, -2 * A.T @ b)
    norms = np.linalg.norm(A, axis=0).clip(1e-300)
    optimum = scipy.optimize.nnls(A / norms, b / np.linalg.norm(b))[1] ** 2 * (b @ b)
    assert path.converged and path.x.min() >= 0 and path.duals.min() >= 0
    assert 0 <= path.gap <= 1e-10 * (b @ b)
    assert np.sum((A @ path.x - b) ** 2) - optimum <= path.gap + 1e-13 * (b @ b)
    assert path.stages["nnqp"].solves < 200


def test_nnqp_takes_the_notes_options_and_pickles():
    P, q = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([-2.0, 1.0])
    path = cx.nnqp(P, q, x0=[3, 3], t0=0.5, growth=4)
    history = path.history["nnqp"]
    np.testing.assert_allclose(history["t"][:3], [0.5, 2, 8])
    np.testing.assert_allclose(history["gap"], 2 / history["t"], rtol=1e-3)
    np.testing.assert_allclose(np.r_[path.x, path.duals], [1, 0, 0, 2], atol=1e-6)
    assert len(pickle.loads(pickle.dumps(path)).plot().axes) == 2
    assert not cx.nnqp(P, q, callback=lambda state: state.iteration == 3).converged


@pytest.mark.parametrize(
    ("P", "q", "message"),
    [
        ([[1, -1], [-1, 1]], [-1, 0], "unbounded"),
        ([[0, 0], [0, 1]], [-1e-9, 0], "unbounded"),
        ([[1, 2], [2, 1]], [1, 1], "semidefinite"),
        ([[1, 0], [0, 1]], [1, np.nan], "NaN"),
        ([[1, 0]], [1, 1], "n × n"),
    ],
)
def test_nnqp_refuses(P, q, message):
    with pytest.raises(ValueError, match=message):
        cx.nnqp(P, q)


def test_a_constant_in_the_objective_changes_no_centre():
    plain, problem = cx.barrier(make("qp", 0)), make("qp", 0)
    shifted = cx.barrier(cp.Problem(problem.objective + cp.Minimize(1e9), problem.constraints))
    np.testing.assert_array_equal(shifted.history["barrier"]["x"], plain.history["barrier"]["x"])
    assert shifted.value == plain.value + 1e9 == shifted.history["barrier"]["objective"][-1]


@pytest.mark.parametrize("seed", range(2))
def test_each_centre_of_an_lp_takes_one_solve(seed, monkeypatch):
    rng, x, solves = np.random.default_rng(seed), cp.Variable(60), []
    G, h = rng.standard_normal((240, 60)), 1 + rng.random(240)
    monkeypatch.setattr(search, "run_clarabel", lambda *a: solves.append(1) or run_clarabel(*a))
    path = cx.barrier(cp.Problem(cp.Maximize(rng.random(240) @ G @ x), [G @ x <= h]))
    # Phase I takes one more, and so does the rough solve that sizes the rows.
    assert path.converged and len(solves) == len(path.history["barrier"]["t"]) + 2


def test_a_pasted_nnqp_formulation_changes_nothing():
    def pasted(x, P, q, t):
        objective = cp.quad_form(x, P) / 2 + q @ x
        return cp.Problem(cp.Minimize(t * objective - cp.sum(cp.log(x))))

    A, b = least_squares("plain", 0)
    default, path = (cx.nnqp(A.T @ A, -A.T @ b, **given) for given in ({}, {"formulation": pasted}))
    assert path.stages["nnqp"].solver == "Newton"
    np.testing.assert_array_equal(path.history["nnqp"]["x"], default.history["nnqp"]["x"])


# Each gives the barrier, the centring problem's constraints, and what else the barrier stands for.
NNQP_EDITS = {
    "half the barrier": lambda x, u: (-cp.sum(cp.log(x)) / 2, [], []),
    "weighted barrier": lambda x, u: (-np.arange(1.0, 11) @ cp.log(x), [], []),
    "inverse barrier": lambda x, u: (u * cp.sum(cp.inv_pos(x)), [], []),
    "entropy": lambda x, u: (-cp.sum(cp.entr(x / u)), [], []),
    "equality": lambda x, u: (-cp.sum(cp.log(x)), [cp.sum(x) == u], []),
    "upper bounds": lambda x, u: (-cp.sum(cp.log(x)), [x <= 0.1 * u], []),
    "upper barrier": lambda x, u: (-cp.sum(cp.log(x) + cp.log(0.1 * u - x)), [], [x <= 0.1 * u]),
}


def check_nnqp_edit(edit, seed, unit):
    def edited(x, P, q, t):
        barrier, constraints, _ = NNQP_EDITS[edit](x, unit)
        return cp.Problem(cp.Minimize(t * (cp.quad_form(x, P) / 2 + q @ x) + barrier), constraints)

    rng, x = np.random.default_rng(seed), cp.Variable(10)
    A = rng.standard_normal((25, 10))
    P, q = A.T @ A, -A.T @ rng.standard_normal(25)
    _, constraints, implied = NNQP_EDITS[edit](x, 1.0)
    cost = cp.Minimize(cp.quad_form(x, P) / 2 + q @ x)
    direct = cp.Problem(cost, [x >= 0, *constraints, *implied])
    optimum = direct.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    path = cx.nnqp(P, unit * q, formulation=edited)
    assert path.converged and path.x.min() >= 0
    assert abs(path.value / unit**2 - optimum) <= path.gap / unit**2 + 1e-9
    assert path.gap <= 2e-6 * abs(path.value)
    np.testing.assert_allclose(path.x / unit, x.value, atol=1e-3)
    np.testing.assert_allclose(path.duals / unit, direct.constraints[0].dual_value, atol=1e-3)


@pytest.mark.parametrize("edit", NNQP_EDITS)
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_an_edited_nnqp_agrees_with_clarabel(edit, unit):
    check_nnqp_edit(edit, 0, unit)


@pytest.mark.parametrize(
    ("centring", "message"),
    [
        (lambda x, f, t: (f - cp.sum(cp.log(x)), []), "t must weigh"),
        (lambda x, f, t: (t * f - cp.sum(cp.log(x)), [cp.sum(x) == -1]), "infeasible"),
    ],
)
def test_an_edited_nnqp_is_refused_by_its_fault(centring, message):
    def edited(x, P, q, t):
        cost, constraints = centring(x, cp.quad_form(x, P) / 2 + q @ x, t)
        return cp.Problem(cp.Minimize(cost), constraints)

    with pytest.raises((cx.FormulationError, cx.SolveError), match=message):
        cx.nnqp(np.eye(2), [-1, 1], formulation=edited)
