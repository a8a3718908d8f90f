"""Real and synthetic classification data. The real sets come from Debian packages:

    mkdir data && cd data
    apt-get download dataset-fashion-mnist r-cran-mlbench wordnet-base
    for package in *.deb; do dpkg -x $package .; done
    export FASTSOFTMAX_DATA=$PWD

Fashion-MNIST is Zalando's (MIT). Letter, Shuttle and Vehicle are from the UCI repository, as
packaged in mlbench by Leisch and Dimitriadou. WordNet is Princeton University's.
"""

import gzip
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer

Data = tuple[Any, np.ndarray]
ROOT = Path(os.environ.get("FASTSOFTMAX_DATA", "/"), "usr")


def fashion() -> Data:
    def read(name: str, offset: int) -> np.ndarray:
        path = ROOT / f"share/datasets/fashion-mnist/train-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8)


def mlbench(name: str, label: str) -> Data:
    import rdata

    with warnings.catch_warnings(action="ignore"):
        frame = rdata.read_rda(ROOT / f"lib/R/site-library/mlbench/data/{name}.rda")[name]
    return np.array(frame.drop(columns=label), float, order="C"), np.array(frame[label].cat.codes)


def wordnet() -> Data:
    """From a word's gloss to its lexicographer file."""
    files = [ROOT / f"share/wordnet/data.{part}" for part in ("noun", "verb", "adj", "adv")]
    lines = [line for path in files for line in path.read_text().splitlines() if line[0] != " "]
    X = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(
        s.split("|", 1)[1] for s in lines
    )
    return X, np.array([int(line.split()[1]) for line in lines])


def synthetic(rows: int, columns: int, classes: int, per_row: int = 0, seed: int = 0) -> Data:
    """Labels drawn from a softmax model. Dense columns are correlated and of unequal scale;
    sparse ones (`per_row` entries a row) have Zipf frequencies."""
    rng = np.random.default_rng(seed)
    if per_row:
        where = (columns ** rng.random(rows * per_row) - 1).astype(np.int32)
        entries = (rng.random(len(where)) + 0.5) / per_row**0.5
        X = sparse.csr_matrix((entries, where, np.arange(rows + 1) * per_row), (rows, columns))
        X.sum_duplicates()
        w = 2 * rng.standard_normal((columns, classes))
    else:
        X = rng.standard_normal((rows, columns))
        X += rng.standard_normal((rows, 5)) @ rng.standard_normal((5, columns)) / 2
        scales = np.exp(rng.standard_normal(columns) / 2)
        X *= scales
        w = rng.standard_normal((columns, classes)) * 1.5 / columns**0.5 / scales[:, None]
    parts = (X[i : i + 4096] @ w for i in range(0, rows, 4096))
    return X, np.concatenate([(z + rng.gumbel(size=z.shape)).argmax(axis=1) for z in parts])


SETS: dict[str, Callable[[], Data]] = {
    "wine": partial(datasets.load_wine, return_X_y=True),
    "digits": partial(datasets.load_digits, return_X_y=True),
    "Vehicle": partial(mlbench, "Vehicle", "Class"),
    "Letter": partial(mlbench, "LetterRecognition", "lettr"),
    "Shuttle": partial(mlbench, "Shuttle", "Class"),
    "Fashion-MNIST": fashion,
    "WordNet": wordnet,
    "300x20, 4 classes": partial(synthetic, 300, 20, 4),
    "500x5000, 5 classes": partial(synthetic, 500, 5000, 5),
    "200000x50, 2 classes": partial(synthetic, 200_000, 50, 2),
    "30000x100, 100 classes": partial(synthetic, 30_000, 100, 100),
    "10000x32, 1000 classes": partial(synthetic, 10_000, 32, 1000),
    "sparse 20000x10000, 100 classes": partial(synthetic, 20_000, 10_000, 100, 30),
    "sparse 8000x1000, 1000 classes": partial(synthetic, 8000, 1000, 1000, 20),
}
