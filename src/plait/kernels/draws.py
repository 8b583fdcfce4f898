"""Random numbers inside kernels, from a state that the caller seeds."""

import numpy as np

from plait.kernels.jit import inline


@inline
def next_uniform(state: np.ndarray) -> float:
    """The SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inline
def pick(probabilities: np.ndarray, size: int, uniform: float) -> int:
    """Draw a status. A draw past the rounded total takes the last possible one."""
    chosen = 0
    for status in range(size):
        # No early exit, since a branch on a random number is mispredicted.
        chosen = max(chosen, status * ((uniform >= 0.0) & (probabilities[status] > 0.0)))
        uniform -= probabilities[status]
    return chosen
