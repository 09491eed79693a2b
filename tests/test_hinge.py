import cvxpy as cp
import numpy as np
import pytest

import camns_cvx as cx
from camns_cvx.datasets import mix, random_sources

L = 500
Z = mix(random_sources(3, L, "uniform"), snr=30).X
C, WEIGHTS = np.array([1.0, 0.2, -0.3]), np.linspace(0.1, 2, L)

REDUCED = {
    "mean": lambda s: cp.mean(cp.square(cp.neg(s))),
    "sum_squares": lambda s: cp.sum_squares(cp.minimum(s, 0)) / L,
    "pos": lambda s: cp.sum(cp.pos(0.02 - s) ** 2) / L,
    "allowance": lambda s: cp.mean(cp.square(cp.neg(s + 0.1 * WEIGHTS))),
    "weights": lambda s: cp.mean(cp.multiply(WEIGHTS, cp.square(cp.neg(s - 0.01)))),
    "two sides": lambda s: cp.mean(cp.square(cp.neg(s))) + cp.mean(cp.square(cp.pos(s - 1.5))),
}
AS_WRITTEN = {
    "not squared": lambda s: cp.mean(cp.neg(s)) / 10,
    "cubed": lambda s: cp.mean(cp.neg(s) ** 3),
    "square of the mean": lambda s: cp.square(cp.mean(cp.neg(s))),
    "another corner": lambda s: cp.mean(cp.square(cp.maximum(-s, 0.05))),
    "a slice": lambda s: cp.mean(cp.square(cp.neg(s[100:]))),
}
CONSTRAINTS = {
    "none": lambda w: [],
    "on w": lambda w: [w[1] == 0.1],
    "on samples": lambda w: [w @ Z <= 1.6],
}


@pytest.mark.parametrize("hinge", [*REDUCED, *AS_WRITTEN])
@pytest.mark.parametrize("constraints", CONSTRAINTS)
@pytest.mark.parametrize("stiffness", [100, 1e4])
def test_a_hinge_has_the_optimum_of_a_direct_solve(hinge, constraints, stiffness):
    def face(w, Z):
        cost = -cp.log(C @ w) + cp.mean(w @ Z) + stiffness * (REDUCED | AS_WRITTEN)[hinge](w @ Z)
        return cp.Problem(cp.Minimize(cost), CONSTRAINTS[constraints](w))

    stage = cx.Stage(face, cp.Variable(3), Z)
    value = stage.solve()
    assert value == pytest.approx(stage.problem.objective.value)
    assert value == pytest.approx(face(cp.Variable(3), Z).solve(solver=cp.CLARABEL), abs=2e-6)
    assert ("is a quadratic" in stage.route.why) == (hinge in REDUCED)
