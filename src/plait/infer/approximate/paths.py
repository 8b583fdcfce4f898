"""Whole paths: drawn from the posterior, or improved to a local maximum."""

import numpy as np

from plait.errors import TooLargeError
from plait.infer.answer import Answer
from plait.infer.approximate.averages import CHAINS, FIRST_SWEEPS, Averages
from plait.infer.approximate.chains import GREEDY, Chains, Sampler
from plait.infer.approximate.job import Job, seed_for
from plait.infer.approximate.lanes import sampler_for
from plait.infer.approximate.propagation import NO_MATRIX, Smoother
from plait.kernels.approximate.conditionals import Tempering
from plait.kernels.layout import SOFTMAX
from plait.plan.effort import SECOND
from plait.plan.verbs import Verb

MIXED = 1.1  # the R-hat at which chains count as having mixed
_WARMING, _THINNING, _ANNEALING = 1.2 * SECOND, 1.2 * SECOND, 1.2 * SECOND
_IMPROVING = 0.3 * SECOND  # for each chain
_MOST_APART, _MOST_ROUNDS = 200, 50
_POWERS = np.geomspace(1, 6, 10)


def start(chains: Sampler, answer: Answer, count: int) -> bool:
    """Put the chains on possible paths. False once the answer says that there is no such path."""
    job, greedy, seed = chains.job, answer.verb == Verb.DECODE, seed_for(answer)
    logistic = (job.spec.rules.kinds == SOFTMAX)[job.holes > 0].all()
    if logistic and isinstance(chains, Chains) and chains.start(count, NO_MATRIX, seed, greedy):
        return True
    smoother = Smoother(job)
    for _ in range(3):
        smoother.sweep()
    if not smoother.impossible.any() and (
        chains.start(count, smoother.guides(), seed, greedy)
        if greedy and isinstance(chains, Chains)
        else chains.start_from(count, smoother, seed)
    ):
        return True
    if not smoother.settle().impossible.any():
        raise TooLargeError(
            "the approximate search found no path that the model allows, and no proof that there "
            'is none; method="exact" would tell, on fewer hidden sites if need be'
        )
    answer.log_likelihoods[smoother.impossible] = -np.inf
    return False


def sample(job: Job, answer: Answer) -> None:
    chains = sampler_for(job, "sampling")
    sets = CHAINS if 3 * FIRST_SWEEPS * CHAINS * chains.cost < job.budget(_WARMING) else CHAINS // 2
    if not start(chains, answer, sets):
        return
    averages = Averages(chains, job.budget(_WARMING))
    while averages.r_hats().max() > MIXED and averages.can_double(job.budget(_WARMING)):
        averages.double(job.holes > 0)
    r_hat, draws = float(averages.r_hats().max()), len(answer.paths)
    # The spread of the halves' means tells how many sweeps are worth one independent draw.
    memory = averages.sweeps * averages.mean(averages.ratios, np.arange(job.spec.variables)).max()
    wanted = min(int(np.ceil(2 + 3 * memory)), _MOST_APART)
    rounds = -(-draws // (sets * chains.width))
    affordable = job.budget(_THINNING) // max(rounds * sets * chains.cost, 1)
    apart = int(np.clip(affordable, 1, wanted))

    def work(k: int, monitor: np.ndarray) -> None:
        for draw, path in enumerate(answer.paths[k::sets]):
            if draw % chains.width == 0:
                chains.sweep(k, apart, monitor)
            np.copyto(path, chains.paths(k)[draw % chains.width], "unsafe", job.hidden)

    chains.each(work, apart * rounds)
    answer.r_hat = max(answer.r_hat or 1.0, r_hat)
    answer.settled &= r_hat <= MIXED


def decode(job: Job, answer: Answer) -> None:
    """Anneal several chains if that is affordable, improve each, and keep each sequence's best."""
    chains, budget = Chains(job, "decoding"), job.budget(_ANNEALING)
    cost = 2 * chains.cost * len(_POWERS)
    count = int(np.clip(budget // max(cost, 1), 1, CHAINS))
    if not start(chains, answer, count):
        return
    sweeps = int(min(budget // max(count * cost, 1), 10))
    rounds = int(np.clip(job.budget(_IMPROVING) // max(chains.cost, 1), 4, _MOST_ROUNDS))

    def work(k: int, monitor: np.ndarray) -> tuple[np.ndarray, bool]:
        for power in _POWERS if sweeps and (k or count == 1) else ():
            chains.sweep(k, sweeps, monitor, tempering=Tempering(power, 0.0, False))
        statuses = chains.chains[k].statuses
        for _ in range(rounds):
            before = statuses.copy()
            chains.sweep(k, 1, monitor, tempering=GREEDY)
            if arrived := np.array_equal(before, statuses):
                break
        return chains.score(k), arrived

    scores, arrived = zip(*chains.each(work, sweeps * len(_POWERS) + 10), strict=True)
    best = np.repeat(np.argmax(scores, 0), np.diff(job.cells.starts))
    for k, chain in enumerate(chains.chains):
        np.copyto(answer.paths[0], chain.statuses, where=job.hidden & (best == k)[:, None])
    answer.log_likelihoods += np.max(scores, 0)
    answer.settled &= all(arrived)
