"""A model of one site, straight along its chain.

A hidden one needs no plan, and its matrices serve any data. To predict or to filter online, the
general ways would take a duration site by site, at k²M a step. A chain's step costs k² + kM.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from plait import arrays
from plait.arrays import greatest, least
from plait.data.coded import Coded
from plait.data.coding import blank
from plait.infer.answer import Answer
from plait.infer.chain.passes import NOTHING
from plait.infer.chain.run import run_chain
from plait.infer.chain.scaling import Chain, Scaled
from plait.infer.engine import site_evidence
from plait.infer.matrices import as_chain
from plait.infer.under_way import with_twins, without_twins
from plait.kernels.chain.layout import FILTER, Outputs
from plait.kernels.chain.sweep import sweep_rows
from plait.kernels.lowlevel.semirings import LogSum
from plait.model import checks
from plait.model.spec import INITIAL, PROBABILITIES, Spec, structural
from plait.plan.effort import METHODS
from plait.plan.matrix_form import opening_steps
from plait.plan.planner import bare_cells, make_plan
from plait.plan.verbs import Verb

_KEPT_STATES = 512  # beyond which a chain's matrices, in all their forms, would hold over 30 MB
_FIRST_COLUMN = np.zeros(1, np.int64)
_Kept = tuple[np.ndarray, np.ndarray | None, dict[Any, Any]]  # log matrices, hazards and memo
_chains: WeakKeyDictionary[Spec, _Kept | None] = WeakKeyDictionary()


def _planned_chain(spec: Spec, coded: Coded) -> Chain | None:
    plan = make_plan(spec, coded, Verb.DECODE)  # which leaves out no cell
    if not plan.chains or plan.roles is not None:
        return None
    cells = bare_cells(coded, np.zeros((0, 0), np.int8))
    return as_chain(spec, cells, plan.chains[0], site_evidence(spec, coded))


@structural
def _table_positions(spec: Spec) -> np.ndarray:
    """Of a plain HMM's matrices in its parameters. Any other model has none."""
    blocks = spec.blocks
    if blocks.kind.tolist() != [INITIAL, PROBABILITIES] or spec.parents_of(1).tolist() != [[0, 1]]:
        return NOTHING
    if len(spec.rules.guards):  # a switch on the site's own status
        return NOTHING
    entries = np.arange(blocks.width[0] ** 2).reshape(blocks.width[0], -1)
    return np.stack([blocks.offset[0] + entries % len(entries), blocks.offset[1] + entries])


def _matrices(spec: Spec) -> _Kept | None:
    if len(positions := _table_positions(spec)):
        return arrays.logs(spec.parameters[positions]), None, {}
    chain = _planned_chain(spec, blank(spec, 2))
    return (chain.log_matrices, chain.hazards, {}) if chain and chain.homogeneous else None


def _hidden_chain(spec: Spec, coded: Coded, verb: Verb) -> Chain | None:
    if spec.covariate_count or len(spec.statuses[0]) > _KEPT_STATES or greatest(coded.codes) >= 0:
        return None
    if verb is Verb.COUNTS:  # which only tables can take back. A fit asks each model once.
        kept = _matrices(spec) if len(_table_positions(spec)) else None
    elif (kept := _chains.get(spec)) is None and spec not in _chains:
        kept = _chains[spec] = _matrices(spec)
    if kept is None:
        return None
    (matrices, hazards, memo), evidence = kept, site_evidence(spec, coded).get(0)
    return Chain(matrices, opening_steps(coded), coded.starts, evidence, hazards, None, True, memo)


def _is_under_way(spec: Spec) -> bool:
    return any(timer.first_ages >= 0 for timer in spec.timers)


def infer_lone(
    spec: Spec, coded: Coded, verb: Verb, method: str, predicted: bool = False
) -> Answer | None:
    """As `infer`, though paths hold the site alone; `predicted` is as for `run_chain`.

    None if the model is no lone chain, or if the data is impossible.
    """
    if len(spec.sites) > 1 or checks.one_of(method, "method", METHODS) == "approximate":
        return None
    chain = _hidden_chain(spec, coded, verb) or (_planned_chain(spec, coded) if predicted else None)
    if chain is None:
        return None
    under_way = _is_under_way(spec)
    found = run_chain(with_twins(chain) if under_way else chain, verb, predicted=predicted)
    if least(found.log_likelihoods) == -np.inf:
        return None
    scores, logs, marginals, uses, _, paths, _ = without_twins(found, chain) if under_way else found
    counts: np.ndarray = NOTHING
    if uses is not None:
        counts = np.bincount(_table_positions(spec).ravel(), uses.ravel(), len(spec.parameters))
    return Answer(
        verb,
        scores,
        NOTHING if logs is None else logs,
        NOTHING if marginals is None else marginals,
        _FIRST_COLUMN,
        counts,
        NOTHING if paths is None else paths[..., None],
    )


class DurationFilter:
    """Single steps of a lone site with a duration. Messages are logs, by status and then age."""

    def __init__(self, spec: Spec, chain: Chain) -> None:
        self._spec, self._scaled = spec, Scaled(chain, LogSum())

    @classmethod
    def of(cls, spec: Spec) -> "DurationFilter | None":
        if len(spec.sites) > 1 or not spec.timers:
            return None
        chain = _planned_chain(spec, blank(spec, int(spec.rules.sizes[spec.timers[0].age]) + 1))
        return chain and cls(spec, chain)

    def step(
        self, before: np.ndarray, logs: np.ndarray, row: Coded
    ) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, float]:
        """From the last row's codes, if any, and its message: the hidden variables of the new
        message, its table, the site's marginal, and the row's log-probability."""
        scaled, age, status = self._scaled, self._spec.timers[0].age, row.codes[0, 0]
        states, lanes = scaled.forward.states, scaled.forward.lanes
        message = np.append(np.full(scaled.size, -np.inf), 0.0)
        table = message[:-1].reshape(-1, lanes).T[:states]
        if len(before):
            last = before[-1, 0]
            table[slice(None) if last < 0 else slice(last, last + 1)] = logs.reshape(
                -1, table.shape[1]
            )
        evidence = np.full(lanes, -np.inf)
        evidence[slice(states) if status < 0 else status] = 0
        for index, rows in site_evidence(self._spec, row).values():
            evidence[:states] += rows[index[0]]
        at = min(len(before), 1)  # only a first row differs from the others
        way = scaled.forward._replace(
            seen=np.zeros(2, np.int32), evidence=evidence, evidence_logs=np.zeros(1)
        )
        out = Outputs(np.empty(2), np.empty(2 * states), NOTHING, NOTHING)
        sweep_rows(LogSum(), way, scaled.hazards, (at, 1, 0), FILTER, message, NOTHING, out)
        if not at and _is_under_way(self._spec):
            ages = self._spec.parameters[self._spec.timers[0].first_ages :][: table.size]
            table[:] = table[:, :1] + arrays.logs(ages).reshape(table.shape)
        hidden, kept = ((0, age), table) if status < 0 else ((age,), table[status])
        marginal = out.marginals[at * states : (at + 1) * states]
        return hidden, kept.ravel() + message[-1], marginal, float(out.step_logs[at])
