"""Bands against a closed form, a grid search and the truth; the bootstrap against draws."""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.path import Path
from scipy import ndimage
from scipy.spatial import ConvexHull

import camns_cvx as cx

pytestmark = pytest.mark.filterwarnings("ignore:not determined")


def overlapping(n, M=12, L=40, seed=0):
    """Factors without zeros, so that many others fit as well. The sources have mean 1."""
    rng = np.random.default_rng(seed)
    A, S = 0.05 + rng.random((M, n)) ** 3, 0.05 + rng.random((n, L)) ** 3
    return A, S / S.mean(axis=1, keepdims=True)


def determined(n, M=8, L=200, noise=0.0, seed=0):
    """X, A and S, with a pure sample and a pure mixture for each source."""
    rng = np.random.default_rng(seed)
    A = np.vstack([np.eye(n), rng.random((M - n, n))])
    S = cx.datasets.random_sources(n, L, seed=rng)
    return A @ S + noise * rng.standard_normal((M, L)), A, S


def exact_bands(A, S, **options):
    return cx.bands(A @ S, cx.Separation.of(A @ S, A, S), **options)


def coverage(found, A, S):
    """The share of each true factor that is in its band, in the result's order and scale."""
    ours = np.asarray(found.result.sources).reshape(S.shape)
    known = ~np.isnan(np.asarray(found.sources[0]).reshape(S.shape)).any(axis=0)
    order = np.corrcoef(ours[:, known], S[:, known])[: len(S), len(S) :].argmax(axis=1)
    scales = ours[:, known].sum(axis=1) / S[order][:, known].sum(axis=1)
    shares = []
    for truth, ends in (
        (S[order] * scales[:, None], found.sources),
        (A[:, order] / scales, found.mixing),
    ):
        lower, upper = (np.asarray(end).reshape(truth.shape) for end in ends)
        shares.append(1 - np.mean((truth < lower - 1e-9) | (truth > upper + 1e-9)))
    return min(shares)


def constrained(constraints):
    def formulation(X, A, S):
        return cx.formulations.frobenius(X, A, S) + cp.Problem(cp.Minimize(0), constraints(A, S))

    return formulation


@pytest.mark.parametrize("seed", range(3))
def test_two_sources_match_lawton_and_sylvestre(seed):
    A, S = overlapping(2, seed=seed)
    # On the line t s₀ + (1 − t) s₁, a source lies between the last mixture and the first zero.
    mixtures, zeros = A[:, 0] / A.sum(axis=1), S[1] / (S[1] - S[0])
    first, second = (
        (mixtures.max(), zeros[zeros > 1].min()),
        (zeros[zeros < 0].max(), mixtures.min()),
    )
    T = np.array([[[t, 1 - t], [u, 1 - u]] for t in first for u in second])
    found = exact_bands(A, S)
    for ends, corners in ((found.sources, T @ S), (found.mixing, A @ np.linalg.inv(T))):
        np.testing.assert_allclose(ends, [corners.min(axis=0), corners.max(axis=0)], atol=1e-4)


def regions_on_a_grid(A, S, cell=0.01):
    """For each source, the grid points that are a corner of some feasible triangle.

    Moving a corner outwards keeps the mixtures inside, so the other two are tried on the rim only.
    """
    a, b = np.mgrid[-1:2:cell, -1:2:cell]
    grid = np.stack([a, b, 1 - a - b], axis=-1)
    is_feasible = (grid @ S).min(axis=-1) >= 0
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    rays = np.outer(np.cos(angles), [1, -1, 0]) + np.outer(np.sin(angles), [1, 1, -2]) / 3**0.5
    rim = 1 / 3 + rays / (-rays @ S / S.mean(axis=0)).max(axis=1, keepdims=True)

    def has_mixtures_on_its_left(starts, ends):
        return (np.cross(starts[:, None], ends) @ A.T).min(axis=2) >= 0

    pairs = (grid[is_feasible], rim), (rim, rim), (rim, grid[is_feasible])
    out, across, back = (has_mixtures_on_its_left(*pair) for pair in pairs)
    is_feasible[is_feasible.copy()] = np.any((1.0 * out @ across > 0) & back.T, axis=1)
    labels = ndimage.label(is_feasible, np.ones((3, 3)))[0]
    return [grid[labels == labels.flat[np.abs(grid - e).sum(axis=-1).argmin()]] for e in np.eye(3)]


def test_three_sources_match_a_grid_search():
    A, S = overlapping(3, seed=3)
    found = exact_bands(A, S)
    for j, points in enumerate(regions_on_a_grid(A, S)):
        lower, upper = found.sources[0][j], found.sources[1][j]
        least, most = (points @ S).min(axis=0), (points @ S).max(axis=0)
        assert np.abs([lower - least, upper - most]).max() < 0.03 * S.max()
        assert np.sum(upper - lower) == pytest.approx(np.sum(most - least), rel=0.1)
        drawn = [Path(p[:, :2]).contains_points(points[:, :2]) for p in found.regions[j]]
        assert np.mean(np.any(drawn, axis=0)) > 0.9
        assert (np.vstack(found.regions[j]) @ S).min() > -1e-3


def test_the_mixing_bands_hold_a_random_walk_among_the_factorisations():
    (A, S), rng = overlapping(3), np.random.default_rng(0)
    T, seen = np.tile(np.eye(3), (200, 1, 1)), []
    for _ in range(200):
        step = 0.02 * rng.standard_normal(T.shape)
        new = T + step - step.mean(axis=2, keepdims=True)
        mixing = A @ np.linalg.inv(new)
        is_feasible = ((new @ S).min(axis=(1, 2)) >= 0) & (mixing.min(axis=(1, 2)) >= 0)
        T[is_feasible] = new[is_feasible]
        seen.extend(mixing[is_feasible])
    lower, upper = exact_bands(A, S).mixing
    assert np.all((lower - 1e-3 < seen) & (seen < upper + 1e-3))
    assert np.sum(upper - lower) < 1.5 * np.ptp(seen, axis=0).sum()


@pytest.mark.parametrize(("n", "seed"), [(2, 0), (3, 1)])
def test_the_truth_is_inside_where_the_result_is_wrong(n, seed):
    A, S = overlapping(n, 20, 60, seed)
    X = A @ S + 0.01 * np.random.default_rng(seed).standard_normal((20, 60))
    result = cx.separate(X, n)
    assert coverage(cx.bands(X, result, directions=3), A, S) == 1
    assert coverage(cx.bootstrap(X, result, trials=4), A, S) < 0.7


@pytest.mark.parametrize(("n", "M", "L"), [(1, 4, 200), (3, 3, 500), (4, 12, 200), (2, 4, 250_000)])
def test_bands_are_narrow_where_the_data_determines_the_sources(n, M, L):
    X, A, S = determined(n, M, L, noise=0.002)
    found = cx.bands(X, cx.separate(X, n, noise=0.002 if M == 2 * n else None), directions=2)
    assert max(*found.widths, *found.mixing_widths) < 0.06
    assert coverage(found, A, S) > 0.995
    assert ("inner bound" in repr(found)) == (n > 3)
    assert sum(stage.solves for stage in found.stages.values()) < 30 * n


def test_few_mixtures_do_not_pass_for_quiet_ones():
    data = cx.datasets.mix(cx.datasets.portraits()[:3, ::4, ::4] / 255, 6, snr=45)
    found = cx.bands(data.X, cx.separate(data.X, 3), directions=2)
    assert coverage(found, data.A, data.S.reshape(3, -1)) > 0.999


def test_conditions_outside_the_lp_are_met_too():
    A, S = overlapping(3, L=5000)
    S = S + 0.3
    hull = ConvexHull((S / S.sum(axis=0))[:2].T).vertices
    found = exact_bands(A, S, directions=2)
    # Only the samples on the hull can bind. One more, which cannot, makes up the sums.
    rest = S.sum(axis=1) - S[:, hull].sum(axis=1)
    few = exact_bands(A, np.column_stack([S[:, hull], rest]), directions=4)
    assert np.all(found.sources[0][:, hull] > few.sources[0][:, :-1] - 0.1)
    assert np.all(found.sources[1][:, hull] < few.sources[1][:, :-1] + 0.1)
    assert found.widths.min() > 0.3


def test_any_result_will_do(tmp_path):
    X, A, S = determined(2)
    assert cx.bands(X, cx.camns_lp(X, 2)).widths.max() < 1e-4
    X, A, S = determined(2, noise=0.002)
    cx.separate(X, 2).save(tmp_path / "result.npz")
    loaded = cx.Separation.load(tmp_path / "result.npz")
    for result in (loaded, cx.nmf(X, 2), cx.Separation.of(X, A, S)):
        found = cx.bands(sp.csr_array(X), result)
        assert found.widths.max() < 0.05 and coverage(found, A, S) == 1


def test_units_do_not_matter():
    X, A, S = determined(2, noise=0.002)
    usual, tiny = (cx.bands(X * u, cx.Separation.of(X * u, A, S * u)) for u in (1, 1e-30))
    np.testing.assert_allclose(np.array(tiny.sources) * 1e30, usual.sources, atol=1e-4)


def test_what_was_left_out_has_no_say():
    X, A, S = determined(2, noise=0.002)
    X[:, 4], X[2, 7:20], X[6], X[4, 50] = np.nan, np.nan, 1.0, 80.0
    for result in (cx.separate(X, 2), cx.Separation.of(X, A, S)):
        found = cx.bands(X, result)
        assert np.flatnonzero(np.isnan(found.sources[0][0])).tolist() == [4]
        assert np.flatnonzero(np.isnan(found.mixing[1][:, 0])).tolist() == [6]
        assert found.widths.max() < 0.05 and coverage(found, A, S) == 1
    assert cx.bootstrap(X, cx.separate(X, 2), trials=3).widths.max() < 0.05


@pytest.mark.parametrize("call", [cx.bands, partial(cx.bootstrap, trials=2)])
def test_images_and_frames_keep_their_form(call):
    X = determined(2, noise=0.002)[0]
    cube = X.T.reshape(10, 20, 8)
    found = call(cube, cx.separate(cube, 2, axis=-1), axis=-1)
    assert found.sources[0].shape == (2, 10, 20) and found.mixing[1].shape == (8, 2)
    assert len(found.plot().axes) == 6
    frame = pd.DataFrame(X, index=list("abcdefgh"), columns=np.arange(400, 600))
    found = call(frame, cx.separate(frame, 2))
    assert found.sources[1].columns.equals(frame.columns)
    assert found.mixing[0].index.equals(frame.index)
    assert found.plot().axes[0].get_xlim() == (400, 599)
    with pytest.raises(ValueError, match="three sources"):
        cx.plots.regions(found)


def test_three_sources_are_drawn_with_their_regions():
    found = exact_bands(*overlapping(3), directions=1)
    assert len(found.plot().axes) == 7
    assert len(cx.plots.regions(found).axes[0].collections) == 3


def test_a_negative_mixing_matrix_is_reported_or_refused():
    _, A, S = determined(2)
    A[5, 1] = -0.5
    with pytest.warns(cx.SeparationWarning, match="breaks `A >= 0`"):
        found = exact_bands(A, S)
    assert coverage(found, A, S) == 1 and "as far below zero" in repr(found)
    with pytest.raises(cx.SolveError, match=r"breaks `0.0 <= A`"):
        exact_bands(A, S, formulation=cx.formulations.frobenius)
    with pytest.warns(cx.SeparationWarning, match="no end"):
        exact_bands(A, S, formulation=cx.formulations.least_squares, directions=1)


def test_a_result_that_breaks_the_constraints_has_the_same_bands():
    A, S = overlapping(2)
    T = np.array([[0.7, 0.3], [0.1, 0.9]])
    assert (A @ np.linalg.inv(T)).min() < 0
    outside = exact_bands(A @ np.linalg.inv(T), T @ S, formulation=cx.formulations.frobenius)
    np.testing.assert_allclose(outside.sources, exact_bands(A, S).sources, atol=1e-3)


def test_constraints_narrow_the_bands():
    A, S = overlapping(2)
    S = S * [[3.0], [0.2]]
    free = exact_bands(A, S)
    found = exact_bands(A, S, formulation=constrained(lambda _, s: [s[0] == S[0]]))
    np.testing.assert_allclose(np.array(found.sources)[:, 0], [S[0], S[0]])
    # A known source fixes the shape of the other column, and leaves the other source free.
    np.testing.assert_allclose(found.widths[1], free.widths[1], rtol=1e-3)
    ratios = found.mixing[1][:, 1] / A[:, 1]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)

    both = constrained(lambda a, s: [a[3] - a[5] == A[3] - A[5], s[:, :7] @ np.ones(7) == sums])
    sums = S[:, :7].sum(axis=1)
    assert exact_bands(A, S, formulation=both).widths.max() < 1e-3
    cap = np.where(np.arange(40) == S[1].argmax(), S[1].max(), np.inf)
    found = exact_bands(A, S, formulation=constrained(lambda _, s: [s[1] <= cap]))
    assert found.sources[1][1].max() <= S[1].max() + 1e-12 and found.widths[1] < free.widths[1]


@pytest.mark.parametrize(
    ("formulation", "named"),
    [
        (constrained(lambda A, S: [cp.norm(S[0]) <= 9]), "norm"),
        (constrained(lambda A, S: [A[0, 0] <= S[0, 0]]), "A alone"),
        (constrained(lambda A, S: [S[0] <= cp.Variable(name="top")]), "top"),
        (constrained(lambda A, S: [cp.diff(S[0]) <= 9]), "sample without data"),
        (lambda X, A, S: cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S) + cp.tv(S))), "prefers"),
        (cx.formulations.unconstrained, "no constraints"),
    ],
)
def test_what_cannot_be_honoured_is_refused(formulation, named):
    X, A, S = determined(2)
    X[:, 4] = np.nan
    with pytest.raises(cx.FormulationError, match=named):
        cx.bands(X, cx.Separation.of(X, A, S), formulation=formulation)


def test_bad_input_is_refused():
    X, A, S = determined(2)
    result = cx.Separation.of(X, A, S)
    for options in (
        {"noise": -1},
        {"noise": [1, 2]},
        {"sigmas": 0},
        {"directions": 0},
        {"axis": 1},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            cx.bands(X, result, **options)
    with pytest.raises(TypeError, match="Separation"):
        cx.bands(X, (A, S))
    with pytest.raises(ValueError, match="not independent"):
        exact_bands(A[:, [0, 1, 1]], S[[0, 1, 1]])
    with pytest.raises(ValueError, match="source 1 has no positive sum"):
        exact_bands(A * [1, -1], S * [[1], [-1]])


def test_the_bootstrap_has_the_spread_of_independent_draws():
    clean, _, _ = determined(2)
    rng = np.random.default_rng(1)
    draws = [clean + 0.01 * rng.standard_normal(clean.shape) for _ in range(15)]
    results = [cx.separate(X, 2) for X in draws]
    first, sources, mixing = results[0], [], []
    for each in results:
        order = np.corrcoef(first.sources, each.sources)[:2, 2:].argmax(axis=1)
        scales = first.sources.sum(axis=1) / each.sources[order].sum(axis=1)
        sources.append(each.sources[order] * scales[:, None])
        mixing.append(each.mixing[:, order] / scales)
    found = cx.bootstrap(draws[0], first, trials=15, sigmas=1)
    for upper, own, all_ in (
        (found.sources[1], first.sources, sources),
        (found.mixing[1], first.mixing, mixing),
    ):
        assert 0.8 < np.mean(upper - own) / np.std(all_, axis=0, ddof=1).mean() < 1.5


def test_the_bootstrap_needs_steps_that_can_run(tmp_path):
    X, A, S = determined(2, noise=0.002)
    result = cx.nmf(X, 2)
    result.save(tmp_path / "result.npz")
    once, again = (cx.bootstrap(X, result, trials=2, seed=3) for _ in range(2))
    np.testing.assert_array_equal(once.sources, again.sources)
    for copy in (cx.Separation.of(X, A[:, ::-1], S[::-1]), result.load(tmp_path / "result.npz")):
        with pytest.raises(ValueError, match="Pass steps="):
            cx.bootstrap(X, copy)
        assert cx.bootstrap(X, copy, trials=3, steps="nmf").widths.max() < 0.02
    with pytest.raises(ValueError, match="trials"):
        cx.bootstrap(X, result, trials=1)


@pytest.mark.parametrize("call", [cx.bands, cx.bootstrap])
def test_other_data_of_the_same_shape_is_refused(call):
    X = determined(2, noise=0.002)[0]
    result = cx.separate(X, 2)
    for other in (X[:, ::-1], 1000 * X):
        with pytest.raises(ValueError, match="not the result's own data"):
            call(other, result)


def test_a_result_that_a_spike_has_bent_is_reported():
    S = np.exp(-(((np.linspace(0, 1, 80) - [[0.25], [0.75]]) / 0.12) ** 2))
    X = cx.datasets.mix(S, 12, snr=40).X
    X[3, 30] += 20
    with warnings.catch_warnings(action="ignore"):
        notes = cx.bands(X, cx.nmf(X, 2)).notes
    assert any("outside these bands" in note for note in notes)
