"""Random NMF models, each run twice: as it is, and with something that must not matter."""

import warnings

import cvxpy as cp
import numpy as np

import camns_cvx as cx

N = 3


def draw(rng, loss):
    S = cx.datasets.random_sources(N, 40, rng.choice(["peaks", "sparse"]), seed=rng) + 0.02
    A = rng.dirichlet(np.full(N, 0.5), 14)
    if loss == "poisson":
        return rng.poisson(200 * A @ S) / 200, A, S
    return A @ S + rng.choice([0.002, 0.02]) * rng.standard_normal((14, 40)), A, S


# Each loss has two spellings, which may differ by a constant.
LOSSES = {
    "squares": (
        lambda X, Y: cp.sum_squares(X - Y),
        lambda X, Y: cp.sum(cp.square(Y - X) + 3),
    ),
    "huber": (
        lambda X, Y: cp.sum(cp.huber(X - Y, 0.02)),
        lambda X, Y: cp.sum(cp.huber(2 * (Y - X).T, 0.04)) / 4,
    ),
    "poisson": (
        lambda X, Y: cp.sum(cp.kl_div(X, Y)),
        lambda X, Y: cp.sum(Y - cp.multiply(X, cp.log(Y))),
    ),
}
# Each gives a penalty and constraints. `at` holds the place of each true source.
MODELS = {
    "plain": lambda A, S, truth, at: (0, []),
    "sparse": lambda A, S, truth, at: (0.003 * cp.sum(S), [A <= 1]),
    "ridge": lambda A, S, truth, at: (0.003 * (cp.sum_squares(A) + cp.sum_squares(S)), []),
    "closed": lambda A, S, truth, at: (0, [cp.sum(A, axis=1) == 1]),
    "known source": lambda A, S, truth, at: (0, [S[at[0]] == truth[1][0]]),
    "known entries": lambda A, S, truth, at: (0, [A[:5, at] == truth[0][:5]]),
    "smooth": lambda A, S, truth, at: (0.01 * cp.sum_squares(cp.diff(S, axis=1)), [A <= 1]),
    "unit columns": lambda A, S, truth, at: (0.003 * cp.sum(S), [cp.norm(A, axis=0) <= 1]),
}
SLACK = [
    lambda A, S: S <= 65535,
    lambda A, S: S[0] <= 1e5,
    lambda A, S: A[2, 1] <= 1e4,
    lambda A, S: cp.sum(S) <= 1e7,
    lambda A, S: cp.norm(A, "fro") <= 1e4,
    lambda A, S: A @ S <= 1e3,
    lambda A, S: S <= np.where(np.arange(S.size).reshape(S.shape) % 2, np.inf, 1e20),
]
INCIDENTALS = ["constant", "spelling", "slack", "order", "seed"]


def check_incidental(seed):
    rng = np.random.default_rng(seed)
    name, incidental = rng.choice([*MODELS]), rng.choice(INCIDENTALS)
    loss = rng.choice([*LOSSES]) if name not in ("smooth", "unit columns") else "squares"
    X, *truth = draw(rng, loss)
    slack = SLACK[rng.integers(len(SLACK))]

    def formulation(is_changed):
        def changed(what):
            return is_changed and incidental == what

        def written(X, A, S):
            penalty, constraints = MODELS[name](
                A, S, truth, [2, 0, 1] if changed("order") else [0, 1, 2]
            )
            cost = (
                LOSSES[loss][int(changed("spelling"))](X, A @ S)
                + penalty
                + 1e6 * changed("constant")
            )
            constraints += [slack(A, S)] if changed("slack") else []
            return cp.Problem(cp.Minimize(cost), [A >= 0, S >= 0, *constraints])

        return written

    costs = []
    for is_changed in (False, True):
        with warnings.catch_warnings(action="ignore", category=cx.SeparationWarning):
            result = cx.nmf(
                X,
                N,
                formulation=formulation(is_changed),
                seed=int(is_changed and incidental == "seed"),
            )
        A, S = result.mixing, result.sources
        if is_changed and incidental == "order" and "known" in name:
            A, S = A[:, [2, 0, 1]], S[[2, 0, 1]]
        plain = formulation(False)(*map(cp.Constant, (X, A, S)))
        assert all(np.max(c.violation()) <= 1e-6 for c in plain.constraints)
        costs.append(plain.objective.value)
    assert abs(costs[1] / costs[0] - 1) < 0.01, (name, loss, incidental, costs)
