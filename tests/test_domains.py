"""An atom's domain restricts the variable exactly as it does in cvxpy's own solve."""

import cvxpy as cp
import numpy as np
import pytest

import camns_cvx as cx

TARGET = np.array([-2.0, 1.0, -0.5, 0.3])
OFFSET = np.array([0.5, -0.4, 0.2, 1.0])
PENALTIES = {
    "power of abs": lambda x: cp.abs(x - OFFSET) ** 1.5,
    "power of max": lambda x: cp.max(cp.abs(x)) ** 1.5,
    "power of norm": lambda x: cp.norm_inf(x - OFFSET) ** 3,
    "float square": lambda x: x**2.0,
    "float fourth power": lambda x: x ** np.float64(4),
    "even power cone": lambda x: cp.power(x, 6, approx=False),
    "cube, defined for x >= 0": lambda x: x**3,
    "offsets that cancel": lambda x: (3 - (3 - (x - OFFSET))) ** 3,
}


@pytest.mark.parametrize("is_constraint", [False, True])
@pytest.mark.parametrize("name", PENALTIES)
def test_solution_matches_cvxpy(name, is_constraint):
    def build_problem(x):
        penalty, fit = PENALTIES[name](x), cp.sum_squares(x - TARGET)
        if is_constraint:
            return cp.Problem(cp.Minimize(fit), [penalty <= 1.1])
        return cp.Problem(cp.Minimize(fit + cp.sum(penalty)))

    expected, actual = cp.Variable(4), cp.Variable(4)
    build_problem(expected).solve(cp.CLARABEL)
    cx.Stage(build_problem, actual).solve()
    np.testing.assert_allclose(actual.value, expected.value, atol=1e-3)


def test_power_of_abs_is_feasible_under_a_negative_upper_bound():
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(x) ** 3)), [x[0] <= -2])
    assert cx.Stage(lambda: problem).solve() == pytest.approx(8, rel=1e-6)
    assert cx.barrier(problem).value == pytest.approx(8, rel=1e-5)


def test_nonconvex_domain_is_checked_and_not_read_as_a_bound():
    x, target = cp.Variable(2), cp.Parameter(2, value=[-4.0, 4.0])
    cost = cp.sum((cp.abs(x) - 1) ** 1.5) + cp.sum_squares(x - target)
    stage = cx.Stage(lambda: cp.Problem(cp.Minimize(cost)))
    stage.solve()
    root = (np.sqrt(1.5**2 + 48) - 1.5) / 4  # of 1.5·r + 2(r² − 3) = 0, where r² = |x| − 1
    np.testing.assert_allclose(x.value, np.array([-1, 1]) * (1 + root**2), atol=1e-4)
    target.value = np.zeros(2)
    with pytest.raises(cx.SolveError, match=r"cp\.pos"):
        stage.solve()


def test_nmf_with_a_float_exponent_equals_least_squares():
    X = cx.datasets.mix(cx.datasets.random_sources(2, 30), 5, snr=20).X

    def build_problem(X, A, S):
        return cp.Problem(cp.Minimize(cp.sum((X - A @ S) ** 2.0)), [A >= 0, S >= 0])

    actual = cx.nmf(X, 2, formulation=build_problem).diagnostics.residual
    assert actual == pytest.approx(cx.nmf(X, 2).diagnostics.residual, rel=1e-3)
