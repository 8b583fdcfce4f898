"""Which method answers which question."""

from collections.abc import Callable
from dataclasses import replace

from plait.infer.answer import Answer
from plait.infer.approximate import counts, filters, logistic, paths, refinement
from plait.infer.approximate.job import Job, beside_logistic
from plait.kernels.layout import Cells
from plait.model.spec import Spec
from plait.plan.blocks import TIME_BUDGET
from plait.plan.planner import Plan
from plait.plan.verbs import Verb


def run_approximate(spec: Spec, cells: Cells, answer: Answer, plan: Plan) -> None:
    """Add to `answer` the share of the HIDDEN cells and of their observed children.

    What was spent on exact blocks comes out of the budgets, up to half of each.
    """
    assert plan.blocks is not None
    job, sampled = Job.of(spec, cells, plan.effort), beside_logistic(spec)
    if plan.verb == Verb.SAMPLE:  # it may be one of many that make up a question
        job = replace(job, left=plan.budget / TIME_BUDGET)
    spent = min(plan.blocks.costs[plan.exact].sum(), job.budget(TIME_BUDGET))
    job = job.after(spent, 2 * TIME_BUDGET)
    for variables, methods in ((~sampled, _BY_PROPAGATION), (sampled, _BY_SAMPLING)):
        if job.holes[variables].any():
            methods[answer.verb](job.only(variables), answer)


_BY_PROPAGATION: dict[Verb, Callable[[Job, Answer], None]] = {
    Verb.LIKELIHOOD: filters.by_propagation,
    Verb.FILTER: filters.by_propagation,
    Verb.SMOOTH: refinement.smooth,
    Verb.COUNTS: counts.by_propagation,
    Verb.DECODE: paths.decode,
    Verb.SAMPLE: paths.sample,
}
_BY_SAMPLING = _BY_PROPAGATION | {
    Verb.LIKELIHOOD: filters.by_particles,
    Verb.FILTER: filters.by_particles,
    Verb.SMOOTH: logistic.smooth,
    Verb.COUNTS: counts.by_sampling,
}
