"""Which of a fit's numbers have nothing to do with one another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.graph.paths import components
from plait.kernels.layout import VARIABLE
from plait.learn.em.pieces import Piece, Vector
from plait.learn.em.unknowns import Unknowns, block_of
from plait.model.emissions.coordinates import Slope
from plait.model.spec import Spec
from plait.ragged import owners


class Separation(NamedTuple):
    """Labels by variable. The last is for the numbers that all sites share, whose site is -1."""

    tied: np.ndarray  # equal for sites that share numbers
    coupled: np.ndarray  # also for those whose rules read the same hidden variable
    sites: list[np.ndarray]  # by piece: a site for each slot of a vector, or one for the whole

    def coordinate_sites(self, slopes: Sequence[Slope]) -> np.ndarray:
        """The site of each coordinate of the pieces, laid end to end."""
        pieces = zip(self.sites, slopes, strict=True)
        return np.concatenate([np.resize(sites, len(slope.point)) for sites, slope in pieces])


def separation(unknowns: Unknowns, coded: Coded) -> Separation:
    spec, nodes = unknowns.spec, unknowns.spec.variables + 1
    uses = [_uses(spec, piece) for piece in unknowns.pieces]
    sites = [site[np.unique(slot, return_index=True)[1]] for slot, site in uses]
    ties = [np.stack([site, first[slot]]) for (slot, site), first in zip(uses, sites, strict=True)]
    if (spec.blocks.site < 0).any():
        ties.append(np.stack([np.arange(nodes), np.full(nodes, -1)]))
    reads = np.stack([spec.rules.parents[:, VARIABLE], owners(spec.rules.parent_starts) // 2])
    hidden = reads[:, coded.codes.min(0)[reads[0]] < 0]

    def labels(arrows: list[np.ndarray]) -> np.ndarray:
        source, target = np.hstack(arrows) % nodes
        return components(source, target, nodes)

    return Separation(labels(ties), labels([*ties, hidden]), sites)


def _uses(spec: Spec, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a slot and a site that uses it."""
    if isinstance(piece, Vector):
        return piece.entries.slots, spec.blocks.site[block_of(spec, piece.entries.positions)]
    parameters = np.full(len(spec.parameters), np.nan)
    channels: list[Any] = list(spec.channels)
    piece.write(piece.start, parameters, channels)
    written = spec.blocks.site[block_of(spec, np.flatnonzero(~np.isnan(parameters)))].tolist()
    written += [
        new.site for new, old in zip(channels, spec.channels, strict=True) if new is not old
    ]
    return np.zeros(len(written), np.int64), np.array(written)
