"""What the benchmarks share: clocks, tables and the public data sets."""

import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

warnings.simplefilter("ignore")


def seconds(call, repeats=9, budget=3.0):
    """The median of up to `repeats` runs; fewer once `budget` seconds are spent."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        time.sleep(0.12 * (not times))  # lets another library's idle BLAS threads stop spinning
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def ratio(value):
    return f"{value:,.0f}×" if value >= 20 else f"{value:.1f}×" if value >= 1 else f"{value:.2g}×"


def table(header, rows):
    """Markdown. Rows are printed as they are measured."""
    lines = []
    for row in (header, ["---"] * len(header)):
        lines.append(f"| {' | '.join(row)} |")
    print(*lines, sep="\n", flush=True)
    for row in rows:
        lines.append(f"| {' | '.join(map(str, row))} |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def matrix(folder, file, name):
    values = scipy.io.loadmat(Path(folder) / file)[name]
    return (
        sp.csr_array(values, dtype=float)
        if sp.issparse(values)
        else np.ascontiguousarray(values, dtype=float)
    )


def samson(folder):
    return matrix(folder, "samson/samson_1.mat", "V"), matrix(folder, "samson/end3.mat", "M")


def jasper_ridge(folder):
    X = matrix(folder, "jasper_ridge/jasperRidge2_R198.mat", "Y")
    return X, matrix(folder, "jasper_ridge/end4.mat", "M")
