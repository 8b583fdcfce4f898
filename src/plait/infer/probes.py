"""Questions about some cells, asked through one further variable that reads them.

A probe has no children, so it changes nothing. Where its rule is switched off it couples nothing
either, and only the block of the cells that it does read is computed.
"""

from dataclasses import replace
from math import prod

import numpy as np

from plait.data.coded import Coded
from plait.infer.engine import infer, run
from plait.kernels import layout
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.blocks import TIME_BUDGET
from plait.plan.planner import make_plan
from plait.plan.verbs import Verb
from plait.ragged import places_within, runs, starts_of

Source = tuple[int, int]  # (variable, lag)

_CONTEXT = 100  # rows on each side that sampling looks at, where no known rows cut the record
# Longer records get fewer draws, in 100 MB; but enough for a standard error of 0.05.
DRAWN_CELLS, _FEWEST_DRAWS = 25_000_000, 100


def probe_marginals(
    spec: Spec,
    coded: Coded,
    parents: list[Source],
    table: np.ndarray,
    rows: np.ndarray,
    verb: Verb,
    method: str,
    forced: np.ndarray | None = None,
) -> np.ndarray | None:
    """The probe's exact marginals at `rows`, or None if its block would be approximated.

    `table` has an axis for each parent and then the probe, whose number is `spec.variables`. At
    the other rows it has status 0. `forced` marks the known cells whose rules do not apply.
    """
    probed, probe = _with_probe(spec, parents, table), spec.variables
    codes = np.hstack([coded.codes, np.zeros((coded.rows, 1), np.int32)])
    codes[rows, probe] = -1
    given = np.zeros(coded.codes.shape, bool) if forced is None else forced
    forced, only = np.c_[given, codes[:, probe] == 0], structure.marked(probed, [probe])
    widened = replace(coded, codes=codes)
    plan = make_plan(
        probed, widened, verb, method, reported=only, only=only, forced=forced, matrices=False
    )
    if len(plan.approximate):
        return None
    answer = run(plan, probed, widened, strict=False)
    if not answer.possible:
        infer(spec, coded, Verb.FILTER, method, forced=given)  # raises, and says where
    return answer.marginals[rows]


def _with_probe(spec: Spec, parents: list[Source], table: np.ndarray) -> Spec:
    rules, probe, count = spec.rules, spec.variables, len(parents)
    strides = [prod(table.shape[axis + 1 :]) for axis in range(count)]
    # At step 0 nothing earlier can be read, so there the probe reads its own step alone.
    opening = [slot for slot, (_, lag) in enumerate(parents) if lag == 0]
    slots = [opening, list(range(count))]
    reads = [(at, strides[slot], -1) for rule in slots for at, slot in enumerate(rule)]
    ends = len(rules.reads) + np.cumsum([0, len(opening), count])
    terms = [(layout.ONE, len(spec.parameters), *ends[at : at + 2], -1) for at in (0, 1)]

    def stacked(old: np.ndarray, new: list) -> np.ndarray:
        return np.vstack([old, np.array(new, np.int64).reshape(-1, old.shape[1])])

    rules = rules._replace(
        sizes=np.r_[rules.sizes, table.shape[-1]],
        kinds=np.r_[rules.kinds, layout.MIXTURE],
        order=np.r_[rules.order, probe],
        parent_starts=np.r_[rules.parent_starts, len(rules.parents) + ends[1:] - ends[0]],
        parents=stacked(rules.parents, [parents[slot] for rule in slots for slot in rule]),
        term_starts=np.r_[rules.term_starts, len(rules.terms) + np.array([1, 2])],
        terms=stacked(rules.terms, terms),
        reads=stacked(rules.reads, reads),
    )
    return replace(spec, rules=rules, parameters=np.r_[spec.parameters, table.ravel()], memo={})


def posterior_draws(
    spec: Spec,
    coded: Coded,
    firsts: np.ndarray,
    ends: np.ndarray,
    draws: int,
    method: str,
    share: float = 1.0,
) -> np.ndarray:
    """`(draws, rows, variables)` for the rows from `firsts` up to `ends`, a run in each sequence.

    A single draw stands for all if nothing in those rows is hidden. They get a `share` of one
    question's time.
    """
    if ((codes := coded.codes[runs(firsts, ends - firsts)]) >= 0).all():
        return codes[None]
    window, forced, rows = _window(spec, coded, firsts, ends, _CONTEXT)
    # A cell that is never seen, such as a visit's age or a group, may remember all of the past.
    # And a window that opens in the middle may show what no sequence can start with.
    if (window.codes < 0).all(0).any() or (
        window.rows < coded.rows
        and not infer(spec, window, Verb.LIKELIHOOD, "fast", forced=forced).possible
    ):
        window, forced, rows = _window(spec, coded, firsts, ends, coded.rows)
    batch, rng = max(DRAWN_CELLS // window.codes.size, _FEWEST_DRAWS), np.random.default_rng(0)
    plan = make_plan(
        spec, window, Verb.SAMPLE, method, forced=forced, matrices=not spec.timers,
        budget=share * TIME_BUDGET,
    )  # fmt: skip
    return run(plan, spec, window, min(draws, batch), rng).paths[:, rows]


def _window(
    spec: Spec, coded: Coded, firsts: np.ndarray, ends: np.ndarray, context: int
) -> tuple[Coded, np.ndarray, np.ndarray]:
    """The runs with up to `context` rows on each side, or up to known rows that cut the record.

    Also a mask of the cells that then stand for the earlier ones, and where the runs' rows are.
    """
    reach, known = max(spec.longest_lag, 1), starts_of((coded.codes >= 0).all(1))
    cuts = np.r_[0, np.flatnonzero(known[reach:] - known[:-reach] == reach), coded.rows]
    lows = np.max([cuts[cuts.searchsorted(firsts, "right") - 1], firsts - context], 0)
    highs = np.min([cuts[cuts.searchsorted(ends)] + reach, ends + context], 0)
    lows, highs = np.maximum(lows, coded.starts[:-1]), np.minimum(highs, coded.starts[1:])
    lengths = highs - lows
    window = coded.take(runs(lows, lengths), np.unique(starts := starts_of(lengths)))
    opening = places_within(lengths) < (reach * (lows > coded.starts[:-1])).repeat(lengths)
    rows = runs(starts[:-1] + firsts - lows, ends - firsts)
    return window, (window.codes >= 0) & opening[:, None], rows
