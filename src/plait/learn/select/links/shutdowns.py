"""A status, such as "closed", that the sites only ever have all at once.

It would make every pair move as one, and so hide the links among the other statuses.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings


def without_shutdowns(table: Coded) -> tuple[Coded, list[Hashable]]:
    """The table with holes in those rows, and the statuses that mark them."""
    schema, found = table.schema, {}
    sites = np.flatnonzero(~schema.is_input & ~schema.is_trait).tolist()
    labels = [schema.statuses[site] for site in sites]
    if len(sites) < 2 or schema.cuts.keys() & sites or (fewest := min(map(len, labels))) < 3:
        return table, []
    codes = table.codes[:, sites]
    for label in (label for label in labels[0] if all(label in own for own in labels)):
        shown = codes == [own.index(label) for own in labels]
        counts = shown.sum(1)
        rows = (counts > 1) & (shown | (codes < 0)).all(1)
        if counts @ rows > settings.SHUTDOWN_SHARE * counts.sum():
            found[label] = rows
    if not 0 < len(found) <= fewest - 2:  # sites that nearly always agree share all statuses so
        return table, []
    codes = table.codes.copy()
    codes[np.ix_(np.any(list(found.values()), 0), sites)] = -1
    return replace(table, codes=codes), list(found)
