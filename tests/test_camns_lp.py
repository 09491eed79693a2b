import tracemalloc

import cvxpy as cp
import numpy as np
import pytest

import camns_cvx as cx
from camns_cvx.datasets import mix, portraits, random_sources
from camns_cvx.formulations import extreme_point
from camns_cvx.geometry import vertices

uncertified = pytest.mark.filterwarnings("ignore:not certified")


def exact(seed, N=None, M=None, L=600):
    rng = np.random.default_rng(seed)
    N = N or int(rng.integers(2, 8))
    S = random_sources(N, L, rng.choice(["sparse", "uniform", "dirichlet"]), pure=True, seed=rng)
    return mix(S, M or N + int(rng.choice([0, 1, 7])), seed=rng)


def relative_error(S, result):
    found = result.sources[cx.metrics.best_matching(S, result.sources)]
    return (np.linalg.norm(found - S, axis=1) / np.linalg.norm(S, axis=1)).max()


@pytest.mark.parametrize("seed", range(40))
def test_proposition_1_in_any_units_and_conditioning(seed):
    data, rng = exact(seed), np.random.default_rng(seed)
    spread = min(1.0, np.linalg.cond(data.A) / 10 ** rng.uniform(1, 4))
    A = spread * data.A + (1 - spread) * data.A.mean(axis=0)
    S = data.S * 10.0 ** rng.integers(-9, 10)
    result = cx.camns_lp(A @ S, len(S), seed=seed)
    assert result.diagnostics.certified and result.converged
    assert relative_error(S, result) < 1e-8
    np.testing.assert_allclose(result.mixing.sum(axis=1), 1, atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_theorem_1(seed):
    data = exact(seed)
    result, N = cx.camns_lp(data.X, len(data.S)), len(data.S)
    np.testing.assert_allclose(result.d, data.X.mean(axis=0), atol=1e-10)
    U = (data.X - result.d).T
    principal = np.linalg.eigh(U @ U.T)[1][:, ::-1][:, : N - 1]
    np.testing.assert_allclose(np.abs(principal.T @ result.C), np.eye(N - 1), atol=1e-6)
    offsets = (data.S - result.d).T
    np.testing.assert_allclose(result.C @ (result.C.T @ offsets), offsets, atol=1e-7)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("N", [2, 3])
def test_theorem_2_by_geometry_alone(seed, N):
    data = exact(seed, N)
    result = cx.camns_lp(data.X, N)
    corners = vertices(result.C, result.d) @ result.C.T + result.d
    assert len(corners) == N
    for S in (data.S, result.sources):
        np.testing.assert_allclose(corners[cx.metrics.best_matching(S, corners)], S, atol=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_lemmas_1_and_2_and_the_count_of_lps(seed):
    data = exact(seed)
    result = cx.camns_lp(data.X, len(data.S), seed=seed)
    history = result.history["lp"]
    optima = history["alpha"] @ result.C.T + result.d
    distances = np.linalg.norm(optima[:, None] - data.S, axis=2)
    is_source, which = distances.min(axis=1) < 1e-7, distances.argmin(axis=1)
    assert is_source[:2].all() and which[0] != which[1]  # Lemma 1
    for first in range(0, len(optima), 2):
        known, pair = which[:first][history["kept"][:first]], slice(first, first + 2)
        is_new = is_source[pair] & ~np.isin(which[pair], known)
        assert is_new.any()  # Lemma 2, and then its certificate
        assert (
            list(is_new) == list(history["new"][pair]) == list(abs(history["value"][pair]) > 1e-7)
        )
    assert result.stages["lp"].solves == len(optima) <= 2 * (len(data.S) - 1)


@uncertified
@pytest.mark.parametrize("seed", range(5))
def test_without_a2_each_optimum_is_the_best_vertex_of_the_polygon(seed):
    data = mix(random_sources(3, 3000, "uniform", seed=seed), seed=seed)
    result = cx.camns_lp(data.X, 3, seed=seed)
    corners, history = vertices(result.C, result.d), result.history["lp"]
    assert len(corners) > 3 and len(result.sources) == 3 and not result.diagnostics.certified
    best = corners[(history["direction"] @ corners.T).argmin(axis=1)]
    np.testing.assert_allclose(history["alpha"], best, atol=1e-6)
    last = np.abs(history["value"][-2:])
    assert list(history["kept"][-2:]) == list(last == last.max())


def test_portraits_separate_only_with_pure_pixels():
    data = mix(portraits(), seed=0)
    result = cx.camns_lp(data.X, 5)
    assert (
        result.sources.shape == (5, 256, 256)
        and cx.metrics.source_error(data.S, result.sources) < -160
    )
    with pytest.warns(cx.SeparationWarning, match="A2 fails.*cx.separate"):
        assert not cx.camns_lp(mix(portraits(black=0), seed=0).X, 5).diagnostics.certified


@pytest.mark.parametrize("seed", range(12))
def test_without_a3_the_sources_come_back_with_mean_one(seed):
    rng = np.random.default_rng(seed)
    S = exact(seed, 4).S
    A = rng.random((4 + seed % 2 * 3, 4)) if seed % 3 else rng.standard_normal((4 + seed % 2, 4))
    result = cx.camns_lp(A @ S, 4)
    scales = np.linalg.lstsq(A, np.ones(len(A)))[0]
    assert result.diagnostics.normalised == (len(A) > 4 or scales.min() < 0)
    assert result.diagnostics.certified and cx.metrics.source_error(S, result.sources) < -160
    np.testing.assert_allclose(result.mixing @ result.sources, A @ S, atol=1e-9)
    if result.diagnostics.normalised:
        np.testing.assert_allclose(result.sources.mean(axis=1), 1)


L = 900
WEIGHTS = np.linspace(0.5, 2, L)
# Each edit maps a candidate source to an extra cost and to the constraints.
KEEP_THE_WORKING_SET = {
    "upper bound": lambda s: (0, [s >= 0, s <= 0.9]),
    "allowance": lambda s: (0, [s >= -0.05]),
    "allowance by sample": lambda s: (0, [cp.multiply(WEIGHTS, s) + 0.01 * WEIGHTS[::-1] >= 0]),
    "absolute value": lambda s: (0, [cp.abs(s - 0.5) <= 0.45]),
    "one sample": lambda s: (0, [s >= 0, s[0] <= 0.4]),
    "a slice": lambda s: (0, [s >= 0, s[100:120] <= 0.8]),
    "the mean": lambda s: (cp.mean(s), [s >= 0, cp.mean(s) <= 0.5]),
    "shared slack": lambda s: (300 * (t := cp.Variable()), [s + t >= 0, t >= 0]),
}
NEED_ALL_SAMPLES = {
    "a slack for each": lambda s: (3000 * cp.mean(t := cp.Variable(L)), [s + t >= 0, t >= 0]),
    "neighbours": lambda s: (0, [s >= 0, cp.norm(cp.diff(s)) <= 9]),
    "a norm": lambda s: (cp.sum_squares(s) / 20, [s >= 0]),
    "reversed": lambda s: (0, [s >= 0, s + s[::-1] <= 1.7]),
}


@uncertified
@pytest.mark.parametrize("name", [*KEEP_THE_WORKING_SET, *NEED_ALL_SAMPLES])
def test_an_edit_has_the_optimum_of_a_direct_solve(name):
    def edited(alpha, C, d, c):
        cost, constraints = (KEEP_THE_WORKING_SET | NEED_ALL_SAMPLES)[name](C @ alpha + d)
        return cp.Problem(cp.Minimize(c @ alpha + cost), constraints)

    S = 0.1 + 0.75 * random_sources(3, L, "uniform", seed=1)
    S[:, 0] = 0.1, 0.3, 0.5
    result = cx.camns_lp(mix(S, seed=2).X, 3, formulation=edited)
    for c, found in zip(
        result.history["lp"]["direction"], result.history["lp"]["alpha"], strict=True
    ):
        alpha = cp.Variable(2)
        edited(alpha, result.C, result.d, c).solve(solver=cp.CLARABEL)
        np.testing.assert_allclose(found, alpha.value, atol=2e-3)
    largest = max(constraint.size for constraint in result.stages["lp"].reduced.constraints)
    assert (largest < 200) == (name in KEEP_THE_WORKING_SET)


def test_an_unbounded_working_set_finds_its_rows():
    angles = np.r_[np.linspace(0, 1, 4000), 2.5, 4.5, np.linspace(0, 1, 1000)]
    normals, x = np.c_[np.cos(angles), np.sin(angles)], cp.Variable(2)
    formulation = lambda x, normals: cp.Problem(cp.Minimize(cp.sum(x)), [normals @ x <= 1])  # noqa: E731
    stage = cx.Stage(formulation, x, normals)
    assert stage.solve() == pytest.approx(formulation(cp.Variable(2), normals).solve(), rel=1e-6)
    assert stage.reduced.constraints[0].size < 100
    with pytest.raises(cx.SolveError, match="unbounded"):
        cx.Stage(formulation, x, normals[:4000]).solve()


def test_a_direction_rule_replaces_r():
    data, used = exact(0, 4), []

    def gaussian(found, rng):
        used.append(rng.standard_normal(found.shape[1]))
        return used[-1]

    result = cx.camns_lp(data.X, 4, direction=gaussian)
    assert relative_error(data.S, result) < 1e-8
    np.testing.assert_allclose(result.history["lp"]["direction"][::2], used @ result.C)
    with pytest.raises(cx.SolveError, match="only 2 independent"):
        cx.camns_lp(data.X, 4, direction=lambda found, rng: used[0])


def test_an_empty_polytope_names_the_likely_cause():
    data = mix(random_sources(3, 2000, seed=0), 6, snr=10)
    with pytest.raises(cx.SolveError, match="infeasible.*noise"):
        cx.camns_lp(data.X, 3)


def test_a_callback_sees_each_lp_and_can_stop():
    data, seen = exact(0, 5), []
    result = cx.camns_lp(
        data.X, 5, callback=lambda s: seen.append((s.iteration, len(s.sources))) or s.iteration == 2
    )
    assert seen == [(0, 0), (1, 1), (2, 2)]
    assert len(result.sources) == 2 and not result.converged and not result.diagnostics.certified


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_other_dtypes_and_read_only_arrays(dtype):
    S = np.round(20 * exact(1, 3).S)
    X = (
        np.array([[5, 3, 2], [1, 7, 2], [2, 2, 6]]) @ S * (0.1 if dtype is np.float32 else 1)
    ).astype(dtype)
    X.flags.writeable = False
    result = cx.camns_lp(X, 3, formulation=extreme_point)
    assert result.diagnostics.certified and cx.metrics.source_error(S, result.sources) < -100


@pytest.mark.parametrize(("N", "dtype"), [(2, np.float64), (2, np.float32), (5, np.uint16)])
@uncertified
def test_peak_memory_is_under_three_times_the_data(N, dtype):
    X = (1000 * exact(0, N, N, 400_000).X).astype(dtype)
    tracemalloc.start()
    cx.camns_lp(X, N)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 3 * 8 * X.size
