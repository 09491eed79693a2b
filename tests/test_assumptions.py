"""The choice between assumptions, the verdict, and the corrections to soft faces."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from test_separate import draw, loss

import camns_cvx as cx
from camns_cvx.datasets import chromatography, mix, portraits, random_sources
from camns_cvx.metrics import mrsa, source_error

pytestmark = pytest.mark.filterwarnings("ignore:not determined")


def scene(concentration=0.15, seed=0):
    """Three materials whose spectra vary from pixel to pixel."""
    rng = np.random.default_rng(seed)
    A = 0.1 + random_sources(3, 100, "peaks", seed=rng).T
    S = rng.dirichlet(np.full(3, concentration), 4000).T
    shapes = np.cos(np.outer(np.linspace(0, np.pi, 100), np.arange(1, 7)))
    varied = (a[:, None] * (1 + 0.1 * shapes @ rng.standard_normal((6, 4000))) for a in A.T)
    X = sum(a * s for a, s in zip(varied, S, strict=True))
    return X + 0.003 * rng.standard_normal(X.shape), A, S


def kinds(result):
    return {doubt.kind for doubt in result.diagnostics.doubts}


@pytest.mark.parametrize("seed", range(10, 16))
def test_elution_profiles_have_their_zeros_in_the_mixing_matrix(seed):
    data = chromatography(seed=seed)
    result = cx.separate(data.X, 3)
    assert result.diagnostics.assumption == "zeros in mixing" and result.mixing.min() >= 0
    assert source_error(data.S, result.sources) < -23
    named = cx.separate(data.X, 3, assume="zeros in sources")
    assert named.diagnostics.assumption == "zeros in sources" and not named.rivals
    assert source_error(data.S, named.sources) > -20 and not named.diagnostics.determined


def test_designed_mixtures_overrule_faces_that_rest_on_a_baseline():
    A = np.array([(i, j, 5 - i - j) for i in range(6) for j in range(6 - i)]) / 5
    S = 0.2 + random_sources(3, 3000, "dirichlet")
    X = A @ S + 0.003 * np.random.default_rng(0).standard_normal((21, 3000))
    result = cx.separate(X, 3)
    assert source_error(S, result.sources) < -40 and result.diagnostics.determined
    rival = result.rivals["zeros in sources"]
    assert source_error(S, rival.sources) > -20 and rival.diagnostics.residual < 0.01
    assert len(result.plot().subfigs) == 3


@pytest.mark.parametrize("seed", range(6))
def test_a_few_quiet_mixtures_on_a_face_are_not_a_pile(seed):
    rng = np.random.default_rng(seed)
    data = mix(random_sources(3, 3000, "dirichlet", seed=rng), 12, seed=rng)
    X = data.X + np.geomspace(0.002, 0.2, 12)[:, None] * rng.standard_normal(data.X.shape)
    assert cx.separate(X, 3).diagnostics.assumption == "zeros in sources"


def test_replicates_are_not_zeros():
    shares = np.repeat([0.25, 0.5, 0.75], 4)
    A, S = np.c_[shares, 1 - shares], random_sources(2, 4000, "uniform")
    X = A @ S + 0.003 * np.random.default_rng(0).standard_normal((12, 4000))
    assert source_error(S, cx.separate(X, 2).sources) < -30


def test_sources_that_vary_are_taken_from_their_purest_samples():
    errors = []
    for X, A, _ in (scene(seed=seed) for seed in range(5)):
        result = cx.separate(X, 3)
        assert result.diagnostics.assumption == "pure samples" and result.diagnostics.determined
        errors.append([mrsa(A, each.mixing) for each in (result, cx.camns_volume(X, 3))])
    purest, volume = np.max(errors, axis=0)
    assert purest < 4 < volume


def test_pure_samples_that_enclose_the_rest_overrule_unrefuted_faces():
    rng = np.random.default_rng(4)
    A = 0.5 + 0.6 * gaussian_filter1d(rng.standard_normal((100, 4)), 8, axis=0)
    S = np.exp(5 * rng.standard_normal((4, 2500)))
    X = sum(
        a[:, None]
        * s
        * (1 + 0.25 * gaussian_filter1d(rng.standard_normal((100, 2500)), 10, axis=0))
        for a, s in zip(A.T, S / S.sum(axis=0), strict=True)
    )
    X += 0.003 * rng.standard_normal(X.shape)
    assert mrsa(A, cx.separate(X, 4).mixing) < 2 < mrsa(A, cx.camns_volume(X, 4).mixing)


def test_mixed_samples_are_not_taken_for_pure_ones():
    data = draw("dirichlet", 4, 16, 35)
    assert cx.separate(data.X, 4).diagnostics.assumption == "zeros in sources"
    assert "impure" in kinds(cx.separate(data.X, 4, assume="pure samples"))
    with pytest.raises(ValueError, match="assume must be one of"):
        cx.separate(data.X, 4, assume="zeros")


def test_non_negative_data_gets_a_non_negative_mixing_matrix_unless_the_faces_are_firm():
    S = random_sources(3, 9000, "dirichlet")
    X = mix(S[:, S.max(axis=0) < 0.58], 30, snr=45).X
    assert cx.camns_volume(X, 3).mixing.min() < -0.02
    result = cx.separate(X, 3)
    assert result.mixing.min() >= 0 and result.diagnostics.residual < 0.01
    assert result.diagnostics.determined is False

    data = draw("sparse", 3, 8, 50)
    S = data.S + [[0], [0], [1]] * data.S[0] * (data.S[2] > 0)
    A = np.vstack([data.A, [1.0, 1.0, -0.3]])
    X = A @ S + 1e-3 * np.random.default_rng(0).standard_normal((9, 5000))
    result = cx.separate(X, 3)
    assert result.mixing[-1].min() < 0 and source_error(S, result.sources) < -40


def overlapping(seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 400)
    bands = np.exp(-0.5 * ((t - rng.uniform(0.3, 0.7, (3, 2, 1))) / rng.uniform(0.1, 0.2)) ** 2)
    return mix(bands.sum(axis=1), 12, snr=55, seed=rng)


def capped(seed):
    S = random_sources(3, 9000, "dirichlet", seed=seed)
    return mix(S[:, S.max(axis=0) < 0.6], 8, snr=40, seed=seed)


@pytest.mark.parametrize("family", [overlapping, capped])
def test_wrong_results_are_doubted(family):
    results = [(data, cx.separate(data.X, 3)) for data in map(family, range(10))]
    wrong = [result for data, result in results if source_error(data.S, result.sources) > -15]
    assert len(wrong) >= 7 and not any(result.diagnostics.determined for result in wrong)


@pytest.mark.parametrize("kind", ["sparse", "uniform", "dirichlet", "peaks"])
@pytest.mark.parametrize("M", [6, 20])
def test_one_source_too_few_is_seen_in_the_residual(kind, M):
    result = cx.separate(draw(kind, 4, M, 40, L=2000).X, 3)
    assert "residual" in kinds(result) and "one source more" in str(result.diagnostics)


def test_right_results_are_trusted():
    verdicts = []
    for kind in ("sparse", "uniform", "dirichlet", "image", "peaks"):
        for seed, (n, M) in enumerate([(2, 2), (3, 9), (4, 16), (3, 30)]):
            data = draw(kind, n, M, 50, seed, L=3000)
            result = cx.separate(data.X, n)
            if source_error(data.S, result.sources) < -25:
                verdicts.append(result.diagnostics.determined)
    assert len(verdicts) >= 18 and np.mean(verdicts) >= 0.9


def test_a_doubt_names_its_source():
    S = random_sources(3, 6000, "uniform")
    S[1] = np.random.default_rng(1).normal(3, 0.5, 6000)
    result = cx.separate(mix(S, 9, snr=55).X, 3, assume="zeros in sources")
    [doubt] = result.diagnostics.doubts
    assert doubt.sources == (cx.metrics.best_matching(S, result.sources)[1],)


def test_a_hexagon_fits_the_simplex_upside_down_as_well():
    S = random_sources(3, 9000, "dirichlet")
    assert "opposite" in kinds(cx.camns_volume(mix(S[:, S.max(axis=0) < 0.68], 9, snr=50).X, 3))


def test_a_negative_mixing_matrix_is_a_doubt_where_nothing_else_is():
    S = random_sources(3, 20_000, "dirichlet")
    X = np.vstack([np.eye(3), mix(S, 9).A]) @ S[:, S.max(axis=0) < 0.56]
    X += 1e-3 * np.random.default_rng(0).standard_normal(X.shape)
    assert kinds(cx.camns_volume(X, 3)) == {"negative"}


def test_piles_on_both_sides_that_disagree_are_a_doubt():
    A = np.array([(i, j, 5 - i - j) for i in range(6) for j in range(6 - i)]) / 5
    S = (np.eye(3) + 0.25) @ random_sources(3, 3000, "dirichlet") ** 1.7
    X = A @ S + 1e-3 * np.random.default_rng(0).standard_normal((21, 3000))
    result = cx.separate(X, 3)
    assert kinds(result) == {"rival"} and source_error(S, result.sources) < -40


def test_a_rare_material_in_a_large_scene_keeps_its_pure_samples():
    rng = np.random.default_rng(0)
    A, S = 0.1 + rng.random((12, 3)), rng.dirichlet([0.2, 0.2, 1e-9], 300_000).T
    S[:, 1000:1004] = [[0], [0], [1]]
    result = cx.separate(A @ S + 0.01 * rng.standard_normal((12, 300_000)), 3, steps="purest")
    assert cx.metrics.spectral_angle(A.T, result.mixing.T).max() < 3


def test_a_face_that_can_pivot_is_doubted():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 5000)
    radii = np.sqrt(np.random.default_rng(1).random(5000))
    disc = 1 + radii * np.cos(angles + 2 * np.pi / 3 * np.arange(3)[:, None])
    assert "scatter" in kinds(cx.camns_volume(mix(disc, 9, snr=50).X, 3))


def without(monkeypatch, target, value, data):
    """The loss as it is, and with one correction taken out."""
    whole = loss(data, cx.camns_volume(data.X, len(data.S)))
    monkeypatch.setattr(f"camns_cvx.methods.simplex.{target}", value)
    return whole, loss(data, cx.camns_volume(data.X, len(data.S)))


def nothing(*arguments):
    return None


def sparse_and_short(seed):
    rng = np.random.default_rng(seed)
    A, S = np.vstack([np.eye(2), rng.random((6, 2))]), random_sources(2, 200, seed=rng)
    return cx.datasets.Mixture(A @ S + 0.002 * rng.standard_normal((8, 200)), A, S, 0.002)


def clipped_portraits():
    data = mix(portraits()[:3], snr=35, seed=7)
    data.X[:] = data.X.round().clip(0, 255)
    return data


RARE = np.random.default_rng(0).exponential(size=(3, 20_000))
RARE *= np.random.default_rng(1).random(RARE.shape) < 0.03


@pytest.mark.parametrize(
    ("target", "value", "data"),
    [
        ("stiffness.harden", nothing, draw("dirichlet", 2, 8, 70)),
        ("stiffness.align", nothing, draw("peaks", 5, 5, 55, seed=3, L=1000)),
        ("volume._lit", nothing, mix(RARE, snr=25)),
        ("faces.LEAST_PILE", 1.0, sparse_and_short(38)),
        ("stiffness._flips", nothing, draw("uniform", 10, 40, 50)),
        ("stiffness.noise_on_plateau", nothing, clipped_portraits()),
    ],
    ids=[
        "few samples behind",
        "dependent sources",
        "mostly empty",
        "a pile",
        "a ceiling",
        "clipped noise",
    ],
)
def test_each_correction_earns_its_place(monkeypatch, target, value, data):
    whole, reduced = without(monkeypatch, target, value, data)
    assert whole < reduced - 2
