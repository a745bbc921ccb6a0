"""Confirmatory factor analysis by maximum likelihood. It gives the fits of R's lavaan with `std.lv=TRUE`.

The model of the answers' covariance is Σ = ΛΦΛᵀ + Θ. Λ holds each item's loading on its factor, Φ the factors'
correlations, and the diagonal Θ each item's own variance. As in lavaan, none of them is bounded.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize

from driftchain.common.errors import ChainError

Floats = NDArray[np.float64]

MAX_ITERATIONS = 300
MAX_GRADIENT = 1e-6  # A fit has converged if no parameter has a steeper gradient.
MAX_LOADING = 20  # In standard deviations of the item. Beyond this, the fit is running off to infinity.
IMPOSSIBLE = 1e10  # The discrepancy of parameters whose Σ is no covariance matrix.


@dataclass(frozen=True)
class FactorFit:
    """How well a factor model fits. If it has not `converged`, all figures but `df` are NaN."""

    df: int
    converged: bool = False
    chisq: float = math.nan
    cfi: float = math.nan
    rmsea: float = math.nan
    srmr: float = math.nan
    max_factor_correlation: float = math.nan  # In absolute value. From 1 on, two factors cannot be told apart.


def cfa(answers: pd.DataFrame, factors: Mapping[str, Sequence[Hashable]]) -> FactorFit:
    """Fit correlated factors to `answers`, which has a row for each respondent. `factors` names each factor's columns.

    A respondent with a missing answer is left out. No fit converges if an item is constant, or if there are not more
    respondents than items.
    """
    items = list(dict.fromkeys(item for columns in factors.values() for item in columns))
    for item in items:
        if item not in answers.columns:
            raise ChainError(f"The answers have no column {item}. Check the factors.")
        if not pd.api.types.is_numeric_dtype(answers[item]):
            raise ChainError(f"The column {item} must hold numbers. Give each point of the scale a number.")
    model = _Model(np.array([[item in columns for columns in factors.values()] for item in items]))
    if not factors or model.df < 0 or model.pattern.sum(axis=0).min() < 2:
        raise ChainError("This factor model is not identified. Give each factor more items: three are enough.")

    values = answers[items].dropna().to_numpy(dtype=np.float64)
    if len(values) <= len(items) or not np.isfinite(values).all() or np.ptp(values, axis=0).min() == 0:
        return FactorFit(model.df)
    # The fit does not depend on the items' scales, so correlations stand in for covariances.
    observed = np.corrcoef(values, rowvar=False)
    if np.linalg.eigvalsh(observed)[0] < 1e-10:
        return FactorFit(model.df)
    parameters = model.fit(observed)
    return FactorFit(model.df) if parameters is None else _describe(model, parameters, observed, len(values))


def _describe(model: "_Model", parameters: Floats, observed: Floats, respondents: int) -> FactorFit:
    chisq = max(respondents * model.discrepancy(parameters, observed), 0.0)
    excess = max(chisq - model.df, 0.0)
    # The baseline model has independent items.
    baseline_excess = -respondents * np.linalg.slogdet(observed)[1] - math.comb(len(observed), 2)
    residuals = (observed - model.covariance(parameters))[np.triu_indices(len(observed))]
    _, correlations, _ = model.matrices(parameters)
    return FactorFit(
        model.df,
        converged=True,
        chisq=chisq,
        cfi=1 - excess / max(excess, float(baseline_excess)) if excess else 1.0,
        rmsea=math.sqrt(excess / (respondents * model.df)) if model.df else 0.0,
        srmr=math.sqrt(np.mean(residuals**2)),
        max_factor_correlation=float(np.abs(np.triu(correlations, 1)).max()),
    )


class _Model:
    """A factor model. `pattern` [items, factors] says which loadings are free.

    A vector of parameters has those loadings, then the factors' correlations, and then the items' own variances.
    """

    def __init__(self, pattern: NDArray[np.bool_]) -> None:
        self.pattern = np.atleast_2d(pattern)
        self._items, self._factors = self.pattern.shape
        self._pairs = list(combinations(range(self._factors), 2))
        self._loadings = int(self.pattern.sum())
        self.df = math.comb(self._items + 1, 2) - self._loadings - len(self._pairs) - self._items

    def matrices(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Return Λ, Φ and the diagonal of Θ."""
        free_loadings, free_correlations, variances = np.split(parameters, [self._loadings, -self._items])
        loadings = np.zeros(self.pattern.shape)
        loadings[self.pattern] = free_loadings
        correlations = np.eye(self._factors)
        for (first, second), value in zip(self._pairs, free_correlations, strict=True):
            correlations[first, second] = correlations[second, first] = value
        return loadings, correlations, variances

    def covariance(self, parameters: Floats) -> Floats:
        loadings, correlations, variances = self.matrices(parameters)
        return loadings @ correlations @ loadings.T + np.diag(variances)

    def discrepancy(self, parameters: Floats, observed: Floats) -> float:
        """Return ln|Σ| − ln|S| + tr(SΣ⁻¹) − p, which the fit minimises."""
        implied = self.covariance(parameters)
        eigenvalues = np.linalg.eigvalsh(implied)
        if eigenvalues[0] < 1e-10:
            return IMPOSSIBLE
        log_ratio = np.log(eigenvalues).sum() - np.linalg.slogdet(observed)[1]
        return float(log_ratio + np.trace(np.linalg.solve(implied, observed)) - self._items)

    def fit(self, observed: Floats) -> Floats | None:
        """Return the parameters with the least discrepancy, or None if the search does not converge."""
        search = minimize(
            self.discrepancy,
            self._start(observed),
            args=(observed,),
            jac=self._gradient,
            method="BFGS",
            options={"maxiter": MAX_ITERATIONS, "gtol": MAX_GRADIENT / 100},
        )
        parameters: Floats = search.x
        is_flat = np.abs(self._gradient(parameters, observed)).max() < MAX_GRADIENT
        return parameters if is_flat and np.abs(parameters[: self._loadings]).max() < MAX_LOADING else None

    def _start(self, observed: Floats) -> Floats:
        """Return uncorrelated factors, each along the first principal component of its items."""
        loadings = np.zeros(self.pattern.shape)
        for factor, has_item in enumerate(self.pattern.T):
            eigenvalues, eigenvectors = np.linalg.eigh(observed[np.ix_(has_item, has_item)])
            loadings[has_item, factor] = 0.8 * eigenvectors[:, -1] * math.sqrt(eigenvalues[-1])
        return np.concatenate([loadings[self.pattern], np.zeros(len(self._pairs)), np.full(self._items, 0.5)])

    def _gradient(self, parameters: Floats, observed: Floats) -> Floats:
        loadings, correlations, _ = self.matrices(parameters)
        implied = self.covariance(parameters)
        inverse = np.linalg.pinv(implied, hermitian=True)
        by_covariance = inverse @ (implied - observed) @ inverse
        by_correlation = 2 * loadings.T @ by_covariance @ loadings
        return np.concatenate(
            [
                (2 * by_covariance @ loadings @ correlations)[self.pattern],
                [by_correlation[pair] for pair in self._pairs],
                np.diag(by_covariance),
            ]
        )
