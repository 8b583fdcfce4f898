"""Turning users' arguments into clean, frozen values, or into errors that name them."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from plait.arrays import greatest, least
from plait.errors import InputError

ROUNDING = 1e-6  # rows that miss 1 by less are rescaled
_EXACT = 1e-12  # rows that miss 1 by less keep their bits, so saving and loading changes nothing
_SCALARS = np.number, np.bool_, np.str_


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def numbers(values: Any, name: str, *axes: int) -> np.ndarray:
    """A read-only finite float copy, with one of the allowed numbers of axes if any are given."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error
    if axes and array.ndim not in axes:
        wanted = " or ".join(map(str, axes))
        raise InputError(f"{name} must have {wanted} axes, but its shape is {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return frozen(array)


def rescaling(sums: np.ndarray, name: str) -> np.ndarray:
    """What to divide rows by, given their sums, which must all be close to 1."""
    misses = np.abs(sums - 1)
    if misses.max(initial=0) > ROUNDING:
        worst = np.unravel_index(misses.argmax(), misses.shape)
        where = f"row {', '.join(map(str, worst))} of " if worst else ""
        raise InputError(f"{where}{name} must sum to 1, but sums to {sums[worst]:.8g}")
    return np.where(misses > _EXACT, sums, 1.0)


def distributions(values: Any, name: str, *axes: int) -> np.ndarray:
    """A read-only copy in which the last axis holds probability distributions."""
    array = numbers(values, name, *axes)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} must hold rows of probabilities, but its shape is {array.shape}")
    if least(array) < 0:
        raise InputError(f"{name} holds a negative probability, {array.min():.8g}")
    sums = np.asarray(array.sum(-1))
    if max(greatest(sums) - 1, 1 - least(sums)) <= _EXACT:
        return array
    return frozen(array / rescaling(sums, name)[..., None])


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def plain(label: Any) -> Any:
    """A NumPy scalar as the Python value that prints and saves cleanly."""
    return label.item() if isinstance(label, _SCALARS) else label


def labels(values: Any, name: str) -> tuple[Hashable, ...]:
    """Distinct labels in order. A count `n` stands for `0 ... n - 1`."""
    if isinstance(values, Integral):
        return tuple(range(whole_number(values, name, 1)))
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list of labels, not {values!r}")
    found = tuple(map(plain, values))
    try:
        distinct = set(found)
    except TypeError as error:
        raise InputError(f"{name} must be labels such as text or numbers") from error
    if not found:
        raise InputError(f"{name} is empty")
    if len(distinct) < len(found):
        raise InputError(f"{name} holds {Counter(found).most_common(1)[0][0]!r} twice")
    if any(label is None or (isinstance(label, float) and label != label) for label in found):
        raise InputError(f"{name} holds None or NaN, which mean 'not observed'")
    return found


def is_among(value: Any, names: Container[Any]) -> bool:
    """`value in names`, for a value that may not be hashable."""
    try:
        return value in names
    except TypeError:
        return False


def one_or_several(value: Any, names: Mapping[Any, Any]) -> Iterable[Any]:
    """A lone name as a list of one. A tuple that is among `names` is one name."""
    lone = isinstance(value, str) or not isinstance(value, Iterable) or is_among(value, names)
    return [value] if lone else value


def mapping(value: Any, name: str, form: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict like {form}, not {type(value).__name__}")
    return value


def distinct_keys(pairs: Iterable[tuple[Hashable, Any]], what: str) -> dict[Hashable, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"{what} {key!r} is listed twice")
        found[key] = value
    return found


def one_of(value: Any, name: str, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}") from error


class Immutable:
    """A public attribute is set once, by the constructor."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and hasattr(self, name):
            raise AttributeError(f"a {type(self).__name__} is immutable: build a new one")
        object.__setattr__(self, name, value)


class FrozenDict(dict):
    """A dict that refuses changes and, unlike a mapping proxy, can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a model is immutable: build a new one")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        return FrozenDict, (dict(self),)


def rate(value: Any, name: str) -> float:
    """A probability that is neither 0 nor 1."""
    if not isinstance(value, float | np.floating) or not 0 < value < 1:
        raise InputError(f"{name} must be a probability between 0 and 1, not {value!r}")
    return float(value)
