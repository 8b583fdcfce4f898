"""Filtering: by propagation, checked by particles where loops are strong, or by particles alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from plait.graph.paths import components
from plait.infer.answer import Answer
from plait.infer.approximate.bootstrap import Bootstrap
from plait.infer.approximate.coupling import coupling_of
from plait.infer.approximate.islands import Islands
from plait.infer.approximate.job import Job, seed_for, whole_groups
from plait.infer.approximate.ledger import Ledger
from plait.infer.approximate.particles import BUDGET, Particles
from plait.infer.approximate.propagation import NO_COLUMNS, NO_MATRIX, NO_VECTOR, Filter
from plait.infer.approximate.wiring import logistic_variables
from plait.plan import structure
from plait.plan.verbs import Verb

_NOTHING_TOLD = 0.001  # nats, which move no belief by more than about 0.02
_FEWEST = 100  # moved particles in a swarm, below which they are noisier than propagation is wrong
_COMPARING = 60  # nanoseconds to compare the islands and propagation, for each status of a cell
_FIRST_COUNT, _GROWTH = 2048, 4  # particles that are not moved, and a factor while they are rough


def by_propagation(job: Job, answer: Answer) -> None:
    method = Filter(job)
    if not (unreliable := method.unreliable()).any():
        answer.add_row_logs(method.step_logs(answer.marginals, answer.columns), job.cells.starts)
        return
    suspect = whole_groups(unreliable, job.groups())
    if job.holes[~suspect].any():
        by_propagation(job.only(~suspect), answer)
    job, marginals, columns = job.only(suspect), answer.marginals, answer.columns
    if not marginals.size:
        marginals = np.zeros((job.rows, job.spec.columns[-1]))
        columns = structure.site_columns(job.spec)
    method = Filter(job)
    logs, settled = method.step_logs(marginals, columns), False
    # One sequence may be propagated on one core, while the others stand idle.
    rest = job.after(2 * (method.whole_cost + _COMPARING * marginals.size), BUDGET)
    if job.effort >= 1 and rest.left > 0 and np.isfinite(logs).all():
        logs, settled = _refine(rest, seed_for(answer), logs, marginals, columns)
    answer.add_row_logs(logs, job.cells.starts)
    answer.settled &= settled


def likelihoods(job: Job, seed: int) -> np.ndarray:
    """Each sequence's log-likelihood, as `by_propagation` gives it."""
    answer = Answer(
        Verb.LIKELIHOOD, np.zeros(len(job.cells.starts) - 1), NO_VECTOR, NO_MATRIX, NO_COLUMNS,
        NO_VECTOR, NO_MATRIX, np.random.default_rng(seed),
    )  # fmt: skip
    by_propagation(job, answer)
    return answer.log_likelihoods


def _refine(
    job: Job, seed: int, logs: np.ndarray, marginals: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Move the marginals toward the particles', for as long as they keep all likely statuses."""
    islands = _swarms(job, seed, Ledger(job, columns >= 0), np.zeros(job.rows, bool), _FEWEST)
    if islands is None:
        return logs, False
    # Sums up to each row, so that the filter does not look ahead.
    scored = islands.correct(marginals, columns, partial(np.cumsum, axis=0)) and islands.scored
    return (islands.step_logs if scored else logs), scored and islands.agree


def _swarms(
    job: Job,
    seed: int,
    ledger: Ledger,
    boosted: np.ndarray | None,
    fewest: int = 0,
) -> Islands | None:
    """The kind of particles that leaves more alive after a row, unless there would be too few."""
    moved, plain, budget = Particles(job, seed), Bootstrap(job, seed), job.budget(BUDGET)
    counts, most = moved.row_counts(boosted), plain.affordable(budget)
    usual = counts[job.seen & (counts > 1)].max(initial=1)
    if plain.survivors(most) < usual:
        return moved.run(counts, ledger) if usual >= fewest else None
    count = _FIRST_COUNT if most > 3 * _FIRST_COUNT else most
    islands = plain.run(count, ledger)
    while islands.rough[-1] and (most := most - count) >= 2 * count:
        count = _GROWTH * count if most > 2 * _GROWTH * count else most
        islands = islands.then(plain.run(count, ledger), islands.rough)
    return islands


def particle_filter(
    job: Job,
    seed: int,
    marginals: np.ndarray = NO_MATRIX,
    columns: np.ndarray = NO_COLUMNS,
    boosted: np.ndarray | None = None,
) -> tuple[np.ndarray, bool]:
    """Write any marginals; return each row's log-probability, and whether all can be trusted."""
    ledger = Ledger(job, columns >= 0 if marginals.size else False)
    islands = _swarms(job, seed, ledger, boosted if marginals.size else np.zeros(job.rows, bool))
    assert islands is not None
    islands.report(marginals, columns)
    logs = islands.step_logs
    if islands.lost.any():  # perhaps the data is impossible, which propagation may prove
        logs[np.isinf(Filter(job).step_logs())] = -np.inf
    return logs, islands.agree and not islands.may_have_lost_statuses()


def particle_likelihoods(job: Job, seed: int) -> np.ndarray:
    return job.by_sequence(particle_filter(job, seed)[0])


def by_particles(job: Job, answer: Answer) -> None:
    if (apart := _apart_from_logistic(job)).any():
        # Propagation answers for them, and the particles take their likeliest statuses.
        part, columns = job.only(apart), job.wiring.columns[:-1]
        beliefs, codes = np.zeros((job.rows, job.wiring.columns[-1])), job.cells.codes.copy()
        method = Filter(part)
        answer.add_row_logs(method.step_logs(beliefs, columns), job.cells.starts)
        answer.settled &= not method.unreliable().any()
        part.report(beliefs, columns, answer.marginals, answer.columns)
        for variable in np.flatnonzero(part.holes):
            likeliest = beliefs[:, columns[variable] :][:, : job.wiring.sizes[variable]].argmax(1)
            np.copyto(codes[:, variable], likeliest, "unsafe", part.hidden[:, variable])
        job = job.only(~apart)
        job = replace(job, cells=job.cells._replace(codes=codes))
    logs, steady = particle_filter(job, seed_for(answer), answer.marginals, answer.columns)
    answer.add_row_logs(logs, job.cells.starts)
    answer.settled &= steady


def _apart_from_logistic(job: Job) -> np.ndarray:
    """The parts that have no logistic rule, of which the rest says next to nothing."""
    spec, coupling, inside = job.spec, coupling_of(job.spec), job.owned.any(0)
    logistic, (source, target, _) = logistic_variables(spec), structure.links(spec)
    if not job.holes[~logistic].any():
        return structure.marked(spec, [])
    # A link tells about its strength squared of a parent, for as long as the parent remembers.
    memory = np.minimum(job.rows, 1 / (1 - coupling.strengths).clip(1e-12))
    leaving = ~logistic[source] & logistic[target]
    told = np.bincount(source, leaving * coupling.link_strengths**2, spec.variables) * memory
    tied = (job.holes[source] > 0) & ~(leaving & (told[source] < _NOTHING_TOLD))
    groups = components(source[tied], target[tied], spec.variables)
    apart = inside & ~whole_groups(logistic, groups)
    return apart & whole_groups(job.holes > 0, groups)
