"""Real and synthetic classification data. The real sets come from Debian packages:

    mkdir data && cd data
    apt-get download dataset-fashion-mnist r-cran-mlbench wordnet-base
    for package in *.deb; do dpkg -x $package .; done
    export FASTSOFTMAX_DATA=$PWD

Put Banking77's training set there too, as banking77.csv with the columns text and category. The
embeddings are computed on first use, with models from Hugging Face, and kept in that folder.

Banking77 was labelled by PolyAI (Casanueva et al., 2020; CC BY 4.0).
Fashion-MNIST is Zalando's (MIT). Letter, Shuttle and Vehicle are from the UCI repository, as
packaged in mlbench by Leisch and Dimitriadou. WordNet is Princeton University's.
"""

import csv
import gzip
import os
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

Data = tuple[Any, np.ndarray]
ROOT = Path(os.environ.get("FASTSOFTMAX_DATA", "/"), "usr")
MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"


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


def wordnet_lines(*parts: str) -> list[str]:
    files = [ROOT / f"share/wordnet/data.{part}" for part in parts]
    return [line for path in files for line in path.read_text().splitlines() if line[0] != " "]


def wordnet() -> Data:
    """From a word's gloss to its lexicographer file."""
    lines = wordnet_lines("noun", "verb", "adj", "adv")
    X = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(
        s.split("|", 1)[1] for s in lines
    )
    return X, np.array([int(line.split()[1]) for line in lines])


def hypernyms() -> Data:
    """From a noun's gloss to its hypernym: up to 15 glosses for each of the 1,000 commonest."""
    glosses = defaultdict(list)
    for line in wordnet_lines("noun"):
        if " @ " in line:
            glosses[line.split(" @ ")[1].split()[0]].append(line.split("|", 1)[1])
    groups = [texts[:15] for texts in sorted(glosses.values(), key=len, reverse=True)[:1000]]
    labels = np.repeat(np.arange(len(groups)), [len(texts) for texts in groups])
    return [text for texts in groups for text in texts], labels


def banking77() -> Data:
    with (ROOT.parent / "banking77.csv").open(newline="") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    return list(texts), np.unique(labels, return_inverse=True)[1]


def vectorised(source: Callable[[], Data], vectoriser: Any) -> Data:
    texts, y = source()
    return vectoriser.fit_transform(texts), y


def embedded(source: Callable[[], Data], model: str, unit: bool = False) -> Data:
    (texts, y), kept = source(), ROOT.parent / f"{source.__name__}-{Path(model).name}.npy"
    if not kept.exists():
        command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("embed.py")),
            model,
            str(kept),
        ]
        lines = "\n".join(" ".join(text.split()) for text in texts)
        subprocess.run(command, input=lines, text=True, check=True)
    return normalize(np.load(kept)) if unit else np.load(kept), y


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

# What people fit today: linear probes on embeddings, and text.
PROBES: dict[str, Callable[[], Data]] = {
    "Banking77 MiniLM": partial(embedded, banking77, MINILM),
    "Banking77 MiniLM, unit rows": partial(embedded, banking77, MINILM, unit=True),
    "Banking77 DistilBERT": partial(embedded, banking77, DISTILBERT),
    "Hypernyms MiniLM, 1000 classes": partial(embedded, hypernyms, MINILM, unit=True),
    "Banking77 TF-IDF": partial(vectorised, banking77, TfidfVectorizer()),
    "Banking77 hashed": partial(
        vectorised, banking77, HashingVectorizer(ngram_range=(1, 2), n_features=2**16)
    ),
}

# More shapes on which L1 is used.
FOR_L1: dict[str, Callable[[], Data]] = {
    "300x10000, 2 classes": partial(synthetic, 300, 10_000, 2),
    "300x10000, 4 classes": partial(synthetic, 300, 10_000, 4),
    "5000x500, 2 classes": partial(synthetic, 5000, 500, 2),
    "20000x50, 6 classes": partial(synthetic, 20_000, 50, 6),
    "sparse 20000x10000, 2 classes": partial(synthetic, 20_000, 10_000, 2, 30),
    "sparse 5000x5000, 10 classes": partial(synthetic, 5000, 5000, 10, 30),
}
