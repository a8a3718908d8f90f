"""Softmax regression at many values of C."""

from __future__ import annotations  # so that help() shows short names of types

import time
from typing import Any

import numpy as np

from .._solver.path import Path
from .._types import Array
from . import grids
from .base import DEFAULT_MAX_ITER, DEFAULT_TOL
from .classifiers import SoftmaxClassifier
from .diagnosis import warn_if_short


def softmax_path(
    X: Any,
    y: Any,
    Cs: Any = 50,
    *,
    l1_ratio: float = 0.0,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    class_weight: Any = None,
    counts: bool = False,
    penalty_factor: Any = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    random_state: Any = 0,
    verbose: bool = False,
) -> tuple[Array, Array, Array]:
    """Fit a `SoftmaxClassifier` at each of many values of C, far faster than one by one.

    Parameters
    ----------
    X, y, sample_weight
        As in `SoftmaxClassifier.fit`.
    Cs : int or array_like
        The values, in any order, or how many. The default ones rise and follow the scale of X.
        With an L1 penalty they start where every penalised coefficient is 0.
    l1_ratio, fit_intercept, class_weight, counts, penalty_factor, tol, max_iter, random_state
        As in `SoftmaxClassifier`. Each fit is proved to be within `tol`, or else warns.
    verbose : bool
        Print a line for each C.

    Returns
    -------
    Cs : ndarray of shape (n_Cs,)
    coefs : ndarray of shape (n_Cs, n_classes, n_features), or (n_Cs, 1, n_features) for two classes
        The classes are in sorted order.
    intercepts : ndarray of shape (n_Cs, n_classes) or (n_Cs, 1)

    Examples
    --------
    >>> _, coefs, _ = softmax_path([[0], [1], [8], [9]], [0, 0, 1, 1], [0.1, 1, 10], l1_ratio=1)
    >>> coefs.ravel().round(2)
    array([0.  , 0.68, 1.3 ])
    """
    model = SoftmaxClassifier(
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        class_weight=class_weight,
        counts=counts,
        penalty_factor=penalty_factor,
        tol=tol,
        max_iter=max_iter,
        random_state=random_state,
    )
    values, began = grids.given(Cs), time.perf_counter()
    with model._fitting(y):
        data = model._read(X, y, sample_weight)
        training, problem = model._prepare(data, data.rows)
        start, settings = training.cold_start(), model._settings(training)
        if values is None:
            values = grids.default(Cs, problem, training.null_model(), settings)
        path, whole = Path(start, settings), training.whole
        coefs = np.zeros((len(values), whole.outputs, whole.columns))
        intercepts = np.zeros((len(values), whole.outputs))
        for place in values.argsort(kind="stable"):
            at = training.at(problem, values[place])
            result = training.solve(path, at)
            warn_if_short(f"softmax_path at C={values[place]:.6g}", training, at, result, 2)
            w, intercepts[place] = training.coefficients(result.theta)
            coefs[place] = w.T
            if verbose:
                print(
                    f"C {values[place]:<10.4g}  objective {result.value * training.unit:<16.10g}  "
                    f"non-zero {np.count_nonzero(w):<7}  time {time.perf_counter() - began:.3f} s",
                    flush=True,
                )
    return values, coefs, intercepts
