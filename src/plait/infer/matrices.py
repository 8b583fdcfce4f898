"""Running the blocks that are in matrix form, by handing them to the chain engine."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from plait import threads
from plait.arrays import least
from plait.infer.answer import Answer
from plait.infer.chain.run import ChainAnswer, run_chain
from plait.infer.chain.scaling import Chain
from plait.infer.chain.sloped import Slopes
from plait.infer.under_way import with_twins, without_twins
from plait.infer.workspace import new_scratch
from plait.kernels.exact.matrices import count_factors, sum_states, write_matrices
from plait.kernels.layout import Cells
from plait.model import durations, emissions
from plait.model.emissions import Evidence
from plait.model.emissions.counts import tally
from plait.model.spec import Spec
from plait.plan.matrix_form import Contexts, MatrixBlock, MatrixGroup
from plait.plan.verbs import Verb

_BUNDLE_ENTRIES = 250_000  # of messages: enough work to outweigh a call of the chain engine


def run_matrices(
    spec: Spec,
    cells: Cells,
    blocks: list[MatrixBlock],
    evidence: Mapping[int, Evidence],
    answer: Answer,
) -> None:
    """Add the blocks to the answer."""
    bundles = _bundles(blocks, evidence, len(cells.codes))
    rngs: Any = [None] * len(bundles)
    if answer.verb == Verb.SAMPLE and answer.rng is not None:
        rngs = answer.rng.spawn(len(bundles))

    def run(position: int) -> tuple[ChainAnswer, np.ndarray | None]:
        return _Bundle(spec, cells, bundles[position], evidence).run(answer, rngs[position])

    for found, counts in threads.each(run, range(len(bundles))):
        answer.log_likelihoods += found.log_likelihoods.reshape(-1, len(cells.starts) - 1).sum(0)
        if answer.verb == Verb.FILTER:
            answer.step_logs += found.step_logs.reshape(-1, len(cells.codes)).sum(0)
        if counts is not None:
            answer.counts += counts


def as_chain(
    spec: Spec, cells: Cells, block: MatrixBlock, evidence: Mapping[int, Evidence]
) -> Chain:
    return _Bundle(spec, cells, [block], evidence).chain()


def _bundles(
    blocks: list[MatrixBlock], evidence: Mapping[int, Evidence], rows: int
) -> list[list[MatrixBlock]]:
    """Small blocks that differ only in their matrices run together, as one batch of chains."""
    bundles: list[list[MatrixBlock]] = []
    filling: dict[tuple[int, ...], list[MatrixBlock]] = {}
    for block in blocks:
        group = block.group
        if (
            group.timer
            or group.covariates
            or block.partly_known
            or not evidence.keys().isdisjoint(group.members)
        ):
            bundles.append([block])
            continue
        bundle = filling.get(kind := (group.states, *(s.factors.lagging for s in block.sides)))
        if not bundle or (len(bundle) + 1) * rows * group.states > _BUNDLE_ENTRIES:
            bundles.append(bundle := [])
            filling[kind] = bundle
        bundle.append(block)
    return bundles


class _Joined:
    """Several blocks' contexts, end to end."""

    def __init__(self, parts: Sequence[Contexts]) -> None:
        self.parts, self.steps = parts, parts[0].steps
        self.bounds = [0, *accumulate(len(part.rows) for part in parts)]
        self.count = self.bounds[-1]
        if len(parts) > 1:
            steps = np.concatenate([part.steps for part in parts]).reshape(len(parts), -1)
            self.steps = (steps + np.array(self.bounds[:-1], np.int32)[:, None]).ravel()

    def index(self, starts: np.ndarray) -> np.ndarray:
        """Of a side, as evidence. If it lags, each row takes the next one's context; and a first
        row's, which is the same for all states, goes to the last row of its sequence."""
        steps = self.steps
        if not self.parts[0].factors.lagging:
            return steps + 1
        index = np.empty_like(steps)
        np.add(steps[1:], 1, out=index[:-1])
        index[starts[1:] - 1] = steps[starts[:-1]] + 1
        return index

    def as_matrices(self, rows: np.ndarray) -> np.ndarray:
        """A side's evidence or counts, as matrices of one column or of one row."""
        (count, states), lagging = rows.shape, self.parts[0].factors.lagging
        return rows.reshape((count, states, 1) if lagging else (count, 1, states))


class _Bundle:
    def __init__(
        self, spec: Spec, cells: Cells, blocks: list[MatrixBlock], evidence: Mapping[int, Evidence]
    ) -> None:
        first = blocks[0]
        self.spec, self.blocks, self.timer = spec, blocks, first.group.timer
        self.states, self.rows = first.group.states, len(cells.codes)
        self.evidence = _joint_evidence(first, cells, evidence)
        self.matrices = _Joined([block.contexts for block in blocks])
        self.sides = list(map(_Joined, zip(*(block.sides for block in blocks), strict=True)))
        if first.partly_known or self.timer:
            cells = cells._replace(codes=cells.codes.copy())
            cells.codes[:, first.partly_known] = -1
        if self.timer:
            cells.codes[:, self.timer.ended] = durations.ENDS  # the matrix is for a visit's end
        self.cells, self.slopes = cells, None
        if first.window:
            self.slopes = Slopes.of(spec, first.group.members[0], cells.covariates, first.window)

    def each_block(self, kernel: Any, joined: _Joined, tables: np.ndarray, *more: Any) -> None:
        given = self.spec.rules, self.spec.parameters, self.cells
        size = max(block.group.layout.table_size for block in self.blocks)
        room = np.empty(size), new_scratch(self.spec)
        for part, (a, b) in zip(joined.parts, pairwise(joined.bounds), strict=True):
            arrays = part.rows, part.factors.records, part.factors.entries, part.factors.runs
            kernel(*given, *arrays, *room, tables[a:b], *more)

    def hazard_table(self, vector: np.ndarray) -> np.ndarray:
        """The timer's part of a vector laid out like the parameters."""
        assert self.timer
        ages = self.spec.rules.sizes[self.timer.age]
        size = (1 if self.timer.shared else self.states) * ages * 2
        return vector[self.timer.hazards : self.timer.hazards + size].reshape(-1, ages, 2)

    def chain(self) -> Chain:
        log_matrices = np.empty((self.matrices.count, self.states, self.states))
        self.each_block(write_matrices, self.matrices, log_matrices)
        steps, starts = self.matrices.steps, self.cells.starts
        evidence, hazards = self.evidence, None
        if len(self.blocks) > 1:
            starts = np.append(
                np.arange(0, len(steps), self.rows)[:, None] + starts[:-1], len(steps)
            )
        for side in self.sides:
            rows = np.zeros((side.count + 1, self.states))
            self.each_block(write_matrices, side, side.as_matrices(rows[1:]))
            said = Evidence(side.index(starts), rows)
            evidence = emissions.joined(evidence, said) if evidence else said
        if self.timer:
            table = self.hazard_table(self.spec.parameters)
            hazards = table.repeat(self.states // len(table), 0)
        homogeneous = len(self.blocks) == 1 and self.blocks[0].contexts.homogeneous
        return Chain(log_matrices, steps, starts, evidence, hazards, self.slopes, homogeneous)

    def run(self, answer: Answer, rng: Any) -> tuple[ChainAnswer, np.ndarray | None]:
        """Write the blocks' own cells, and return what is to be summed with other blocks."""
        chain, under_way = self.chain(), self.timer and self.timer.first_ages >= 0
        members = [member for block in self.blocks for member in block.group.members]
        alone = answer.marginals.shape == (self.rows, self.states) and not under_way
        into = answer.marginals if alone and answer.columns[members].tolist() == [0] else None
        if answer.paths.shape[2] == 1 and len(answer.paths):  # the model has no other variable
            into = answer.paths[:, :, 0]
        ran = with_twins(chain) if under_way else chain
        found = run_chain(ran, answer.verb, len(answer.paths), rng, into=into)
        if least(found.log_likelihoods) == -np.inf:
            return found, None
        if under_way:
            found = without_twins(found, chain)
        for position, block in enumerate(self.blocks):
            rows = slice(position * self.rows, (position + 1) * self.rows)
            if answer.marginals.size and into is None:
                _report_marginals(block.group, found.marginals[rows], answer)
            if len(answer.paths) and into is None:
                _report_paths(block.group, found.paths[:, rows], answer)
        if answer.verb != Verb.COUNTS:
            return found, None
        counts = np.zeros(len(self.spec.parameters))
        uses = np.ascontiguousarray(found.matrix_counts)
        self.each_block(count_factors, self.matrices, uses, counts)
        for side in self.sides:
            uses = tally(side.index(chain.starts), found.marginals, side.count).copy()
            self.each_block(count_factors, side, side.as_matrices(uses), counts)
        if self.slopes:
            self.slopes.add_gradient(found.gradient, counts)
        if self.timer:
            by_status = found.hazard_counts
            self.hazard_table(counts)[:] = by_status.sum(0) if self.timer.shared else by_status
            if under_way:  # the hazards' counts already allow for the first visit's age
                ages, firsts = by_status.shape[1], self.cells.starts[:-1]
                at = self.timer.first_ages + ages * np.arange(self.states)
                counts[at] = found.marginals[firsts].sum(0)
        return found, counts


def _report_marginals(group: MatrixGroup, states: np.ndarray, answer: Answer) -> None:
    firsts = answer.columns[group.members].tolist()
    if len(firsts) == 1 and firsts[0] >= 0:
        answer.marginals[:, firsts[0] : firsts[0] + group.states] = states
    elif len(firsts) > 1:
        pairs = zip(firsts, group.sizes, strict=True)
        columns = [
            first + status if first >= 0 else -1 for first, m in pairs for status in range(m)
        ]
        sum_states(states, group.indicators, np.array(columns), answer.marginals)


def _report_paths(group: MatrixGroup, states: np.ndarray, answer: Answer) -> None:
    for member, statuses in zip(group.members, group.statuses, strict=True):
        answer.paths[:, :, member] = states if len(group.members) == 1 else statuses.take(states)


def _joint_evidence(
    block: MatrixBlock, cells: Cells, evidence: Mapping[int, Evidence]
) -> Evidence | None:
    group, parts = block.group, []
    for position, member in enumerate(group.members):
        terms = [evidence[member]] if member in evidence else []
        if member in block.partly_known:
            rows = np.where(np.eye(group.sizes[position] + 1, dtype=bool)[:, 1:], 0, -np.inf)
            rows[0] = 0
            terms.append(Evidence(cells.codes[:, member] + 1, rows))
        if len(group.members) > 1:
            statuses = group.statuses[position]
            terms = [Evidence(index, rows.take(statuses, 1)) for index, rows in terms]
        parts += terms
    return reduce(emissions.joined, parts) if parts else None
