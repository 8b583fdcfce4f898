"""Learning all of a table's sites, and putting them together."""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import chain, compress
from typing import Any, TypeVar

import numpy as np

from plait import progress
from plait.data.coded import Coded
from plait.learn import settings
from plait.learn.executors import spread
from plait.learn.regression.multinomial import MANY_STATUSES
from plait.learn.select.forecast.offers import Offers
from plait.learn.select.forecast.screen import CoarseScreen, Residuals, Scores, Screen
from plait.learn.select.forecast.site import SiteLearner
from plait.model.history import frequencies
from plait.model.rules import Influence, Input, Rule, Table
from plait.model.site import Site
from plait.threads import serial_blas

Result = TypeVar("Result")
_BATCHES = 16  # of sites that share each pass over the pool of features
_BATCH_SIZES = 10, 32  # at the larger, a pass is no longer bound by reading the pool
_REMOTE_JOBS = 32


def learn_sites(
    offers: Offers, finish: Callable[[SiteLearner], Result], executor: Any, task: str
) -> dict[int, Result]:
    """`finish` of each target's learner."""
    targets = offers.targets if len(offers.rows) else []
    batch = int(np.clip(len(targets) // _BATCHES, *_BATCH_SIZES))
    # Each job in another process makes the pool of features again, so those are kept few.
    size = batch * (1 if executor is None else len(targets) // (batch * _REMOTE_JOBS) + 1)
    with serial_blas():
        if targets and executor is None:
            _ = offers.pool, offers.last_step  # made once, before the threads all want them
        work = partial(_learn_job, offers, finish, batch)
        results = spread(work, _cut(targets, size), executor, task)
    return dict(zip(targets, chain.from_iterable(results), strict=True))


def _cut(sites: list[int], size: int) -> list[list[int]]:
    return [sites[first : first + size] for first in range(0, len(sites), size)]


def _learn_job(
    offers: Offers, finish: Callable[[SiteLearner], Result], size: int, sites: list[int]
) -> list[Result]:
    return [result for batch in _cut(sites, size) for result in _learn_batch(offers, finish, batch)]


def _learn_batch(
    offers: Offers, finish: Callable[[SiteLearner], Result], sites: list[int]
) -> list[Result]:
    learners, results = [SiteLearner(offers, site) for site in sites], []
    first = offers.pool.grouped([learner.first_residuals() for learner in learners])
    for learner, scores in zip(learners, first, strict=True):
        learner.choose_parents(scores)
    left = [learner.unexplained() for learner in learners]
    second = _second_scores(offers.pool, learners, [s[0] for s in first], [f[0] for f in left])
    for main, products in zip(
        second, offers.last_step.grouped([fits[1:] for fits in left]), strict=True
    ):
        learner = learners.pop(0)  # so that its features are freed
        learner.enrich(main, products)
        results.append(finish(learner))
        progress.report("Fitting sites", len(results), len(sites))
    return results


def _second_scores(
    pool: Screen, learners: list[SiteLearner], first: list[Scores], left: list[Residuals]
) -> list[Scores]:
    """A site that took no parent has much the same residuals, and so the same scores."""
    if not isinstance(pool, CoarseScreen):
        return pool.scores(left)
    again = [bool(learner.parents) or learner.size <= MANY_STATUSES for learner in learners]
    found = iter(pool.scores(list(compress(left, again))))
    return [next(found) if anew else scores for anew, scores in zip(again, first, strict=True)]


def make_sites(table: Coded, rules: dict[int, Rule]) -> dict[Hashable, Site]:
    """Every site of the table. A trait stays as it is; any other with no rule is drawn afresh."""
    schema, sites = table.schema, {}
    firsts = table.starts[:-1][np.diff(table.starts) > 0]
    for site, (name, statuses) in enumerate(zip(schema.sites, schema.statuses, strict=True)):
        size = len(statuses)
        shares = frequencies(table.codes[:, site], size)
        rule = rules.get(site) or (Input(shares) if schema.is_input[site] else Table((), shares))
        if schema.is_trait[site]:
            stay = (1 - size * settings.NEVER) * np.eye(size) + settings.NEVER
            rule = Influence({name: (1, stay)})
        # One sequence says little about how the next will start; a panel says a lot.
        initial = np.bincount(table.codes[firsts, site] + 1, minlength=size + 1)[1:] + size * shares
        sites[name] = Site(statuses, rule, initial / initial.sum(), cuts=schema.cuts.get(site))
    return sites
