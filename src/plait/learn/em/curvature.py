"""Newton's steps for logistic rules whose sites are mostly seen.

A bound on the curvature must allow for even odds, and with many statuses or rare changes it is
too high by tens of times. Here each row of logits gets its own block of the information.
"""

from copy import copy
from itertools import pairwise

import numpy as np

from plait.data.coded import Coded
from plait.data.panels import carried
from plait.infer.workspace import new_scratch
from plait.kernels.exact.known import score_known
from plait.kernels.layout import COVARIATE, READOUT, TABLE
from plait.learn.em.effects import Logits
from plait.learn.em.unknowns import Unknowns, block_of
from plait.model.spec import Spec
from plait.plan.planner import bare_cells
from plait.ragged import owners, starts_of

_AGEING = 1.6  # the steps shorten, so the information is taken anew at ever longer intervals
_FLOOR = 1e-6  # of a row's weight: a status that never occurs must not pass for no curvature at all


def with_curvature(unknowns: Unknowns, coded: Coded) -> Unknowns:
    """A copy for one ascent, whose logits keep track of their curvature along it."""
    curved = copy(unknowns)
    curved.pieces = list(unknowns.pieces)
    for at, piece in enumerate(unknowns.pieces):
        if isinstance(piece, Logits):
            curved.pieces[at] = own = copy(piece)
            own.newton = RowCurvatures(unknowns.spec, coded, piece)
    return curved


class RowCurvatures:
    """Of the table with each hole at the status before it.

    A rule's terms may all pull the same way, so each takes only its share of a step.
    """

    def __init__(self, spec: Spec, coded: Coded, piece: Logits) -> None:
        self._spec, self._piece, self._steps, self._due = spec, piece, 0, 0.0
        codes = np.column_stack([carried(own, own >= 0, coded.starts) for own in coded.codes.T])
        roles = np.full(codes.shape, READOUT, np.int8)
        self._cells = bare_cells(coded, roles)._replace(codes=codes.clip(0))
        self._first, self._scratch = coded.starts[owners(coded.starts)], new_scratch(spec)[0]
        self._inverses: list[tuple[np.ndarray, np.ndarray]] = []  # by width: slots, and matrices
        self._extents = np.ones(len(piece.start))  # the most that a slot can move a logit by
        slots = np.full(len(spec.parameters), -1)
        slots[piece.entries.positions] = piece.entries.slots
        self._slots = slots[spec.rules.terms[:, TABLE]]  # each term's first, if it is free

    def step(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if self._steps >= self._due:
            self._measure(value)
            self._due = _AGEING * self._steps
        self._steps += 1
        step = self.scaled(gradient)
        for slots, _ in self._inverses:
            # Moving logits apart by r changes the curvature by at most exp(r).
            reach = np.ptp(step[slots], axis=1) * self._extents[slots[:, 0]] + 1e-12
            step[slots] *= (np.log1p(reach) / reach)[:, None]
        return step

    def scaled(self, vector: np.ndarray) -> np.ndarray:
        result = np.empty(len(vector))
        for slots, inverses in self._inverses:
            result[slots] = np.einsum("rij,rj->ri", inverses, vector[slots])
        return result

    def _measure(self, value: np.ndarray) -> None:
        rules, parameters = self._spec.rules, self._spec.parameters.copy()
        self._piece.write(value, parameters, [])
        summed: dict[int, np.ndarray] = {}  # tied terms have the same first slot
        free, blocks = self._slots >= 0, block_of(self._spec, rules.terms[:, TABLE])
        opening = np.arange(len(self._first)) == self._first
        for rule in np.unique(owners(rules.term_starts)[free]).tolist():
            terms = [term for term in range(*rules.term_starts[rule : rule + 2]) if free[term]]
            steps = np.flatnonzero(opening != rule % 2)
            chances = self._chances(parameters, rule // 2)
            for term in terms:
                slot, covariate = self._slots[term], rules.terms[term, COVARIATE]
                own, extent = self._information(blocks[term], covariate, steps, chances)
                summed[slot] = summed.get(slot, 0) + len(terms) * own
                self._extents[slot : slot + own[..., 0].size] = len(terms) * extent
        self._inverses = []
        for width in {own.shape[1] for own in summed.values()}:
            alike = {slot: own for slot, own in summed.items() if own.shape[1] == width}
            slots = np.concatenate([at + np.arange(len(own) * width) for at, own in alike.items()])
            slots, matrices = slots.reshape(-1, width), np.concatenate([*alike.values()])
            np.einsum("rii->ri", matrices)[:] += self._piece.precisions[slots]
            self._inverses.append((slots, np.linalg.inv(matrices)))

    def _chances(self, parameters: np.ndarray, site: int) -> np.ndarray:
        """`(rows, statuses)`, given each cell's parents."""
        spec, rows = self._spec, len(self._first)
        chances = np.zeros((rows, spec.rules.sizes[site]))
        score_known(
            spec.rules, parameters, self._cells, np.array([site]), 0, rows, self._scratch,
            np.zeros(rows), chances, np.zeros(spec.variables, np.int64), None,
        )  # fmt: skip
        return chances

    def _information(
        self, block: int, covariate: int, steps: np.ndarray, chances: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """`(the block's rows, statuses, statuses)`, and the largest number that multiplies it."""
        blocks, cells = self._spec.blocks, self._cells
        size, statuses = blocks.rows[block], np.zeros(len(steps), np.uint8)
        if blocks.source[block] >= 0:
            read = np.maximum(steps - blocks.lag[block], self._first[steps])
            statuses = cells.codes[read, blocks.source[block]].astype(np.min_scalar_type(size))
        steps, extent = steps[statuses.argsort(kind="stable")], 1.0
        shares = weighted = chances[steps]
        if covariate >= 0:
            numbers = cells.covariates[steps, covariate]
            weighted = shares * np.square(numbers)[:, None]
            extent = float(np.abs(numbers).max(initial=0)) or 1.0
        bounds = starts_of(np.bincount(statuses, minlength=size)).tolist()
        products = np.array([weighted[a:b].T @ shares[a:b] for a, b in pairwise(bounds)])
        totals = products.sum(2)
        floor = _FLOOR * (totals.sum(1, keepdims=True) + extent**2)
        return (totals + floor)[..., None] * np.eye(chances.shape[1]) - products, extent
