"""Smoothing by sampling alone, for networks with logistic rules."""

from dataclasses import replace
from functools import partial

import numpy as np

from plait.infer.answer import Answer
from plait.infer.approximate.averages import CHAINS, WORST_SETTLED, Averages
from plait.infer.approximate.chains import Chains
from plait.infer.approximate.filters import particle_filter, particle_likelihoods
from plait.infer.approximate.job import Job, seed_for
from plait.infer.approximate.paths import MIXED, start
from plait.plan.effort import SECOND

# Sampling goes on to these standard errors, on average and at worst: the first while that is cheap,
# and the second and third if they are within reach.
_FINE, _FINE_BUDGET = 0.003, 0.8 * SECOND
_FAIR, _WORST, _BUDGET = 0.02, 0.015, 2.1 * SECOND
_FAIR_R_HAT = 1.3  # the worst of all cells


def smooth(job: Job, answer: Answer) -> None:
    """Rows after the last evidence are forecasts, which particles draw far better than chains."""
    rows = np.arange(job.rows)
    next_seen = np.minimum.accumulate(np.where(job.seen, rows, job.rows)[::-1])[::-1]
    ahead = np.append(job.origins, -1)[next_seen] != job.origins
    seed = seed_for(answer)
    if job.hidden[ahead].any():
        logs, steady = particle_filter(job, seed, answer.marginals, answer.columns, ahead)
        answer.log_likelihoods += job.by_sequence(logs)
        answer.settled &= steady
    else:
        answer.deferred.append(partial(particle_likelihoods, job, seed))
    if answer.possible and job.hidden[~ahead].any():
        past = replace(job.only(~ahead[:, None]), left=job.left * (1 - ahead.mean()))
        _average(past, answer)


def _average(job: Job, answer: Answer) -> None:
    if not start(chains := Chains(job, "sampling"), answer, CHAINS):
        return
    averages, together = Averages(chains, job.budget(_BUDGET)), np.zeros(job.spec.variables, int)
    while True:
        errors = np.sqrt(averages.variances)
        mean, worst = averages.mean(errors, together)[0], averages.worst(errors).max()
        r_hat = float(averages.r_hats().max())
        fair = mean <= _FAIR and r_hat <= _FAIR_R_HAT
        reachable = worst**2 * averages.spent < WORST_SETTLED**2 * job.budget(_BUDGET)
        pressing = not fair or (reachable and worst > _WORST)
        done = not pressing and mean <= _FINE and r_hat <= MIXED
        if done or not averages.can_double(job.budget(_BUDGET if pressing else _FINE_BUDGET)):
            break
        averages.double(job.holes > 0)
    chains.ledger.write(averages.means, answer.marginals, answer.columns)
    answer.r_hat = max(answer.r_hat or 1.0, r_hat)
    answer.settled &= bool(fair and worst <= WORST_SETTLED)
