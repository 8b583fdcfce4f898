"""Published analyses, each from one call."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plait


def test_earthquakes_with_a_stationary_start(real_data):
    quakes = pd.read_csv(real_data / "series" / "earthquakes.csv")
    fit = plait.fit_hmm(quakes, 3, "poisson", start="stationary", prior=0)
    assert fit.log_likelihood == pytest.approx(-329.460, abs=1e-3)


def test_response_times_under_a_changing_pay_off(real_data):
    speed = pd.read_csv(real_data / "studies" / "speed.csv")
    speed["Pacc"] = speed["Pacc"].shift()
    plain, moved = (
        plait.fit_hmm(speed, 2, {"rt": "gaussian"}, inputs=inputs, prior=0)
        for inputs in (None, "Pacc")
    )
    assert_allclose([plain.log_likelihood, moved.log_likelihood], [-88.73, -44.20], atol=0.005)
    assert moved.model.log_likelihood(speed) == pytest.approx(moved.log_likelihood)


def test_the_federal_funds_rate(real_data):
    rates = pd.read_csv(real_data / "studies" / "fedfunds.csv")
    level, lagged = (
        plait.fit_hmm(rates, 2, covariance="tied", start="stationary", lags=lags, prior=0)
        for lags in (0, 1)
    )
    assert_allclose([level.log_likelihood, lagged.log_likelihood], [-508.636, -264.711], atol=1e-3)
    means = level.parameters.loc[["means[0]", "means[1]"], ["value", "error"]]
    assert_allclose(means, [[3.709, 0.177], [9.557, 0.300]], atol=1e-3)


def test_elk(real_data):
    elk = [track for _, track in pd.read_csv(real_data / "studies" / "elk_steps.csv").groupby("ID")]
    emission = {"step": "gamma", "angle": "von_mises"}
    fit = plait.fit_hmm(elk, 2, emission, inputs="dist_water")
    assert_allclose(fit.model.emission["step"].means, [0.355, 3.36], rtol=0.015)
    fit = plait.fit_hmm(elk, 2, emission, inputs="dist_water", prior=0)
    assert_allclose(fit.model.emission["step"].means, [0.355, 3.36], rtol=0.01)
    slopes = fit.model.slopes["dist_water"]
    found = fit.log_likelihood, slopes[0, 1], slopes[1, 0]
    assert_allclose(found, [-1887.446, -0.366, 1.059], atol=0.002)  # moveHMM's
