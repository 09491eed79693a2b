"""Dirt, the noise model and the count."""

import copy

import numpy as np
import pytest
from test_separate import draw, loss

import camns_cvx as cx
from camns_cvx.datasets import mix, random_sources
from camns_cvx.metrics import best_matching, source_error

pytestmark = pytest.mark.filterwarnings("ignore:not determined")
PEAKS = mix(random_sources(3, 600, "peaks", seed=5), 12, snr=40, seed=5)


def uneven(kind, n, M, seed):
    """Mixtures whose noise differs a hundredfold."""
    rng = np.random.default_rng(seed)
    S, A = random_sources(n, 4000, kind, seed=rng), rng.dirichlet(np.ones(n), M)
    sigma = 1e-3 * (A @ S).std() * rng.permutation(np.geomspace(1, 100, M))[:, None]
    return A @ S + sigma * rng.standard_normal((M, 4000)), A, S, sigma


def photons(seed, brightness=60):
    rng = np.random.default_rng(seed)
    A = random_sources(3, 70, "peaks", seed=rng).T * brightness
    S = rng.dirichlet([0.4] * 3, 1500).T
    return rng.poisson(A @ S), A, S


@pytest.mark.parametrize("kind", ["sparse", "uniform", "image"])
@pytest.mark.parametrize(("n", "M"), [(2, 10), (4, 20)])
def test_each_mixture_gets_its_own_level(kind, n, M):
    X, A, S, sigma = uneven(kind, n, M, seed=n)
    result = cx.separate(X)
    assert source_error(S, result.sources) < source_error(S, cx.nnls(A / sigma, X / sigma)) + 3
    ratios = result.noise_model.sigma(A @ S).mean(axis=1) / sigma[:, 0]
    assert np.median(np.abs(np.log(ratios))) < 0.1


def test_levels_that_the_residual_barely_shows_stay_near_the_usual():
    data = mix(cx.datasets.portraits()[:3, ::2, ::2], 6, snr=45)
    np.testing.assert_allclose(cx.separate(data.X, 3).noise_model.levels, data.noise, rtol=0.3)


def test_known_levels_can_be_given():
    X, A, S, sigma = uneven("uniform", 3, 4, seed=0)
    result = cx.separate(X, 3, noise=sigma[:, 0])
    np.testing.assert_array_equal(result.noise_model.levels, sigma[:, 0])
    assert source_error(S, result.sources) < source_error(S, cx.separate(X, 3).sources) - 3
    for noise in (-1, np.nan, [1, 2], [0, 1, 1, 1]):
        with pytest.raises(ValueError, match="noise"):
            cx.separate(X, 3, noise=noise)


@pytest.mark.parametrize("M", [3, 4, 12])
def test_the_gain_of_a_mixture_changes_nothing(M):
    X, gains = draw("uniform", 3, M, 35).X, np.geomspace(1e-4, 1e3, M)[:, None]
    assert source_error(cx.separate(X, 3).sources, cx.separate(gains * X, 3).sources) < -100


@pytest.mark.parametrize("seed", range(3))
def test_shot_noise_is_recognised_and_weighted(seed):
    X, A, S = photons(seed)
    result, bright = cx.separate(X), A @ S > 5
    ratios = result.noise_model.sigma(A @ S)[bright] / np.sqrt((A @ S)[bright])
    assert np.quantile(np.abs(ratios - 1), 0.9) < 0.35
    assert not result.left_out[X.any(axis=1)][:, X.any(axis=0)].mean() > 1e-3
    rows = np.sqrt(A @ S.mean(axis=1) + 1e-3)[:, None]
    assert source_error(S, result.sources) < source_error(S, cx.nnls(A / rows, X / rows)) + 1.5
    given = cx.separate(X, steps=[lambda X, last: (A, S), "sources"])
    assert source_error(S, given.sources) < source_error(S, cx.nnls(A / rows, X / rows))


@pytest.mark.parametrize("seed", range(3))
def test_two_dyes_in_two_channels_of_counts(seed):
    rng = np.random.default_rng(seed)
    S = rng.exponential(200, (2, 8000)) * (rng.random((2, 8000)) < 0.35)
    A = np.array([[1, 0.35], [0.2, 1]])
    result = cx.separate(rng.poisson(A @ S), 2)
    found = result.mixing[:, best_matching(S, result.sources)]
    np.testing.assert_allclose(found / found.diagonal(), A, atol=0.04)


@pytest.mark.parametrize(("height", "count"), [(30, 1), (1e5, 3), (0.3, 12)])
def test_a_spike_is_a_missing_entry(height, count):
    rng, is_spike = np.random.default_rng(0), np.zeros(PEAKS.X.shape, bool)
    is_spike[rng.integers(12, size=count), rng.choice(600, count, replace=False)] = True
    X = PEAKS.X + height * is_spike
    result = cx.separate(X)
    np.testing.assert_array_equal(result.left_out, is_spike)
    assert loss(PEAKS, result) < loss(PEAKS, cx.separate(PEAKS.X, 3)) + 0.5
    rest, found = X - result.mixing @ result.sources, result.diagnostics
    assert found.residual == pytest.approx(np.linalg.norm(rest) / np.linalg.norm(X))
    used = np.linalg.norm(rest[~is_spike]) / np.linalg.norm(X[~is_spike])
    assert found.residual_used == pytest.approx(used)
    np.testing.assert_allclose(result.sources_for(X), result.sources, atol=1e-6)


def test_a_saturated_sample_is_solved_from_the_rest_or_is_missing():
    top = np.quantile(PEAKS.X, 0.95)
    result, left = cx.separate(np.minimum(PEAKS.X, top), 3), (PEAKS.X < top).sum(axis=0)
    is_lost = np.isnan(result.sources).any(axis=0)
    assert result.left_out[PEAKS.X >= top].all() and is_lost[left < 3].all()
    assert not is_lost[left > 4].any() and loss(PEAKS, result, left > 5) < 3


@pytest.mark.parametrize("share", [0.01, 0.25])
def test_scattered_gaps(share):
    data = draw("uniform", 3, 20, 40)
    is_gap = np.random.default_rng(0).random(data.X.shape) < share
    result = cx.separate(np.where(is_gap, np.nan, data.X))
    assert loss(data, result) < 4 and result.left_out[is_gap].all()


@pytest.mark.parametrize("seed", range(3))
def test_no_sample_need_be_complete(seed):
    data = draw("sparse", 3, 8, 40, seed, L=2000)
    X = data.X.copy()
    X[0, :1000] = X[1, 1000:] = np.nan
    alone = source_error(data.S, cx.separate(X[2:], 3).sources)
    assert source_error(data.S, cx.separate(X).sources) < alone + 1


@pytest.mark.parametrize("seed", range(3))
def test_many_spikes_do_not_pass_for_a_source(seed):
    data, rng = draw("uniform", 3, 8, 40, seed, L=2000), np.random.default_rng(seed)
    is_spike = rng.random(data.X.shape) < 0.005
    result = cx.separate(data.X + is_spike * rng.uniform(1, 8, is_spike.shape), 3)
    assert result.left_out[is_spike].all() and loss(data, result) < 3


@pytest.mark.parametrize("value", [-9999, 65535])
def test_a_no_data_value_in_part_of_one_mixture(value):
    data = draw("uniform", 3, 8, 40)
    X = data.X.copy()
    X[2, :900] = value
    result = cx.separate(X, 3)
    np.testing.assert_array_equal(result.left_out, X == value)
    assert result.mixing.min() >= 0 and loss(data, result) < 3


def test_a_copy_of_a_weighted_fit_takes_new_data():
    X = photons(0)[0].astype(float)
    X[3, 4] = np.nan
    for result in (cx.separate(X, 3), cx.nmf(X, 3, starts=1, tol=1e-3)):
        np.testing.assert_array_equal(copy.deepcopy(result).sources_for(X), result.sources_for(X))


def test_the_dark_half_of_a_scene_is_not_dirt():
    data = draw("dirichlet", 3, 20, None)
    X = data.X * np.where(np.arange(5000) % 2, 1, 0.02)
    X = (X + 0.003 * np.random.default_rng(0).standard_normal(X.shape)).clip(0)
    assert cx.separate(X, 3).left_out.mean() < 0.01


def test_a_rare_source_is_not_dirt():
    S = random_sources(3, 8000, "uniform")
    S[2, 20:] = 0
    data = mix(S, 12, snr=45)
    result = cx.separate(data.X, 3)
    assert not result.left_out.any() and source_error(S, result.sources) < -15


def spoil(X, how, rng):
    """The dirty data, and the samples that are still clean."""
    X, (M, L) = X.copy(), X.shape
    bad = rng.choice(L, L // 1000 if how in ("outliers", "spikes") else L // 20, replace=False)
    if how == "filled":
        X[:, bad] = rng.choice([0, -9999, 65535, np.nan], len(bad))
    elif how == "outliers":
        X[:, bad] = 1000 * X.max() * rng.random((M, len(bad)))
    elif how == "spikes":
        X[rng.integers(M, size=len(bad)), bad] += 5 * X.max()
    elif how == "saturated":
        top = np.quantile(X.max(axis=0), 0.97)
        bad, X = np.flatnonzero(X.max(axis=0) >= top), np.minimum(X, top)
    elif how == "mixtures":
        X = np.vstack([X, X[:1], np.full(L, 3.0), np.zeros(L), np.full(L, np.nan)])
    elif how == "repeats":
        X[:, bad] = X[:, bad[:1]]
    return X, np.setdiff1d(np.arange(L), bad)


@pytest.mark.parametrize(
    "how", ["filled", "outliers", "spikes", "saturated", "mixtures", "repeats"]
)
@pytest.mark.parametrize(
    ("kind", "M", "snr"), [("uniform", 3, 40), ("image", 9, 40), ("sparse", 9, None)]
)
def test_dirt_does_not_spoil_the_result(how, kind, M, snr):
    data = draw(kind, 3, M, snr, seed=1, L=10_000)
    X, clean = spoil(data.X, how, np.random.default_rng(0))
    result = cx.separate(X, 3)
    if snr:
        assert loss(data, result, clean) < loss(data, cx.separate(data.X, 3), clean) + 2
    else:
        assert source_error(data.S[:, clean], result.sources[:, clean]) < -150
    assert np.isfinite(result.sources[:, clean]).all()
    assert np.isnan(result.sources[:, ~(np.abs(X[0]) < 9999) & (how == "filled")]).all()
    np.testing.assert_allclose(
        result.sources_for(X), result.sources, atol=1e-6 * np.nanmax(result.sources)
    )
    if how == "mixtures":
        np.testing.assert_allclose(result.mixing[M], result.mixing[0], atol=0.02)
        assert result.diagnostics.left_out_mixtures == (M, M + 1, M + 2, M + 3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("steps", ["auto", "volume", "lp", ("lp", "nnqp", "nmf")], ids=str)
def test_a_masked_sample_is_missing_and_a_masked_entry_is_left_out(order, steps):
    S = random_sources(3, 20 * 30).reshape(3, 20, 30)
    cube = np.ma.array(np.array(np.moveaxis(mix(S, 6).X, 0, -1), order=order))
    cube[7], cube[9, :, 2] = np.ma.masked, np.ma.masked
    cube.data[cube.mask] = 1e6
    result = cx.separate(cube, 3, axis=-1, steps=steps)
    assert np.isnan(result.sources[:, 7]).all() and np.isnan(result.sources).sum() == 3 * 30
    assert source_error(S, result.sources) < -80
    np.testing.assert_array_equal(result.left_out, cube.mask)


def test_the_count_shows_its_evidence():
    found = cx.count_sources(draw("uniform", 4, 12, 35).X)
    assert found.best == 4 and found.singular_values[3] > found.floor > found.singular_values[4]
    assert found.held_out[4] < found.held_out[3] / 2 and len(found.plot().axes) == 2
    assert cx.count_sources(draw("uniform", 4, 4, 35).X).best is None


@pytest.mark.parametrize("seed", range(6))
def test_levels_that_fit_any_residual_are_no_floor(seed):
    assert cx.count_sources(draw("image", 5, 5, 30, seed).X).best is None


def test_without_a_floor_the_count_comes_from_held_out_entries():
    rng = np.random.default_rng(0)
    X = (0.2 + random_sources(4, 80, "peaks").T) @ rng.dirichlet([0.3] * 4, 3000).T
    shapes = np.cos(np.outer(np.linspace(0, np.pi, 80), np.arange(1, 81))) / np.arange(3, 83)
    found = cx.count_sources(X + 0.02 * shapes @ rng.standard_normal((80, 3000)))
    assert found.best == 4 and "held-out" in found.why and np.isnan(found.floor)


@pytest.mark.filterwarnings("ignore::camns_cvx.SeparationWarning")
@pytest.mark.parametrize("assume", ["pure samples", "zeros in sources", "zeros in mixing"])
def test_noise_is_the_deviation_of_one_entry_when_the_residual_has_structure(assume):
    rng = np.random.default_rng(0)
    A, S = 0.2 + rng.random((120, 3)), rng.dirichlet([0.05] * 3, 1500).T
    basis = np.cos(np.pi * np.linspace(0, 1, 120)[:, None] * np.arange(1, 6))
    error = 0.01 * basis @ rng.standard_normal((5, 1500)) + 0.002 * rng.standard_normal((120, 1500))
    result = cx.separate(A @ S + error, 3, assume=assume)
    assert result.diagnostics.noise == pytest.approx(error.std(), rel=0.15)
