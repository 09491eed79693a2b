"""Each route's duals, against Clarabel's on the problem as written."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import camns_cvx as cx
from camns_cvx.methods.barrier.routes import BARRIER_ROUTES

RNG = np.random.default_rng(0)
P, T = RNG.random((9, 3)), RNG.standard_normal((9, 12)) + 0.6
C, Z = RNG.standard_normal((600, 3)), RNG.standard_normal((3, 200))


def fit(U):
    return cp.sum_squares(P @ U - T)


def smooth(U):
    return fit(U) + cp.sum_squares(cp.diff(U, axis=1))


# The solver, and the objective and constraints.
CASES = {
    "bounds": ("batched", lambda U: (fit(U), [2 * U >= 0, U[0] <= 0.3, U[1, 2] == 0.2])),
    "sum": ("batched", lambda U: (fit(U), [U >= 0, 3 == 3 * cp.sum(U, axis=0)])),
    "rows": ("batched", lambda U: (fit(U), [U >= -0.5, cp.sum(U, axis=0) <= 1, U[0] >= 2 * U[1]])),
    "sum and rows": ("batched", lambda U: (fit(U), [cp.sum(U, axis=0) == 1, U[0] <= U[1]])),
    "max": ("batched", lambda U: (fit(U), [cp.max(U, axis=1) <= 0.6, cp.abs(2 * U[0] + 1) <= 1.5])),
    "ℓ1": ("batched", lambda U: (fit(U) + cp.sum(cp.abs(U)), [U <= 0.4, U[2] >= 0.1])),
    "huber": ("batched", lambda U: (cp.sum(cp.huber(P @ U - T)), [U >= 0, cp.sum(U) <= 99])),
    "huber at a sum": (
        "batched",
        lambda U: (cp.sum(cp.huber(P @ U - T, 0.3)), [U >= 0, cp.sum(U, axis=0) == 1]),
    ),
    "kl within rows": (
        "batched",
        lambda U: (cp.sum(cp.kl_div(abs(T), P @ U)), [U >= 0, cp.sum(U, axis=0) <= 1]),
    ),
    "ℓ1 loss": ("batched", lambda U: (cp.sum(cp.abs(P @ U - T)), [U >= 0])),
    "split": ("splitting", lambda U: (smooth(U), [U >= 0, cp.sum(U, axis=0) == 1])),
    "joined": ("splitting", lambda U: (smooth(U), [cp.diff(U[0]) >= 0, cp.sum(U[1]) == 2])),
    "balls": ("splitting", lambda U: (fit(U), [cp.norm(U[0]) <= 1, 2 * cp.sum_squares(U[1]) <= 1])),
    "reduced": ("CLARABEL", lambda U: (fit(U) + cp.normNuc(U), [U >= 0])),
    "working set": ("CLARABEL", lambda w: (np.arange(1, 4) @ w, [C @ w + 1 >= 0, w[0] >= -0.05])),
    "hinge": ("CLARABEL", lambda w: (cp.sum_squares(cp.neg(w @ Z)), [cp.sum(w) == 1, w[0] <= 0.1])),
}


def assert_same_duals(case, shape, **options):
    def formulation(U):
        cost, constraints = case(U)
        return cp.Problem(cp.Minimize(cost), constraints)

    stage, direct = (
        cx.Stage(formulation, cp.Variable(shape), **options),
        formulation(cp.Variable(shape)),
    )
    stage.solve()
    direct.solve(cp.CLARABEL)
    size = max(np.abs(c.dual_value).max() for c in direct.constraints)
    assert size > 0.1
    for ours, theirs in zip(stage.problem.constraints, direct.constraints, strict=True):
        assert np.shape(ours.dual_value) == ours.shape
        np.testing.assert_allclose(ours.dual_value, theirs.dual_value, atol=1e-3 * size)
    return stage


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", CASES)
def test_duals_of_each_route(name):
    solver, case = CASES[name]
    shape = 3 if name in ("working set", "hinge") else (3, 12)
    assert assert_same_duals(case, shape).solver == solver


@pytest.mark.parametrize("cost", [fit, smooth])
def test_duals_of_the_barrier(cost):
    stage = assert_same_duals(lambda U: (cost(U), [U >= 0]), (3, 12), routes=BARRIER_ROUTES)
    assert stage.solver == "barrier"


def test_duals_of_a_problem_that_is_compiled_for_each_solve(monkeypatch):
    monkeypatch.setattr("camns_cvx.stage.routes.direct.LARGEST_PARAMETRIC", 0)
    floor = cp.Parameter(value=0.1)
    assert_same_duals(lambda U: (smooth(U), [U >= floor]), (3, 12), solver="CLARABEL")


def test_nmf_gives_the_duals_at_its_sorted_and_scaled_result():
    X = cx.datasets.mix(cx.datasets.random_sources(3, 80), 10, snr=20).X
    result = cx.nmf(X, 3, tol=1e-10)
    A, S, stage = result.mixing, result.sources, result.stages["nmf"]
    slope = 2 * A.T @ (A @ S - X)
    np.testing.assert_allclose(
        stage.problem.constraints[1].dual_value, slope, atol=1e-3 * slope.max()
    )
    assert np.array_equal(stage.problem.variables()[0].value, S)


def test_the_lp_names_the_samples_that_pin_each_source():
    data = cx.datasets.mix(cx.datasets.random_sources(3, 2000), 3)
    result = cx.camns_lp(data.X, 3)
    history = result.history["lp"]
    for alpha, pinned in zip(history["alpha"], history["pinned"], strict=True):
        source = result.C @ alpha + result.d
        assert np.abs(source[pinned[pinned >= 0]]).max() < 1e-9 * source.max()
    assert history["pinned"][0].min() >= 0  # later directions may be normal to a face


@pytest.mark.parametrize("is_sparse", [False, True])
def test_nmf_duals_do_not_change_with_the_callers_arrays_or_parameters(is_sparse):
    X = cx.datasets.mix(cx.datasets.random_sources(3, 40), 8, snr=30).X.clip(0)
    price = cp.Parameter(nonneg=True, value=0.01)

    def build_problem(X, A, S):
        cost = cp.sum_squares(X - A @ S) + price * cp.sum(S)
        return cp.Problem(cp.Minimize(cost), [S >= 0, A >= 0, A <= 1])

    given = sp.csr_array(X) if is_sparse else X.copy()
    result = cx.nmf(given, 3, formulation=build_problem, tol=1e-8, max_iter=5000)
    A, S = result.mixing, result.sources
    expected = 2 * A.T @ (A @ S - X) + price.value
    for array in (given.data if is_sparse else given, A, S):
        array *= 5
    price.value = 3.0
    actual = result.stages["nmf"].sources.problem.constraints[0].dual_value
    np.testing.assert_allclose(actual, expected, atol=1e-2 * expected.max())
    assert price.value == 3.0
