"""The results of `summary`, as arrays, frames and tables."""

from __future__ import annotations  # so that help() shows short names of types

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from .._types import Array
from . import tables

INTERCEPT = "intercept"


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What a classifier's `summary` returns. It prints as a table.

    Attributes
    ----------
    coef, std_err, z, p_value : ndarray of shape (n_classes - 1, 1 + n_features)
        Each class but `base`, against `base`, with the intercept first. If none was fitted, its
        `coef` is 0 and the others are NaN. The tests are two-sided.
    covariance : ndarray
        Of ``coef.ravel()``.
    marginal_effects, marginal_std_err : ndarray of shape (n_classes, n_features)
        The derivative of each probability in each feature, averaged over the rows.
    log_likelihood, null_log_likelihood : float
        The null model has only intercepts. If the model has no constant, it has equal chances.
    lr_p_value : float
        Of the likelihood ratio against the null model, which takes the rows to be independent.
    aic, bic, pseudo_r2 : float
        The last is McFadden's.
    classes, base, features
        The class labels, the base among them, and the names of the columns.
    observations : float
        The sum of the weights.
    model, errors, has_intercept, has_odds, null_parameters
        What the tables need to describe the fit.
    """

    __module__ = "fastsoftmax"

    coef: Array
    covariance: Array
    marginal_effects: Array
    marginal_std_err: Array
    log_likelihood: float
    null_log_likelihood: float
    observations: float
    classes: Array
    base: Any
    features: list[Any]
    model: str  # its name
    errors: str  # the kind of covariance, in words
    has_intercept: bool
    has_odds: bool
    null_parameters: int

    @property
    def std_err(self) -> Array:
        errors = np.sqrt(self.covariance.diagonal()).reshape(self.coef.shape)
        errors[:, : not self.has_intercept] = np.nan
        return errors

    @property
    def z(self) -> Array:
        return self.coef / self.std_err

    @property
    def p_value(self) -> Array:
        return _two_sided(self.z)

    @property
    def _parameters(self) -> int:
        return self.coef[:, not self.has_intercept :].size

    @property
    def lr_p_value(self) -> float:
        ratio = max(2 * (self.log_likelihood - self.null_log_likelihood), 0)
        return float(special.chdtrc(self._parameters - self.null_parameters, ratio))

    @property
    def aic(self) -> float:
        return 2 * (self._parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        return float(self._parameters * np.log(self.observations) - 2 * self.log_likelihood)

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.log_likelihood / self.null_log_likelihood

    def conf_int(self, level: float = 0.95) -> Array:
        """Return normal intervals, shaped like `coef` with a last axis of low and high."""
        return _intervals(self.coef, self.std_err, level)

    def to_frame(
        self, level: float = 0.95, *, odds_ratios: bool = False, marginal: bool = False
    ) -> Any:
        """Return a pandas DataFrame with a row for each class and term.

        Parameters
        ----------
        level : float
            Of the intervals.
        odds_ratios : bool
            Give ``exp(coef)``, with its standard error and interval. Probit has no odds ratios.
        marginal : bool
            Give the marginal effects in place of the coefficients.
        """
        import pandas

        classes, terms, columns = self._columns(level, odds_ratios, marginal)
        index = pandas.MultiIndex.from_product([classes, terms], names=["class", "term"])
        return pandas.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def table(
        self, level: float = 0.95, *, odds_ratios: bool = False, marginal: bool = False
    ) -> tables.Table:
        """Return the same as `to_frame`, with the fit's statistics, to print or to display."""
        classes, terms, columns = self._columns(level, odds_ratios, marginal)
        against = "average marginal effects" if marginal else f"against class {self.base}"
        heading = [
            f"{self.model}, {against}",
            f"{self.observations:,.10g} observations; {self.errors}; {100 * level:g}% intervals",
            f"Log-likelihood {self.log_likelihood:.4f}; null model {self.null_log_likelihood:.4f}; "
            f"likelihood-ratio p {tables.p_value(self.lr_p_value)}",
            f"AIC {self.aic:.2f}; BIC {self.bic:.2f}; pseudo R2 {self.pseudo_r2:.4f}",
        ]
        return tables.Table(heading, classes, terms, columns)

    def _columns(
        self, level: float, odds_ratios: bool, marginal: bool
    ) -> tuple[list[Any], list[Any], dict[str, Array]]:
        if odds_ratios and (marginal or not self.has_odds):
            raise ValueError("only the coefficients of a logit model have odds ratios")
        classes, terms = list(self.classes), self.features
        name, values, errors = "effect", self.marginal_effects, self.marginal_std_err
        if not marginal:
            shown = np.s_[:, not self.has_intercept :]
            name, values, errors = "coef", self.coef[shown], self.std_err[shown]
            classes = [label for label in classes if label != self.base]
            terms = [INTERCEPT] * self.has_intercept + terms
        z, limits = values / errors, _intervals(values, errors, level)
        if odds_ratios:
            with np.errstate(over="ignore"):
                name, values, limits = "odds_ratio", np.exp(values), np.exp(limits)
                errors = errors * values
        columns = {name: values, "std_err": errors, "z": z, "p_value": _two_sided(z)}
        return classes, terms, columns | {"low": limits[..., 0], "high": limits[..., 1]}

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _two_sided(z: Array) -> Array:
    return 2 * special.ndtr(-abs(z))


def _intervals(values: Array, errors: Array, level: float) -> Array:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level!r}")
    return values[..., None] + errors[..., None] * special.ndtri((1 - level) / 2) * [1, -1]
