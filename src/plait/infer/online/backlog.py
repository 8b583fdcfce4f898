"""Many rows of the online filter in one plan, for rows that are already waiting."""

import numpy as np

from plait.data.coded import Coded
from plait.infer.online import resuming
from plait.infer.online.messages import Frontier, Message, shape_of
from plait.infer.online.recent import with_recent
from plait.infer.online.snapshot import FilterState
from plait.infer.online.step import STEP_BUDGET
from plait.kernels.exact.steps import AFTER, AFTER_END
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.blocks import AUTO_MEMORY
from plait.plan.effort import EFFORTS


def advanced_by_all(
    spec: Spec, method: str, state: FilterState, rows: list[Coded]
) -> tuple[FilterState, np.ndarray, np.ndarray] | None:
    """The state after the rows, and after each its marginals and the log-likelihood so far.

    None if one is impossible, or if they cost more than one exact step may.
    """
    begin, lags = len(state.codes), max(spec.longest_lag, 1)
    new, recent = with_recent(spec, state.last_rows, _stacked(rows))
    codes = np.vstack([state.codes, new.codes])
    covariates = np.pad(new.covariates, [(begin, 0), (0, 0)])
    window, reach = Coded(codes, np.array([0, len(codes)]), (), covariates), structure.reach(spec)
    step = resuming.plan_rows(spec, window, state.frontier, state.outside, reach, begin)
    if step.cost > STEP_BUDGET * EFFORTS[method] or step.bytes > AUTO_MEMORY:
        return None
    answer, logs = resuming.run_rows(spec, window, state.frontier, step)
    if not answer.possible:
        return None
    assert step.plan.blocks is not None
    schedule, messages = step.plan.blocks.schedule, []
    shift = max(len(codes) - lags, 0) * spec.variables
    for last in (schedule.step_starts[1:] - 1).tolist():
        cells = schedule.frontier[slice(*schedule.steps[last, [AFTER, AFTER_END]])].tolist()
        if read := [
            c for c in cells if c // spec.variables + reach[c % spec.variables] >= len(codes)
        ]:
            shape = shape_of(spec, cells)
            table = logs[step.places[last] :][: np.prod(shape)].reshape(shape)
            table = Message(tuple(cells), table).marginal(read)
            messages.append(Message(tuple(cell - shift for cell in read), table))
    totals = np.r_[state.log_likelihood, answer.step_logs[begin:]].cumsum()[1:]
    state = state._replace(
        steps=state.steps + len(rows),
        log_likelihood=float(totals[-1]),
        codes=codes[-lags:].copy(),
        frontier=Frontier.of(messages),
        last_rows=recent,
    )
    return state, answer.marginals[begin:], totals


def _stacked(rows: list[Coded]) -> Coded:
    times = [row.times for row in rows if row.times is not None]
    return Coded(
        np.vstack([row.codes for row in rows]),
        np.array([0, len(rows)]),
        (),
        np.vstack([row.covariates for row in rows]),
        numbers={name: np.hstack([row.numbers[name] for row in rows]) for name in rows[0].numbers},
        times=np.hstack(times) if times else None,
    )
