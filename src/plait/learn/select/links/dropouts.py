"""Zeros that a site may report when it has no reading."""

from dataclasses import replace

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings


def stray_zeros(table: Coded) -> np.ndarray:
    """A `(sites, rows)` mask of the zeros that lie far from all of their site's other numbers."""
    schema, zeros = table.schema, np.zeros(table.codes.shape[::-1], bool)
    for site in np.flatnonzero(~schema.is_input & ~schema.is_trait).tolist():
        numbers = table.numbers.get(schema.sites[site])
        if numbers is None or not (at_zero := numbers == 0).any():
            continue
        sizes = np.abs(numbers[~at_zero & ~np.isnan(numbers)])
        if len(sizes) < max(int(at_zero.sum()), settings.FEWEST_ROWS):
            continue
        zeros[site] = at_zero & (sizes.min() > settings.DROPOUT_GAP * sizes.std() > 0)
    return zeros


def with_zeros_alone(table: Coded, zeros: np.ndarray) -> Coded:
    """The table in which a site with such zeros says only whether it is at one."""
    codes = np.where(zeros.any(1) & (table.codes >= 0), zeros.T, table.codes)
    dropped = {name for name, has in zip(table.schema.sites, zeros, strict=True) if has.any()}
    return replace(
        table, codes=codes, numbers={k: v for k, v in table.numbers.items() if k not in dropped}
    )
