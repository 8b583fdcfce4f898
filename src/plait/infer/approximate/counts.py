"""The approximate E-step.

Propagation's counts are the gradient of the Bethe log-likelihood, which overrates strong loops, so
a fit that followed them would make them stronger still. There the counts come from Gibbs sampling,
which has no such bias. A fit carries the chains from step to step, so that they warm up only once.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from plait.infer.answer import Answer
from plait.infer.approximate.averages import CHAINS
from plait.infer.approximate.chains import Chains, Sampler
from plait.infer.approximate.filters import particle_likelihoods
from plait.infer.approximate.job import Job, seed_for
from plait.infer.approximate.lanes import sampler_for
from plait.infer.approximate.paths import start
from plait.infer.approximate.propagation import Filter, Smoother
from plait.plan.effort import SECOND

_SWEEPS, _FAST_SWEEPS, _NEAR_ENOUGH = 8, 2, 1e-4
_BIASED = 0.6  # the loop strength from which propagation moves a fitted probability by 0.005
_SAMPLING, _WARMING = 0.1 * SECOND, 6  # for an E-step alone, and the sweeps before its first tally
_TALLIES = 4, 64  # of each chain in such a step, at least and at most
_CARRIED = 2  # sets of chains: a fit gains more from long chains than from many
_FITTING = 2 * SECOND  # for all of a fit's steps
_TERM_COST = 20  # nanoseconds, to tally one
_SCORING = 0.1  # of the usual effort, for particles that only say whether a fit still gains


def by_propagation(job: Job, answer: Answer) -> None:
    if paths := _carried_paths(job, answer):
        _resume(sampler_for(job, "sampling"), paths, answer)
        answer.deferred.append(partial(_filtered_likelihoods, job))
        return
    smoother, fast = Smoother(job), job.effort < 1
    sampled = (answer.carried or not fast) and _sampled(smoother, answer)
    if not sampled:
        smoother.settle(_FAST_SWEEPS if fast else _SWEEPS, _NEAR_ENOUGH)
        answer.counts += smoother.counts()
        job.report(smoother.marginals(), job.wiring.columns, answer.marginals, answer.columns)
        answer.settled &= fast or not smoother.unsettled().any()
    if (fast and not sampled) or smoother.impossible.any():
        answer.log_likelihoods += smoother.log_likelihoods()
    else:
        answer.deferred.append(partial(_filtered_likelihoods, job))


def _filtered_likelihoods(job: Job) -> np.ndarray:
    """The filter's predictions sum to 1, so no parameters can gain from its errors."""
    return job.by_sequence(Filter(job).step_logs())


def by_sampling(job: Job, answer: Answer) -> None:
    chains = Chains(job, "sampling")
    if paths := _carried_paths(job, answer):
        _resume(chains, paths, answer)
    elif start(chains, answer, _CARRIED if answer.carried else CHAINS):
        _tally(chains, answer, _WARMING)
    else:
        return
    job = replace(job, effort=job.effort * _SCORING)
    answer.deferred.append(partial(particle_likelihoods, job, 0))


def _sampled(smoother: Smoother, answer: Answer) -> bool:
    """Add sampled counts if they are needed, and a possible path is found."""
    biased = smoother.job.loop_strengths > _BIASED
    if not (biased.any() and (biased & smoother.looped()).any()):
        return False
    smoother.sweep()
    chains, count = sampler_for(smoother.job, "sampling"), _CARRIED if answer.carried else CHAINS
    if smoother.impossible.any() or not chains.start_from(count, smoother, seed_for(answer)):
        return False
    _tally(chains, answer, _WARMING)
    return True


def _carried_paths(job: Job, answer: Answer) -> list[np.ndarray] | None:
    return answer.carried.paths.get(job.holes.tobytes()) if answer.carried else None


def _resume(chains: Sampler, paths: list[np.ndarray], answer: Answer) -> None:
    chains.resume(paths, seed_for(answer))
    _tally(chains, answer, 0)


def _tally(chains: Sampler, answer: Answer, warming: int) -> None:
    """Add the mean gradient along started chains, and any marginals."""
    job, carried = chains.job, answer.carried
    terms = np.count_nonzero(job.owned, axis=0) @ np.diff(job.spec.rules.term_starts)[1::2]
    cost = len(chains.chains) * (2 * chains.cost + _TERM_COST * terms)
    tallies = 1 if carried else int(np.clip(job.budget(_SAMPLING) // max(cost, 1), *_TALLIES))

    def work(k: int, monitor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.zeros_like(answer.counts)
        sums = np.zeros(chains.ledger.size if answer.marginals.size else 0)
        if warming:
            chains.sweep(k, warming, monitor)
        for _ in range(tallies):
            chains.sweep(k, 2, monitor, sums=sums)
            chains.add_counts(k, counts)
        return counts, sums / 2

    counts, sums = zip(*chains.each(work, warming + 3 * tallies), strict=True)
    answer.counts += np.mean(counts, 0) / tallies
    if answer.marginals.size:
        chains.ledger.write(np.mean(sums, 0) / tallies, answer.marginals, answer.columns)
    if carried:
        carried.paths[job.holes.tobytes()] = [chains.paths(k) for k in range(len(chains.chains))]
        carried.steps = min(carried.steps, job.budget(_FITTING) / (cost + carried.overhead))
