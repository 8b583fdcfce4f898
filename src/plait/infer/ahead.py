"""Looking ahead: one step from each row, and many steps from the last."""

from dataclasses import replace

import numpy as np

from plait.data.coded import Coded, with_features
from plait.data.coding import blank
from plait.data.dates.future import run_totals_on, with_known_future
from plait.infer.answer import Answer
from plait.infer.barren import fill_dropped
from plait.infer.ending import infer_ending
from plait.infer.engine import infer
from plait.infer.lone import infer_lone
from plait.kernels import layout
from plait.kernels.patterns import mark_known
from plait.model.spec import Spec, structural
from plait.plan import structure
from plait.plan.planner import bare_cells
from plait.plan.verbs import Verb
from plait.ragged import runs, starts_of


def forecast(
    spec: Spec, coded: Coded, future: Coded, forced: np.ndarray, method: str
) -> tuple[np.ndarray, Answer]:
    """Marginals of the `future` rows after each sequence. `forced` sites ignore their rules."""
    sites, lengths = structure.site_mask(spec), np.diff(coded.starts)
    linear = structure.linear(spec, sites)
    if lengths.all() and linear.all():
        kept = np.minimum(lengths, max(spec.longest_lag, 1))
        answer = infer_ending(spec, coded, Verb.SMOOTH, method, kept)
        whole, rows = extended(spec, coded, kept, future)
        ahead = rows >= coded.rows
        marginals = np.zeros((whole.rows, answer.marginals.shape[1]))
        marginals[~ahead] = answer.marginals[rows[~ahead]]
        mark_known(whole.codes, np.flatnonzero(sites), answer.columns, marginals)
        roles = np.where(ahead[:, None] & (whole.codes < 0), layout.DROPPED, layout.GIVEN)
        fill_dropped(spec, bare_cells(whole, roles.astype(np.int8)), answer.columns, marginals)
        if answer.approximate:
            answer.approximate.update(range(len(spec.sites)))
        return marginals[ahead], answer
    whole, rows = extended(spec, coded, lengths, future)
    ahead = rows >= coded.rows
    whole = replace(
        whole, indexes=coded.indexes if coded.given is None else None, batch=coded.batch
    )
    given = ahead[:, None] & forced if forced.any() else None
    # Both give the same future. Only smoothing can leave its linear cells out of the blocks.
    verb = Verb.SMOOTH if linear.any() else Verb.FILTER
    answer = infer_ending(spec, whole, verb, method, future.rows, given)
    return answer.marginals[ahead], answer


def extended(spec: Spec, coded: Coded, kept: np.ndarray, future: Coded) -> tuple[Coded, np.ndarray]:
    """Each sequence's last `kept` rows and then the future; and where each row came from."""
    whole, rows = joined(spec, coded, kept, future)
    if spec.offsets:
        read, origins = joined(spec, coded, np.minimum(np.diff(coded.starts), spec.reach), future)
        ahead = with_features(spec, read).covariates[origins >= coded.rows]
        whole.covariates[rows >= coded.rows] = ahead
    return whole, rows


def joined(spec: Spec, coded: Coded, kept: np.ndarray, future: Coded) -> tuple[Coded, np.ndarray]:
    """The same, without the features of the future rows."""
    firsts = np.stack([coded.starts[1:] - kept, np.full_like(kept, coded.rows)], 1)
    lengths = np.stack([kept, np.full_like(kept, future.rows)], 1)
    rows = runs(firsts.ravel(), lengths.ravel())
    whole = coded.followed_by(future).take(rows, starts_of(kept + future.rows))
    run_totals_on(spec, whole, coded, future)
    return with_known_future(spec, whole, coded, future.rows), rows


def predict(spec: Spec, coded: Coded, method: str) -> tuple[np.ndarray, Answer]:
    """Marginals of each row given the rows before it, and its own inputs.

    Each site gets a shadow, never observed, that takes the site's next step a row early. The
    shadows' filtered marginals are the predictions.
    """
    if lone := infer_lone(spec, coded, Verb.FILTER, method, predicted=True):
        return lone.marginals, lone
    shadows = replace(_shadow_structure(spec), parameters=spec.parameters, channels=spec.channels)
    count, inputs = len(spec.sites), np.flatnonzero(spec.rules.kinds == layout.INPUT)
    following = np.minimum(np.arange(1, coded.rows + 1), coded.rows - 1)
    codes = np.full((coded.rows, shadows.variables), -1, np.int32)
    codes[:, : spec.variables] = coded.codes
    codes[:, spec.variables + inputs] = coded.codes[following][:, inputs]
    covariates = np.hstack([coded.covariates, coded.covariates[following]])
    reported = np.zeros(shadows.variables, bool)
    reported[:count] = reported[spec.variables : spec.variables + count] = True
    shadowed = replace(coded, codes=codes, covariates=covariates)
    answer = infer(shadows, shadowed, Verb.FILTER, method, reported=reported)

    firsts = coded.starts[:-1]
    opening = blank(spec, len(firsts))
    opening.codes[:, inputs] = coded.codes[firsts][:, inputs]
    opening = replace(
        opening, starts=np.arange(len(firsts) + 1), covariates=coded.covariates[firsts]
    )
    first = infer(spec, opening, Verb.SMOOTH, method)
    marginals = np.empty((coded.rows, spec.columns[-1]))
    marginals[1:] = answer.marginals[:-1, spec.columns[-1] :]
    marginals[firsts] = first.marginals
    shadow_sites = {variable - spec.variables for variable in answer.approximate}
    answer.approximate |= first.approximate | {site for site in shadow_sites if 0 <= site < count}
    return marginals, answer


@structural
def _shadow_structure(spec: Spec) -> Spec:
    """The model with further variables: shadows of the sites, and of whether their visits end."""
    rules, count = spec.rules, spec.variables
    copied = np.array([*range(len(spec.sites)), *(timer.ended for timer in spec.timers)])
    shadow_of = np.full(count, -1)
    shadow_of[copied] = count + np.arange(len(copied))
    later = np.repeat(2 * copied + 1, 2)  # a shadow follows the later rule from its first row on

    def copies(starts: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lengths = starts[later + 1] - starts[later]
        return np.r_[starts, starts[-1] + lengths.cumsum()], table[runs(starts[later], lengths)]

    parent_starts, parents = copies(rules.parent_starts, rules.parents)
    source, lag = parents[:, layout.VARIABLE], parents[:, layout.LAG]
    parents = np.stack([np.where(lag == 0, shadow_of[source], source), np.maximum(lag - 1, 0)], 1)
    term_starts, terms = copies(rules.term_starts, rules.terms)
    terms[terms[:, layout.COVARIATE] >= 0, layout.COVARIATE] += spec.covariate_count
    order = shadow_of[rules.order]
    rules = rules._replace(
        sizes=np.r_[rules.sizes, rules.sizes[copied]],
        kinds=np.r_[rules.kinds, rules.kinds[copied]],
        order=np.r_[rules.order, order[order >= 0]],
        parent_starts=parent_starts,
        parents=np.concatenate([rules.parents, parents]),
        term_starts=term_starts,
        terms=np.concatenate([rules.terms, terms]),
    )
    return replace(
        spec, rules=rules, covariates=2 * spec.covariates, offsets=2 * spec.offsets, memo={}
    )
