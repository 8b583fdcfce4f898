"""Running a plan: each kind of block goes to its driver, and the parts make one answer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait import threads
from plait.data.coded import Coded
from plait.data.readings import readings
from plait.graph.paths import reached
from plait.infer.answer import Answer, Carried
from plait.infer.impossible import impossible_error
from plait.infer.matrices import run_matrices
from plait.infer.simulation import draw_unknown
from plait.infer.tapes import Messages, run_tapes
from plait.infer.workspace import new_scratch
from plait.kernels.exact.known import score_known
from plait.kernels.layout import DROPPED, HIDDEN, READOUT, Cells
from plait.kernels.patterns import mark_known
from plait.model import emissions
from plait.model.emissions import Evidence
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.planner import Plan, bare_cells, make_plan
from plait.plan.verbs import Verb
from plait.ragged import owners, starts_of

_KNOWN_CHUNK = 50_000  # cells
_CLUSTER_WORK = 1e8  # table entries times rows, which take about a second
_CALL_COST = 2e6  # nanoseconds of Python in an approximate call, and in joining a cluster
_SITE_COST = 4e4  # and in a step of a fit, for each site


def infer(
    spec: Spec,
    coded: Coded,
    verb: Verb,
    method: str = "auto",
    draws: int = 1,
    rng: np.random.Generator | None = None,
    **options: Any,
) -> Answer:
    """Plan and run; `options` go to the planner."""
    return run(make_plan(spec, coded, verb, method, **options), spec, coded, draws, rng)


def first_beliefs(spec: Spec, coded: Coded, site: int, method: str = "auto") -> np.ndarray:
    """`(sequences, statuses)` of a site at each first step, given the whole sequence."""
    marginals = infer(spec, coded, Verb.SMOOTH, method).marginals
    return spec.by_site(marginals[coded.starts[:-1]])[site]


def run(
    plan: Plan,
    spec: Spec,
    coded: Coded,
    draws: int = 1,
    rng: np.random.Generator | None = None,
    *,
    messages: Messages | None = None,
    strict: bool = True,
    carried: Carried | None = None,
) -> Answer:
    """Impossible data has a log-likelihood of -inf. If `strict`, other verbs raise on it."""
    # Chains write all of their members' marginals, and zeroing those would take a third as long.
    members = sum(len(chain.group.members) for chain in plan.chains)
    written = plan.roles is None and members == len(spec.sites)
    answer = blank_answer(plan, spec, coded, draws, rng, np.empty if written else np.zeros)
    answer.carried = carried
    if len(plan.approximate):
        _run_with_approximation(plan, spec, coded, answer)
    else:
        _run(plan, spec, coded, answer, messages)
    if strict and not answer.possible and plan.verb != Verb.LIKELIHOOD:
        sequence = int(answer.log_likelihoods.argmin())
        raise impossible_error(
            spec, coded, sequence, lambda part: infer(spec, part, Verb.LIKELIHOOD).possible
        )
    if plan.verb == Verb.SAMPLE and answer.possible:
        _complete_samples(plan, spec, coded, answer)
    return answer


def _run_with_approximation(plan: Plan, spec: Spec, coded: Coded, answer: Answer) -> None:
    """First do the exact work that small parts of the large blocks allow."""
    from plait.infer.approximate.clusters import find_clusters
    from plait.infer.approximate.compound import Compound
    from plait.infer.approximate.support import constraints_of

    hidden = (plan.approximated & (plan.roles == HIDDEN)).any(0)
    # Fitting keeps a model's zeros, so it would repeat this proof at every step.
    if plan.verb != Verb.COUNTS and (constraints := constraints_of(spec, hidden)):
        options: dict[str, Any] = {"only": plan.only, "forced": plan.forced}
        proof = make_plan(constraints, coded, Verb.LIKELIHOOD, budget=plan.budget / 4, **options)
        proof.approximate = proof.approximate[:0]
        impossible = np.isinf(run(proof, constraints, coded).log_likelihoods)
        answer.log_likelihoods[impossible] = -np.inf
        if not answer.possible and plan.verb != Verb.LIKELIHOOD:
            return
    if plan.forced is not None:
        # A compound variable can be forced only where all before it is too.
        free_rows = starts_of(~plan.forced.all(1))
        hidden &= ~plan.forced[free_rows[1:] > free_rows[coded.starts[owners(coded.starts)]]].any(0)
    if (carried := answer.carried) and carried.paths:
        clusters = carried.clusters
    else:
        clusters = find_clusters(spec, hidden, plan.effort * _CLUSTER_WORK / coded.rows)
    if carried and plan.blocks is not None:
        carried.clusters, carried.overhead = clusters, plan.blocks.costs[plan.exact].sum()
        carried.overhead += _CALL_COST * (1 + 3 * bool(clusters) + len(clusters))
        carried.overhead += _SITE_COST * (len(spec.sites) + 2 * len(spec.channels))
    if not clusters:
        _run(plan, spec, coded, answer)
        return
    compound = Compound(spec, clusters)
    joined = compound.coded(coded, site_evidence(spec, coded))
    inner = make_plan(
        compound.spec, joined, plan.verb, plan.method, reported=compound.mask(plan.reported),
        only=None if plan.only is None else compound.mask(plan.only), forced=plan.forced,
        budget=plan.budget,
    )  # fmt: skip
    joint = blank_answer(inner, compound.spec, joined, len(answer.paths), answer.rng)
    joint.carried = carried
    _run(inner, compound.spec, joined, joint)
    compound.project(joint, answer)


def _run(
    plan: Plan, spec: Spec, coded: Coded, answer: Answer, messages: Messages | None = None
) -> None:
    evidence = site_evidence(spec, coded)
    roles = np.zeros((0, 0), np.int8) if plan.roles is None else plan.roles
    cells = bare_cells(coded, roles)
    if answer.marginals.size:
        partly = (plan.hidden_counts < coded.rows) & plan.reported
        for chain in plan.chains:
            partly[chain.partly_known] = False
        if partly.any():
            mark_known(coded.codes, np.flatnonzero(partly), plan.columns, answer.marginals)
    run_matrices(spec, cells, plan.chains, evidence, answer)
    _score_measurements(plan, coded, evidence, answer)
    if len(plan.scored):
        _score_known(plan, spec, cells, answer)
    if plan.blocks is not None:
        cells = _with_evidence(cells, evidence)
    if plan.blocks is not None and len(plan.exact):
        semirings = run_tapes(spec, cells, plan.blocks, plan.exact, answer, messages)
    if len(plan.approximate):
        _approximate(plan, spec, cells, answer)
    if plan.drops and answer.possible:
        from plait.infer.barren import fill_dropped, filter_dropped

        if plan.carries and len(plan.exact):
            filter_dropped(spec, cells, plan, semirings, answer)
        else:
            fill_dropped(spec, cells, plan.columns, answer.marginals)


def blank_answer(
    plan: Plan,
    spec: Spec,
    coded: Coded,
    draws: int,
    rng: np.random.Generator | None,
    allocate: Callable[[tuple[int, int]], np.ndarray] = np.zeros,
) -> Answer:
    verb = plan.verb
    draws = draws if verb == Verb.SAMPLE else int(verb == Verb.DECODE)
    if rng is None and (len(plan.approximate) or (draws and len(plan.exact))):
        rng = np.random.default_rng(0)
    return Answer(
        verb,
        log_likelihoods=np.zeros(coded.sequences),
        step_logs=np.zeros(coded.rows if verb == Verb.FILTER else 0),
        marginals=allocate((coded.rows if plan.width else 0, plan.width)),
        columns=plan.columns,
        counts=np.zeros(len(spec.parameters) if verb == Verb.COUNTS else 0),
        paths=coded.codes[None].repeat(draws, 0),
        rng=rng,
    )


def site_evidence(spec: Spec, coded: Coded) -> dict[int, Evidence]:
    by_site: dict[int, tuple[list[Any], list[np.ndarray]]] = {}
    for channel, values in zip(spec.channels, readings(spec, coded), strict=True):
        families, measurements = by_site.setdefault(channel.site, ([], []))
        families.append(channel.family)
        measurements.append(values)
    return {site: emissions.evidence(*channels) for site, channels in by_site.items()}


def _with_evidence(cells: Cells, evidence: dict[int, Evidence]) -> Cells:
    if not evidence:
        return cells
    column = cells.soft_column.copy()
    column[list(evidence)] = np.arange(len(evidence))
    starts = starts_of([rows.size for _, rows in evidence.values()])
    at = [
        np.where(index > 0, start + index.astype(np.int64) * rows.shape[1], -1)
        for start, (index, rows) in zip(starts[:-1], evidence.values(), strict=True)
    ]
    soft = np.concatenate([rows.ravel() for _, rows in evidence.values()])
    return cells._replace(soft_column=column, soft_at=np.stack(at, 1), soft=soft)


def _score_measurements(
    plan: Plan, coded: Coded, evidence: dict[int, Evidence], answer: Answer
) -> None:
    """Add what was measured of known cells, except where a chain has already counted it."""
    scored = set(plan.scored.tolist()) if evidence else set()
    for group in (chain.group for chain in plan.chains if evidence):
        scored |= {*group.factors} - {*group.members}
    for site in sorted(scored & evidence.keys()):
        (index, log_rows), codes = evidence[site], coded.codes[:, site]
        answer.add_row_logs(np.where(codes >= 0, log_rows[index, codes], 0), coded.starts)


def _score_known(plan: Plan, spec: Spec, cells: Cells, answer: Answer) -> None:
    rows = len(cells.codes)
    row_logs = np.zeros(rows)
    parts = min(rows * len(plan.scored) // _KNOWN_CHUNK + 1, 16)
    bounds = [rows * part // parts for part in range(parts + 1)]

    def score(part: int) -> np.ndarray:
        counts = np.zeros(len(answer.counts))
        score_known(
            spec.rules, spec.parameters, cells, plan.scored, bounds[part], bounds[part + 1],
            new_scratch(spec)[0], row_logs, answer.marginals, plan.columns,
            counts if len(counts) else None,
        )  # fmt: skip
        return counts

    for counts in threads.each(score, range(parts)):
        answer.counts += counts
    answer.add_row_logs(row_logs, cells.starts)


def _approximate(plan: Plan, spec: Spec, cells: Cells, answer: Answer) -> None:
    from plait.infer.approximate import run_approximate

    inside, hidden = plan.approximated, cells.codes < 0
    roles = np.where(hidden & ~inside, np.int8(DROPPED), cells.roles)
    run_approximate(spec, cells._replace(roles=roles), answer, plan)
    touched = ((roles == HIDDEN) | (roles == READOUT)).any(0)
    source, target, _ = structure.links(spec)
    follows = (cells.roles == DROPPED).any(0)[target]
    answer.approximate.update(
        np.flatnonzero(reached(source[follows], target[follows], touched)).tolist()
    )


def _complete_samples(plan: Plan, spec: Spec, coded: Coded, answer: Answer) -> None:
    """Cells that nothing known depends on are simply drawn from their rules."""
    assert answer.rng is not None
    for timer in (chain.group.timer for chain in plan.chains if chain.group.timer):
        answer.paths[:, :, [timer.ended, timer.age]] = 0  # no other cell reads them
    together = max(_KNOWN_CHUNK // max(coded.codes.size + coded.covariates.size, 1), 1)
    for first in range(0, len(answer.paths), together) if plan.roles is not None else ():
        paths = answer.paths[first : first + together]
        copies = coded
        if len(paths) > 1:
            starts = starts_of(np.tile(np.diff(coded.starts), len(paths)))
            copies = coded.take(np.tile(np.arange(coded.rows), len(paths)), starts)
        draw_unknown(spec, copies, paths.reshape(-1, spec.variables), answer.rng)
