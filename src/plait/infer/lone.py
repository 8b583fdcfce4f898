"""A model of one site, straight along its chain.

A hidden one needs no plan, and its matrices serve any data. To predict or to filter online, the
general ways would take a duration site by site, at k²M a step. A chain's step costs k² + kM.
"""

from weakref import WeakKeyDictionary

import numpy as np

from plait import arrays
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
from plait.model.spec import Spec
from plait.plan.effort import METHODS
from plait.plan.matrix_form import opening_steps
from plait.plan.planner import bare_cells, make_plan
from plait.plan.verbs import Verb

_KEPT_STATES = 512  # beyond which a chain's matrices, in all their forms, would hold over 30 MB
_chains: WeakKeyDictionary[Spec, Chain | None] = WeakKeyDictionary()


def _planned_chain(spec: Spec, coded: Coded) -> Chain | None:
    plan = make_plan(spec, coded, Verb.DECODE)  # which leaves out no cell
    if not plan.chains or plan.roles is not None:
        return None
    cells = bare_cells(coded, np.zeros((0, 0), np.int8))
    return as_chain(spec, cells, plan.chains[0], site_evidence(spec, coded))


def _hidden_chain(spec: Spec, coded: Coded) -> Chain | None:
    if spec.covariate_count or spec.columns[1] > _KEPT_STATES or coded.codes.max(initial=-1) >= 0:
        return None
    if spec not in _chains:
        chain = _planned_chain(spec, blank(spec, 2))
        _chains[spec] = chain._replace(memo={}) if chain and chain.homogeneous else None
    if (chain := _chains[spec]) is None:
        return None
    steps, evidence = opening_steps(coded), site_evidence(spec, coded).get(0)
    return Chain(chain.log_matrices, steps, coded.starts, evidence, *chain[4:])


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
    chain = _hidden_chain(spec, coded) or (_planned_chain(spec, coded) if predicted else None)
    if chain is None:
        return None
    under_way = _is_under_way(spec)
    found = run_chain(with_twins(chain) if under_way else chain, verb, predicted=predicted)
    if found.log_likelihoods.min() == -np.inf:
        return None
    found = without_twins(found, chain) if under_way else found
    logs, marginals = (NOTHING if part is None else part for part in found[1:3])
    paths = NOTHING if found.paths is None else found.paths[..., None]
    return Answer(verb, found.log_likelihoods, logs, marginals, spec.columns[:1], NOTHING, paths)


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
