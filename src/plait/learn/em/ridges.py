"""The directions in which an influence rule's numbers change and its probabilities do not.

What all rows of a link give to a status can move to any other link of the rule. Only the prior
chooses a place on such a ridge, and EM would crawl there, an E-step at a time.
"""

import numpy as np

from plait.learn.em.expectation import Expected
from plait.learn.em.unknowns import Unknowns, Values, link_columns
from plait.ragged import owners, starts_of

_SWEEPS = 6, 50  # at least and at most; each EM step goes on from where the last left off
_WORK = 1_000_000  # entries in all sweeps, which take about as long as an E-step
_SETTLED = 1e-4  # the largest relative change of a number in a sweep


class Ridges:
    """Of the free, untied links that have no zero, and all of whose rows the data uses."""

    def __init__(self, unknowns: Unknowns, expected: Expected) -> None:
        self._weights = np.zeros(0, np.int64)
        if not unknowns.prior or not len(unknowns.lone_links[0]):
            return
        blocks, piece = unknowns.spec.blocks, unknowns.probabilities
        slot_of = np.full(len(unknowns.spec.parameters), -1)
        slot_of[piece.entries.positions] = piece.entries.slots
        imagined = np.r_[piece.imagined(piece.entries.pooled(expected.counts)), 0]
        weight, rule, matrix = unknowns.lone_links
        positions, link, *_ = link_columns(blocks, rule, matrix)
        kept = np.bincount(link, imagined[slot_of[positions]] == 0, len(matrix)) == 0
        kept &= np.bincount(rule, kept)[rule] > 1
        columns = link_columns(blocks, rule[kept], matrix[kept])
        positions, self._link, self._column, self._status = columns
        self._weights, self._entries = slot_of[weight[kept]], slot_of[positions]
        self._column_link = owners(starts_of(blocks.width[matrix[kept]]))
        self._cases = imagined[self._entries]
        self._link_cases = np.bincount(self._link, self._cases) - imagined[self._weights]

    def climbed(self, values: Values) -> Values:
        """Values with the same likelihood, and nearly the highest prior of any such.

        In the products of weights and entries, the log-prior is a sum of their logarithms less one
        of the weights'. Each sweep takes a damped Newton step, with the latter as a straight line.
        """
        if not len(self._weights):
            return values
        value, cases, column, status = values[0].copy(), self._cases, self._column, self._status
        weights = value[self._weights]
        products = value[self._entries] * weights[self._link]
        for _ in range(np.clip(_WORK // len(products), *_SWEEPS)):
            pulls = cases / products
            gradient = np.bincount(column, pulls) - (self._link_cases / weights)[self._column_link]
            ease = 1 / np.bincount(column, pulls / products)
            common = np.bincount(status, gradient * ease) / np.bincount(status, ease)
            steps = (gradient - common[status]) * ease
            reach = np.zeros(len(common))
            np.maximum.at(reach, status[column], abs(steps[column]) / products)
            steps /= 1 + reach[status]
            products += steps[column]
            weights += np.bincount(self._column_link, steps)
            if reach.max() < _SETTLED:
                break
        value[self._weights], value[self._entries] = weights, products / weights[self._link]
        return [value, *values[1:]]
