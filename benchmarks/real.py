"""`separate` beside four peers on eleven measured sets."""

import logging
import resource
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from unittest import mock

import numpy as np
import scipy.linalg
import spams
from pymcr.constraints import ConstraintNonneg
from pymcr.mcr import McrAR
from sklearn.decomposition import NMF
from timing import duration, jasper_ridge, samson, seconds, table

import camns_cvx as cx
from camns_cvx.auto import ASSUMPTIONS
from camns_cvx.metrics import spectral_angle

logging.disable(logging.CRITICAL)
PATIENCE = 60  # seconds of processor time for one start of SPAMS
# The constants that decide the choice and the purest samples, each well below and above its value.
ALTERNATIVES = {
    "ABOVE_NOISE": (1.05, 1.5),
    "PROPORTIONAL": (0.1, 0.6),
    "PURE_PLACES": (2, 12),
    "PILED": (0.05, 0.2),
    "TRACE": (0.005, 0.02),
    "EMPHASIS": (5, 20),
}


def sets(folder):
    """Name, X, N, and the reference "A", "S" or both."""
    for name, (X, A) in (("samson", samson(folder)), ("jasper_ridge", jasper_ridge(folder))):
        yield name, X, A.shape[1], {"A": A}
    paths = [folder / name / f"{name}.npz" for name in ("raman_carbs", "nmr_bcaa")]
    for path in paths + sorted(folder.glob("real/*.npz")):
        saved = np.load(path)
        known = {key: saved[key].astype(float) for key in "AS" if key in saved}
        n = known["A"].shape[1] if "A" in known else len(known["S"])
        yield path.stem, saved["X"].astype(float), n, known


def angle(known, A, S):
    found = {"A": np.nan_to_num(A).T, "S": np.nan_to_num(S)}
    truths = {key: truth.T if key == "A" else truth for key, truth in known.items()}
    return np.mean([spectral_angle(truths[key], found[key]).mean() for key in known])


def geometric_mean(errors):
    return np.exp(np.log(errors).mean(axis=0))


def ours(X, n, **options):
    result = cx.separate(X, n, **options)
    return result.mixing, result.sources


def scikit_learn(X, n):
    model = NMF(n, random_state=0)
    return model.fit_transform(X.clip(0)), model.components_


def pymcr(X, n):
    """From the mixtures that a pivoted QR picks."""
    purest = scipy.linalg.qr(X.T, mode="r", pivoting=True)[1][:n]
    signs = {"c_constraints": [ConstraintNonneg()], "st_constraints": [ConstraintNonneg()]}
    model = McrAR(c_regr="NNLS", st_regr="NNLS", **signs)
    model.fit(X, ST=X[purest])
    return model.C_opt_, model.ST_opt_


def spa(X, n):
    """Pivoted QR is SPA. It runs in the leading subspace."""
    coordinates = np.linalg.svd(X, full_matrices=False)[0][:, :n].T @ X
    A = X[:, scipy.linalg.qr(coordinates, mode="r", pivoting=True)[1][:n]]
    return A, cx.nnls(A, X)


def archetypes(X, n, seed, most):
    """On samples of unit norm. It can stall on many short ones."""
    norms = np.linalg.norm(X, axis=0)
    # Its own random start is always the same, so the samples are shuffled.
    unit = np.random.default_rng(seed).permutation((X[:, norms > 0] / norms[norms > 0]).T)
    some = unit[:most]
    A = spams.archetypalAnalysis(np.asfortranarray(some.T), p=n, randominit=True)
    return A, cx.nnls(A, X)


def finished_archetypes(X, n):
    """The starts that do not stall. With few mixtures many do, so smaller subsets are tried too."""
    limit = resource.RLIMIT_CPU, (PATIENCE if len(X) > 60 else PATIENCE // 10,) * 2
    for seed, most in enumerate([12_000] * 3 if len(X) > 60 else [1000] * 3 + [300, 100, 50, 25]):
        pool = ProcessPoolExecutor(1, get_context("spawn"), resource.setrlimit, limit)
        with pool, suppress(BrokenExecutor):
            yield pool.submit(archetypes, X, n, seed, most).result()


def real(folder):
    def rows():
        errors = []
        for name, X, n, known in sets(folder):
            result = cx.separate(X, n)
            best = min(angle(known, *ours(X, n, assume=each)) for each in ASSUMPTIONS)
            peers = [angle(known, *peer(X, n)) for peer in (scikit_learn, pymcr, spa)]
            peers.append(min(angle(known, *found) for found in finished_archetypes(X, n)))
            errors.append([angle(known, result.mixing, result.sources), best, *peers])
            found = result.diagnostics
            verdict = ", ".join(doubt.kind for doubt in found.doubts) or "determined"
            counted = f"{cx.count_sources(X).best or 'asks'} ({n})"
            yield name, *(f"{e:.1f}" for e in errors[-1]), found.assumption, verdict, counted
        yield "geometric mean", *(f"{e:.1f}" for e in geometric_mean(errors)), "", "", ""

    peers = ["scikit-learn", "pyMCR", "SPA", "SPAMS"]
    header = [
        "set",
        "`separate`",
        "best `assume=`",
        *peers,
        "assumption",
        "verdict",
        "count (true)",
    ]
    return table(header, rows())


def left_out(folder):
    """Each set is scored with the constants that are best on the other ten."""
    data = list(sets(folder))
    modules = [module for name, module in sys.modules.items() if name.startswith("camns_cvx")]

    def errors(name=None, value=None):
        with ExitStack() as patches:
            for module in (each for each in modules if name in vars(each)):
                patches.enter_context(mock.patch.object(module, name, value))
            return [angle(known, *ours(X, n)) for _, X, n, known in data]

    changes = [(name, value) for name, pair in ALTERNATIVES.items() for value in pair]
    logs = np.log([errors(), *(errors(*change) for change in changes)])
    chosen = (logs.sum(axis=1, keepdims=True) - logs).argmin(axis=0)
    means = np.exp(logs.mean(axis=1))
    held_out = np.exp(logs[chosen, np.arange(len(data))].mean())
    row = (f"{each:.1f}" for each in (means[0], held_out, means[1:].min(), means[1:].max()))
    return table(["as released", "each set left out", "best change", "worst change"], [row])


def speed(folder):
    def rows():
        cases = [(name, X, n) for name, X, n, _ in sets(folder)]
        for seed in range(3):
            X = cx.datasets.mix(cx.datasets.portraits(size=512), snr=35, seed=seed).X
            cases.append(
                (f"5 images of 512 × 512, 35 dB, draw {seed}", X.reshape(5, -1).clip(0), 5)
            )
        for name, X, n in cases:
            mine, peer, Y = seconds(lambda X=X, n=n: ours(X, n)), NMF(n, random_state=0), X.clip(0)
            theirs = seconds(lambda Y=Y, peer=peer: peer.fit(Y))
            iterations = f"{duration(theirs)} ({peer.n_iter_} iterations)"
            yield name, duration(mine), iterations, f"{mine / theirs:.2f}"

    return table(["data", "`separate`", "scikit-learn's NMF", "our time over theirs"], rows())


TABLES = {"real": real, "left-out": left_out, "separate-speed": speed}
