"""Factor analysis, against cases with a known answer and against a plain search over the same discrepancy."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import analysis
from driftchain.common.errors import ChainError

FACTORS = {"first": ["a", "b", "c"], "second": ["d", "e", "f"]}


def with_covariance(covariance, respondents=120):
    """Return answers whose sample covariance is exactly this."""
    noise = np.random.default_rng(0).normal(size=(respondents, len(covariance)))
    white, _ = np.linalg.qr(noise - noise.mean(axis=0))
    return pd.DataFrame(white @ np.linalg.cholesky(covariance).T * respondents**0.5, columns=list("abcdef"))


def implied(parameters):
    loadings = np.zeros((6, 2))
    loadings[:3, 0], loadings[3:, 1] = parameters[:3], parameters[3:6]
    return loadings @ [[1, parameters[6]], [parameters[6], 1]] @ loadings.T + np.diag(parameters[7:])


TRUE = np.array([0.9, 0.7, 1.4, 0.8, -0.6, 2, 0.4, 0.5, 0.6, 1, 0.3, 0.7, 2])


def test_data_that_follow_the_model_fit_perfectly():
    fit = analysis.cfa(with_covariance(implied(TRUE)), FACTORS)
    assert (fit.converged, fit.df, fit.cfi, fit.rmsea) == (True, 8, 1, 0)
    assert (fit.chisq, fit.srmr, fit.max_factor_correlation) == pytest.approx((0, 0, 0.4), abs=1e-6)


def test_the_figures_of_a_misfit_follow_their_definitions():
    observed = implied(TRUE)
    observed[0, 3] = observed[3, 0] = observed[0, 3] + 0.25

    def discrepancy(model):
        ratio = np.linalg.solve(model, observed)
        return np.trace(ratio) - np.log(np.linalg.det(ratio)) - 6

    best = minimize(lambda parameters: discrepancy(implied(parameters)), TRUE, method="SLSQP", tol=1e-14)
    chisq, baseline = 120 * best.fun, 120 * discrepancy(np.diag(np.diag(observed)))
    residuals = (observed - implied(best.x)) / np.sqrt(np.outer(np.diag(observed), np.diag(observed)))
    expected = (
        chisq,
        1 - (chisq - 8) / (baseline - 15),
        ((chisq - 8) / 960) ** 0.5,
        (np.tril(residuals) ** 2).sum() / 21,
    )
    answers = with_covariance(observed)
    fit = analysis.cfa(pd.concat([answers, answers[:1].assign(a=np.nan)]).assign(name="unused"), FACTORS)
    assert chisq > 15
    assert (fit.chisq, fit.cfi, fit.rmsea, fit.srmr**2) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("change", [lambda t: t.assign(a=3), lambda t: t[:6], lambda t: t.assign(a=t.b)])
def test_answers_that_cannot_be_fitted_do_not_converge(change):
    fit = analysis.cfa(change(with_covariance(implied(TRUE))), FACTORS)
    assert (fit.converged, fit.df, np.isnan(fit.cfi)) == (False, 8, True)


@pytest.mark.parametrize(
    ("factors", "phrase"),
    [
        ({"x": ["a", "b", "z"]}, "no column z"),
        ({"x": ["a", "b"]}, "not identified"),
        ({}, "not identified"),
        ({"x": ["a", "b", "name"]}, "numbers"),
    ],
)
def test_mistakes(factors, phrase):
    with pytest.raises(ChainError, match=phrase):
        analysis.cfa(with_covariance(implied(TRUE)).assign(name="text"), factors)
