"""The prior on a logistic rule's effects, and the Newton steps that fit them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

from plait import Logistic, Network, Site, Table
from plait.learn.em.curvature import with_curvature
from plait.learn.em.unknowns import Unknowns


def sticky(scale, sites=3, size=10):
    effects = scale * np.random.default_rng(0).normal(size=(sites, 2, size, size))
    effects[:, 0] += 4 * scale * np.eye(size)
    rules = [{(i + j) % sites: e for j, e in enumerate(own)} for i, own in enumerate(effects)]
    return Network({i: Site(size, Logistic(np.zeros(size), rule)) for i, rule in enumerate(rules)})


@pytest.mark.parametrize("prior", [0.5, 3])
def test_the_fit_is_the_top_of_the_likelihood_times_the_prior(prior):
    codes = sticky(1, 2, 3).simulate(80).to_numpy()

    def logs(numbers):
        own, other = numbers.reshape(2, 3, 3)
        return log_softmax(own[codes[:-1, 0]] + other[codes[:-1, 1]], 1)

    def loss(numbers):
        centred = (np.eye(3) - 1 / 3) @ numbers.reshape(2, 3, 3) @ (np.eye(3) - 1 / 3)
        return prior * np.square(centred).sum() / 2 - logs(numbers)[range(79), codes[1:, 0]].sum()

    assert len(np.unique(codes[:-1, 0])) == len(np.unique(codes[:-1, 1])) == 3
    model = sticky(0, 2, 3).fit(codes, prior=prior).model
    best = np.exp(logs(minimize(loss, np.zeros(18)).x))
    assert_allclose(model.predict(codes).to_numpy()[1:, 0], best, atol=1e-3)


def test_each_row_of_logits_is_scaled_by_its_own_block_of_the_hessian():
    rng = np.random.default_rng(0)
    effect, slope = rng.normal(size=(2, 3)), rng.normal(size=3)
    rule = Logistic(rng.normal(size=3), {("a", 2): effect}, {"x": slope})
    model = Network({"a": Site(2, Table([], [0.3, 0.7])), "b": Site(3, rule)})
    columns = {"a": rng.integers(2, size=50), "b": rng.integers(3, size=50)}
    coded = model._code(table := pd.DataFrame(columns | {"x": rng.normal(size=50)}))
    piece = with_curvature(Unknowns(model._spec, coded), coded).pieces[-1]
    piece.newton.step(piece.start, np.zeros(12))

    earlier = table["a"].to_numpy()[np.maximum(np.arange(1, 50) - 2, 0)]
    design = np.column_stack([np.ones(49), np.eye(2)[earlier], table["x"][1:]])
    chances = np.exp(log_softmax(design @ piece.start.reshape(4, 3), 1))
    steps = rng.normal(size=(4, 3))
    steps -= steps.mean(1, keepdims=True)
    pulls = np.zeros((4, 3))
    for numbers, p in zip(design, chances, strict=True):
        pulls += numbers[:, None] ** 2 * (steps @ (np.diag(p) - np.outer(p, p)))
    assert_allclose(3 * piece.newton.scaled(pulls.ravel()), steps.ravel(), atol=1e-3)


@pytest.mark.parametrize(("holes", "method"), [(0, "auto"), (0.2, "approximate")])
def test_many_statuses_that_seldom_change_are_fitted_in_few_steps(holes, method):
    truth = sticky(1)
    data, later = truth.simulate(4000, seed=0), truth.simulate(4000, seed=1)
    data = data.mask(np.random.default_rng(0).random(data.shape) < holes)
    fit = sticky(0).fit(data, method=method)
    assert fit.converged and len(fit.history) < 40
    # Maximum likelihood would lose half a nat for each parameter, if no status were rare.
    assert truth.log_likelihood(later) - fit.model.log_likelihood(later) < fit.free_parameters
