"""NMF's answer does not hang on its start, its stopping rule, or data that is not there."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import nnls

import camns_cvx as cx
from camns_cvx.datasets import mix, random_sources

DATA = mix(random_sources(3, 60, "peaks", seed=3) + 0.02, 12, snr=35, seed=3)
X = DATA.X


def edited(cost=lambda A, S: 0, constraints=lambda A, S: []):
    def formulation(X, A, S):
        edit = cp.Problem(cp.Minimize(cost(A, S)), constraints(A, S))
        return cx.formulations.frobenius(X, A, S) + edit

    return formulation


def with_loss(loss):
    return lambda X, A, S: cp.Problem(cp.Minimize(cp.sum(loss(X, A @ S))), [A >= 0, S >= 0])


def objective(result):
    return result.history["nmf"]["objective"][-1]


def roughness(A, S):
    return 0.05 * cp.sum_squares(cp.diff(S, axis=1))


def test_a_constant_changes_no_step():
    plain, shifted = (cx.nmf(X, 3, formulation=edited(lambda A, S, c=c: c)) for c in (0, 1e12))
    np.testing.assert_array_equal(shifted.sources, plain.sources)
    assert objective(shifted) == 1e12 + objective(plain)


def test_a_poisson_likelihood_is_the_divergence():
    counts = np.random.default_rng(0).poisson(300 * DATA.A @ DATA.S)
    losses = cp.kl_div, lambda X, Y: Y - cp.multiply(X, cp.log(Y))
    divergence, likelihood = (cx.nmf(counts, 3, formulation=with_loss(loss)) for loss in losses)
    assert likelihood.stages["nmf"].solver == "batched"
    assert cx.metrics.source_error(divergence.sources, likelihood.sources) < -60


@pytest.mark.parametrize("loss", [lambda X, Y: cp.huber(X - Y, 0.01), lambda X, Y: cp.abs(X - Y)])
def test_the_height_of_a_hot_pixel_does_not_stop_a_robust_fit(loss):
    residuals = []
    for height in (3, 1e6):
        hot = X.copy()
        hot[4, 30] += height
        result = cx.nmf(hot, 3, formulation=with_loss(loss))
        residuals.append(np.abs(X - result.mixing @ result.sources).sum())
    assert residuals[1] == pytest.approx(residuals[0], rel=0.02)


@pytest.mark.parametrize(
    "slack", [lambda S: S <= 65535, lambda S: S[1] <= 1e4, lambda S: cp.norm(S, "fro") <= 1e6]
)
def test_a_constraint_that_is_never_reached_changes_nothing(slack):
    plain = cx.nmf(X, 3, formulation=edited(roughness, lambda A, S: [A <= 1]))
    loose = cx.nmf(X, 3, formulation=edited(roughness, lambda A, S: [A <= 1, slack(S)]))
    assert objective(loose) == pytest.approx(objective(plain), rel=1e-4)
    batched = cx.nmf(X, 3, formulation=edited(constraints=lambda A, S: [slack(S)]))
    assert batched.stages["nmf"].solver == "batched"
    assert cx.metrics.source_error(cx.nmf(X, 3).sources, batched.sources) < -100


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    "fixed",
    [lambda A: cp.sum(A, axis=0) == 1, lambda A: cp.sum(A, axis=1) == 1, lambda A: A >= 0.001],
)
def test_the_start_takes_the_scale_that_the_constraints_give(fixed, unit):
    result = cx.nmf(unit * X, 3, formulation=edited(constraints=lambda A, S: [fixed(A)]))
    assert result.diagnostics.residual < 1.1 * cx.nmf(X, 3).diagnostics.residual


def test_a_penalty_does_not_empty_a_start_that_is_out_of_scale():
    sparse = edited(lambda A, S: 1e-3 * cp.sum(S), lambda A, S: [A <= 1e4])
    assert cx.nmf(1e-4 * X, 3, formulation=sparse).diagnostics.residual < 0.03


def named_sources(kind, seed):
    """Noisy data, the constraints that name its sources, and the noise's sum of squares."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 6, 30)
    n = 7 if kind == "windows" else 3
    if kind == "kinetics":
        rates = rng.uniform(0.4, 1.5, 2)
        K = np.diag(np.r_[-rates, 0]) + np.diag(rates, -1)
        truth = np.array([expm(K * t)[:, 0] for t in times])
    elif kind == "windows":
        truth = np.exp(-(((times[:, None] - np.linspace(0.8, 5.2, n)) / 0.4) ** 2))
        truth[truth < 0.02] = 0
    else:
        truth = np.sort(rng.dirichlet(np.ones(n), 30), axis=1)
    constraints = {
        "kinetics": lambda A, S: [
            cp.sum(A, axis=1) == 1,
            A[0] == [1, 0, 0],
            cp.diff(A[:, 0]) <= 0,
            cp.diff(A[:, 2]) >= 0,
        ],
        "windows": lambda A, S: [A[truth == 0] == 0],
        "ranked": lambda A, S: [A[:, 0] <= A[:, 1], A[:, 1] <= A[:, 2], cp.sum(A, axis=1) == 1],
    }[kind]
    noise = 0.003 * rng.standard_normal((30, 70))
    return (
        truth @ random_sources(n, 70, "peaks", seed=rng) + noise,
        n,
        constraints,
        np.sum(noise**2),
    )


@pytest.mark.parametrize("kind", ["kinetics", "windows", "ranked"])
@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_the_order_that_the_constraints_name(kind, seed):
    X, n, constraints, at_truth = named_sources(kind, seed)
    result = cx.nmf(X, n, formulation=edited(constraints=constraints))
    assert objective(result) < at_truth and (kind == "ranked" or len(result.starts) == 1)


def test_an_earlier_result_is_put_in_the_order_that_the_constraints_name():
    X, n, constraints, at_truth = named_sources("windows", 0)
    result = cx.nmf(X, n, formulation=edited(constraints=constraints), init=cx.nmf(X, n))
    assert objective(result) < at_truth


def test_a_penalty_can_name_a_source_too():
    for known in DATA.S:
        prior = edited(lambda A, S, known=known: cp.sum_squares(S[1] - known))
        assert objective(cx.nmf(X, 3, formulation=prior)) < np.sum((X - DATA.A @ DATA.S) ** 2)


def test_several_starts_keep_the_best_and_record_the_rest(tmp_path):
    rough, firsts = np.random.default_rng(0).random((25, 30)) ** 4, []
    result = cx.nmf(rough, 6, starts=6, callback=lambda s: firsts.append(s.iteration == 0))
    assert len(result.starts) == sum(firsts) == 6 and np.ptp(result.starts) > 0.01
    assert result.starts[0] == objective(cx.nmf(rough, 6))
    residual = np.sum((rough - result.mixing @ result.sources) ** 2)
    assert objective(result) == result.starts.min() == pytest.approx(residual)
    result.save(tmp_path / "result.npz")
    np.testing.assert_array_equal(cx.Separation.load(tmp_path / "result.npz").starts, result.starts)


def test_a_held_factor_has_the_sign_that_the_constraints_give_it():
    def sizes(A, S):
        return 1e-3 * cp.sum(cp.multiply(cp.sum(A, axis=0), cp.sum(cp.square(S), axis=1)))

    bounded = edited(sizes, lambda A, S: [A <= 1])
    assert cx.nmf(X, 3, formulation=bounded).diagnostics.residual < 0.03
    with pytest.raises(cx.FormulationError, match="not convex"):
        cx.nmf(
            X,
            3,
            formulation=lambda X, A, S: cp.Problem(
                cp.Minimize(cp.sum_squares(X - A @ S) + sizes(A, S))
            ),
        )


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("loss", [cp.kl_div, lambda X, Y: Y - cp.multiply(X, cp.log(Y))])
def test_data_outside_a_losss_domain_is_named(loss, has_missing):
    data = np.where(has_missing & (X == X.max()), np.nan, X - 0.02)
    fit = cx.nmf(X + 0.1, 3, formulation=with_loss(loss))
    message = "negative values" if loss is cp.kl_div or not has_missing else "not convex"
    for call in (
        lambda X: cx.nmf(X, 3, formulation=with_loss(loss)),
        fit.sources_for,
        fit.mixing_for,
    ):
        with pytest.raises(cx.FormulationError, match=message):
            call(data)


def test_new_data_that_the_formulation_does_not_fit_is_refused_by_its_shape():
    weights = np.linspace(1, 2, X.size).reshape(X.shape)
    result = cx.nmf(X, 3, formulation=with_loss(lambda X, Y: cp.multiply(weights, (X - Y) ** 2)))
    for call, data in ((result.sources_for, X[:, :7]), (result.mixing_for, X[:5])):
        with pytest.raises(cx.FormulationError, match="shapes.*made for other data"):
            call(data)


@pytest.mark.parametrize("by_weight", [False, True])
def test_a_sample_or_mixture_with_no_data_is_nan(by_weight):
    known = np.ones(X.shape)
    known[2] = known[:, 10:13] = 0
    if by_weight:
        weighted = with_loss(lambda X, Y: cp.square(cp.multiply(known, X - Y)))
        result = cx.nmf(X, 3, formulation=weighted)
    else:
        result = cx.nmf(np.where(known, X, np.nan), 3)
    np.testing.assert_array_equal(np.isnan(result.mixing @ result.sources), known == 0)
    assert np.isnan(result.sources).sum() == 9 and np.isnan(result.mixing).sum() == 3
    assert np.isnan(result.mixing_for(X)).sum() == 3 * by_weight
    assert np.isnan(result.sources_for(X)).sum() == 9 * by_weight


def test_a_sample_with_no_data_is_kept_where_the_formulation_gives_it_a_value():
    holed = X.copy()
    holed[:, 10] = np.nan
    partly = edited(lambda A, S: roughness(A, S[:1]), lambda A, S: [A <= 1, S[1] == DATA.S[1]])
    S = cx.nmf(holed, 3, formulation=partly).sources
    assert S[0, 10] == pytest.approx(S[0, [9, 11]].mean(), abs=1e-5)
    assert S[1, 10] == DATA.S[1, 10] and np.isnan(S[2, 10])


@pytest.mark.parametrize(("data", "floor"), [(DATA.A @ DATA.S, "rounding"), (X, "its noise")])
def test_a_rank_above_the_datas_is_reported(data, floor):
    with pytest.warns(cx.SeparationWarning, match=f"rank 3 above {floor}, fewer than the 5"):
        assert "rank 3" in repr(cx.nmf(data, 5, max_iter=5000))
    assert "rank" not in " ".join(cx.nmf(data, 3).diagnostics.notes)


def test_what_fills_a_sample_with_no_data_does_not_lower_the_rank():
    holed = np.where(np.arange(60) == 10, np.nan, X)
    huge = edited(constraints=lambda A, S: [S[:, 10] == 1e8, A[:3] == DATA.A[:3]])
    result = cx.nmf(holed, 3, formulation=huge)
    assert result.converged and "rank" not in " ".join(result.diagnostics.notes)


@pytest.mark.parametrize(
    "limit",
    [
        lambda Y, truth: truth + 0.002 >= Y,
        lambda Y, truth: truth - 0.002 <= Y,
        lambda Y, truth: cp.sum(Y, axis=1) == truth.sum(axis=1),
        lambda Y, truth: cp.sum(Y, axis=0) == truth.sum(axis=0),
        lambda Y, truth: Y[0] == truth[0],
        lambda Y, truth: Y[:, 0] == truth[:, 0],
    ],
)
def test_a_constraint_on_the_product(limit):
    truth = DATA.A @ DATA.S
    result = cx.nmf(X, 3, formulation=edited(constraints=lambda A, S: [limit(A @ S, truth)]))
    assert np.max(limit(cp.Constant(result.mixing @ result.sources), truth).violation()) < 1e-6
    assert objective(result) < np.sum((X - truth) ** 2)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_sources_near_a_library(unit):
    library, tol = unit * DATA.S[::-1], unit * 0.01
    near = edited(constraints=lambda A, S: [cp.abs(S - library) <= tol])
    result = cx.nmf(X, 3, formulation=near)
    assert np.abs(result.sources - library).max() <= tol * (1 + 1e-9)
    assert objective(result) < np.sum((X - DATA.A @ DATA.S) ** 2)
    assert result.stages["nmf"].solver == "batched"


@pytest.mark.parametrize(
    ("call", "own"),
    [
        ("sources_for", lambda A, S: S[0, 2] == 0.1),
        ("sources_for", lambda A, S: cp.sum(S, axis=1) == 1),
        ("mixing_for", lambda A, S: A[0, 1] == 0),
        ("mixing_for", lambda A, S: cp.sum(A, axis=0) == 1),
    ],
)
def test_constraints_on_the_fitted_data_are_not_put_on_other_data(call, own):
    result = cx.nmf(X, 3, formulation=edited(constraints=lambda A, S: [own(A, S)]))
    is_sources, solve = call == "sources_for", getattr(result, call)
    others = X[:, 5:12] if is_sources else X[5:]
    with pytest.raises(cx.FormulationError, match="single out or join"):
        solve(others)
    held, columns = (result.mixing, others) if is_sources else (result.sources.T, others.T)
    expected = np.array([nnls(held, column)[0] for column in columns.T])
    found = solve(others, formulation=cx.formulations.frobenius)
    np.testing.assert_allclose(found.T if is_sources else found, expected, atol=1e-6 * found.max())


def test_a_constraint_on_every_sample_alike_holds_for_other_data():
    closed = edited(constraints=lambda A, S: [cp.sum(S, axis=0) == 1, S <= 0.9])
    result = cx.nmf(X, 3, formulation=closed)
    np.testing.assert_allclose(
        result.sources_for(X[:, 5:6]), result.sources_for(X)[:, 5:6], 0, 1e-6
    )


@pytest.mark.parametrize("dimness", [1e-2, 1e-3])
def test_a_dim_source_takes_the_scale_of_its_known_entries(dimness):
    S = DATA.S * np.array([[1], [1], [dimness]])
    noise = 1e-3 * dimness * np.random.default_rng(0).standard_normal(X.shape)
    known = edited(constraints=lambda A, S: [A[:4] == DATA.A[:4]])
    result = cx.nmf(DATA.A @ S + noise, 3, formulation=known)
    np.testing.assert_allclose(result.sources.sum(axis=1), S.sum(axis=1), rtol=0.05)


def test_a_saturated_pixel_under_a_coupled_robust_fit_is_ignored_or_reported():
    def robust(X, A, S):
        cost = cp.sum(cp.huber(X - A @ S, 0.01)) + roughness(A, S) / 10
        return cp.Problem(cp.Minimize(cost), [A >= 0, A <= 1, S >= 0])

    hot = X.copy()
    hot[4, 30] = 2**32 - 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = cx.nmf(hot, 3, formulation=robust)
    if result.converged:
        assert np.abs(X - result.mixing @ result.sources).sum() < np.abs(X - DATA.A @ DATA.S).sum()
    else:
        assert any("huge term" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(("seed", "share"), [(23, 0.3), (1, 0.5)])
def test_missing_entries_take_starts_until_two_agree(seed, share):
    rng = np.random.default_rng(seed)
    S = random_sources(4, 60, "peaks", seed=rng)
    clean = rng.random((15, 4)) @ (S / S.sum(axis=1, keepdims=True))
    noise = 0.01 * clean.std() * rng.standard_normal(clean.shape)
    is_known = rng.random(clean.shape) >= share
    unit_area = edited(constraints=lambda A, S: [cp.sum(S, axis=1) == 1])
    result = cx.nmf(np.where(is_known, clean + noise, np.nan), 4, formulation=unit_area)
    assert objective(result) < np.sum(noise[is_known] ** 2) < result.starts[0] / 10


def test_two_starts_that_agree_are_enough():
    assert len(cx.nmf(np.where(X == X.max(), np.nan, X), 3).starts) == 2
