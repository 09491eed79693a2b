"""CAMNS-LP beside the paper's LPs on all samples."""

import cvxpy as cp
import numpy as np
from timing import duration, peak_bytes, ratio, seconds, table

import camns_cvx as cx
from camns_cvx.datasets import mix, portraits, random_sources


def as_written(X, n, solver, seed=0):
    """Steps 1 to 7 with one parameterised LP on all samples, and no L × L matrix."""
    X, rng = X.reshape(len(X), -1), np.random.default_rng(seed)
    d = X.mean(axis=0)
    C = np.linalg.svd((X - d).T, full_matrices=False)[0][:, : n - 1]
    alpha, c = cp.Variable(n - 1), cp.Parameter(n - 1)
    problem, found = cx.formulations.extreme_point(alpha, C, d, c), []
    while len(found) < n:
        r = rng.standard_normal(len(d))
        if found:
            Q = np.linalg.qr(np.transpose(found))[0]
            r -= Q @ (Q.T @ r)
        for sign in (1, -1):
            c.value = sign * C.T @ r
            problem.solve(solver=solver)
            s = C @ alpha.value + d
            if abs(r @ s) > 1e-4 * np.linalg.norm(s):
                found.append(s)
    return found[:n]


def compared(X, n):
    """Both sides' times as the mean over the same three seeds, and the faster solver."""
    ours = np.mean([seconds(lambda s=s: cx.camns_lp(X, n, seed=s)) for s in range(3)])
    first = {
        name: seconds(lambda name=name: as_written(X, n, name), 3, 1)
        for name in ("CLARABEL", "HIGHS")
    }
    best = min(first, key=first.get)
    theirs = np.mean(
        [first[best], *(seconds(lambda s=s: as_written(X, n, best, s), 3, 1) for s in (1, 2))]
    )
    return duration(ours), f"{duration(theirs)} ({best})", ratio(theirs / ours)


def speed(folder):
    def rows():
        for label, S in (
            ("portraits, A1 to A4", portraits(size=512)),
            ("sparse sources, A1 to A4", random_sources(5, 512**2)),
            ("portraits without pure pixels", portraits(0, 512)),
        ):
            yield label, 5, f"{512**2:,}", *compared(mix(S).X, 5)
        for n in (2, 3, 10, 20):
            for L in (200, 3000):
                yield (
                    "sparse sources, A1 to A4",
                    n,
                    f"{L:,}",
                    *compared(mix(random_sources(n, L)).X, n),
                )
            X = mix(random_sources(n, 3000, "uniform")).X
            yield "uniform sources, no pure samples", n, "3,000", *compared(X, n)

    return table(["data", "N", "L", "`camns_lp`", "as written", "ratio"], rows())


def growth(folder):
    def rows():
        for L in (10**5, 10**6, 10**7):
            S = random_sources(5, L)
            row = [f"{L:,}"]
            for call, X in ((cx.camns_lp, mix(S).X), (cx.separate, mix(S, snr=35).X)):
                row.append(duration(seconds(lambda call=call, X=X: call(X, 5))))
                row.append(ratio(peak_bytes(lambda call=call, X=X: call(X, 5)) / X.nbytes))
            yield row

    return table(["L", "`camns_lp`", "peak memory", "`separate`, 35 dB", "peak memory"], rows())


def accuracy(folder):
    def worst_error(condition):
        for seed in range(200):
            rng = np.random.default_rng(seed)
            n = int(rng.integers(2, 11))
            S = random_sources(n, 3000, ("sparse", "uniform")[seed % 2], pure=True, seed=rng)
            S *= 10.0 ** rng.integers(-9, 10)
            A = mix(S, n + int(rng.choice([0, n])), seed=rng).A
            spread = min(1.0, np.linalg.cond(A) / condition)
            found = cx.camns_lp(
                (spread * A + (1 - spread) * A.mean(axis=0)) @ S, n, seed=seed
            ).sources
            difference = found[cx.metrics.best_matching(S, found)] - S
            yield np.max(np.linalg.norm(difference, axis=1) / np.linalg.norm(S, axis=1))

    rows = (
        (label, f"{max(worst_error(c)):.1e}") for label, c in (("as drawn", 1), ("about 1e4", 1e4))
    )
    return table(["cond(A)", "worst relative error"], rows)


TABLES = {"lp-speed": speed, "growth": growth, "lp-accuracy": accuracy}
