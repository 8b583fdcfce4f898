"""A swarm that is only drawn onwards, to see when each particle first takes a status."""

import numpy as np

from plait.kernels.approximate.bootstrap import Crowd, cell_of, visit
from plait.kernels.jit import by_reference, kernel
from plait.kernels.layout import HIDDEN


@kernel
def share_arrived(
    crowd: Crowd, presents: np.ndarray, seeds: np.ndarray, site: int, status: int, out: np.ndarray
) -> None:
    """`out[sequence, step]`: the share that has taken the status by each of the last steps.

    `presents` is `(rows, variables, draws)`, for the rows before those steps. The weights mark
    the particles that have arrived.
    """
    crowd = by_reference(crowd)
    cells, arrived, steps = crowd.cells, crowd.weights, out.shape[1]
    for sequence in range(len(out)):
        now, crowd.random[0] = cells.starts[sequence + 1] - steps, seeds[sequence]
        for row in range(cells.starts[sequence], now):
            for variable in crowd.members:
                statuses, draw = crowd.statuses[cell_of(crowd, row, variable)], 0
                drawn = presents[row - sequence * steps, variable]
                for p in range(len(statuses) if cells.roles[row, variable] == HIDDEN else 0):
                    statuses[p], draw = drawn[draw], (draw + 1) * (draw + 1 < len(drawn))
        for p in range(len(arrived)):
            arrived[p] = 0.0
        for row in range(now, now + steps):
            for variable in crowd.members:
                if cells.roles[row, variable] == HIDDEN:
                    visit(crowd, row, variable, False, True, arrived, np.int64(-1))
            statuses, code = crowd.statuses[cell_of(crowd, row, site)], cells.codes[row, site]
            count = 0
            for p in range(len(arrived)):
                taken = (arrived[p] > 0.0) | ((statuses[p] if code < 0 else code) == status)
                arrived[p], count = taken, count + taken
            out[sequence, row - now] = count / len(arrived)
