"""From a Spec's rules to the links that the approximate kernels follow."""

import numpy as np

from plait.errors import InputError
from plait.kernels import layout
from plait.kernels.approximate import wiring as w
from plait.kernels.approximate.wiring import Wiring
from plait.kernels.layout import LAG, VARIABLE, Rules
from plait.model.spec import Spec, structural
from plait.plan import structure
from plait.ragged import owners, starts_of

MOST_UNROLLED = 4  # statuses


def statuses_tag(spec: Spec, most: int = 2) -> tuple[int, ...]:
    """Kernels run about twice as fast if compiled for the few statuses that all variables have."""
    size = int(spec.rules.sizes[0])
    uniform = not spec.timers and size <= most and (spec.rules.sizes == size).all()
    return (0,) * size if uniform else ()


@structural
def wiring_of(spec: Spec) -> Wiring:
    rules = spec.rules
    forms, timing, widths = _forms(rules), _timing(spec), rules.sizes.copy()
    timed = np.flatnonzero(timing[:, w.AGES])
    forms.reshape(-1, 2)[timed] = w.TIMED
    forms.reshape(-1, 2)[timing[timed, w.ENDED]] = w.TIMER
    forms.reshape(-1, 2)[rules.kinds == layout.AGE] = w.TIMER
    for timer in spec.timers:
        if timer.first_ages >= 0 or timer.site in spec.blocks.site[list(spec.opening)]:
            raise InputError(
                f"site {spec.sites[timer.site]!r} has a duration and a stationary start or a rule "
                'for step 0, which only exact inference follows: use method="exact"'
            )
        widths[timer.age] *= rules.sizes[timer.site]
    link_starts, links = _links(rules, forms, timing)
    columns = starts_of(widths)
    links[:, w.COLUMN], links[:, w.SIZE] = columns[links[:, VARIABLE]], widths[links[:, VARIABLE]]
    return Wiring(rules.order, rules.sizes, columns, forms, link_starts, links, timing)


@structural
def tangled(spec: Spec) -> np.ndarray:
    """The variables whose cells, given all other variables, form no Markov chain of tables."""
    rules = spec.rules
    child, (parent, lag) = owners(rules.parent_starts), rules.parents.T
    pairs, readings = np.unique(child * spec.variables + parent, return_counts=True)
    mask = logistic_variables(spec)
    mask[pairs[readings > 1] % spec.variables] = True
    mask[parent[(parent == child // 2) & (lag > 1)]] = True
    return mask


@structural
def shadows(spec: Spec) -> np.ndarray:
    """The variables that only predict. Nothing is known of them, and nothing reads them."""
    return ~(structure.site_mask(spec) | structure.marked(spec, structure.links(spec)[0]))


def logistic_variables(spec: Spec) -> np.ndarray:
    return np.asarray(logistic_rules(spec.rules).reshape(-1, 2).any(1))


def logistic_rules(rules: Rules) -> np.ndarray:
    """A mask of both rules of each logistic variable, and of any logistic rule for step 0."""
    mask = np.asarray(np.repeat(rules.kinds == layout.SOFTMAX, 2))
    mask[owners(rules.term_starts)[rules.terms[:, layout.COVARIATE] == layout.OPENS_LOGITS]] = True
    return mask


def _forms(rules: Rules) -> np.ndarray:
    rule = owners(rules.term_starts)
    first, end = rules.terms[:, layout.FIRST_READ], rules.terms[:, layout.END_READ]
    parents = np.diff(rules.parent_starts)
    simple = end - first == np.minimum(parents, 1)[rule]
    reading = np.flatnonzero(simple & (end > first))
    reads = rules.reads[first[reading]]
    simple[reading] = (
        (reads[:, layout.GUARD] < 0)
        & (reads[:, layout.STRIDE] == rules.sizes[rule[reading] // 2])
        & (reads[:, layout.SLOT] == reading - rules.term_starts[rule[reading]])
    )
    forms = np.where(np.diff(rules.term_starts) == np.maximum(parents, 1), w.PLAIN, w.TERMS)
    forms[rule[~simple]] = w.TERMS
    forms[logistic_rules(rules)] = w.LOGITS
    return forms.astype(np.int8)


def _timing(spec: Spec) -> np.ndarray:
    """Find timed variables by what they read, since a timed site's shadow has no Timer."""
    rules = spec.rules
    timing = np.zeros((spec.variables if spec.timers else 0, 7), np.int64)
    if not spec.timers:
        return timing
    rule, source = owners(rules.parent_starts), rules.parents[:, VARIABLE]
    ordinary = (rule % 2 == 1) & (rules.kinds[rule // 2] != layout.AGE)
    timers = {timer.age: timer for timer in spec.timers}
    endings = {
        rule[k] // 2: rules.parents[k]
        for k in np.flatnonzero(ordinary & (rules.kinds[source] == layout.AGE))
    }
    for k in np.flatnonzero(ordinary & np.isin(source, list(endings))):
        age, lag = endings[source[k]]
        timer, ages, first = timers[age], rules.sizes[age], rules.parent_starts[rule[k]]
        listed = rules.parents[first : rules.parent_starts[rule[k] + 1]].tolist()
        by_status = 0 if timer.shared else 2 * ages
        slots = k - first, listed.index([timer.site, lag])
        timing[rule[k] // 2] = timer.hazards, by_status, ages, *slots, source[k], age
    return timing


def _links(rules: Rules, forms: np.ndarray, timing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parents = np.diff(rules.parent_starts)
    lengths = np.select(
        [forms == w.PLAIN, forms == w.TERMS, forms == w.TIMED],
        [np.maximum(parents, 1), parents, parents + 2],
    )
    starts = starts_of(lengths)
    rule = owners(starts)
    slot = np.arange(len(rule)) - starts[rule]
    links = np.zeros((len(rule), 6), np.int32)
    links[:, VARIABLE] = -1
    real, plain = slot < parents[rule], forms[rule] == w.PLAIN
    links[real, :2] = rules.parents[(rules.parent_starts[rule] + slot)[real]]
    terms = (rules.term_starts[rule] + slot)[plain]
    links[plain, w.LINK_TABLE] = rules.terms[terms, layout.TABLE]
    links[plain, w.LINK_WEIGHT] = rules.terms[terms, layout.WEIGHT]
    for variable in np.flatnonzero(timing[:, w.AGES]):
        ended, age = timing[variable, [w.ENDED, w.AGE_VARIABLE]]
        shadow = rules.parents[rules.parent_starts[2 * age + 1], VARIABLE] != ended
        for timed_rule in (2 * variable, 2 * variable + 1):
            rows = links[starts[timed_rule] : starts[timed_rule + 1]]
            if shadow or timed_rule % 2:  # a shadow follows the later rule from step 0
                rows[-2, :2] = age, rows[timing[variable, w.BEFORE_SLOT], LAG]
                rows[timing[variable, [w.ENDED_SLOT, w.BEFORE_SLOT]], VARIABLE] = -1
            if not shadow:
                rows[-1, VARIABLE] = age
    return starts, links
