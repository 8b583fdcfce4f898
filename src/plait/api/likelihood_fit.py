"""What `model.fit` and `fit_hmm` return."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from plait.api.finding import about_links
from plait.api.fit_result import Fit, Model, link_table
from plait.data.coded import Coded
from plait.infer.engine import first_beliefs, infer
from plait.model.spec import Spec
from plait.plan.verbs import Verb

if TYPE_CHECKING:
    from plait.learn.em.driver import Outcome
    from plait.learn.em.unknowns import Unknowns

_APPROXIMATE = (
    "Many hidden cells are coupled, so this fit is approximate. "
    'method="thorough" or "exact" spends more time on it.'
)
_UNCOUNTED = (
    "AIC and BIC are withheld: the parameters of your own family could not be counted. "
    "Give it an attribute `free_parameters`."
)


class LikelihoodFit(Fit[Model]):
    """A `Fit` by EM, which also knows how precise its numbers are.

    >>> import plait
    >>> coin = plait.Network({"toss": plait.Site(["heads", "tails"], plait.Table([], [0.5, 0.5]))})
    >>> coin.fit([0] * 30 + [1] * 70, prior=0).parameters.round(2).loc["table()[heads]"].tolist()
    [0.3, 0.05, 0.22, 0.39]
    """

    def __init__(
        self,
        model: Model,
        unknowns: "Unknowns",
        coded: Coded,
        outcome: "Outcome",
        method: str = "auto",
        notes: Iterable[str] = (),
        groups: tuple[int, int] = (0, 1),
        links: pd.DataFrame | None = None,
    ) -> None:
        """`groups` is the site whose first status tells a sequence's group, and their number."""
        self._groups = groups
        self._unknowns, self._coded, self._outcome, self._method = unknowns, coded, outcome, method
        final = _FinalScore(model._spec, coded, outcome, method)
        self._counted = bool(np.isfinite(unknowns.count))
        super().__init__(
            model,
            score=(outcome.history[-1], True) if outcome.scored and outcome.exact else final.score,
            history=outcome.history if outcome.scored else final.history,
            converged=outcome.converged,
            links=partial(_links, model._spec, coded) if links is None else links,
            free_parameters=int(np.nansum([piece.count for piece in unknowns.pieces])),
            observations=coded.rows if coded.given is None else len(coded.given),
            notes=[
                *notes,
                *[_APPROXIMATE] * (not outcome.exact),
                *[_UNCOUNTED] * (not self._counted),
            ],
        )

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """A row for each parameter that was learned: `value`, `error`, `low` and `high`.

        The standard error and the 95% interval come from the observed information. The error is
        infinite for a parameter that the data does not determine.
        """
        from plait.learn.em.information import parameter_table

        return parameter_table(self._unknowns, self._coded, self._outcome.values, self._method)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The probability that each sequence (a row) is in each group (a column)."""
        (site, groups), spec, coded = self._groups, self.model._spec, self._coded
        shares = np.ones((coded.sequences, 1))
        if groups > 1:
            first = first_beliefs(spec, coded, site, self._method)
            shares = first.reshape(coded.sequences, groups, -1).sum(2)
        return pd.DataFrame(shares).rename_axis(index="sequence", columns="group")

    def finding(self) -> list[str]:
        """What the fit found, in plain sentences.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> sentences = model.fit([0, 0, 1, 1, 0]).finding()
        """
        if self._groups[1] == 1:
            return super().finding()
        shares = ", ".join(f"{share:.0%}" for share in self.groups.mean())
        sure = (self.groups.max(axis=1) > 0.9).mean()
        sentence = (
            f"The {len(self.groups):,} sequences fall in {self._groups[1]} groups, of {shares}; "
            f"{sure:.0%} of them are placed with a probability above 0.9."
        )
        return [sentence, *super().finding()]

    def _about_links(self) -> list[str]:
        if "group" not in (links := self._listed()):
            return super()._about_links()
        sites, schema = len(self.model.sites) - 1, self.model._spec.schema
        return [
            f"Group {group}: {' '.join(about_links(links[links['group'] == group], sites, schema))}"
            for group in range(self._groups[1] if len(links) else 0)
        ]

    @property
    def aic(self) -> float:
        """Akaike's information criterion: lower is better."""
        return super().aic if self._counted else np.nan

    @property
    def bic(self) -> float:
        """With the number of steps as the sample size."""
        return super().bic if self._counted else np.nan


def score_of(spec: Spec, coded: Coded, method: str = "auto") -> tuple[float, bool]:
    """The log-likelihood, and whether it is exact."""
    answer = infer(spec, coded, Verb.LIKELIHOOD, method)
    return float(answer.log_likelihoods.sum()), not answer.approximate


class _FinalScore:
    """Plain EM never scores its last step, and an approximate E-step scores only roughly.

    The pass that does is made when it is asked for.
    """

    def __init__(self, spec: Spec, coded: Coded, outcome: "Outcome", method: str) -> None:
        self._spec, self._coded, self._outcome, self._method = spec, coded, outcome, method

    @cached_property
    def _score(self) -> tuple[float, bool]:
        return score_of(self._spec, self._coded, self._method)

    def score(self) -> tuple[float, bool]:
        return self._score

    def history(self) -> list[float]:
        return [*self._outcome.history, self._score[0]]


def _links(spec: Spec, coded: Coded) -> pd.DataFrame:
    from plait.learn.em.given_links import supported_links

    return link_table(supported_links(spec, coded), spec.sites)
