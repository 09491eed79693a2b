"""Constraint rows that are rounding error are ignored, and rows that are only small are kept."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import camns_cvx as cx

LENGTH = 30
DATA = cx.datasets.mix(cx.datasets.random_sources(2, LENGTH), 6, snr=30)


def build_projector(column, degree=3):
    """Onto polynomials and one unit vector, so that `column` of I − P is rounding error."""
    polynomials = np.linspace(0, 1, LENGTH)[:, None] ** np.arange(degree + 1)
    basis = np.column_stack([polynomials, np.eye(LENGTH)[:, column]])
    return basis @ np.linalg.solve(basis.T @ basis, basis.T)


def fit_sources(build_constraint, **options):
    S = cp.Variable((2, LENGTH))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(DATA.X - DATA.A @ S)), [build_constraint(S)])
    return S, cx.Stage(lambda: problem, **options)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("degree", [1, 5])
@pytest.mark.parametrize(
    "build_constraint",
    [
        lambda S, P: S @ (np.eye(LENGTH) - P) == 0,
        lambda S, P: S == S @ P,
        lambda S, P: cp.abs(S @ (np.eye(LENGTH) - P)) <= 0,
    ],
)
def test_subspace_constraint_gives_the_projection(build_constraint, degree, solver):
    P = build_projector(5, degree)
    S, stage = fit_sources(lambda S: build_constraint(S, P), solver=solver)
    stage.solve()
    np.testing.assert_allclose(S.value, np.linalg.pinv(DATA.A) @ DATA.X @ P, atol=1e-4)


def test_duals_of_the_written_constraint_meet_stationarity():
    Q = np.eye(LENGTH) - build_projector(5, 1)
    S, stage = fit_sources(lambda S: S @ sp.csr_array(Q) == 0)
    stage.solve()
    gradient = 2 * DATA.A.T @ (DATA.A @ S.value - DATA.X)
    np.testing.assert_allclose(stage.problem.constraints[0].dual_value @ Q.T, -gradient, atol=1e-3)


def test_null_rows_follow_a_parameter():
    Q = cp.Parameter((LENGTH, LENGTH))
    S, stage = fit_sources(lambda S: S @ Q == 0)
    for P in (build_projector(5), build_projector(9), np.full(Q.shape, 1 / LENGTH)):
        Q.value = np.eye(LENGTH) - P
        stage.solve()
        np.testing.assert_allclose(S.value, np.linalg.pinv(DATA.A) @ DATA.X @ P, atol=1e-4)


def test_null_row_with_a_constant_is_true_or_infeasible():
    S, stage = fit_sources(lambda S: 0.1 * S + 0.2 * S <= 0.3 * S)
    stage.solve()
    np.testing.assert_allclose(S.value, np.linalg.pinv(DATA.A) @ DATA.X, atol=1e-6)
    with pytest.raises(cx.SolveError) as error:
        fit_sources(lambda S: 0.1 * S + 0.2 * S >= 0.3 * S + 1)[1].solve()
    assert error.value.status == "infeasible"


@pytest.mark.parametrize(
    "row_factors", [[1, 1, 1e-12], [1, 1e-9, 1e-16], [1e-20, 1e-20, 1e-20]], ids=str
)
def test_small_rows_that_are_not_rounding_error_hold(row_factors):
    x, G = cp.Variable(3), np.array([[1.0, 0.2, 0], [0, 1, 0.2], [0.2, 0, 1]])
    constraint = (np.array(row_factors)[:, None] * G) @ x <= 0
    cx.Stage(lambda: cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [constraint])).solve()
    np.testing.assert_allclose(x.value, 0, atol=1e-5)


def test_nmf_and_bands_leave_the_unconstrained_sample_free():
    P = build_projector(5, 2)
    S = np.array([np.linspace(0, 1, LENGTH) ** 2, np.linspace(1, 0, LENGTH) ** 2])
    S[:, 5] = 2.0, 3.0
    X = DATA.A @ S

    def build_problem(X, A, S):
        subspace = cp.Problem(cp.Minimize(0), [S @ (np.eye(LENGTH) - P) == 0])
        return cx.formulations.frobenius(X, A, S) + subspace

    result = cx.nmf(X, 2, formulation=build_problem)
    assert result.diagnostics.residual < 1e-3 and result.diagnostics.normalised
    assert result.stages["nmf"].sources.problem.constraints[2].dual_value.shape == S.shape
    assert cx.bands(X, result, noise=1e-3).sources[0][:, 5].min() > 0
