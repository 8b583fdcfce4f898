"""Small operations on arrays that every layer needs."""

from math import prod
from typing import Any

import numpy as np

_SMALL = 4096  # entries, which take less time to look through than a warning takes to silence


def for_kernels(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Contiguous and writable, since each other kind of array would be compiled for anew."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def least(array: np.ndarray) -> Any:
    """Of an array that is not empty. A small one's `min` spends thrice as long setting out."""
    return array.item(array.argmin())


def greatest(array: np.ndarray) -> Any:
    return array.item(array.argmax())


def filled(shape: int | tuple[int, ...], value: int, dtype: type) -> np.ndarray:
    """As `np.full`, in a third of its time for a small array."""
    array: np.ndarray = np.empty(shape, dtype)
    array.fill(value)
    return array


def logs(array: np.ndarray) -> np.ndarray:
    if 0 < np.size(array) < _SMALL and least(np.asarray(array)) > 0:
        return np.log(array)
    with np.errstate(divide="ignore"):
        return np.log(array)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def distinct_rows(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, and the set of each row."""
    keys = np.ascontiguousarray(array).view(f"V{array.itemsize * array.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def aligned_zeros(*shape: int) -> np.ndarray:
    array = aligned(prod(shape)).reshape(shape)
    array.fill(0)
    return array


def aligned(size: int) -> np.ndarray:
    """Room for doubles that starts on a line of the cache, so that no vector straddles two."""
    room = np.empty(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size]
