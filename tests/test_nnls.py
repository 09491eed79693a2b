import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import camns_cvx as cx


def conditioned(rng, rows, n, condition):
    left, right = (np.linalg.qr(rng.standard_normal((size, n)))[0] for size in (rows, n))
    return left * np.geomspace(1, 1 / condition, n) @ right


@pytest.mark.parametrize("n", [1, 3, 10, 30])
@pytest.mark.parametrize("columns", [2, 300])
def test_it_agrees_with_scipy_zeros_included(n, columns):
    rng = np.random.default_rng(n)
    A, B = rng.random((50, n)), rng.standard_normal((50, columns)) + 0.3
    expected = np.array([scipy.optimize.nnls(A, b)[0] for b in B.T]).T
    S = cx.nnls(A, B)
    np.testing.assert_allclose(S, expected, atol=1e-12)
    np.testing.assert_array_equal(S == 0, expected == 0)
    np.testing.assert_allclose(cx.nnls(A, B[:, 0]), S[:, 0], atol=1e-12)
    np.testing.assert_allclose(cx.nnls(A, sp.coo_array(B)), S, atol=1e-12)


@pytest.mark.parametrize("condition", [10, 1e3, 9e3, 1e5, 3e7, 1e10])
def test_the_solution_is_as_accurate_as_scipys(condition):
    rng = np.random.default_rng(0)
    A = conditioned(rng, 40, 6, condition)
    truth = rng.random((6, 200)) * (rng.random((6, 200)) < 0.7)
    theirs = np.array([scipy.optimize.nnls(A, b)[0] for b in (A @ truth).T]).T
    assert np.abs(cx.nnls(A, A @ truth) - truth).max() <= 20 * np.abs(theirs - truth).max() + 1e-13


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_units_of_columns_and_of_data(unit):
    rng = np.random.default_rng(1)
    A, B, scales = rng.random((20, 4)), rng.standard_normal((20, 100)), np.geomspace(1, unit, 4)
    np.testing.assert_allclose(
        cx.nnls(A * scales, B / unit) * scales[:, None] * unit, cx.nnls(A, B), atol=1e-12
    )


@pytest.mark.parametrize("rows", [3, 20])
def test_rank_deficient(rows):
    rng = np.random.default_rng(2)
    A, B = rng.standard_normal((rows, 6)), rng.standard_normal((rows, 100))
    A[:, 1], A[:, 2] = A[:, 0], 0
    S = cx.nnls(A, B)
    assert S.min() == 0
    np.testing.assert_allclose(
        np.linalg.norm(A @ S - B, axis=0), [scipy.optimize.nnls(A, b)[1] for b in B.T], atol=1e-9
    )


@pytest.mark.parametrize(
    ("A", "B", "message"),
    [
        (np.ones((0, 2)), np.ones(0), "empty"),
        (np.ones((3, 2)), np.ones(4), "as many rows"),
        ([[1.0]], [np.nan], "NaN"),
    ],
)
def test_bad_input(A, B, message):
    with pytest.raises(ValueError, match=message):
        cx.nnls(A, B)
