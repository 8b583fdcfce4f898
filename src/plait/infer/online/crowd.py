"""Bootstrap particles that check the online filter's approximate step, where loops are severe.

A crowd is an array of statuses by island, remembered row, variable and particle. It speaks of the
model as it was given, with no clusters.
"""

import base64
import zlib
from functools import partial

import numpy as np

from plait.infer.approximate.bootstrap import ISLANDS, Bootstrap
from plait.infer.approximate.coupling import loop_strengths
from plait.infer.approximate.islands import Islands
from plait.infer.approximate.job import Job
from plait.infer.approximate.ledger import Ledger
from plait.infer.approximate.propagation import SEVERE
from plait.infer.approximate.wiring import logistic_variables
from plait.infer.online.messages import Message
from plait.kernels.approximate.bootstrap import BLOCK
from plait.model.spec import Spec
from plait.plan.structure import site_columns, site_mask

_WORK = 2**18  # particles on an island, times terms: a step takes some milliseconds
_FEWEST, _MOST = 2 * BLOCK, 16 * BLOCK  # on an island


def new_crowd(spec: Spec, variables: np.ndarray, rows: int, effort: float) -> np.ndarray | None:
    """None if the masked variables need none, or it would be too small to help."""
    needed = (loop_strengths(spec, variables) > SEVERE) | logistic_variables(spec)
    work = len(spec.rules.terms) + spec.variables * spec.longest_lag
    count = int(min(_WORK * effort / work, _MOST)) // BLOCK * BLOCK
    if effort < 1 or count < _FEWEST or not needed[variables].any():
        return None
    return np.zeros((ISLANDS, rows, spec.variables, count), _dtype(spec))


def _dtype(spec: Spec) -> np.dtype:
    return np.min_scalar_type(spec.rules.sizes.max()).newbyteorder("<")


def with_draws(crowd: np.ndarray, messages: list[Message]) -> np.ndarray:
    crowd, rng = crowd.copy(), np.random.default_rng(0)
    for message in messages:
        drawn = message.drawn(rng, crowd[:, 0, 0].shape)
        crowd[:, *np.divmod(message.cells, crowd.shape[2])] = np.stack(drawn, 1)
    return crowd


def last_row(job: Job) -> Ledger:
    return Ledger(job, site_mask(job.spec) & (np.arange(job.rows) == job.rows - 1)[:, None])


def take_step(job: Job, crowd: np.ndarray, step: int) -> tuple[np.ndarray, Islands]:
    """Filter the job's last row. The crowd is of those before it."""
    method, rows, spec = Bootstrap(job, 0), job.rows, job.spec
    statuses = np.zeros((ISLANDS, method.kept, *crowd.shape[2:]), np.int32)
    statuses[:, : rows - 1] = crowd
    islands = method.run(crowd.shape[3], last_row(job), (statuses, step))
    return statuses[:, max(rows - max(spec.longest_lag, 1), 0) : rows].astype(crowd.dtype), islands


def refined(present: np.ndarray, islands: Islands) -> tuple[np.ndarray, bool]:
    """The beliefs, moved toward the particles'; and whether those have every likely status."""
    job, pool = islands.job, partial(np.sum, keepdims=True)
    beliefs = np.tile(present, (job.rows, 1))
    whole = islands.correct(beliefs, site_columns(job.spec), pool)
    return beliefs[-1], whole


def to_text(crowd: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(crowd.tobytes(), 1)).decode()


def from_text(spec: Spec, rows: int, text: str) -> np.ndarray | None:
    """None if it does not fit the model."""
    most = ISLANDS * rows * spec.variables * _MOST * _dtype(spec).itemsize
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), most)
        crowd = np.frombuffer(data, _dtype(spec)).reshape(ISLANDS, rows, spec.variables, -1)
    except (ValueError, zlib.error):
        return None
    whole = crowd.size and not crowd.shape[3] % BLOCK
    return crowd if whole and (crowd < spec.rules.sizes[:, None]).all() else None
