"""Random problems for every route, each with a plain twin that cvxpy can solve unaided.

A case writes its problem twice. The hard way has units, limits that stand for "no limit", terms
used twice, other spellings, constants and Parameters. The plain way has none of them.
"""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import camns_cvx as cx

NO_LIMITS = [np.inf, 1e20, 1e12, 1e7]


class Writer:
    """Makes the same random choices both ways. The variable is `unit` times its plain twin."""

    def __init__(self, seed, is_plain, weights=None):
        self.rng, self.is_plain = np.random.default_rng(seed), is_plain
        self.twist = np.random.default_rng([seed, 1])
        self.values, self.parameters = iter(weights or ()), []
        self.unit = 1.0 if is_plain or self.chance(0.5) else 10.0 ** self.twist.integers(-9, 10)

    def chance(self, share):
        """A choice that only the hard way makes."""
        return not self.is_plain and self.twist.random() < share

    def some(self, options, most):
        count = self.rng.integers(most + 1)
        return [options[i] for i in self.rng.choice(len(options), count, replace=False)]

    def one(self, options):
        return options[self.rng.integers(len(options))]

    def spelled(self, *spellings):
        return spellings[0 if self.is_plain else self.twist.integers(len(spellings))]()

    def weight(self, size):
        """Changes from one solve to the next, through zero and through 1e-12."""
        if self.is_plain:
            value = size * next(self.values)
            return value if value > 1e-10 else 0.0
        self.parameters.append(cp.Parameter(nonneg=True))
        return size * self.parameters[-1]

    def twice(self, term):
        return term + term if self.chance(0.7) else 2 * term

    def squares(self, x):
        return self.spelled(
            lambda: cp.sum_squares(x),
            lambda: cp.sum(cp.square(x)),
            lambda: cp.sum(cp.power(-x, 2)),
            lambda: cp.sum_squares(2 * x) / 4,
            lambda: x.size * cp.mean(x**2),
            lambda: cp.sum_squares(x.T),
        )

    def capped(self, x, cap, share):
        """x ≤ cap in a share of its entries, with no limit in the others."""
        is_limit = self.rng.random(x.shape) < share
        is_limit.flat[self.rng.integers(x.size)] = True
        cap = np.broadcast_to(cap, x.shape)
        if self.is_plain:
            return x[is_limit] <= cap[is_limit]
        return x <= np.where(is_limit, cap, self.twist.choice(NO_LIMITS))

    def problem(self, cost, constraints, x):
        far = self.twist.choice(NO_LIMITS[1:])
        slack = [x <= far, x >= -far, cp.sum(x) <= far, cp.abs(x) <= far]
        constraints = [*constraints, *(c for c in slack if self.chance(0.12))]
        self.factor = 10.0 ** self.twist.integers(-8, 9) if self.chance(0.3) else 1.0
        self.constant = 100.0 * self.chance(0.3)
        cost = self.factor * (cost + self.constant)
        return cp.Problem(
            cp.Maximize(-cost) if self.chance(0.2) else cp.Minimize(cost), constraints
        )


def half_step(w):
    """The batched solver, and least squares reduced for Clarabel."""
    rng = w.rng
    M, N, L = rng.integers(2, 10), rng.integers(1, 5), rng.integers(2, 12)
    P = rng.random((M, N)) + 0.02
    if rng.random() < 0.1:
        P[:, 0] = P[:, -1]
    truth = rng.dirichlet(np.ones(N), L).T
    T, W = P @ truth * rng.uniform(0.5, 1.5, (M, L)), rng.uniform(0.2, 2, (M, L))
    is_left = rng.random() < 0.5
    variable = cp.Variable((L, N) if is_left else (N, L))
    # The units go into the data, since a variable over its unit is another problem to read.
    u = w.unit
    U, Y = (variable.T, (variable @ (P.T / u)).T) if is_left else (variable, (P / u) @ variable)
    if is_left:
        Y, T, W = Y.args[0], T.T, W.T
    x, R = U / u, T - Y
    mask = rng.random(T.shape) < 0.8
    losses = {
        "squares": lambda: w.squares(R),
        "twice": lambda: w.twice(cp.sum_squares(R)),
        "weights": lambda: w.squares(cp.multiply(W * mask, R)),
        "inside": lambda: cp.sum(
            cp.sum(cp.square(R), axis=int(is_left)) + w.weight(0.3) * cp.sum(x, axis=0)
        ),
        "faded": lambda: cp.sum_squares(w.weight(1.0) * R) + cp.sum_squares(x - 0.3),
        "huber": lambda: w.twice(cp.sum(cp.huber(R, 0.05))),
        "l1": lambda: w.spelled(lambda: cp.sum(cp.abs(R)), lambda: cp.norm1(cp.vec(R, order="F"))),
        "kl": lambda: w.spelled(
            lambda: cp.sum(cp.kl_div(T, Y)),
            lambda: cp.sum(Y - cp.multiply(T, cp.log(Y))) + np.sum(T * np.log(T) - T),
            lambda: cp.sum(cp.rel_entr(T, Y)) + cp.sum(Y) - T.sum(),
        ),
        "fourth": lambda: 10 * cp.sum(R**4),
        "norms": lambda: cp.sum(cp.norm(R, axis=0)),
    }
    loss = w.one([*losses, "squares", "squares"])
    penalties = [
        lambda: w.weight(0.1) * cp.sum(cp.abs(x)),
        lambda: w.weight(0.2) * w.squares(x - 0.2),
        lambda: w.twice(0.1 * cp.sum_squares(x[0] - truth[0])),
        lambda: w.weight(1.0) * w.squares(cp.diff(x, axis=1)),
        lambda: w.weight(0.05) * cp.sum(cp.abs(cp.diff(x, axis=1))),
        lambda: w.weight(0.1) * cp.sum(cp.norm(x, axis=1)),
        lambda: 0.05 * cp.sum_squares(x[[0, 0], [1, 1]] - np.array([0.1, 0.9])),
        lambda: -0.01 * cp.sum(cp.entr(x)),
    ]
    limits = [
        lambda: w.capped(x, 0.6, 0.3),
        lambda: w.spelled(lambda: x <= 0.9, lambda: cp.max(x) <= 0.9, lambda: 3 * U <= 2.7 * u),
        lambda: w.spelled(lambda: cp.sum(x, axis=0) == 1, lambda: np.ones(N) @ U == u),
        lambda: U[0, 1] == 0.25 * u,
        lambda: cp.diff(x[0]) <= 0,
        lambda: cp.sum(x, axis=0) <= 0.9,
        lambda: w.capped(Y, 0.9 * T, 0.2),
        lambda: cp.norm(x, axis=1) <= 1,
        lambda: x >= 1e-12,
    ]
    cost = losses[loss]() + sum(penalty() for penalty in w.some(penalties, 2))
    constraints = [limit() for limit in w.some(limits, 2)]
    if loss == "kl" or rng.random() < 0.85:
        constraints.append(U >= 0)
    return variable, w.problem(cost, constraints, x)


def many_rows(w):
    """The working set."""
    rng = w.rng
    n, L = rng.integers(1, 5), rng.integers(250, 900)
    C, d = rng.standard_normal((L, n)), rng.uniform(0.3, 2, L)
    faint = 10.0 ** rng.integers(-12, 3, L) if rng.random() < 0.3 else np.ones(L)
    faint = np.ones(L) if w.is_plain else faint  # a row's own factor changes nothing
    variable = cp.Variable(n)
    x, s = variable / w.unit, (C / w.unit) @ variable + d
    first = [
        lambda: (faint[:, None] * C / w.unit) @ variable + faint * d >= 0,
        lambda: cp.inv_pos(s) <= 50,
        lambda: cp.sqrt(s) >= 0.1,
        lambda: cp.log(s) >= -3,
        lambda: cp.power(s, 1.5) <= 9,
        lambda: cp.abs(s - 1.2) <= 1.1,
    ]
    limits = [
        lambda: w.capped(s, d + 0.03, 0.01),
        lambda: s >= w.weight(0.2),
        lambda: w.capped(x, 0.02, 0.3),
        lambda: cp.mean(s) <= d.mean() + 1e-3,
        lambda: cp.norm(x) <= 0.1,
    ]
    cost = rng.standard_normal(n) @ x + w.weight(1.0) * (rng.standard_normal(n) @ x)
    cost += sum(w.some([w.weight(20.0) * cp.sum_squares(x), w.twice(0.2 * cp.norm1(x))], 1))
    return variable, w.problem(cost, [w.one(first)(), *(f() for f in w.some(limits, 2))], x)


def hinges(w):
    rng = w.rng
    n, L = rng.integers(2, 5), rng.integers(30, 400)
    Z = rng.dirichlet(np.ones(n), n) @ rng.random((n, L)) + 0.02 * rng.standard_normal((n, L))
    variable, c, rows = cp.Variable(n), rng.standard_normal(n), rng.uniform(0.1, 2, L)
    x, s = variable / w.unit, variable @ (Z / w.unit)
    walls = [
        lambda: w.squares(
            w.spelled(lambda: cp.neg(s), lambda: cp.minimum(s, 0), lambda: cp.pos(-s))
        ),
        lambda: w.twice(cp.sum_squares(cp.neg(s - 0.05))),
        lambda: cp.sum(cp.multiply(rows, cp.square(cp.neg(s + 0.1 * rows)))),
    ]
    cost = 10.0 ** rng.integers(0, 5) * w.one(walls)() / L
    if rng.random() < 0.4:
        cost += w.weight(100.0) * cp.mean(cp.square(cp.pos(s - 1.5)))
    pulls = [
        lambda: cp.mean(s) - cp.log(c @ x),
        lambda: cp.sum_squares(x - w.weight(3.0) * c),
        lambda: cp.norm(x - c) + w.weight(1.0) * cp.sum_squares(x),
    ]
    limits = [lambda: x[1] == 0.1, lambda: w.capped(s, 1.6, 0.5), lambda: w.capped(x, 0.5, 0.3)]
    return variable, w.problem(cost + w.one(pulls)(), [f() for f in w.some(limits, 1)], x)


def small(w):
    """Clarabel alone. The variable's entries may be in different units, and the data complex."""
    rng = w.rng
    n = rng.integers(2, 7)
    variable = cp.Variable(n)
    if w.chance(0.3):
        w.unit = w.unit * 10.0 ** w.twist.integers(-5, 6, n)
    x = cp.multiply(1 / w.unit, variable)
    G, h = rng.standard_normal((3 * n, n)), rng.random(3 * n) + 0.1
    F, y = rng.standard_normal((2 * n, n)), rng.standard_normal(2 * n)
    half = np.arange(2 * n) < n
    costs = [
        lambda: w.squares(F @ x - y),
        lambda: w.spelled(
            lambda: cp.sum_squares(F @ x - y),
            lambda: cp.sum_squares((F[half] + 1j * F[~half]) @ x - (y[half] + 1j * y[~half])),
        ),
        lambda: w.twice(cp.norm1(F @ x - y)),
        lambda: cp.norm(F @ x - y),
        lambda: cp.sum(cp.huber(F @ x - y, 0.3)),
        lambda: cp.log_sum_exp(F @ x) + cp.sum_squares(x),
        lambda: cp.sum(cp.inv_pos(h - G @ x)) + cp.norm1(x),
        lambda: cp.sum_squares(x) - cp.sum(cp.log(h - G @ x)),
        lambda: cp.norm_inf(x) + y[half] @ x,
    ]
    limits = [
        lambda: w.capped(G @ x, h, 0.6),
        lambda: x >= 0,
        lambda: w.capped(x, 0.05, 0.5),
        lambda: cp.sum(x) == 0.1,
        lambda: cp.diff(x) >= 0,
        lambda: cp.sum_squares(x) <= 0.5,
        lambda: x[0] + x[1] >= w.weight(0.5),
    ]
    cost = w.one(costs)() + w.weight(1.0) * (rng.standard_normal(n) @ x)
    return variable, w.problem(cost, [f() for f in w.some(limits, 3)], x)


def nested_atoms(w):
    """Atoms with a domain, applied to other atoms. `w.unit` moves the thresholds far from 1."""
    rng = w.rng
    n = rng.integers(2, 7)
    variable = cp.Variable(n)
    x = variable / w.unit
    target, threshold = rng.standard_normal((2, n))
    shifted = w.spelled(lambda: x - threshold, lambda: 3 - (3 - (x - threshold)))
    inner = [
        cp.abs,
        cp.pos,
        cp.neg,
        cp.norm_inf,
        cp.norm,
        lambda y: cp.max(cp.abs(y)),
        lambda y: cp.huber(y, 0.3),
        lambda y: cp.pos(cp.abs(y) - 0.2),
        lambda y: cp.abs(y) + 0.1,
    ]
    atoms = [
        lambda: w.one(inner)(shifted) ** w.one([1.5, 3, 1.25]),
        lambda: cp.power(w.one(inner)(shifted), 1.5, approx=False),
        lambda: w.spelled(lambda: shifted**2, lambda: shifted**2.0),
        lambda: w.spelled(lambda: shifted**4, lambda: shifted ** np.float64(4)),
        lambda: -cp.sqrt(3 - w.one(inner)(shifted)),
        lambda: cp.inv_pos(cp.min(shifted) + 2),
    ]
    cost = cp.sum_squares(x - target) + w.weight(1.0) * (rng.standard_normal(n) @ x)
    cost += rng.uniform(0.1, 2) * cp.sum(w.one(atoms)())
    limits = [
        lambda: x[0] <= threshold[0] - 0.5,
        lambda: w.one(atoms)() <= 1.2,
        lambda: cp.sum(w.one(atoms)()) <= n,
    ]
    return variable, w.problem(cost, [limit() for limit in w.some(limits, 2)], x)


def redundant_rows(w):
    """Constraints with rows that cancel to rounding error. The plain twin has none of those."""
    rng = w.rng
    N, L = rng.integers(1, 4), rng.integers(8, 30)
    mixing, data = rng.random((N + 3, N)) + 0.1, rng.standard_normal((N + 3, L))
    variable = cp.Variable((N, L))
    x = variable / w.unit
    free_columns = np.eye(L)[:, rng.choice(L, 2, replace=False)]
    smooth = np.linspace(0, 1, L)[:, None] ** np.arange(rng.integers(1, 6))
    basis = np.column_stack([w.one([smooth, rng.random((L, 3))]), free_columns])
    projector = basis @ np.linalg.pinv(basis)
    residual_projector = np.eye(L) - projector
    complement = np.linalg.qr(basis, "complete")[0][:, basis.shape[1] :]
    member = rng.standard_normal((N, basis.shape[1])) @ basis.T
    # Monotone in the second half. In the first, each difference is of two equal numbers.
    kept = 1.0 * (np.arange(L - 1) >= L // 2)
    steps = np.diff(np.eye(L), axis=0).T
    noisy_steps = steps * np.where(kept, 1.0, 0.1 + 0.2 - 0.3)
    limits = [
        lambda: w.spelled(
            lambda: x @ complement == 0,
            lambda: x @ residual_projector == 0,
            lambda: x == x @ projector,
            lambda: residual_projector.T @ x.T == 0,
            lambda: x @ residual_projector == member @ residual_projector,
            lambda: x @ cp.Parameter((L, L), value=residual_projector) == 0,
        ),
        lambda: w.spelled(lambda: x @ steps[:, kept > 0] >= 0, lambda: x @ noisy_steps >= 0),
        lambda: w.spelled(
            lambda: x <= 1e3, lambda: 0.1 * x + 0.2 * x <= 0.3 * x, lambda: 0.1 * x == x / 10
        ),
    ]
    constraints = [w.one(limits)(), *w.some([x >= -0.1], 1)]
    cost = cp.sum_squares(data - (mixing / w.unit) @ variable) + w.weight(0.1) * cp.sum(cp.abs(x))
    return variable, w.problem(cost, constraints, x)


FAMILIES = {
    family.__name__: family
    for family in (half_step, many_rows, hinges, small, nested_atoms, redundant_rows)
}


@dataclass
class Twin:
    variable: cp.Variable
    problem: cp.Problem
    status: str


def plain_twin(family, seed, weights):
    variable, problem = family(Writer(seed, True, weights))
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve(solver=cp.CLARABEL, canon_backend="SCIPY")
        except cp.SolverError:
            return Twin(variable, problem, "failed")
    is_wild = problem.status == cp.OPTIMAL and np.abs(variable.value).max() > 1e4
    return Twin(variable, problem, "failed" if is_wild else problem.status)


def check_solves(family, seed):
    """Solve one stage three times, with other weights each time. Returns how many were compared."""
    writer, rng, compared = Writer(seed, False), np.random.default_rng([seed, 2]), 0
    variable, problem = family(writer)
    stage = cx.Stage(lambda variable: problem, variable)
    for _ in range(3):
        weights = list(rng.choice([0.0, 1e-12, 1e-7, 0.5, 1.0, 1.0], len(writer.parameters)))
        for parameter, value in zip(writer.parameters, weights, strict=True):
            parameter.value = value
        twin = plain_twin(family, seed, weights)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*not DPP")
                value = stage.solve()
        except cx.SolveError as error:
            assert twin.status != cp.OPTIMAL, error
            assert twin.status != cp.INFEASIBLE or error.status == "infeasible", error
            continue
        assert twin.status != cp.INFEASIBLE
        if twin.status == cp.OPTIMAL:
            compare(stage, value, variable.value / writer.unit, writer, twin)
            compared += 1
    return compared


def compare(stage, value, x, writer, twin):
    """The answer meets the twin's constraints, is as good, and has the value that was returned."""
    optimum, twin.variable.value = twin.problem.value, x
    slack = 2e-6 * max(abs(optimum), 1.0)
    with np.errstate(all="ignore"):
        assert all(not np.max(c.violation()) > 1e-5 for c in twin.problem.constraints)
        reached = twin.problem.objective.value
    returned = stage.sign * value / writer.factor - writer.constant
    assert returned <= optimum + slack or not np.isfinite(optimum), (returned, optimum)
    assert abs(returned - reached) <= slack or not np.isfinite(reached), (returned, reached)
    assert (stage.problem.status, stage.problem.value) == (cp.OPTIMAL, value)


def check_barrier(seed, family=small):
    """The barrier on the problems of `family`, where they have an interior and an optimum."""
    writer = Writer(seed, False)
    variable, problem = family(writer)
    for parameter in writer.parameters:
        parameter.value = 0.5
    twin = plain_twin(family, seed, [0.5] * len(writer.parameters))
    has_inequality = all(
        any(c.is_dcp() and "<=" in str(c) for c in each.constraints)
        for each in (problem, twin.problem)
    )
    if twin.status != cp.OPTIMAL or not has_inequality:
        return 0
    try:
        with warnings.catch_warnings(action="ignore"):
            path = cx.barrier(problem)
    except cx.SolveError as error:
        assert "strictly feasible" in str(error), error
        return 0
    sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
    found, optimum = sign * path.value / writer.factor - writer.constant, twin.problem.value
    slack = 1e-5 * (max(abs(optimum), 1.0) + writer.constant)
    assert path.converged and abs(found - optimum) <= slack, (found, optimum)
    return 1


def evaluate_formulation(formulation, X, A, S):
    """Return the objective as cvxpy evaluates it, and the largest constraint violation."""
    problem = formulation(*map(cp.Constant, (X, A, S)))
    return problem.objective.value, max(np.max(c.violation()) for c in problem.constraints)


def check_returned_factors(seed):
    """NMF's sorted and rescaled factors have the objective that its history ends with."""
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.choice([-12, -3, 1, 2, 6, 14])
    data = cx.datasets.mix(cx.datasets.random_sources(3, 20, seed=rng), 6, snr=20, seed=rng)
    X, thresholds = unit * data.X, unit * rng.permutation([0.2, 0.45, 0.9])[:, None]
    penalties = [
        lambda S: cp.sum_squares(cp.pos(S - thresholds)),
        lambda S: unit * cp.sum(cp.pos(S - thresholds)),
        lambda S: 0.1 * unit * cp.sum(cp.maximum(S, thresholds)),
        lambda S: 0.1 * unit * cp.sum(cp.abs(S - thresholds)),
        lambda S: sum(cp.square(cp.pos(cp.max(S[i]) - thresholds[i, 0])) for i in range(3)),
        lambda S: cp.sum_squares(cp.neg(S - thresholds / 4)),
    ]
    penalty = penalties[rng.integers(len(penalties))]

    def build_problem(X, A, S):
        cost = cp.sum_squares(X - A @ S) + penalty(S)
        return cp.Problem(cp.Minimize(cost), [A >= 0, S >= 0, A <= 1])

    with warnings.catch_warnings(action="ignore", category=cx.SeparationWarning):
        result = cx.nmf(X, 3, formulation=build_problem, starts=1, max_iter=8)
    objective, violation = evaluate_formulation(build_problem, X, result.mixing, result.sources)
    assert abs(objective / result.history["nmf"]["objective"][-1] - 1) < 1e-5 and violation <= 1e-9


def check_source_scales(seed):
    """A constraint that only sets the sources' scale holds, and costs next to none of the fit."""
    rng = np.random.default_rng(seed)
    N, unit, total = rng.integers(2, 5), *10.0 ** rng.choice([-6, 0, 0, 2, 5], 2)
    A, S = unit * rng.random((15, N)) * rng.uniform(0.3, 3, N), rng.dirichlet([0.2] * N, 300).T
    X = A @ S + 0.005 * unit * rng.standard_normal((15, 300))
    limits = [
        lambda S: [cp.sum(S, axis=0) == total],
        lambda S: [np.ones(N) @ S / total == 1, S <= total],
        lambda S: [S <= total],
        lambda S: [cp.sum(S, axis=0) <= total],
        lambda S: [cp.sum(S, axis=0) >= total],
        lambda S: [cp.abs(cp.sum(S, axis=0) - total) <= 0.02 * total],
        lambda S: [cp.mean(S, axis=1) == total],
    ]
    limit = limits[rng.integers(len(limits))]

    def build_problem(X, A, S):
        return cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S)), [S >= 0, *limit(S)])

    with warnings.catch_warnings(action="ignore", category=cx.SeparationWarning):
        result = cx.separate(X, N, formulations={"sources": build_problem})
    objective, violation = evaluate_formulation(build_problem, X, result.mixing, result.sources)
    assert violation <= 1e-5 * max(total, 1) and objective < 1.2 * np.sum((X - A @ S) ** 2)
