"""The online filter's approximate step: the usual filters, resumed from their rings."""

from itertools import product
from typing import NamedTuple

import numpy as np

from plait import threads
from plait.data.coded import Coded
from plait.infer.approximate import particles, propagation
from plait.infer.approximate.clusters import Cluster, are_sound, find_clusters
from plait.infer.approximate.compound import Compound
from plait.infer.approximate.islands import Islands, run_islands
from plait.infer.approximate.job import Job, beside_logistic
from plait.infer.approximate.particles import ISLANDS, Particles
from plait.infer.approximate.propagation import NO_COLUMNS, NO_MATRIX, WINDOW, Filter
from plait.infer.approximate.wiring import wiring_of
from plait.infer.engine import run, site_evidence
from plait.infer.online import crowd
from plait.infer.online.messages import Message
from plait.kernels.approximate.wide import from_logs, to_logs
from plait.kernels.layout import GIVEN, HIDDEN, OBSERVED, Cells
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.planner import Plan
from plait.plan.structure import known_roles, site_columns, site_mask
from plait.plan.verbs import Verb
from plait.ragged import starts_of

Ring = tuple[np.ndarray, ...]
CLUSTER_ENTRIES = 5e5  # of compound variables' tables, so that a step takes some milliseconds


class Rings(NamedTuple):
    """What is remembered of the last rows, besides their codes, in terms of the compound model."""

    compound: Compound
    variables: np.ndarray  # mask of those that are approximated
    frozen: int  # the first rows were filtered in another way, and are not revisited
    covariates: np.ndarray
    soft: np.ndarray  # log-likelihoods of the measurements, by status of each measured site
    beliefs: Ring  # empty if every variable is sampled
    swarms: Ring  # by island; empty if none is
    crowd: np.ndarray | None = None  # which checks either


def rows_kept(spec: Spec) -> int:
    return max(spec.longest_lag, 1) + WINDOW - 1


def blank_rings(spec: Spec, clusters: tuple[Cluster, ...], rows: int) -> Rings:
    compound, none = Compound(spec, clusters), structure.marked(spec, [])
    model, sampled = compound.spec, beside_logistic(compound.spec)
    lag = spec.longest_lag  # the compound model's may be shorter, but the codes keep these rows
    beliefs = () if sampled.all() else propagation.new_ring(model, lag)
    swarm = particles.new_ring(model, particles.usual_count(model), lag) if sampled.any() else ()
    covariates = np.zeros((rows, spec.covariate_count))
    soft = np.zeros((rows, measured_sites(model)[1][-1]))
    swarms = tuple(np.stack([array] * ISLANDS) for array in swarm)
    return Rings(compound, none, rows, covariates, soft, beliefs, swarms)


def with_clusters(spec: Spec, old: Rings | None, hidden: np.ndarray, rows: int) -> Rings:
    """Rings in which the tied parts among the masked variables, which are new, are joined too."""
    clusters = find_clusters(spec, hidden, CLUSTER_ENTRIES)
    if old is None:
        return blank_rings(spec, clusters, rows)
    more = tuple(cluster for cluster in clusters if hidden[cluster.members[0]])
    if not more or not are_sound(spec, clusters := old.compound.clusters + more, CLUSTER_ENTRIES):
        return old
    rings, kept = blank_rings(spec, clusters, rows)._replace(variables=old.variables), old.variables
    rings = rings._replace(crowd=old.crowd)
    before, after = old.compound.spec, rings.compound.spec
    if (beside_logistic(before) != beside_logistic(after))[kept].any():
        return old
    if rings.beliefs and old.beliefs:
        source, target = (
            kept.repeat(np.diff(wiring_of(model).columns)) for model in (before, after)
        )
        rings.beliefs[0][:, target] = old.beliefs[0][:, source]
    if rings.swarms and old.swarms:
        particles_kept = np.arange(rings.swarms[0].shape[1]) % (old.swarms[0].shape[1] - 1)
        rings.swarms[0][:] = old.swarms[0][:, particles_kept]
    return rings


def take_over(
    old: Rings, codes: np.ndarray, variables: np.ndarray, messages: list[Message]
) -> Rings:
    """Rings for more variables, with the marginals of the messages about them, and draws."""
    compound, rng, new = old.compound, np.random.default_rng(0), variables & ~old.variables
    rings = _copied(old)._replace(variables=variables, frozen=len(codes))
    messages = _compounded(compound, codes, new, messages)
    if rings.swarms:
        statuses, probabilities, _ = rings.swarms
        statuses[:, :, : len(codes), new] = np.maximum(compound.codes(codes), 0)[:, new]
        probabilities[:] = -1.0
        for message in messages:
            drawn = message.drawn(rng, statuses.shape[:2])
            statuses[:, :, *np.divmod(message.cells, len(variables))] = np.stack(drawn, -1)
    if rings.beliefs:
        _write_marginals(compound.spec, codes, messages, rings.beliefs[0])
    return rings


def _copied(rings: Rings) -> Rings:
    beliefs, swarms = (tuple(map(np.copy, ring)) for ring in (rings.beliefs, rings.swarms))
    return rings._replace(beliefs=beliefs, swarms=swarms)


def _compounded(
    compound: Compound, codes: np.ndarray, new: np.ndarray, messages: list[Message]
) -> list[Message]:
    """The messages, with one about each cell of a compound variable in place of its members'."""
    width, result = codes.shape[1], []
    for message in messages:
        if rest := [cell for cell in message.cells if not compound.joined[cell % width]]:
            result.append(Message(tuple(rest), message.marginal(rest)))
    for cluster, row in product(compound.clusters, range(len(codes))):
        if not new[head := cluster.members[0]]:
            continue
        logs = np.zeros(compound.spec.rules.sizes[head])
        statuses: dict[int, np.ndarray] = {}
        for member, back in compound.cells_of(cluster):
            cell, digits = max(row - back, 0) * width + member, compound.digits[member, back]
            first = statuses.setdefault(cell, digits)
            logs[digits != (first if codes.flat[cell] < 0 else codes.flat[cell])] = -np.inf
        for message in messages:
            if held := [cell for cell in message.cells if cell in statuses]:
                logs += message.marginal(held)[tuple(statuses[cell] for cell in held)]
        result.append(Message((row * width + head,), logs))
    return result


def _write_marginals(
    spec: Spec, codes: np.ndarray, messages: list[Message], out: np.ndarray
) -> None:
    columns, sites = wiring_of(spec).columns, {timer.age: timer.site for timer in spec.timers}
    for message in sorted(messages, key=lambda message: message.cells):
        for cell in message.cells:
            row, variable = divmod(cell, spec.variables)
            logs = message.marginal([cell])
            if (
                site := sites.get(variable)
            ) is not None:  # a belief about an age has the status too
                status = to_logs(out[row, columns[site] : columns[site + 1]])
                if codes[row, site] >= 0:
                    status = np.where(np.arange(len(status)) == codes[row, site], 0, -np.inf)
                logs = np.add.outer(status - np.logaddexp.reduce(status), logs)
                if cell - variable + site in message.cells:
                    logs = message.marginal([cell - variable + site, cell])
            out[row, columns[variable] : columns[variable + 1]] = from_logs(logs.ravel())


def _roles(spec: Spec, codes: np.ndarray) -> np.ndarray:
    return np.where(codes < 0, HIDDEN, known_roles(spec)).astype(np.int8)


def _known_cells(spec: Spec, window: Coded, variables: np.ndarray) -> tuple[np.ndarray, float]:
    """Marginals with the known cells marked, and the last row's share that needs no hidden cell."""
    roles, sites = _roles(spec, window.codes), site_mask(spec)
    roles[:-1][window.codes[:-1] >= 0] = GIVEN
    hidden, scored = (window.codes < 0).sum(0), np.flatnonzero((roles[-1] == OBSERVED) & variables)
    plan = Plan(
        Verb.FILTER, sites, site_columns(spec), int(spec.columns[-1]), hidden, [], roles, scored
    )
    answer = run(plan, spec, window, strict=False)
    return answer.marginals, float(answer.step_logs[-1])


def take_step(window: Coded, old: Rings, step: int) -> tuple[Rings, np.ndarray, float, bool]:
    """Filter the last row of the window, as far as the rings' variables go.

    Returns the new rings, the row's marginals, its log-probability, and whether those can be
    trusted. The old rings are left as they were.
    """
    compound, original, spec = old.compound, old.compound.original, old.compound.spec
    given = window
    if compound.clusters:
        window = compound.coded(window, site_evidence(original, window), known=False)
    marginals, known = _known_cells(spec, window, old.variables)
    log = known
    covariates = np.vstack([old.covariates, window.covariates[-1:]])
    soft = np.vstack([old.soft, _soft_row(spec, window)])
    job, sampled = _job(spec, window.codes, covariates, soft), beside_logistic(spec)
    rings, columns, steady = _copied(old), site_columns(spec), True
    if (propagated := old.variables & ~sampled).any():
        method = Filter(job.only(propagated))
        log += _propagate(method, rings.beliefs, old.frozen, marginals, columns)
        steady = not method.unreliable().any()
    if (old.variables & sampled).any():
        part = job.only(old.variables & sampled)
        islands = _sample(part, rings.swarms, old.frozen, step)
        islands.report(marginals, columns)
        possible = not islands.lost[-1] or _may_be_possible(part)
        log += float(islands.mean_logs[-1]) if possible else -np.inf
        steady &= islands.agree and not islands.may_have_lost_statuses()
    gone = max(job.rows - rows_kept(original), 0)
    rings = rings._replace(
        frozen=max(old.frozen - gone, 0),
        covariates=covariates[gone:],
        soft=soft[gone:],
        beliefs=tuple(np.roll(array, -gone, 0) for array in rings.beliefs),
        swarms=tuple(np.roll(array, -gone, 2) for array in rings.swarms),
    )
    present = np.empty((1, original.columns[-1]))
    compound.report(marginals[-1:], columns, present, site_columns(original))
    if old.crowd is None or log == -np.inf:
        return rings, present[0], log, steady
    statuses, islands = _check(given, old, step)
    beliefs, whole = crowd.refined(present[0], islands)
    if whole and islands.scored:
        known = _known_cells(original, given, old.variables)[1] if compound.clusters else known
        log = known + float(islands.step_logs[-1])
    # Particles that a row has ruled out cannot be brought back.
    rings = rings._replace(crowd=None if islands.lost[-1] else statuses)
    steady = (steady and not rings.swarms) or (whole and not islands.rough[-1])
    return rings, beliefs, log, steady


def _check(window: Coded, old: Rings, step: int) -> tuple[np.ndarray, Islands]:
    assert old.crowd is not None
    spec, rows = old.compound.original, old.crowd.shape[1] + 1
    soft = np.tile(_soft_row(spec, window), (rows, 1))  # only the last row's are read
    job = _job(spec, window.codes[-rows:], window.covariates[-rows:], soft)
    return crowd.take_step(job.only(old.variables), old.crowd, step)


def _propagate(
    method: Filter, ring: Ring, frozen: int, marginals: np.ndarray, columns: np.ndarray
) -> float:
    rows, (beliefs, _, messages) = method.job.rows, ring
    logs, method.places[:frozen] = np.zeros(rows), -1
    method.wide |= bool(min(beliefs.min(), messages.min()) < 0)  # they hold wide numbers
    method.advance(ring, (rows - 1, rows), (logs, marginals, columns), threads.new_monitor())
    return float(logs[-1])


def _may_be_possible(job: Job) -> bool:
    """Whether the last row could follow any statuses of the hidden cells before it."""
    ring = propagation.new_ring(job.spec, job.rows)
    return _propagate(Filter(job), ring, job.rows - 1, NO_MATRIX, NO_COLUMNS) > -np.inf


def _sample(job: Job, swarms: Ring, frozen: int, step: int) -> Islands:
    swarm, last = Particles(job, seed=0, revisits=frozen < job.rows - 1), job.rows - 1
    counts, steps = np.full(job.rows, swarms[0].shape[1] - 1), np.full(job.rows, step)

    def work(island: int, _: tuple[int, int], reports: Ring, monitor: np.ndarray) -> None:
        ring, seeds = tuple(array[island] for array in swarms), swarm.seeds(steps, island)
        swarm.advance(ring, (last, job.rows), counts, seeds, reports, monitor)

    return run_islands(job, work, ISLANDS, counts, 0, crowd.last_row(job))


def measured_sites(spec: Spec) -> tuple[list[int], np.ndarray]:
    """The sites that have an emission, and where each one's statuses start in a row of `soft`."""
    sites = sorted({channel.site for channel in spec.channels})
    return sites, starts_of(spec.rules.sizes[sites])


def _soft_row(spec: Spec, window: Coded) -> np.ndarray:
    evidence = sorted(site_evidence(spec, window).items())
    return np.concatenate([np.zeros(0), *(logs[index[-1]] for _, (index, logs) in evidence)])


def _job(spec: Spec, codes: np.ndarray, covariates: np.ndarray, soft: np.ndarray) -> Job:
    sites, starts = measured_sites(spec)
    column = np.full(spec.variables, -1)
    column[sites] = np.arange(len(sites))
    at = np.arange(len(codes))[:, None] * starts[-1] + starts[:-1]
    bounds = np.array([0, len(codes)])
    return Job.of(
        spec, Cells(codes, _roles(spec, codes), bounds, covariates, column, at, soft.ravel())
    )
