"""The scale and order of the sources under an edit that depends on them."""

import cvxpy as cp
import numpy as np
import pytest

import camns_cvx as cx
from camns_cvx import recipes
from camns_cvx.formulations import frobenius, least_squares


def generate_scene(noise=0.005, brightness_spread=0.0, sample_count=400):
    """Abundances that sum to one, and endmembers of unequal brightness."""
    rng = np.random.default_rng(0)
    A, S = rng.random((20, 3)) * [0.4, 1, 2.5], rng.dirichlet([0.2] * 3, sample_count).T
    X = A @ S * rng.lognormal(0, brightness_spread, sample_count)
    return X + noise * rng.standard_normal(X.shape), A, S


def constrain(*constraints, cost=0):
    return cp.Problem(cp.Minimize(cost), list(constraints))


def fully_constrained(X, A, S):
    return least_squares(X, A, S) + recipes.closure(S)


def tie_to_simplex(S):
    shares = cp.Variable(S.shape, nonneg=True)
    return constrain(S == shares, cp.sum(shares, axis=0) == 1)


def penalize_slack(S):
    slack = cp.Variable(S.shape[1])
    return constrain(cp.sum(S, axis=0) + slack == 100, cost=10 * cp.sum_squares(slack))


def penalize_distance_from_simplex(S):
    T = cp.Variable(S.shape)
    return constrain(cp.sum(T, axis=0) == 1, cost=1e-3 * cp.sum_squares(S - T))


def separate_with(X, build_edit, **options):
    def build_problem(X, A, S):
        return least_squares(X, A, S) + build_edit(S)

    return cx.separate(X, 3, formulations={"sources": build_problem}, **options)


@pytest.mark.parametrize(
    ("build_edit", "total"),
    [
        (recipes.closure, 1),
        (lambda S: constrain(cp.sum(S, axis=0) == 100), 100),
        (lambda S: constrain(S <= 1), 1),
        (lambda S: constrain(cp.abs(cp.sum(S, axis=0) - 1) <= 0.01), 1),
        (lambda S: constrain(cost=100 * cp.sum_squares(cp.sum(S, axis=0) - 1)), 1),
        (lambda S: recipes.closure(S) + constrain(cost=1e-4 * cp.sum_squares(S)), 1),
        (tie_to_simplex, 1),
        (penalize_slack, 100),
        (penalize_distance_from_simplex, 1),
        (lambda S: constrain(cp.sum(S) == 400, cost=cp.sum_squares(cp.sum(S, axis=0) - 1)), 1),
        (lambda S: constrain(cost=1e-12 * cp.sum_squares(cp.sum(S, axis=0) - 1)), 1),
        (lambda S: constrain(*(cp.sum(S[:, j]) == 1 for j in range(0, 400, 10))), 1),
    ],
)
def test_edit_that_sets_the_scale_recovers_abundances_and_endmembers(build_edit, total):
    X, A, S = generate_scene()
    result = separate_with(X, build_edit)
    order = cx.metrics.best_matching(S, result.sources)
    np.testing.assert_allclose(result.sources[order] / total, S, atol=0.04)
    np.testing.assert_allclose(result.mixing[:, order] * total, A, atol=0.04)
    assert result.diagnostics.determined and not result.diagnostics.normalised


@pytest.mark.parametrize("ratio", [80, 1e-3, 1e6])
@pytest.mark.parametrize(
    "build_constraint",
    [
        lambda S, known: cp.sum(S, axis=1) == known.sum(axis=1),
        lambda S, known: S[:, :30] == known[:, :30],
        lambda S, known: cp.SOC(np.linalg.norm(known, axis=1), S, axis=1),
    ],
)
def test_constraints_give_sources_very_different_scales(build_constraint, ratio):
    X = generate_scene()[0]
    plain = cx.separate(X, 3)
    known = plain.sources * np.array([[1], [ratio], [1]])
    result = separate_with(X, lambda S: constrain(build_constraint(S, known)))
    assert result.diagnostics.residual < 1.02 * plain.diagnostics.residual


@pytest.mark.parametrize("is_hard", [True, False])
@pytest.mark.parametrize("weights", [[1, 2, 3], [1, 1, 1e-4], [1, 100, 0.01]], ids=str)
def test_weighted_sum_sets_each_scale(weights, is_hard):
    def build_edit(S):
        excess = np.array(weights) @ S - 1
        return constrain(excess == 0) if is_hard else constrain(cost=0.01 * cp.sum_squares(excess))

    result = separate_with(generate_scene()[0], build_edit)
    np.testing.assert_allclose(weights @ result.sources, 1, atol=1e-6 if is_hard else 0.03)
    np.testing.assert_allclose(weights * result.sources.max(axis=1), 1, atol=0.03)
    assert result.diagnostics.residual < 0.01


def test_nmf_takes_a_lagged_bound():
    def build_problem(X, A, S):
        return frobenius(X, A, S) + constrain(S <= cx.Lagged(lambda S: 1 + S / 2, S))

    result = cx.nmf(generate_scene()[0], 3, formulation=build_problem, starts=1)
    assert result.sources.max() <= 2 and result.diagnostics.residual < 0.02


def test_sum_to_one_holds_exactly_and_applies_to_new_data():
    X = generate_scene()[0]
    result = separate_with(X, lambda S: recipes.closure(S) + constrain(S <= 1))
    np.testing.assert_allclose(result.sources.sum(axis=0), 1, atol=1e-9)
    np.testing.assert_allclose(result.sources_for(X[:, :9]), result.sources[:, :9], atol=1e-6)
    assert result.stages["sources"].solver == "batched"  # the cap is implied by the sum


def test_missing_and_corrupted_samples_do_not_bias_the_scale():
    X, _, S = generate_scene(sample_count=1000)
    X[:, :300], X[:, 300] = np.nan, 50 * np.random.default_rng(1).random(20)
    actual = separate_with(X, recipes.closure).sources[:, 301:]
    np.testing.assert_allclose(cx.metrics.matched(S[:, 301:], actual), S[:, 301:], atol=0.04)


@pytest.mark.parametrize(
    "build_edit",
    [
        lambda S: constrain(S <= 1e3),
        lambda S: constrain(S >= 1e-3),
        lambda S: constrain(cost=1e-3 * cp.sum(S)),
    ],
)
def test_edit_that_prefers_no_finite_scale_keeps_the_given_one(build_edit):
    X = generate_scene()[0]
    np.testing.assert_allclose(
        separate_with(X, build_edit).mixing, cx.separate(X, 3).mixing, rtol=1e-2
    )


def test_mixing_matrix_given_by_the_user_is_held_exactly():
    X, A, S = generate_scene()
    step = cx.steps.sources(formulation=fully_constrained)
    with pytest.warns(cx.SeparationWarning, match="residual"):
        held = step(X, cx.Separation.of(X, 1.1 * A, S))
    np.testing.assert_array_equal(held.mixing, 1.1 * A)
    assert step(X, cx.separate(X, 3)).diagnostics.residual < 0.01


def test_constraint_that_the_data_breaks_at_every_scale_is_not_determined():
    X = generate_scene(brightness_spread=0.3)[0]
    with pytest.warns(cx.SeparationWarning, match="residual"):
        result = separate_with(X, recipes.closure, assume="zeros in sources")
    assert result.diagnostics.determined is False and result.diagnostics.doubts[0].kind == "misfit"
    assert result.sources.max(axis=1).min() > 0.9  # no source is shrunk to escape the constraint


def test_nnqp_step_fits_the_scale_of_the_held_sources():
    X, A, _ = generate_scene()

    def build_problem(X, A, S):
        return frobenius(X, A, S) + constrain(cp.sum(A, axis=0) == 100)

    result = cx.separate(X, 3, formulations={"nnqp": build_problem})
    expected = 100 * A.T / A.sum(axis=0)[:, None]
    np.testing.assert_allclose(cx.metrics.matched(expected, result.mixing.T), expected, atol=0.2)
    np.testing.assert_allclose(result.mixing @ result.sources, X, atol=0.03)


@pytest.mark.parametrize("step", ["sources", "nnqp"])
def test_scales_are_fitted_after_a_callback_has_set_the_parameters(step):
    X, total = generate_scene()[0], cp.Parameter(name="total")

    def build_problem(X, A, S):
        sums = cp.sum(S if step == "sources" else A, axis=0)
        return least_squares(X, A, S) + constrain(A >= -1e3, cost=cp.sum_squares(sums - total))

    def set_total(state):
        total.value = 50.0

    with pytest.raises(cx.FormulationError, match="total"):
        cx.separate(X, 3, formulations={step: build_problem})
    result = cx.separate(X, 3, formulations={step: build_problem}, callback=set_total)
    factor = result.sources if step == "sources" else result.mixing
    np.testing.assert_allclose(factor.sum(axis=0), 50, rtol=0.02)
    assert result.diagnostics.residual < 0.01


def test_residual_after_nnqp_includes_the_entries_that_were_left_out():
    X = generate_scene()[0]
    X[3, ::50] += 20
    result = cx.separate(X, 3, steps=["auto", "nnqp"])
    expected = np.linalg.norm(X - result.mixing @ result.sources) / np.linalg.norm(X)
    assert result.diagnostics.residual == pytest.approx(expected)
    assert result.diagnostics.residual_used < 0.01 < expected


@pytest.mark.filterwarnings("ignore::camns_cvx.SeparationWarning")
def test_purest_step_reads_purity_at_the_fitted_scale():
    X, A, _ = generate_scene()
    result = cx.separate(X, 3, formulations={"purest": fully_constrained})
    assert cx.metrics.spectral_angle(A.T, result.mixing.T).max() < 4


def test_nmf_keeps_the_order_that_soft_limits_give():
    X = 5 * cx.datasets.mix(cx.datasets.random_sources(3, 20, seed=5), 6, snr=20, seed=5).X
    limits = np.array([[2.0], [4.0], [8.0]])

    def build_problem(X, A, S):
        return frobenius(X, A, S) + constrain(A <= 1, cost=cp.sum_squares(cp.pos(S - limits)))

    result = cx.nmf(X, 3, formulation=build_problem)
    A, S = result.mixing, result.sources
    expected = np.sum((X - A @ S) ** 2) + np.sum((S - limits).clip(0) ** 2)
    assert result.history["nmf"]["objective"][-1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_nmf_checks_the_final_factors_where_trial_points_show_no_dependence(order):
    """The weight tells the sources apart only where they are zero, as no trial point is."""
    data = cx.datasets.mix(cx.datasets.random_sources(3, 60), 6, snr=30)

    def compute_weight(S):
        return 1e-4 * np.dot([1, 10, 100], np.mean(S == 0, axis=1))

    def build_problem(X, A, S):
        weight = cx.Lagged(compute_weight, S, nonneg=True)
        return frobenius(X, A, S) + constrain(cost=weight * cp.sum(A @ S))

    result = cx.nmf(data.X, 3, formulation=build_problem, init=(data.A[:, order], data.S[order]))
    fitted = result.mixing @ result.sources
    expected = np.sum((data.X - fitted) ** 2) + compute_weight(result.sources) * fitted.sum()
    assert result.history["nmf"]["objective"][-1] == pytest.approx(expected, rel=1e-3)
