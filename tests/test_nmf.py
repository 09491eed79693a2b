import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.decomposition

import camns_cvx as cx
from camns_cvx.datasets import mix, random_sources
from camns_cvx.formulations import frobenius

DATA = mix(random_sources(3, 80, seed=0), 20, snr=25, seed=0)
X = DATA.X
at_the_limit = pytest.mark.filterwarnings("ignore:nmf stopped at max_iter")


def with_loss(loss):
    return lambda X, A, S: cp.Problem(cp.Minimize(cp.sum(loss(X, A @ S))), [A >= 0, S >= 0])


def with_constraints(constraints):
    return lambda X, A, S: frobenius(X, A, S) + cp.Problem(cp.Minimize(0), constraints(A, S))


def error(result, X=X):
    return np.sum((X - result.mixing @ result.sources) ** 2)


def test_it_does_as_well_as_scikit_learn_and_is_stationary():
    positive = X.clip(0)
    result = cx.nmf(positive, 3)
    peer = sklearn.decomposition.NMF(3, max_iter=5000).fit(positive)
    objective = result.history["nmf"]["objective"]
    assert result.converged and np.all(np.diff(objective) <= 0)
    assert error(result, positive) == pytest.approx(objective[-1])
    assert np.sqrt(objective[-1]) <= 1.01 * peer.reconstruction_err_
    assert (
        np.sum((positive - result.mixing @ cx.nnls(result.mixing, positive)) ** 2)
        > (1 - 3e-5) * objective[-1]
    )
    np.testing.assert_allclose(result.sources.mean(axis=1), 1)
    assert np.all(
        np.diff(np.linalg.norm(result.mixing, axis=0) * np.linalg.norm(result.sources, axis=1)) < 0
    )


def test_three_solvers_reach_the_same_objective():
    small = mix(random_sources(2, 12, seed=1), 5, snr=15, seed=1).X
    results = [
        cx.nmf(small, 2, solver=solver, tol=1e-9) for solver in (None, "CLARABEL", "barrier")
    ]
    assert [r.stages["nmf"].solver for r in results] == ["batched", "CLARABEL", "barrier"]
    np.testing.assert_allclose(
        [error(r, small) for r in results], error(results[0], small), rtol=1e-6
    )


@pytest.mark.parametrize(
    "init",
    ["spa", "random", (DATA.A, None), (None, DATA.S), (-DATA.A + 0.5, DATA.S - 1), cx.nmf(X, 3)],
    ids=range(6),
)
def test_every_start_reaches_the_same_fit(init):
    result = cx.nmf(X, 3, init=init, tol=1e-8)
    assert error(result) == pytest.approx(error(cx.nmf(X, 3, tol=1e-8)), rel=1e-4)


def test_a_perfect_fit_is_not_lost_to_cancellation():
    exact = DATA.A @ DATA.S
    for data in (exact, sp.csr_array(exact)):
        result = cx.nmf(data, 3, tol=1e-9, max_iter=5000)
        assert result.converged and error(result, exact) < 1e-14 * np.sum(exact**2)
        assert result.history["nmf"]["objective"][-1] == pytest.approx(
            error(result, exact), abs=1e-22 * np.sum(exact**2)
        )


@at_the_limit
def test_sparse_data_is_never_made_dense():
    sparse = sp.random_array((4000, 5000), density=1e-3, rng=0)
    tracemalloc.start()
    result = cx.nmf(sparse, 3, max_iter=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 5000 / 20 and result.diagnostics.residual < 1
    assert error(cx.nmf(sp.coo_matrix(X), 3)) == pytest.approx(error(cx.nmf(X, 3)), rel=1e-4)


def test_missing_entries_are_left_out_and_predicted():
    hidden = np.random.default_rng(0).random(X.shape) < 0.3
    hidden[:, 5] = hidden[2] = True
    holed = np.where(hidden, np.nan, X)
    result = cx.nmf(holed, 3)
    misfit = (result.mixing @ result.sources - DATA.A @ DATA.S)[3:, 6:][hidden[3:, 6:]]
    assert np.sqrt(np.mean(misfit**2)) < DATA.noise
    masked = cx.nmf(np.ma.array(np.where(hidden, 1e9, X), mask=hidden), 3)
    np.testing.assert_array_equal(masked.sources, result.sources)


@pytest.mark.filterwarnings("ignore:source .* emptied|X has rank")
@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (1, 1), (2, 3), (40, 4)])
@pytest.mark.parametrize("n", [1, 4])
def test_any_shape_with_zero_rows_and_columns(shape, n):
    rng = np.random.default_rng(0)
    data = np.pad(np.outer(rng.random(shape[0]), rng.random(shape[1])), ((0, n - 1), (0, n - 1)))
    result = cx.nmf(data, n)
    assert result.converged and error(result, data) <= 1e-9 * np.sum(data**2)


@at_the_limit
@pytest.mark.parametrize(
    "stop", [{"max_iter": 0}, {"max_iter": 3}, {"callback": lambda state: True}, {}]
)
def test_however_it_stops_the_pair_is_feasible(stop):
    closed = with_constraints(lambda A, S: [cp.sum(A, axis=1) == 1, S <= 2, cp.sum(S[0]) <= 15])
    result = cx.nmf(X, 3, formulation=closed, init=(DATA.A - 0.2, 9 * DATA.S), **stop)
    assert result.converged == (not stop)
    np.testing.assert_allclose(result.mixing.sum(axis=1), 1)
    assert min(result.mixing.min(), result.sources.min()) > -1e-7
    assert result.sources.max() < 2 + 1e-7 and result.sources[0].sum() < 15 + 1e-6


def test_an_interrupt_keeps_the_pair_so_far():
    def interrupt(state):
        if state.iteration == 4:
            raise KeyboardInterrupt

    with pytest.warns(cx.SeparationWarning, match="interrupted"):
        result = cx.nmf(X, 3, callback=interrupt)
    assert not result.converged and len(result.history["nmf"]["objective"]) == 4
    assert error(result) == pytest.approx(result.history["nmf"]["objective"][-1])


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("known", range(3))
def test_the_default_start_fits_a_known_source(place, known):
    result = cx.nmf(X, 3, formulation=with_constraints(lambda A, S: [S[place] == DATA.S[known]]))
    np.testing.assert_array_equal(result.sources[place], DATA.S[known])
    assert error(result) < np.sum((X - DATA.A @ DATA.S) ** 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "loss", [lambda X, Y: cp.huber(X - Y, 0.02), lambda X, Y: cp.abs(X - Y)], ids=["huber", "l1"]
)
def test_a_robust_loss_ignores_gross_outliers(loss, seed):
    data, rng = (
        mix(random_sources(3, 200, seed=seed), 40, snr=40, seed=seed),
        np.random.default_rng(seed),
    )
    dirty = data.X + (rng.random(data.X.shape) < 0.02) * 30 * data.X.max()
    clean = data.A @ data.S
    assert error(cx.nmf(dirty, 3, formulation=with_loss(loss)), clean) < 1e-3 * np.sum(clean**2)
    assert error(cx.nmf(dirty, 3), clean) > np.sum(clean**2)


def test_kullback_leibler_does_as_well_as_scikit_learn():
    counts = np.random.default_rng(0).poisson(5 * DATA.A @ DATA.S).astype(float)
    result = cx.nmf(counts, 3, formulation=with_loss(cp.kl_div))
    peer = sklearn.decomposition.NMF(
        3, beta_loss="kullback-leibler", solver="mu", max_iter=3000, tol=1e-7
    )
    theirs = cp.sum(cp.kl_div(counts, peer.fit_transform(counts) @ peer.components_)).value
    ours = cp.sum(cp.kl_div(counts, result.mixing @ result.sources)).value
    assert result.converged and ours == pytest.approx(result.history["nmf"]["objective"][-1])
    assert ours < 1.001 * theirs


def sparse_sources(price, *limits):
    def formulation(X, A, S):
        return frobenius(X, A, S) + cp.Problem(
            cp.Minimize(price * cp.sum(S)), [A <= top for top in limits]
        )

    return formulation


@at_the_limit
def test_a_penalty_that_rescaling_escapes_is_reported_with_its_fix():
    with pytest.warns(cx.SeparationWarning, match="driven to zero.*`A <= 1`"):
        cx.nmf(X, 3, formulation=sparse_sources(0.1), max_iter=20)
    assert len(cx.nmf(X, 3, formulation=sparse_sources(0.1, 1)).diagnostics.notes) == 1


def test_an_emptied_source_is_reported():
    with pytest.warns(cx.SeparationWarning, match="emptied"):
        assert cx.nmf(X, 3, formulation=sparse_sources(1e4, 1)).diagnostics.empty_sources == (
            0,
            1,
            2,
        )


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(cx.SeparationWarning, match="max_iter=2"):
        assert not cx.nmf(X, 3, max_iter=2).converged


@pytest.mark.parametrize(
    "formulation",
    [frobenius, with_loss(lambda X, Y: cp.huber(X - Y, 0.02)), sparse_sources(0.1, 1)],
)
def test_new_data_gets_the_fits_own_loss(formulation):
    result = cx.nmf(X, 3, formulation=formulation, tol=1e-10, max_iter=5000)
    np.testing.assert_allclose(
        result.sources_for(X), result.sources, atol=1e-3 * result.sources.max()
    )
    np.testing.assert_allclose(result.mixing_for(X), result.mixing, atol=1e-3 * result.mixing.max())
    np.testing.assert_allclose(
        result.sources_for(X[:, :7]), result.sources_for(X)[:, :7], atol=1e-5
    )


def test_a_term_that_is_convex_in_one_factor_only_is_refused():
    with pytest.raises(cx.FormulationError, match="max.*A"):
        cx.nmf(
            X,
            3,
            formulation=lambda X, A, S: frobenius(X, A, S) + cp.Problem(cp.Minimize(-cp.max(A))),
        )
