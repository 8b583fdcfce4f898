"""The questions that a model over time answers."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from plait.api.arguments import Data, OneTable, Seed, Tables
from plait.api.forecasts import Forecast, Forecasts
from plait.data.batches import Batch, Labels
from plait.data.coded import Coded, Rows, measured_rows
from plait.data.coding import blank, code
from plait.data.frames import continued, row_index, status_frame
from plait.data.results import (
    Accuracy,
    Beliefs,
    Decoded,
    ForwardBackward,
    Joint,
    Results,
    combinations,
)
from plait.errors import ApproximationWarning, InputError
from plait.graph.zeta import independent_set
from plait.infer import ahead
from plait.infer.answer import Answer
from plait.infer.engine import infer
from plait.infer.lone import infer_lone
from plait.infer.simulation import draw_sequence
from plait.kernels.layout import INPUT
from plait.model import checks, emissions
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.memory import require_room
from plait.plan.verbs import Verb
from plait.text import listing

if TYPE_CHECKING:
    from plait.infer.online.driver import Online
    from plait.plan.explanation import Explanation


class Questions:
    """Methods of `Network`.

    `data` is a DataFrame, an array, or a list of them, for which results come back in the same
    order. `method` is "auto" (exact on every block that is affordable), "exact" or "approximate";
    or "fast" or "thorough", which are "auto" with less time or with more.
    """

    _spec: Spec

    def _code(self, data: Any, *, empty: bool = False) -> Coded:
        raise NotImplementedError

    def simulate(
        self,
        steps: int,
        seed: Seed = 0,
        hidden: bool = False,
        *,
        inputs: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Draw a table from the model.

        Args:
            steps: How many rows.
            seed: A number or a NumPy generator.
            hidden: Also show the statuses of sites that have an emission.
            inputs: A DataFrame with a row for each step and columns for any of the inputs.

        Returns:
            A column for each site, measurement and numeric input.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.simulate(100).shape
        (100, 1)
        """
        spec, rng = self._spec, checks.generator(seed)
        coded = self._future(steps, inputs)
        draw_sequence(spec, coded, rng)
        unseen = set() if hidden else {channel.site for channel in spec.channels}
        sites = [site for site in range(len(spec.sites)) if site not in unseen] if unseen else None
        frame = status_frame(spec, coded.codes, row_index(coded, 0), sites)
        others: dict[Hashable, np.ndarray] = {}
        numbers: dict[Hashable, np.ndarray] = {}
        for (name, centre), values in zip(spec.covariates, coded.covariates.T, strict=False):
            numbers.setdefault(name, values + centre)
        for channel in spec.channels:
            drawn = emissions.draw(channel.family, coded.codes[:, channel.site], rng, numbers)
            others.update(zip(channel.columns, drawn, strict=True))
        for name in coded.schema.numeric_inputs:
            given = coded.totals.get(name, coded.numbers[name])
            if name in coded.schema.differenced and name in numbers:
                numbers[name] = numbers[name].cumsum()
            if not np.isnan(given).all() and (name in coded.totals or name not in numbers):
                numbers[name] = given
        others |= {name: values for name, values in numbers.items() if name not in others}
        return pd.concat([frame, pd.DataFrame(others, frame.index)], axis=1) if others else frame

    def log_likelihood(self, data: Data, method: str = "auto") -> float:
        """Score the data.

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.

        Returns:
            The natural log of its probability, summed over a list; -inf if it is impossible.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> round(model.log_likelihood([0, 0]), 3)
        -0.799
        """
        answer = self._infer(self._code(data), Verb.LIKELIHOOD, method)
        self._warn_if_approximate(answer, "this log-likelihood")
        return float(answer.log_likelihoods.sum())

    @overload
    def step_log_likelihoods(self, data: OneTable, method: str = "auto") -> pd.Series: ...
    @overload
    def step_log_likelihoods(self, data: Tables, method: str = "auto") -> Batch[pd.Series]: ...
    @overload
    def step_log_likelihoods(
        self, data: object, method: str = "auto"
    ) -> pd.Series | Batch[pd.Series]: ...
    def step_log_likelihoods(self, data: Any, method: str = "auto") -> pd.Series | Batch[pd.Series]:
        """The log-probability of each row given those before it. A low one is a surprise.

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.

        Returns:
            A Series with the table's index, or a batch of them.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.step_log_likelihoods([0, 0, 1]).round(2).tolist()
        [-0.69, -0.11, -2.3]
        """
        coded, nothing = self._code(data), structure.marked(self._spec, [])
        answer = infer(self._spec, coded, Verb.FILTER, method, reported=nothing)
        self._warn_if_approximate(answer, "these log-likelihoods")

        def series(rows: Rows, index: Labels, _: int | None) -> pd.Series:
            return pd.Series(answer.step_logs[rows], index(), name="log_likelihood")

        return self._batched(coded, answer, series)

    @overload
    def filter(self, data: OneTable, method: str = "auto") -> Beliefs: ...
    @overload
    def filter(self, data: Tables, method: str = "auto") -> Batch[Beliefs]: ...
    @overload
    def filter(self, data: object, method: str = "auto") -> Beliefs | Batch[Beliefs]: ...
    def filter(self, data: Any, method: str = "auto") -> Beliefs | Batch[Beliefs]:
        """The probability of each status at each row, given it and the rows before it.

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.

        Returns:
            `Beliefs`, or a batch of them.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.filter([0, -1, 1])["pump"][1].round(2).tolist()
        [0.0, 0.1, 1.0]
        """
        coded = self._code(data)
        answer = self._infer(coded, Verb.FILTER, method)
        return self._beliefs(coded, answer.marginals, answer)

    @overload
    def smooth(self, data: OneTable, method: str = "auto") -> Beliefs: ...
    @overload
    def smooth(self, data: Tables, method: str = "auto") -> Batch[Beliefs]: ...
    @overload
    def smooth(self, data: object, method: str = "auto") -> Beliefs | Batch[Beliefs]: ...
    def smooth(self, data: Any, method: str = "auto") -> Beliefs | Batch[Beliefs]:
        """The probability of each status at each row, given all the rows.

        Args:
            data: A DataFrame or an array with a row for each step, or a list of them. A hole is an
                empty cell or, among an array's statuses, -1. A site with no column is hidden.
            method: `"auto"` is exact on every block that is affordable; `"fast"` and `"thorough"`
                are the same with less time or more. Or `"exact"`, or `"approximate"`.

        Returns:
            `Beliefs`, or a batch of them in the list's order.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.smooth([0, -1, 1])["pump"][1].round(2).tolist()
        [0.0, 0.36, 1.0]
        """
        coded = self._code(data)
        answer = self._infer(coded, Verb.SMOOTH, method)
        return self._beliefs(coded, answer.marginals, answer)

    @overload
    def predict(self, data: OneTable, method: str = "auto") -> Beliefs: ...
    @overload
    def predict(self, data: Tables, method: str = "auto") -> Batch[Beliefs]: ...
    @overload
    def predict(self, data: object, method: str = "auto") -> Beliefs | Batch[Beliefs]: ...
    def predict(self, data: Any, method: str = "auto") -> Beliefs | Batch[Beliefs]:
        """The probability of each status at each row, given the rows before it and its inputs.

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.

        Returns:
            `Beliefs`, or a batch of them.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.predict([0, 1, 1])["pump"][1].round(2).tolist()
        [0.5, 0.1, 0.5]
        """
        coded = self._code(data)
        return self._beliefs(coded, *ahead.predict(self._spec, coded, method))

    @overload
    def forecast(
        self,
        data: OneTable,
        steps: int,
        method: str = "auto",
        *,
        force: Mapping[Any, Hashable] | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> Forecast: ...
    @overload
    def forecast(
        self,
        data: Tables,
        steps: int,
        method: str = "auto",
        *,
        force: Mapping[Any, Hashable] | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> Batch[Forecast]: ...
    @overload
    def forecast(
        self,
        data: object,
        steps: int,
        method: str = "auto",
        *,
        force: Mapping[Any, Hashable] | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> Forecast | Batch[Forecast]: ...
    def forecast(
        self,
        data: Any,
        steps: int,
        method: str = "auto",
        *,
        force: Mapping[Any, Hashable] | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> Forecast | Batch[Forecast]:
        """The probability of each status at the steps after the data.

        Args:
            data: One table or a list of them, as for `smooth`.
            steps: How far ahead.
            method: As for `smooth`.
            force: `{site: status}`: what if these sites were held at a status throughout? Unlike
                observing them, this says nothing about their parents.
            inputs: A DataFrame with a row for each step and columns for any of the inputs.

        Returns:
            `Beliefs` that also have `.numbers()`, or a batch of them.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.forecast([1, 0], 2)["pump"][1].round(2).tolist()
        [0.1, 0.14]
        """
        spec, coded = self._spec, self._code(data, empty=True)
        future, forced = self._coming(coded, steps, force, inputs)
        marginals, answer = ahead.forecast(spec, coded, future, forced, method)
        starts = steps * np.arange(coded.sequences + 1)
        found = Forecasts(spec, coded, future, marginals, answer, self._accuracy(answer))
        labels = partial(continued, coded, steps=steps)
        batch = Batch(found.part, None, starts, labels, found.accuracy)
        return batch if coded.batch else batch[0]

    @overload
    def decode(
        self, data: OneTable, method: str = "auto", *, sites: Iterable[Hashable] | None = None
    ) -> Decoded: ...
    @overload
    def decode(
        self, data: Tables, method: str = "auto", *, sites: Iterable[Hashable] | None = None
    ) -> Batch[Decoded]: ...
    @overload
    def decode(
        self, data: object, method: str = "auto", *, sites: Iterable[Hashable] | None = None
    ) -> Decoded | Batch[Decoded]: ...
    def decode(
        self, data: Any, method: str = "auto", *, sites: Iterable[Hashable] | None = None
    ) -> Decoded | Batch[Decoded]:
        """The jointly most probable path of all sites (Viterbi).

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.
            sites: A ζ-independent set. Only its blocks are computed, and the probability is that of
                its own path and data given the other observed sites.

        Returns:
            `Decoded`, with `.statuses` and `.log_probability`, or a batch of them.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.decode([1, -1, 1]).statuses["pump"].tolist()
        [1, 1, 1]
        """
        spec, coded = self._spec, self._code(data)
        chosen = None if sites is None else self._positions(sites)
        only = None
        if chosen is not None:
            only = independent_set(spec, coded.codes, structure.marked(spec, chosen))
        answer = self._infer(coded, Verb.DECODE, method, only)
        accuracy = self._accuracy(answer)

        def decoded(rows: Rows, index: Labels, sequence: int | None) -> Decoded:
            score = answer.log_likelihood(sequence)
            return Decoded(spec, answer.paths[0, rows], index, score, accuracy, chosen)

        return self._batched(coded, answer, decoded)

    @overload
    def sample(
        self, data: OneTable, n: int, seed: Seed = 0, method: str = "auto"
    ) -> Results[pd.DataFrame]: ...
    @overload
    def sample(
        self, data: Tables, n: int, seed: Seed = 0, method: str = "auto"
    ) -> Results[Results[pd.DataFrame]]: ...
    @overload
    def sample(
        self, data: object, n: int, seed: Seed = 0, method: str = "auto"
    ) -> Results[pd.DataFrame] | Results[Results[pd.DataFrame]]: ...
    def sample(
        self, data: Any, n: int, seed: Seed = 0, method: str = "auto"
    ) -> Results[pd.DataFrame] | Results[Results[pd.DataFrame]]:
        """Draw whole paths from the posterior.

        Args:
            data: One table or a list of them, as for `smooth`.
            n: How many.
            seed: A number or a NumPy generator.
            method: As for `smooth`.

        Returns:
            A sequence of `n` DataFrames, with `.exact` and `.r_hat`; for a list, one for each
            table.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> [draw.shape for draw in model.sample([0, -1, 1], 2)]
        [(3, 1), (3, 1)]
        """
        spec, coded, draws = self._spec, self._code(data), checks.whole_number(n, "n", 1)
        require_room(4.0 * draws * coded.codes.size, f"{draws:,} samples")
        answer = infer(spec, coded, Verb.SAMPLE, method, draws, checks.generator(seed))

        def samples(sequence: int, rows: Rows, accuracy: Accuracy) -> Results[pd.DataFrame]:
            index, paths = row_index(coded, sequence), answer.paths[:, rows]
            return Results(lambda draw: status_frame(spec, paths[draw], index), draws, accuracy)

        return self._by_sequence(coded, answer, samples)

    @overload
    def joint(self, data: OneTable, sites: Iterable[Hashable], given: str = "all") -> Joint: ...
    @overload
    def joint(
        self, data: Tables, sites: Iterable[Hashable], given: str = "all"
    ) -> Batch[Joint]: ...
    @overload
    def joint(
        self, data: object, sites: Iterable[Hashable], given: str = "all"
    ) -> Joint | Batch[Joint]: ...
    def joint(
        self, data: Any, sites: Iterable[Hashable], given: str = "all"
    ) -> Joint | Batch[Joint]:
        """The exact joint distribution of some sites at each step, from only the blocks it needs.

        Args:
            data: One table or a list of them, as for `smooth`.
            sites: Their names.
            given: `"all"` the rows, or the `"past"` ones and the present one.

        Returns:
            `Joint`, with `.probabilities` and `.most_likely()`, or a batch of them.

        >>> model = plait.InfluenceModel.ring(3, [[0.9, 0.1], [0.2, 0.8]])
        >>> model.joint(model.simulate(5)[[0]], [1, 2]).probabilities.shape
        (5, 4)
        """
        from plait.infer.joint import joint_distribution

        coded, chosen = self._code(data), self._positions(sites)
        verb = (
            Verb.SMOOTH if checks.one_of(given, "given", ("all", "past")) == "all" else Verb.FILTER
        )
        table, answer = joint_distribution(self._spec, coded, chosen, verb)

        def joint(rows: Rows, index: Labels, _: int | None) -> Joint:
            return Joint(self._spec, chosen, table[rows], index())

        return self._batched(coded, answer, joint)

    @overload
    def forward_backward(self, data: OneTable) -> ForwardBackward: ...
    @overload
    def forward_backward(self, data: Tables) -> Results[ForwardBackward]: ...
    @overload
    def forward_backward(self, data: object) -> ForwardBackward | Results[ForwardBackward]: ...
    def forward_backward(self, data: Any) -> ForwardBackward | Results[ForwardBackward]:
        """Logs of the forward and backward variables, over the sites that are ever hidden.

        Args:
            data: One table or a list of them, as for `smooth`.

        Returns:
            `log_forward` and `log_backward`, each steps by joint states; for a list, a pair for
            each.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.forward_backward([0, -1, 1]).log_forward.shape
        (3, 2)
        """
        from plait.infer.joint import forward_backward

        coded = self._code(data)
        sites, tables, answer = forward_backward(self._spec, coded)
        states = combinations(self._spec, sites)

        def variables(sequence: int, rows: Rows, _: Accuracy) -> ForwardBackward:
            index = row_index(coded, sequence)
            return ForwardBackward(*(pd.DataFrame(table[rows], index, states) for table in tables))

        return self._by_sequence(coded, answer, variables)

    def online(
        self,
        method: str = "auto",
        *,
        state: Mapping[str, object] | str | PathLike[str] | None = None,
    ) -> "Online":
        """A filter that takes a row at a time, in constant memory.

        Args:
            method: As for `smooth`.
            state: What an earlier filter's `state()` gave, or the file that it saved, to resume
                from.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> live = model.online()
        >>> _ = live.update({"pump": 1})
        >>> live.update({})["pump"].round(2).tolist()
        [0.5, 0.5]
        """
        from plait.infer.online.driver import Online

        return Online(self._spec, method, state)

    def explain(self, data: Data, method: str = "auto") -> "Explanation":
        """The plan for smoothing the data: its blocks, and the method and cost of each.

        Args:
            data: One table or a list of them, as for `smooth`.
            method: As for `smooth`.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> plan = model.explain([0, -1, 1])  # print it to read it
        """
        from plait.plan.explanation import explain

        return explain(self._spec, self._code(data), method)

    def _infer(
        self, coded: Coded, verb: Verb, method: str, only: np.ndarray | None = None
    ) -> Answer:
        lone = infer_lone(self._spec, coded, verb, method) if only is None else None
        return lone or infer(self._spec, coded, verb, method, only=only)

    def _positions(self, sites: Iterable[Hashable]) -> list[int]:
        if isinstance(sites, set | frozenset):
            return sorted(map(self._spec.position, sites))
        if checks.is_among(sites, self._spec.positions):
            return [self._spec.position(sites)]
        return [self._spec.position(site) for site in checks.labels(sites, "sites")]

    def _coming(self, past: Coded, steps: int, force: Any, inputs: Any) -> tuple[Coded, np.ndarray]:
        """The rows after a table, and a mask of the sites that are held in them."""
        spec = self._spec
        future, forced = self._future(steps, inputs), structure.marked(spec, [])
        require_room(8.0 * steps * past.sequences * spec.columns[-1], "this forecast")
        for name, status in checks.mapping(force or {}, "force", "{site: status}").items():
            site = spec.position(name)
            future.codes[:, site], forced[site] = spec.status_position(site, status), True
        return future, forced

    def _future(self, steps: int, inputs: Any) -> Coded:
        spec, steps = self._spec, checks.whole_number(steps, "steps")
        require_room(20.0 * steps * (spec.variables + len(spec.channels)), f"{steps:,} steps")
        if inputs is None:
            return blank(spec, steps)
        coded = code(spec, inputs)
        if coded.batch or coded.rows != steps:
            raise InputError(f"inputs must be one table of {steps} rows, not of {coded.rows}")
        given = (coded.codes >= 0).any(0) & (spec.rules.kinds != INPUT)
        for channel, values in zip(spec.channels, coded.measurements, strict=True):
            given[channel.site] |= measured_rows(values).any()
        if given.any():
            raise InputError(f"inputs holds values of {spec.sites[given.argmax()]!r}, not an input")
        return coded

    def _accuracy(self, answer: Answer) -> Accuracy:
        spec = self._spec
        if not answer.approximate:
            return Accuracy()
        sites = {timer.site for timer in spec.timers if timer.ended in answer.approximate}
        sites |= {variable for variable in answer.approximate if variable < len(spec.sites)}
        return Accuracy(tuple(spec.sites[i] for i in sorted(sites)), answer.settled, answer.r_hat)

    def _warn_if_approximate(self, answer: Answer, what: str) -> None:
        if sites := self._accuracy(answer).approximate:
            message = f"{what} rests on an approximation for the sites {listing(sites, 6)}"
            message += "" if answer.settled else ", which did not settle"
            warnings.warn(message, ApproximationWarning, stacklevel=3)

    def _by_sequence(
        self, coded: Coded, answer: Answer, make: Callable[[int, Rows, Accuracy], Any]
    ) -> Any:
        accuracy = self._accuracy(answer)

        def result(sequence: int) -> Any:
            return make(sequence, coded.given_rows(sequence), accuracy)

        return Results(result, coded.sequences, accuracy) if coded.batch else result(0)

    def _batched(
        self, coded: Coded, answer: Answer, make: Callable[[Rows, Labels, int | None], Any]
    ) -> Any:
        """Like `_by_sequence`, for answers that can also be read as a whole."""
        starts = coded.starts if coded.given is None else coded.given.searchsorted(coded.starts)
        labels = None if coded.indexes is None else coded.indexes.__getitem__
        if coded.batch:
            return Batch(make, coded.given, starts, labels, self._accuracy(answer))
        if labels is None:
            steps = range(coded.rows)
            return make(slice(None), lambda: pd.RangeIndex.from_range(steps), 0)
        return make(coded.given_rows(0), partial(labels, 0), 0)

    def _believer(
        self, marginals: np.ndarray, answer: Answer
    ) -> Callable[[Rows, Labels, int | None], Beliefs]:
        accuracy = self._accuracy(answer)

        def beliefs(rows: Rows, index: Labels, sequence: int | None) -> Beliefs:
            score = partial(answer.log_likelihood, sequence)
            return Beliefs(self._spec, marginals[rows], index, score, accuracy)

        return beliefs

    def _beliefs(self, coded: Coded, marginals: np.ndarray, answer: Answer) -> Any:
        return self._batched(coded, answer, self._believer(marginals, answer))
