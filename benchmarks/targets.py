"""The built-in programs on large data: ``python benchmarks/targets.py [WORD ...]``.

This prints the table in docs/solvers.md, in about ten minutes. Each fit runs in a process of its
own, with default bounds, tolerance and threads. ``STABLECVX_DATA`` names the public files, and rows
that need them are left out without it. Any WORDs choose the rows whose names contain one of them.
"""

import os
import resource
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import scale

from stablecvx import CRLR, DWR, datasets

DATA = os.environ.get("STABLECVX_DATA")
SELECTED = 40  # features; with more, hardly any row survives the generator's selection


def selection(n, p):
    data = datasets.make_selection_bias(n, min(p, SELECTED), random_state=0)
    more = np.random.default_rng(1).standard_normal((n, max(p - SELECTED, 0)))
    return DWR(), np.hstack([data.X, more]), data.y


def binary(n, p):
    data = datasets.make_binary_selection_bias(n, p, random_state=0)
    return CRLR(), data.X, data.y


def split(make, n, p):
    """A regression's features, and whether its outcome is above the median."""
    data = make(n, p, random_state=0)
    return CRLR(), data.X, data.y > np.median(data.y)


def images(domain, classes):
    data = datasets.load_office_caltech(DATA)
    X, y = (part[data.environment == domain].to_numpy() for part in (data.X, data.y))
    return CRLR(binarize=0), X, y if classes == 10 else y == 1


def adult():
    table = pd.read_csv(Path(DATA) / "adult/adult.data", header=None, skipinitialspace=True)
    return CRLR(), scale(pd.get_dummies(table.iloc[:, :-1]).to_numpy(float)), table[14] == ">50K"


def scattered(kind, n=200_000, p=500, entries=15):
    """Each row has one entry in each band of columns, and a shared factor moves them together."""
    rng, band = np.random.default_rng(0), p // entries
    places = (rng.random((n, entries)) + 0.15 * rng.standard_normal((n, 1))) % 1
    columns = (places * band).astype(int) + band * np.arange(entries)
    parts = rng.uniform(0.5, 1.5, n * entries), columns.ravel(), entries * np.arange(n + 1)
    X = sparse.csr_array(parts, (n, p))
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    return kind(), X, y if kind is DWR else y > np.median(y)


def cases():
    """Each row's name and its data."""
    if DATA:
        for domain in ("dslr", "webcam", "amazon", "caltech"):
            yield f"CRLR, {domain}, one class", partial(images, domain, 1)
            yield f"CRLR, {domain}, ten classes", partial(images, domain, 10)
        yield "CRLR, Adult", adult
    yield "DWR, wide", partial(selection, 2000, 500)
    yield "CRLR, wide", partial(binary, 2000, 500)
    collinear = partial(split, datasets.make_collinear)
    selected = partial(split, datasets.make_selection_bias)
    for name, make, n, p in [
        ("DWR, tall", selection, 100_000, 50),
        ("CRLR, tall", binary, 100_000, 50),
        ("DWR, long", selection, 1_000_000, 10),
        ("CRLR, long, collinear", collinear, 1_000_000, 10),
        ("CRLR, long, selected", selected, 1_000_000, 10),
    ]:
        yield f"{name}, a tenth", partial(make, n // 10, p)
        yield name, partial(make, n, p)
    yield "DWR, sparse", partial(scattered, DWR)
    yield "CRLR, sparse", partial(scattered, CRLR)


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def gram_pass(X):
    if sparse.issparse(X):
        return np.nan
    w = np.random.default_rng(0).random(len(X))
    return np.median(timeit.repeat(lambda: X.T @ (X * w[:, None]), number=1, repeat=21))


def save(make, file):
    joblib.dump(make(), file)


def measure(file):
    warnings.simplefilter("ignore")
    for model, X, y in selection(300, 6), binary(300, 6):  # this pays for imports and caches
        model.fit(X, y)
    before = peak_bytes()
    model, X, y = joblib.load(file)
    started = time.perf_counter()
    model.fit(X, y)
    seconds, peak = time.perf_counter() - started, peak_bytes()
    return {
        "n": X.shape[0],
        "p": X.shape[1],
        "certified": all(each.converged for each in np.ravel([model.certificate_])),
        "seconds": seconds,
        "passes": seconds / gram_pass(X),
        "memory_over_X": np.nan if sparse.issparse(X) else (peak - before) / X.nbytes,
        "gigabytes": peak / 1e9,
    }


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(*words):
    rows = {}
    with TemporaryDirectory() as folder:
        for name, make in cases():
            if not words or any(word in name for word in words):
                apart(save, make, file := Path(folder) / "data")
                rows[name] = apart(measure, file)
                print(f"{name}: {rows[name]['seconds']:.1f} s", flush=True)
    print(pd.DataFrame.from_dict(rows, "index").to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
