from pathlib import Path

import numpy as np
import pytest

import camns_cvx as cx
from camns_cvx import datasets, metrics


def test_metrics_on_a_known_angle():
    angle = np.radians(10)
    truth = np.eye(3)[:2]
    estimate = np.array([[0, 5, 0], [2 * np.cos(angle), 0, 2 * np.sin(angle)]])
    assert list(metrics.best_matching(truth, estimate)) == [1, 0]
    np.testing.assert_allclose(metrics.spectral_angle(truth, estimate), [10, 0], atol=1e-12)
    assert metrics.source_error(truth, estimate) == pytest.approx(10 * np.log10(1 - np.cos(angle)))
    np.testing.assert_allclose(metrics.matched(truth, estimate)[1], truth[1])
    assert metrics.source_error([[1, 2, 9]], [[2, 4, np.nan]]) < -300


def test_mrsa_ignores_offset_scale_and_order():
    A = np.array([[1.0, 1], [-1, 1], [0, -2]])
    assert metrics.mrsa(A, 3 * A[:, ::-1] + 7) == pytest.approx(0, abs=1e-12)
    assert metrics.mrsa(A[:, :1], A[:, 1:]) == pytest.approx(50)


def test_the_portraits_are_small_and_have_pure_pixels_only_when_clipped():
    def pure_pixels(images):
        return ((images > 0) & ((images > 0).sum(axis=0) == 1)).sum(axis=(1, 2))

    assert (
        pure_pixels(datasets.portraits()).all()
        and not pure_pixels(datasets.portraits(black=0)).any()
    )
    folder = Path(cx.__file__).parent / "datasets" / "portraits"
    assert sum(path.stat().st_size for path in folder.iterdir()) < 500_000
    assert all(
        path.name in (folder / "CREDITS.md").read_text("utf-8") for path in folder.glob("*.png")
    )


@pytest.mark.parametrize("kind", ["sparse", "uniform", "dirichlet", "peaks", "image"])
def test_generators_are_seeded_and_give_the_snr_asked_for(kind):
    S = datasets.random_sources(7, 5000, kind, seed=1)
    np.testing.assert_array_equal(
        S, datasets.random_sources(7, 5000, kind, seed=np.random.default_rng(1))
    )
    assert S.min() >= 0 and np.linalg.matrix_rank(S) == 7
    data = datasets.mix(S, 9, snr=20)
    np.testing.assert_allclose(data.A.sum(axis=1), 1)
    assert np.sum((data.A @ S) ** 2) / np.sum((data.X - data.A @ S) ** 2) == pytest.approx(
        100, rel=0.03
    )
