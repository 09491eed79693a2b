"""`separate`, with only the number of sources given, on simulated mixtures."""

import itertools

import cvxpy as cp
import numpy as np
from PIL import Image
from timing import table

import camns_cvx as cx
from camns_cvx.datasets import chromatography, mix, portraits, random_sources
from camns_cvx.metrics import source_error

KINDS, SIZES, TRIALS = ("sparse", "uniform", "dirichlet", "image"), (2, 3, 5, 10), 2
NOISES = ("equal", "unequal", "shot")


def noisy(kind, n, M, snr, noise, seed):
    """X, A, S, and each mixture's noise."""
    rng = np.random.default_rng(seed)
    S, A = random_sources(n, 10_000, kind, seed=rng), rng.dirichlet(np.ones(n), M)
    clean = A @ S
    level = np.sqrt(np.mean(clean**2)) * 10 ** (-snr / 20)
    if noise == "shot":
        gain = clean.mean() / level**2
        return rng.poisson(gain * clean) / gain, A, S, np.sqrt(clean.mean(axis=1, keepdims=True))
    spread = rng.permutation(np.geomspace(0.1, 10, M)) if noise == "unequal" else np.ones(M)
    sigma = level * spread[:, None]
    return clean + sigma * rng.standard_normal(clean.shape), A, S, sigma


def errors(X, A, S):
    """The source errors of `separate` and of the oracle."""
    X = X.reshape(len(X), -1)
    return source_error(S, cx.separate(X, len(S)).sources), source_error(
        S, np.linalg.lstsq(A, X)[0].clip(0)
    )


def synthetic(folder):
    def rows():
        seeds = itertools.count(10_000)
        for noise, times in itertools.product(NOISES, (4, 2, 1)):
            losses = []
            for kind, n, snr, _ in itertools.product(KINDS, SIZES, (25, 35, 50), range(TRIALS)):
                X, A, S, sigma = noisy(kind, n, times * n, snr, noise, next(seeds))
                oracle = source_error(S, cx.nnls(A / sigma, X / sigma))
                losses.append(source_error(S, cx.separate(X, n).sources) - oracle)
            spread = (f"{value:.1f}" for value in np.quantile(losses, [0.5, 0.9, 1]))
            yield noise, f"{times}N".removeprefix("1"), *spread, int(np.sum(np.array(losses) > 5))

    return table(["noise", "M", "median", "90%", "worst", "over 5 dB, of 96"], rows())


def overlapping(rng, n):
    t = np.linspace(0, 1, 500)
    shape = n, rng.integers(1, 4), 1
    bands = np.exp(-0.5 * ((t - rng.uniform(0.2, 0.8, shape)) / rng.uniform(0.06, 0.2, shape)) ** 2)
    return np.sum(bands * rng.uniform(0.3, 1, shape), axis=1)


def never_pure(rng, n):
    S = rng.dirichlet(np.ones(max(n, 3)), 12_000).T
    return S[:, S.max(axis=0) < 0.6][:, :3000]


def ordinary(rng, n):
    return random_sources(n, rng.choice([500, 3000]), rng.choice([*KINDS, "peaks"]), seed=rng)


def on_a_baseline(rng, n):
    S = ordinary(rng, n)
    return S + S.mean() * rng.uniform(0.2, 1)


def verdicts(folder):
    def draw(family, seed):
        rng = np.random.default_rng(seed)
        n, snr = rng.integers(2, 6), rng.choice([30, 40, 50, 60])
        if family == "elution profiles":
            return chromatography(snr=snr, seed=rng), 3
        S = families[family](rng, n)
        M = len(S) * (1 if family == "ordinary, M = N" else rng.choice([3, 4, 10]))
        return mix(S, M, snr=snr, seed=rng), len(S) - (family == "one source too few")

    def rows():
        for family in (*families, "elution profiles"):
            errors, trusted = [], []
            for data, n in (draw(family, seed) for seed in range(20_000, 20_060)):
                result = cx.separate(data.X, n)
                subsets = itertools.combinations(data.S, n)
                errors.append(min(source_error(np.array(S), result.sources) for S in subsets))
                trusted.append(bool(result.diagnostics.determined))
            wrong, right = np.array(errors) > -15, np.array(errors) < -25
            trusted = np.array(trusted)
            counts = wrong.sum(), trusted[wrong].sum(), right.sum(), (~trusted)[right].sum()
            yield family, *counts

    families = {
        "overlapping bands": overlapping,
        "no sample over 60% pure": never_pure,
        "one source too few": lambda rng, n: ordinary(rng, n + 1),
        "on a baseline": on_a_baseline,
        "ordinary": ordinary,
        "ordinary, M = N": ordinary,
    }
    return table(["sources", "wrong", "of them determined", "right", "of them doubted"], rows())


def with_unit_row_sums(X, sweeps=6):
    """Alternating volume maximisation, with the sources in the mixtures' affine hull."""

    def hard_face(w, X, cofactors):
        return cp.Problem(cp.Maximize(cofactors @ w), [w @ X >= 0, cp.sum(w) == 1])

    X, n = X.reshape(len(X), -1), len(X)
    w, cofactors, W = cp.Variable(n), cp.Parameter(n), np.eye(n)
    stage = cx.Stage(hard_face, w, X, cofactors)
    for row in list(range(n)) * sweeps:
        cofactors.value = np.linalg.inv(W)[:, row]
        stage.solve()
        W[row] = w.value
    return W @ X


def pictures(folder):
    def rows():
        faces = np.array(
            [Image.open(path).convert("L") for path in sorted(folder.glob("authors_faces/*.bmp"))],
            float,
        )
        for name, S in (
            ("portraits", portraits()),
            ("portraits, unclipped", portraits(0)),
            ("the authors' faces", faces),
        ):
            draws = [mix(S, seed=seed) for seed in range(15)]
            if name != "portraits":
                found = [errors(data.X, data.A, S)[0] for data in draws[:5]]
                yield name, "exact", f"{np.median(found):.1f}", "", "", ""
                found = [source_error(S, with_unit_row_sums(data.X)) for data in draws[:5]]
                yield name, "exact; hard faces under A3", f"{np.median(found):.1f}", "", "", ""
            found, oracle = np.transpose([errors(data.X.round(), data.A, S) for data in draws])
            figures = (
                np.median(found),
                np.median(oracle),
                np.median(found - oracle),
                np.max(found - oracle),
            )
            yield name, "8 bits", *(f"{value:.1f}" for value in figures)

    return table(["sources", "mixtures", "error", "oracle", "median loss", "worst loss"], rows())


def counting(folder):
    def rows():
        for noise, times in itertools.product(NOISES, (4, 2, 1)):
            cases = enumerate(itertools.product(KINDS, SIZES, range(5)), 30_000)
            found = [
                (cx.count_sources(noisy(kind, n, times * n, 30, noise, seed)[0]).best, n)
                for seed, (kind, n, _) in cases
            ]
            right, asks = (sum(best == n for best, n in found), sum(not b for b, _ in found))
            yield noise, f"{times}N".removeprefix("1"), right, asks, len(found) - right - asks

    return table(["noise", "M", "right", "asks", "wrong"], rows())


TABLES = {"synthetic": synthetic, "verdicts": verdicts, "pictures": pictures, "counting": counting}
