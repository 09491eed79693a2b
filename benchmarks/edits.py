"""Edited NMF beside pyMCR and beside a plain cvxpy loop."""

import logging
import time

import cvxpy as cp
import numpy as np
from pymcr.constraints import Constraint, ConstraintNonneg, ConstraintNorm
from pymcr.mcr import McrAR
from timing import duration, ratio, seconds, table

import camns_cvx as cx
from camns_cvx.datasets import mix, random_sources
from camns_cvx.formulations import frobenius

logging.disable(logging.CRITICAL)
N = 4
DATA = mix(random_sources(N, 1000, "peaks") + 0.05, 100, snr=30)
X = DATA.X.clip(0)
START = DATA.A * np.random.default_rng(0).uniform(0.3, 1.7, DATA.A.shape)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, X.shape)


def added(penalty=lambda A, S: 0, constraints=lambda A, S: []):
    return lambda X, A, S: (
        frobenius(X, A, S) + cp.Problem(cp.Minimize(penalty(A, S)), constraints(A, S))
    )


def with_loss(loss):
    return lambda X, A, S: cp.Problem(cp.Minimize(cp.sum(loss(X, A @ S))), [A >= 0, S >= 0])


def capped(A, S):
    return [A <= 1]


EDITS = {
    "ℓ1 penalty": added(lambda A, S: 0.01 * cp.sum(S), capped),
    "rows of A sum to one": added(constraints=lambda A, S: [cp.sum(A, axis=1) == 1]),
    "known source": added(constraints=lambda A, S: [S[0] == DATA.S[0]]),
    "smoothness": added(lambda A, S: 10 * cp.sum_squares(cp.diff(S, 2, axis=1)), capped),
    "total variation": added(lambda A, S: 0.05 * cp.sum(cp.abs(cp.diff(S, axis=1))), capped),
    "group sparsity": added(lambda A, S: 0.1 * cp.sum(cp.norm(S, axis=1)), capped),
    "weights": with_loss(lambda X, Y: cp.multiply(WEIGHTS, cp.square(X - Y))),
    "Huber loss": with_loss(lambda X, Y: cp.huber(X - Y, DATA.noise)),
    "ℓ1 loss": with_loss(lambda X, Y: cp.abs(X - Y)),
    "Kullback–Leibler loss": with_loss(lambda X, Y: cp.kl_div(X, Y)),
}


def time_to_reach(target, formulation, init):
    objective = cx.nmf(X, N, formulation=formulation, init=init, max_iter=200).history["nmf"][
        "objective"
    ]
    if objective[-1] > target:
        return np.inf
    steps = int(np.argmax(objective <= target)) + 1
    return seconds(lambda: cx.nmf(X, N, formulation=formulation, init=init, max_iter=steps))


def plain_loop(formulation, alternations, **compilation):
    """Each half-step written out and given to Clarabel. Returns the objective."""
    A, S = START, None
    for _ in range(alternations):
        for free_S in (True, False):
            V = cp.Variable((N, X.shape[1]) if free_S else A.shape)
            written = formulation(X, *((cp.Constant(A), V) if free_S else (V, cp.Constant(S))))
            problem = cp.Problem(
                written.objective, [c for c in written.constraints if c.variables()]
            )
            problem.solve(solver=cp.CLARABEL, **compilation)
            A, S = (A, V.value.clip(0)) if free_S else (V.value.clip(0), S)
    return problem.value


def against_cvxpy(folder):
    def rows():
        backends = ("DIFFENGINE", "SCIPY", "COO")
        timed = {
            b: seconds(lambda b=b: plain_loop(frobenius, 1, canon_backend=b), 1) for b in backends
        }
        backend = min(timed, key=timed.get)
        for name, formulation in EDITS.items():
            start = time.perf_counter()
            try:
                objective = plain_loop(formulation, 3, canon_backend=backend)
            except cp.SolverError:
                yield name, "", "", f"failed after {duration(time.perf_counter() - start)}", ""
                continue
            theirs = time.perf_counter() - start
            ours = time_to_reach(1.001 * objective, formulation, (START, None))
            solver = cx.nmf(X, N, formulation=formulation, max_iter=1).stages["nmf"].sources.solver
            yield name, solver, duration(ours), duration(theirs), ratio(theirs / ours)

    return table(["edit", "solver for S", "`nmf`", "cvxpy loop", "ratio"], rows())


class KnownSpectrum(Constraint):
    def transform(self, spectra):
        spectra[0] = DATA.S[0]
        return spectra


def against_pymcr(folder):
    def rows():
        guess = np.linalg.lstsq(START, X)[0].clip(0)
        guess[0] = DATA.S[0]
        for name, on_A, on_S in (
            ("rows of A sum to one", [ConstraintNorm()], []),
            ("known source", [], [KnownSpectrum()]),
        ):
            for regression in ("OLS", "NNLS"):
                peer = McrAR(
                    c_regr=regression,
                    st_regr=regression,
                    c_constraints=[ConstraintNonneg(), *on_A],
                    st_constraints=[ConstraintNonneg(), *on_S],
                )
                theirs = seconds(lambda peer=peer: peer.fit(X, ST=guess.copy()))
                error = np.sum((X - peer.C_opt_ @ peer.ST_opt_) ** 2)
                ours = time_to_reach(1.001**2 * error, EDITS[name], (None, guess))
                yield name, regression, duration(ours), duration(theirs), ratio(theirs / ours)

    return table(["edit", "pyMCR's regression", "`nmf`", "pyMCR", "ratio"], rows())


TABLES = {"edits-pymcr": against_pymcr, "edits-cvxpy": against_cvxpy}
