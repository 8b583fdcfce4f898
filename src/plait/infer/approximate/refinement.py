"""Smoothing by propagation, checked and refined by Gibbs sampling where coupling is strong."""

from functools import partial

import numpy as np

from plait.infer.answer import Answer
from plait.infer.approximate.averages import CHAINS, WORST_SETTLED, Averages, trust
from plait.infer.approximate.filters import likelihoods
from plait.infer.approximate.job import Job, seed_for, whole_groups
from plait.infer.approximate.lanes import sampler_for
from plait.infer.approximate.propagation import SEVERE, STRONG, Smoother
from plait.plan.effort import SECOND
from plait.plan.structure import site_mask

# Propagation is suspect where it has not settled after four sweeps, or where loops are STRONG.
# Where they are SEVERE, a pilot run does not clear it.
_POOR = 0.001  # it is surely poor where the fourth sweep still moves beliefs this far on average
# Sampling stops at these standard errors, on average and at worst...
_MEAN_ERROR, _WORST_ERROR = 0.004, 0.015
# ...or, after the pilot, once it finds propagation this near, as a root mean square and at worst.
_NEAR, _NEAR_AT_WORST = 0.005, 0.03
_TRIFLE, _PILOT, _BUDGET = 0.02 * SECOND, 0.4 * SECOND, 2.1 * SECOND
_LENIENCE = WORST_SETTLED / _WORST_ERROR  # once the budget is spent
_STUCK = 2.0  # chains with such an R-hat have each kept to their own corner
# Fewer sweeps than these would be noisier than propagation that is suspect, and that is poor.
_SWEEPS_IF_SUSPECT, _SWEEPS_IF_POOR = 1000, 250


def smooth(job: Job, answer: Answer) -> None:
    smoother = Smoother(job).settle(4)
    refiner, poor = _consider_refining(smoother)
    if refiner is None or not refiner.variables[job.holes > 0].all():
        smoother.settle()
    job.report(smoother.marginals(), job.wiring.columns, answer.marginals, answer.columns)
    unsettled = smoother.unsettled() | poor | smoother.unreliable()
    scores = smoother.log_likelihoods()
    if smoother.impossible.any() or not unsettled.any():
        answer.log_likelihoods += scores
    else:  # sweeps that feed on their own echo make the Bethe estimate far too high
        answer.deferred.append(partial(likelihoods, job, seed_for(answer)))
    if refiner is not None and answer.possible:
        unsettled = np.where(refiner.variables, refiner.refine(answer), unsettled)
    answer.settled &= not unsettled.any()


def _consider_refining(smoother: Smoother) -> tuple["_Refiner | None", np.ndarray]:
    """A refiner for the suspect groups that can afford one; and the variables that are poor."""
    job = smoother.job
    strengths = job.loop_strengths
    suspect = smoother.unsettled() | (strengths > STRONG)
    if not suspect.any() or smoother.impossible.any():
        return None, np.zeros_like(suspect)
    groups = job.groups()
    holes = np.bincount(groups, job.holes)[groups]
    poor = np.bincount(groups, smoother.drifts)[groups] > _POOR * holes
    sweeps = np.where(poor, _SWEEPS_IF_POOR, _SWEEPS_IF_SUSPECT)
    # A Gibbs sweep costs at least a tenth as much as a pass of propagation.
    chosen = whole_groups(suspect, groups)
    chosen &= sweeps * smoother.cost * holes / job.holes.sum() < 10 * job.budget(_BUDGET)
    chosen &= whole_groups((job.holes > 0) & site_mask(job.spec), groups)
    if (chosen | poor).any():
        looped = whole_groups(smoother.looped(), groups)
        chosen, poor = chosen & looped, poor & looped
    for variables in (chosen, chosen & poor):
        if variables.any():
            severe = poor | whole_groups(strengths > SEVERE, groups)
            refiner = _Refiner(smoother, variables, groups, severe)
            if refiner.chains.costs @ sweeps < refiner.chains.width * job.budget(_BUDGET):
                return refiner, poor
    return None, poor


class _Refiner:
    def __init__(
        self, smoother: Smoother, variables: np.ndarray, groups: np.ndarray, severe: np.ndarray
    ) -> None:
        self.smoother, self.variables, self.groups = smoother, variables, groups
        self.severe, self.job = severe, smoother.job.only(variables)
        self.chains = sampler_for(self.job, "sampling")

    def refine(self, answer: Answer) -> np.ndarray:
        """Correct the marginals, and return which variables are still unsettled."""
        chains, job, budget = self.chains, self.job, self.job.budget(_BUDGET)
        if not chains.start_from(CHAINS, self.smoother, seed_for(answer)):
            return self.variables
        averages = Averages(chains, budget)
        ledger = chains.ledger
        propagated = ledger.read(self.smoother.marginals(), job.wiring.columns)
        while (open_ := self._open(averages, propagated)).any() and averages.can_double(budget):
            averages.double(open_)
        r_hats = averages.r_hats()
        answer.r_hat = max(answer.r_hat or 1.0, float(r_hats.max()))
        stuck = whole_groups(r_hats > _STUCK, self.groups)
        gaps = averages.means - propagated
        weights = trust(ledger, gaps, averages.variances, partial(np.sum, axis=0)) * ~stuck
        ledger.write(propagated + ledger.of_cells(weights) * gaps, answer.marginals, answer.columns)
        return self._open(averages, propagated, _LENIENCE) | stuck

    def _open(self, averages: Averages, propagated: np.ndarray, allowed: float = 1) -> np.ndarray:
        """The groups that need more sweeps."""
        errors, gaps = np.sqrt(averages.variances), np.abs(averages.means - propagated)
        rough = averages.mean(errors, self.groups) > allowed**2 * _MEAN_ERROR
        rough |= averages.worst(errors) > allowed * _WORST_ERROR
        rough |= self.variables & (averages.spent < _TRIFLE * (allowed == 1))
        if averages.sweeps >= 64:  # by now, chains that disagree this much will never agree
            rough &= ~whole_groups(averages.r_hats() > 2 * _STUCK, self.groups)
        if averages.spent < _PILOT:
            return whole_groups(rough, self.groups)
        excess = averages.mean(gaps**2 - averages.variances, self.groups)
        # A tenth of the noise allows for the error of that difference.
        far = excess + 0.1 * averages.mean(averages.variances, self.groups) > _NEAR**2
        far |= averages.worst(gaps - 8 * errors) > _NEAR_AT_WORST
        return whole_groups(rough, self.groups) & (whole_groups(far, self.groups) | self.severe)
