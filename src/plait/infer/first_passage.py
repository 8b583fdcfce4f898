"""The chance that a site has taken a status at least once by each coming step."""

import numpy as np

from plait import threads
from plait.data.coded import Coded
from plait.infer import ahead
from plait.infer.approximate.bootstrap import crowds, rows_kept
from plait.infer.approximate.islands import seeds_of
from plait.infer.numbers_ahead import outlooks
from plait.infer.probes import DRAWN_CELLS, posterior_draws, probe_marginals
from plait.kernels.approximate.bootstrap import BLOCK
from plait.kernels.approximate.passage import share_arrived
from plait.kernels.layout import GIVEN, HIDDEN
from plait.model.spec import Spec
from plait.plan.effort import EFFORTS, growth
from plait.plan.planner import bare_cells
from plait.plan.verbs import Verb
from plait.ragged import runs, starts_of

_PRESENTS = 500  # draws of what is hidden when the data ends
_PATHS, _PATH_CELLS = 20_000, 20_000_000  # a standard error of 0.004, unless the model is huge
_FEWEST_PATHS = 1000  # for each of a panel's sequences, which share the cells: 0.016 at most
_MOST_TOGETHER = 64  # sequences, which is enough to outweigh planning


def first_passage(
    spec: Spec, past: Coded, future: Coded, forced: np.ndarray, site: int, status: int, method: str
) -> tuple[np.ndarray, bool]:
    """`(sequences, steps)` probabilities in the `future` rows, and whether they are exact."""
    numbers = outlooks(spec, past, range(past.sequences), future)
    guided = [at for at, outlook in enumerate(numbers) if site in outlook.guided]
    reached, exact = np.zeros((past.sequences, future.rows)), False
    if len(guided) < past.sequences:
        whole, _ = ahead.extended(spec, past, np.diff(past.starts), future)
        reached, exact = _by_rules(spec, whole, future.rows, forced, site, status, method)
    if guided:
        marginals = np.split(ahead.forecast(spec, past, future, forced, method)[0], past.sequences)
        for at in guided:
            reached[at] = numbers[at].first_passage(site, status, marginals[at])
    return reached, exact and not guided


def _by_rules(
    spec: Spec, whole: Coded, steps: int, forced: np.ndarray, site: int, status: int, method: str
) -> tuple[np.ndarray, bool]:
    """The last `steps` rows of each sequence are to come, with the `forced` sites held."""
    latch = np.zeros((spec.rules.sizes[site], 2, 2))
    latch[:, 0, 0] = latch[:, 1, 1] = 1
    latch[status, 0] = 0, 1
    parents, rows = [(site, 0), (spec.variables, 1)], whole.starts[1:, None] + np.arange(-steps, 0)
    held = np.zeros(whole.codes.shape, bool)
    held[rows] = forced
    marginals = probe_marginals(spec, whole, parents, latch, rows, Verb.FILTER, method, held)
    if marginals is not None:
        return marginals[..., 1].clip(0, 1), True
    effort = max(EFFORTS[method], 1)
    cells = (steps + max(spec.longest_lag, 1)) * (spec.variables + whole.covariates.shape[1])
    affordable = max(_PATH_CELLS // cells, 100)
    shared = max(int(effort * affordable / whole.sequences), _FEWEST_PATHS)
    count = -(min(_PATHS, affordable, shared) // -BLOCK) * BLOCK

    def simulated(first: int) -> np.ndarray:
        starts = whole.starts[first : first + together + 1]
        some = whole.take(slice(starts[0], starts[-1]), starts - starts[0])
        share = min(growth(whole.codes.size) * some.rows / whole.rows, 1)
        return _simulated(spec, some, steps, site, status, method, count, first, share)

    longest = int(np.diff(whole.starts).max()) * spec.variables
    together = int(np.clip(DRAWN_CELLS // (_PRESENTS * longest), 1, _MOST_TOGETHER))
    return np.concatenate(threads.each(simulated, range(0, whole.sequences, together))), False


def _simulated(
    spec: Spec,
    whole: Coded,
    steps: int,
    site: int,
    status: int,
    method: str,
    count: int,
    seed: int,
    share: float,
) -> np.ndarray:
    """`count` paths for each sequence."""
    lengths = np.diff(whole.starts) - steps
    past = whole.take(runs(whole.starts[:-1], lengths), starts_of(lengths))
    kept, ends = np.minimum(lengths, max(spec.longest_lag, 1)), past.starts[1:]
    presents = posterior_draws(spec, past, ends - kept, ends, _PRESENTS, method, share)
    sizes = kept + steps
    paths = whole.take(runs(whole.starts[1:] - sizes, sizes), starts_of(sizes))
    hidden, order = paths.codes < 0, spec.rules.order
    cells = bare_cells(paths, np.where(hidden, np.int8(HIDDEN), np.int8(GIVEN)))
    crowd_of = crowds(spec, cells, hidden, paths.starts[:-1].repeat(sizes), order, order[:0])
    crowd = crowd_of(np.zeros((rows_kept(spec) * spec.variables, count), np.int32))
    seeds = seeds_of(0, seed + np.arange(whole.sequences))
    reached = np.empty((whole.sequences, steps))
    share_arrived(crowd, np.moveaxis(presents, 0, 2).copy(), seeds, site, status, reached)
    return reached
