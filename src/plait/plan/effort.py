"""The `method` option, which trades time for accuracy.

Work is counted in estimated nanoseconds, never by a clock, so that results repeat.
"""

SECOND = 1e9
_MODEST_TABLE, _MOST_GROWTH = 100_000, 20  # cells, and a factor

# What each method multiplies every budget by. At 1, a call on 100,000 cells takes about a second
# or two. "exact" has no budget, and "approximate" spends none of its own on exact blocks.
EFFORTS = {"auto": 1.0, "exact": 1.0, "approximate": 1.0, "fast": 0.02, "thorough": 30.0}
METHODS = tuple(EFFORTS)


def growth(cells: int) -> float:
    """What a table's size multiplies a budget by."""
    return min(max(cells / _MODEST_TABLE, 1), _MOST_GROWTH)
