"""glmnet at its default threshold, through R. On Debian: apt-get install r-cran-glmnet."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


@cache
def is_installed() -> bool:
    command = ["Rscript", "-e", "library(glmnet)"]
    if shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode:
        return True
    print("glmnet is skipped, since R or its package glmnet is not installed")
    return False


class Fit(NamedTuple):
    seconds: float
    solved: int  # how many of the Cs; glmnet gives up on a path when its iterations run out
    coef: np.ndarray  # at the last of those
    intercept: np.ndarray


def glmnet(X: Any, y: np.ndarray, Cs: Any, l1_ratio: float, limit: float) -> Fit | None:
    """None if it fails, or takes more than `limit` seconds. The Cs must rise."""
    arrays = {"shape": X.shape, "y": y, "Cs": Cs, "l1_ratio": l1_ratio}
    if sparse.issparse(X):
        X = X.tocsc()
        arrays |= {"data": X.data, "indices": X.indices, "indptr": X.indptr}
    else:
        arrays["data"] = X.T
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.asarray(array, float).tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), folder]
        try:
            subprocess.run(command, check=True, timeout=limit, capture_output=True)
        except subprocess.SubprocessError:
            return None
        result = np.fromfile(Path(folder, "result"))
    parameters = result[2:].reshape(-1, X.shape[1] + 1)
    return Fit(result[0], int(result[1]), parameters[:, 1:], parameters[:, 0])
