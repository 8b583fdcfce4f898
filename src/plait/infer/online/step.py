"""One step of the online filter: exact where that is quick, block by block.

If the blocks are too dear, the sites that nothing seen depends on leave them first. Only the blocks
that are still too dear are approximated, with whatever their hidden cells later come to touch.
"""

import numpy as np

from plait.data.coded import Coded
from plait.data.coding import blank
from plait.data.results import Accuracy
from plait.infer.approximate.job import tied_groups, whole_groups
from plait.infer.online import barren, crowd, resuming, stream
from plait.infer.online.messages import Frontier, Message
from plait.infer.online.snapshot import FilterState
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.blocks import AUTO_MEMORY
from plait.plan.effort import EFFORTS, SECOND
from plait.plan.memory import require_room

STEP_BUDGET = 0.05 * SECOND


def advanced(
    spec: Spec, method: str, state: FilterState, row: Coded
) -> tuple[FilterState, np.ndarray, Accuracy]:
    """The state after a row, whose log-likelihood may be -inf, and the row's marginals."""
    return _Step(spec, method, state, row).take()


class _Step:
    def __init__(self, spec: Spec, method: str, state: FilterState, row: Coded) -> None:
        self.spec, self.method, self.state = spec, method, state
        rows = len(state.codes)
        past = spec.remembered(("blank", rows), lambda: blank(spec, rows))
        self.window = self.recent = past.followed_by(row)
        self.window.codes[:rows] = state.codes
        self.lags = max(spec.longest_lag, 1)
        self.skipped = max(past.rows - self.lags, 0)  # rows that only the rings remember
        if self.skipped:
            self.recent = self.window.take(slice(self.skipped, None), np.array([0, self.lags + 1]))
        self.forgotten = max(self.recent.rows - self.lags, 0)

    def take(self) -> tuple[FilterState, np.ndarray, Accuracy]:
        spec, (step, carried) = self.spec, self._settle_methods()
        state = self.state
        frontier, marginals, log = resuming.take_step(
            spec, self.recent, state.frontier, step, self.forgotten
        )
        codes, accuracy = self.window.codes[-self.lags :], Accuracy()
        if carried:
            state = state._replace(barren=carried[0])
            marginals = self._blended(carried[0].variables, carried[1], marginals)
        if state.rings:
            rings, present, share, steady = stream.take_step(self.window, state.rings, state.steps)
            marginals, log = self._blended(rings.variables, present, marginals), log + share
            hidden = np.flatnonzero(((codes[-1] < 0) & rings.variables)[: len(spec.sites)])
            accuracy = Accuracy(tuple(spec.sites[site] for site in hidden), steady)
            state = state._replace(rings=None, exact=False)
            if (codes[:, rings.variables] < 0).any():  # otherwise exact steps can resume
                state, codes = (
                    state._replace(rings=rings),
                    self.window.codes[-stream.rows_kept(spec) :],
                )
        return state.after(log, codes, frontier), marginals, accuracy

    def _blended(self, variables: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        sites = len(self.spec.sites)
        return np.where(variables[:sites].repeat(self.spec.rules.sizes[:sites]), new, old)

    def _settle_methods(self) -> tuple[resuming.Step, tuple[barren.Barren, np.ndarray] | None]:
        """Move variables between the methods until the exact step is quick."""
        spec, recent = self.spec, self.recent
        if self.state.rings or self.method == "approximate":
            self._approximate(np.full(spec.variables, self.method == "approximate"))
        if (
            self.state.barren
            and (barren.evidenced(spec, recent) & self.state.barren.variables).any()
        ):
            self._approximate(self.state.barren.variables)
        step = self._plan()
        state = self.state
        if (
            self._too_dear(step) is not None
            and not state.barren
            and (split := barren.split_off(spec, recent, state.frontier, state.outside))
        ):
            self.state = state._replace(barren=split[0], frontier=split[1])
            step = self._plan()
        if (dear := self._too_dear(step)) is not None:
            self._approximate(dear)
            step = self._plan()
        state = self.state
        if not state.barren:
            return step, None
        carried = barren.take_step(
            spec, recent, state.barren, state.frontier, state.outside, self.forgotten
        )
        if carried is None:
            self._approximate(state.barren.variables)
            step = self._plan()
        return step, carried

    def _plan(self) -> resuming.Step:
        return resuming.plan_step(self.spec, self.recent, self.state.frontier, self.state.outside)

    def _too_dear(self, step: resuming.Step) -> np.ndarray | None:
        """A mask of the variables in the blocks that cannot be afforded, if there are any."""
        blocks, effort = step.plan.blocks, EFFORTS[self.method]
        if self.method == "exact":
            advice = 'method="auto" approximates it'
            require_room(step.bytes, "an exact step of the online filter", advice)
            return None
        if blocks is None or (step.cost <= STEP_BUDGET * effort and step.bytes <= AUTO_MEMORY):
            return None
        dear = np.append(~blocks.affordable(blocks.costs, blocks.bytes, STEP_BUDGET, effort), False)
        return np.asarray(dear[blocks.of_cell].any(0)) if dear.any() else None

    def _approximate(self, variables: np.ndarray) -> None:
        """Hand the variables to the rings, with all that hidden cells tie to those in the rings."""
        spec, state, rings = self.spec, self.state, self.state.rings
        before = rings.variables if rings else np.zeros_like(variables)
        if not (variables := variables | before).any():
            return
        source, target, _ = structure.links(spec)
        hidden = np.asarray((self.recent.codes < 0).any(0))
        if (variables == before).all() and not (
            hidden[source] & (before[source] != before[target])
        ).any():
            return
        groups, messages = tied_groups(spec, hidden), state.frontier.messages(spec)
        # A message can tie cells by a past that the window no longer shows.
        ties = [np.array(message.cells) % spec.variables for message in messages]
        if state.barren:
            ties.append(
                np.r_[
                    np.flatnonzero(state.barren.variables),
                    np.array(state.barren.given, int) % spec.variables,
                ]
            )
        if rings:
            ties += [np.array(cluster.members) for cluster in rings.compound.clusters]
        variables = whole_groups(variables, groups)
        while loose := [tie for tie in ties if variables[tie].any() and not variables[tie].all()]:
            variables = whole_groups(
                variables | structure.marked(spec, np.concatenate(loose)), groups
            )
        if state.barren and (variables & state.barren.variables).any():
            messages += barren.as_messages(spec, state.barren, state.frontier)
            state = state._replace(barren=None)
        kept = [m for m in messages if not variables[m.cells[0] % spec.variables]]
        messages = [m for m in messages if variables[m.cells[0] % spec.variables]]
        moved = [
            Message(tuple(cell + self.skipped * spec.variables for cell in m.cells), m.logs)
            for m in messages
        ]
        rows, effort = self.recent.rows - 1, EFFORTS[self.method]
        statuses = rings.crowd if rings else crowd.new_crowd(spec, variables, rows, effort)
        rings = stream.with_clusters(spec, rings, variables & hidden & ~before, len(state.codes))
        rings = stream.take_over(rings, state.codes, variables, moved)
        if statuses is not None:
            rings = rings._replace(crowd=crowd.with_draws(statuses, messages))
        self.state = state._replace(rings=rings, frontier=Frontier.of(kept))
