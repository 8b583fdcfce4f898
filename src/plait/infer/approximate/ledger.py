"""Where samplers add up distributions: an entry for each status of each hidden cell."""

from functools import cached_property

import numpy as np

from plait.infer.approximate.job import Job
from plait.ragged import runs, starts_of


class Ledger:
    """The hidden cells that a mask keeps, a variable at a time.

    Attributes:
        places: `(rows, variables)`: each cell's first entry, or -1.
    """

    def __init__(self, job: Job, kept: np.ndarray | bool) -> None:
        self._variables, self._rows = (job.hidden & kept).T.nonzero()
        self._sizes = job.spec.rules.sizes[self._variables]
        self._starts = starts_of(self._sizes)
        self.size = int(self._starts[-1])
        self.places: np.ndarray = np.full(job.hidden.shape, -1)
        self.places[self._rows, self._variables] = self._starts[:-1]

    @cached_property
    def rows(self) -> np.ndarray:
        """Of each entry."""
        return self._rows.repeat(self._sizes)

    @cached_property
    def statuses(self) -> np.ndarray:
        """Of each entry, numbered from 0 through all the variables that have any."""
        changes = np.diff(self._variables, append=-1) != 0
        return runs(starts_of(self._sizes * changes)[:-1], self._sizes)

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each variable's entries."""
        return np.bincount(self._variables, self._sizes, self.places.shape[1]).astype(np.int64)

    def by_variable(self, join: np.ufunc, entries: np.ndarray) -> np.ndarray:
        """The join of each variable's entries, or 0."""
        joined, some = np.zeros(len(self.counts)), self.counts > 0
        joined[some] = join.reduceat(entries, starts_of(self.counts)[:-1][some])
        return joined

    def by_cell(self, entries: np.ndarray) -> np.ndarray:
        """`(rows, variables)`: the sum of each cell's entries."""
        sums = np.zeros(self.places.shape)
        sums[self._rows, self._variables] = np.add.reduceat(entries, self._starts[:-1])
        return sums

    def of_cells(self, values: np.ndarray) -> np.ndarray:
        """For each entry, its cell's among `(rows, variables)` values."""
        return values[self._rows, self._variables].repeat(self._sizes)

    def read(self, marginals: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The entries of marginals in which the variables start at these columns."""
        firsts = self._rows * marginals.shape[1] + columns[self._variables]
        return marginals.take(runs(firsts, self._sizes))

    def write(self, entries: np.ndarray, marginals: np.ndarray, columns: np.ndarray) -> None:
        """The reverse. A variable whose column is -1 is left out."""
        firsts = columns[self._variables]
        wanted, firsts = firsts >= 0, firsts + self._rows * marginals.shape[1]
        marginals.put(
            runs(firsts[wanted], self._sizes[wanted]), entries[wanted.repeat(self._sizes)]
        )
