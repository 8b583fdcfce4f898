"""Hidden Markov and semi-Markov models, which are networks of one site."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, cast

import numpy as np
from numpy.typing import ArrayLike

from plait.api.network import Network
from plait.arrays import logs, softmax
from plait.errors import InputError, TooLargeError
from plait.model import checks, durations, emissions
from plait.model.emissions import Emission
from plait.model.emissions.family import shown
from plait.model.lower import refilled
from plait.model.rules import Logistic, Rule, chain_rule
from plait.model.schema import Schema
from plait.model.site import Site
from plait.model.spec import Spec
from plait.model.stationary import STATIONARY, long_run

SITE, CHANNEL = "state", "y"
MAX_AUGMENTED_STATES = 8192

Emissions = Emission | Mapping[Any, Emission]


if TYPE_CHECKING:  # Python 3.11's own TypeVar takes no default
    from typing_extensions import TypeVar

    EmissionType = TypeVar("EmissionType", bound=Emissions, default=Emissions, covariant=True)
else:
    from typing import TypeVar

    EmissionType = TypeVar("EmissionType")


class _ChainModel(Network, Generic[EmissionType]):
    _arrays_hold_measurements = True

    def __init__(
        self,
        initial: Any,
        transition: Any,
        duration: ArrayLike | durations.DurationFamily | None,
        emission: Any,
        statuses: Any,
        slopes: Any = None,
        centres: Any = None,
    ) -> None:
        matrix = checks.distributions(transition, "transition", 2)
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"transition must be square, but its shape is {matrix.shape}")
        statuses = checks.labels(len(matrix) if statuses is None else statuses, "statuses")
        if len(statuses) != len(matrix):
            raise InputError(f"there are {len(statuses)} statuses for {len(matrix)} states")
        self._bare = not isinstance(emission, Mapping)
        channels = {CHANNEL: emission} if self._bare else emission
        if not channels:
            raise InputError("emission must be a family such as Gaussian, or {column: family}")
        rule = chain_rule(SITE, matrix, slopes, centres)
        site = Site(statuses, rule, initial, channels, duration)
        super().__init__({SITE: site})
        self._show(site, matrix)

    def _show(self, site: Site, transition: np.ndarray) -> None:
        self.initial = site.initial
        self.stationary_start = site.stationary
        self.transition = transition
        self.emission = cast(EmissionType, site.emission[CHANNEL] if self._bare else site.emission)

    def _with_sites(self, sites: dict[Hashable, Site]) -> tuple[Network, Spec]:
        model = chain_of(sites[SITE], self._bare, self._spec.schema)
        return model, model._spec

    def _with_spec(self, spec: Spec) -> "HMM | HSMM":
        return chain_of(refilled(self._sites, spec)[SITE], self._bare, spec.schema)

    def __repr__(self) -> str:
        names = ["transition", "duration", "emission"]
        names += ["slopes", "centres"] if getattr(self, "slopes", None) else []
        parts: dict[str, Any] = {"initial": STATIONARY if self.stationary_start else self.initial}
        parts |= {name: getattr(self, name) for name in names if hasattr(self, name)}
        parts["statuses"] = self.statuses[SITE]
        lines = "".join(f"    {name}={shown(value)},\n" for name, value in parts.items())
        return f"{type(self).__name__}(\n{lines})"


class HMM(_ChainModel[EmissionType]):
    """A hidden Markov model: a network of one site, named `"state"`.

    Args:
        initial: The distribution of the first state; or `"stationary"`, the chain's long run; or a
            `Logistic` rule on the inputs of the first row.
        transition: `transition[i, j]` is the probability that state `j` follows state `i`.
        emission: A family such as `Gaussian`, or `{column: family}` for several channels.
        statuses: The states' labels, `0, 1, ...` by default.
        slopes: `{column: matrix}`: `matrix[i, j] * (value - centre)` adds to the log of
            `transition[i, j]`, for the value at the step that is entered. Rows are then rescaled.
        centres: `{column: number}`, 0 by default. An empty cell counts as its centre.

    >>> from plait import Gaussian
    >>> model = HMM("stationary", [[0.9, 0.1], [0.3, 0.7]], Gaussian([0, 3], [1, 1]))
    >>> model.initial.round(2).tolist()
    [0.75, 0.25]
    """

    def __init__(
        self,
        initial: ArrayLike | Logistic,
        transition: ArrayLike,
        emission: EmissionType,
        statuses: Sequence[Hashable] | None = None,
        *,
        slopes: Mapping[Any, ArrayLike] | None = None,
        centres: Mapping[Any, float] | None = None,
    ) -> None:
        super().__init__(initial, transition, None, emission, statuses, slopes, centres)
        self.slopes, self.centres = _slopes_of(self[SITE])

    def _with_spec(self, spec: Spec) -> "HMM | HSMM":
        if self.slopes or spec.opening or spec.stationary:
            return super()._with_spec(spec)
        # Laying out the same structure again would take as long as a short fit's step.
        model, sites = object.__new__(HMM), refilled(self._sites, spec)
        model._spec, model._sites, model._bare = spec, sites, self._bare
        model.slopes, model.centres = self.slopes, self.centres
        model._show(sites[SITE], cast(np.ndarray, sites[SITE].transition()))
        return model

    def transition_at(self, inputs: Mapping[Any, float]) -> np.ndarray:
        """The transition matrix at `{column: value}`. Any other input is at its centre.

        Args:
            inputs: `{column: value}`.

        >>> from plait import Poisson
        >>> even, slopes = [[0.5, 0.5], [0.5, 0.5]], {"x": [[0, 1], [0, 0]]}
        >>> model = HMM([1, 0], even, Poisson([1, 9]), slopes=slopes)
        >>> model.transition_at({"x": 2}).round(2).tolist()
        [[0.12, 0.88], [0.5, 0.5]]
        """
        logits = logs(self.transition)
        for column, value in checks.mapping(inputs, "inputs", "{column: value}").items():
            if column not in self.slopes:
                raise InputError(f"the transitions do not depend on {column!r}")
            shift = checks.numbers(value, f"input {column!r}", 0) - self.centres[column]
            logits = logits + self.slopes[column] * shift
        return softmax(logits)


class HSMM(_ChainModel[EmissionType]):
    """A hidden semi-Markov model: an `HMM` whose visits last as long as `duration` says.

    `duration[k, d - 1]` is the probability that a visit to state `k` lasts `d` steps; it may also
    be one such row for all states, or a family such as `PoissonDuration`. When a visit ends,
    `transition` picks another state, so its diagonal is zero; or 1, for a state that is never left.
    The last visit may be unfinished. With `initial="stationary"` the first is already under way.

    Args:
        initial, emission, statuses: As for `HMM`.

    >>> from plait import Poisson, PoissonDuration
    >>> model = HSMM("stationary", [[0, 1], [1, 0]], PoissonDuration([12, 4]), Poisson([20, 2]))
    >>> model.initial.round(2).tolist()
    [0.75, 0.25]
    """

    def __init__(
        self,
        initial: ArrayLike | Logistic,
        transition: ArrayLike,
        duration: ArrayLike | durations.DurationFamily,
        emission: EmissionType,
        statuses: Sequence[Hashable] | None = None,
    ) -> None:
        if duration is None:
            raise InputError("an HSMM needs a duration; use an HMM for a chain without one")
        super().__init__(initial, transition, duration, emission, statuses)
        if (staying := self.transition.diagonal() % 1).any():
            raise InputError(
                "an HSMM's transition must have a zero diagonal, since duration says how long a "
                f"state lasts, or 1 for a state that is never left; but row {staying.argmax()} "
                f"has {staying.max():.8g}"
            )
        self.duration = durations.checked(duration, len(self.transition))

    def _hazards(self, outcome: int) -> np.ndarray:
        column = durations.hazards(self.duration)[..., outcome]
        return np.broadcast_to(column, (len(self.transition), column.shape[1]))

    @property
    def xi(self) -> np.ndarray:
        """`xi[i, t - 1]`: the probability that a visit to `i` goes on after `t` steps."""
        return self._hazards(durations.CONTINUES)

    @property
    def phi(self) -> np.ndarray:
        """`phi[i, j, t - 1]`: the probability that `j` follows `t` steps into a visit to `i`."""
        return self.transition[:, :, None] * self._hazards(durations.ENDS)[:, None]

    def to_hmm(self) -> HMM:
        """The same process as an HMM, whose statuses are (state, steps into the visit, from 1).

        >>> model = plait.HSMM([1, 0], [[0, 1], [1, 0]], [0.5, 0.5], plait.Poisson([1, 9]))
        >>> model.to_hmm().statuses["state"]
        ((0, 1), (0, 2), (1, 1), (1, 2))
        """
        states, ages = self.xi.shape
        if (size := states * ages) > MAX_AUGMENTED_STATES:
            raise TooLargeError(
                f"the HMM would have {size:,} states and a matrix of {8e-9 * size**2:,.1f} GB; "
                f"the limit is {MAX_AUGMENTED_STATES:,} states"
            )
        initial, transition = np.zeros((states, ages)), np.zeros((states, ages, states, ages))
        if isinstance(self.initial, Rule):
            raise InputError("to_hmm needs `initial` to be probabilities, not a rule")
        initial[:, 0], transition[..., 0] = self.initial, self.phi.mT
        if self.stationary_start:
            initial = long_run(self.transition, durations.hazards(self.duration))
        i, t = np.ogrid[:states, : ages - 1]
        transition[i, t, i, t + 1] = self.xi[:, :-1]
        originals = np.repeat(np.arange(states), ages)
        channels = {c: emissions.take(f, originals) for c, f in self[SITE].emission.items()}
        return HMM(
            initial.ravel(),
            transition.reshape(size, size),
            channels[CHANNEL] if self._bare else channels,
            [(status, t + 1) for status in self.statuses[SITE] for t in range(ages)],
        )


def _slopes_of(site: Site) -> tuple[Mapping[Hashable, np.ndarray], Mapping[Hashable, float]]:
    if not isinstance(site.rule, Logistic):
        return checks.FrozenDict(), checks.FrozenDict()
    slopes = {column: matrix for (_, column), matrix in site.rule.interactions.items()}
    return checks.FrozenDict(slopes), site.rule.centres


def chain_of(site: Site, bare: bool, schema: Schema | None) -> HMM | HSMM:
    """The model of a fitted site. If `bare`, a lone channel loses its name."""
    emission: Any = site.emission
    if bare and len(emission) == 1:
        (emission,) = emission.values()
    initial: Any = STATIONARY if site.stationary else site.initial
    transition = site.transition()
    assert transition is not None
    model: HMM | HSMM
    if site.duration is not None:
        model = HSMM(initial, transition, site.duration, emission, site.statuses)
    else:
        slopes, centres = _slopes_of(site)
        # Only differences within a row matter, so each is given against staying.
        against = {c: (m - m.diagonal()[:, None]) * (transition > 0) for c, m in slopes.items()}
        model = HMM(initial, transition, emission, site.statuses, slopes=against, centres=centres)
    if schema is not None:
        model._remember(schema)
    return model
