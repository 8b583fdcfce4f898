"""A network of sites over time: the model that all the others are special cases of."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from plait.api.analysis import Analysis
from plait.api.causes import Causes
from plait.api.learning import Learning
from plait.api.named import NamedSites
from plait.api.residuals import Diagnostics
from plait.data.coded import Coded
from plait.data.coding import code
from plait.model import checks
from plait.model.lower import lower, refilled
from plait.model.schema import Schema
from plait.model.site import Site
from plait.model.spec import Spec
from plait.model.unrolling import unrolled, unrolled_size

if TYPE_CHECKING:
    from plait.api.bayesnet import BayesNet


class Network(Causes, Diagnostics, Learning, Analysis, NamedSites):
    """Sites that change status together: a dynamic Bayesian network.

    Args:
        sites: `{name: Site(...)}`. `model[name]` gives a site back.
        schema: How a learner read its table, so that later tables are read alike. Leave it out.

    >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
    >>> model = plait.Network({"pump": plait.Site(2, rule)})
    >>> model.sites
    ('pump',)
    """

    def __init__(self, sites: Mapping[Any, Site], *, schema: Schema | None = None) -> None:
        self._spec = replace(lower(sites), schema=schema)
        self._sites = dict(zip(self._spec.sites, sites.values(), strict=True))

    def unroll(self, steps: int) -> "BayesNet":
        """The first `steps` steps as a Bayesian network.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> len(model.unroll(3).sites)
        3
        """
        from plait.api.bayesnet import BayesNet
        from plait.infer.static import check_size

        steps = checks.whole_number(steps, "steps", 1)
        check_size(unrolled_size(self._spec, steps), "the unrolled network")
        return BayesNet(unrolled({name: self[name] for name in self.sites}, steps))

    @property
    def _arrays_hold_measurements(self) -> bool:
        """So they do for a model whose emissions were learned from an array's columns."""
        return [channel.name for channel in self._spec.channels] == list(range(len(self.sites)))

    def _with_sites(self, sites: dict[Hashable, Site]) -> tuple["Network", Spec]:
        """A model that can hold these sites, which is this one if only numbers differ."""
        from plait.learn.em.absorbing import with_numbers_of

        spec, network = self._spec, Network(sites, schema=self._spec.schema)
        refilled = with_numbers_of(spec, network._spec)
        return (network, network._spec) if refilled is None else (self, refilled)

    def _code(self, data: Any, *, empty: bool = False) -> Coded:
        return code(self._spec, data, measured=self._arrays_hold_measurements, empty=empty)

    def _with_spec(self, spec: Spec) -> "Network":
        """A model of this structure with the numbers of `spec`."""
        return Network(refilled(self._sites, spec), schema=spec.schema)
