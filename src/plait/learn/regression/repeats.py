"""Rows of a design that repeat, so that a fit need see each only once."""

from functools import lru_cache

import numpy as np
import pandas as pd

from plait.learn.regression.multinomial import one_hot


@lru_cache(256)
def _mixing(columns: int) -> np.ndarray:
    return np.random.default_rng(0).random(columns)


def row_patterns(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each distinct kind in `(columns, rows)`, and the kind of every row."""
    kinds, keys = pd.factorize(_mixing(len(values)) @ values)
    examples = np.empty(len(keys), np.int64)
    examples[kinds] = np.arange(len(kinds))
    return examples, kinds


def merge_rows(design: np.ndarray, codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a `(columns, rows)` design, and `(statuses, ·)` counts at each."""
    firsts, which = row_patterns(design)
    if 2 * len(firsts) > len(which):
        return design, one_hot(codes, size)
    counts = np.bincount(codes * len(firsts) + which, minlength=size * len(firsts))
    return design.take(firsts, 1), counts.reshape(size, -1).astype(np.float32)
