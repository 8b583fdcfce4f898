"""Standard errors and intervals from the observed information.

The E-step gives the exact gradient, so one more for each parameter gives the Hessian. Sites
that nothing couples are moved in the same E-step (Curtis, Powell and Reid, 1974).
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaincinv, gammaincinv, ndtri

from plait import progress
from plait.data.coded import Coded
from plait.errors import InputError, TooLargeError
from plait.graph.paths import components
from plait.learn.em.ascent import Position
from plait.learn.em.driver import Effort, improve
from plait.learn.em.emissions import Measured
from plait.learn.em.expectation import Expectation
from plait.learn.em.listing import Listing
from plait.learn.em.pieces import Piece, Vector
from plait.learn.em.separation import separation
from plait.learn.em.unknowns import Unknowns, Values
from plait.learn.settings import LEAST_INFORMATION, LIFTING_PRIOR, NEAR_MAXIMUM
from plait.model.emissions.coordinates import (
    POSITIVE,
    PROBABILITY,
    RATE,
    UP_TO_INFINITY,
    Range,
    Slope,
)
from plait.model.emissions.custom import CustomEstimator
from plait.model.emissions.scalar import LARGEST
from plait.ragged import places_within

MAX_PARAMETERS = 2000
_STEP = 1e-5  # standard errors of complete data
_TAIL = 0.025


def parameter_table(unknowns: Unknowns, coded: Coded, values: Values, method: str) -> pd.DataFrame:
    if unknowns.count > MAX_PARAMETERS:
        raise TooLargeError(
            f"standard errors are for at most {MAX_PARAMETERS:,} parameters, not {unknowns.count:,}"
        )
    listing = Listing(unknowns, values)
    estimates = listing.values(unknowns, values)
    here = _interior_maximum(unknowns, coded, values, method)
    errors = _errors(here, listing, coded) if len(estimates) else estimates
    columns = np.empty((3, len(estimates)))
    for kind, rows in listing.by_range():
        columns[:, rows] = _summary(kind, estimates[rows], errors[rows], unknowns.prior)
    table = dict(zip(("value", "error", "low", "high"), (estimates, *columns), strict=True))
    return pd.DataFrame(table, pd.Index(listing.labels, name="parameter"))


def _interior_maximum(unknowns: Unknowns, coded: Coded, values: Values, method: str) -> Position:
    """A trace of prior lifts estimates of exactly 0 to where the Hessian can be taken."""
    expectation = Expectation(coded, method)
    lifted = unknowns.with_prior(max(unknowns.prior, LIFTING_PRIOR), coded)
    given = Position(lifted, expectation, values)
    if not given.expected.exact:
        raise InputError('standard errors need exact inference: fit with method="exact"')
    outcome = improve(lifted, coded, Effort(500, 1e-3, method), given.improved, None, expectation)
    if (gain := outcome.history[-1] - given.expected.log_likelihood) > NEAR_MAXIMUM:
        raise InputError(
            f"standard errors are taken at a maximum, but this fit is {gain:.2g} nats below one: "
            'fit with a larger max_iter, and method="exact"'
        )
    here, values = given.moved(outcome.values), list(outcome.values)
    for at, piece in enumerate(lifted.pieces):
        if isinstance(piece, Measured) and isinstance(piece.estimator, CustomEstimator):
            lifted.pieces[at] = charted = copy(piece)
            charted.estimator = piece.estimator.charted(values[at], piece.weights(here.expected))
            values[at] = charted.estimator.start
    return here.moved(values)


def _step(coded: Coded) -> float:
    """Long enough to show in the last digits of a mean that is huge beside its spread."""
    floats = [values for values in coded.measurements if values.dtype.kind == "f"]
    seen = [column[column == column] for values in floats for column in values.T]
    ratios = [
        abs(column.mean()) / spread for column in seen if len(column) and (spread := column.std())
    ]
    return float(np.clip(1e-11 * max(ratios, default=0) * np.sqrt(coded.rows), _STEP, 0.03))


def _whitening(piece: Piece, slope: Slope) -> Any:
    """`(coordinates, free directions)`, in each of which complete data has information 1."""
    if isinstance(piece, Vector) or not len(slope.point):
        spreads = np.sqrt(slope.scaled(np.ones(len(slope.point))))
        return sparse.diags_array(spreads).tocsc()[:, spreads > 0]
    covariance = np.array([slope.scaled(unit) for unit in np.eye(len(slope.point))])
    spreads = np.sqrt(covariance.diagonal().clip(0))
    spreads[spreads == 0] = 1
    rows, columns = np.divmod(np.flatnonzero(covariance), len(spreads))
    labels, blocks = components(rows, columns, len(spreads)), []
    parts = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for part in parts:  # such as one state's means, which nothing else bears on
        own = spreads[part, None]
        sizes, axes = np.linalg.eigh(covariance[np.ix_(part, part)] / own / own.T)
        blocks.append((own * axes * np.sqrt(sizes.clip(0)))[:, sizes > 1e-11])
    return sparse.csr_array(sparse.block_diag(blocks))[np.concatenate(parts).argsort()].tocsc()


def _changes(change: Callable[[np.ndarray], np.ndarray], basis: Any, labels: np.ndarray) -> Any:
    """A row for each direction. Directions with different labels are taken together, so only the
    entries that belong to its own label mean anything."""
    turns = np.empty(len(labels), np.int64)
    turns[np.argsort(labels, kind="stable")] = places_within(np.bincount(labels))
    rows = []
    for turn in range(count := turns.max() + 1):
        progress.report("standard errors", turn, count)
        rows.append(change(basis @ (turns == turn)))
    return np.array(rows)[turns]


def _errors(here: Position, listing: Listing, coded: Coded) -> np.ndarray:
    """In each parameter's own coordinate; infinite where the data leaves it free."""
    unknowns, step, apart = here.unknowns, _step(coded), separation(here.unknowns, coded)
    blocks = list(map(_whitening, unknowns.pieces, here.slopes))
    basis = sparse.block_diag(blocks, "csc")
    sites = apart.coordinate_sites(here.slopes)[basis.indices[basis.indptr[:-1]]]
    errors, centre = np.full(len(listing.sites), np.inf), listing.coordinates(unknowns, here.values)
    if not len(sites):
        return errors

    def curvature(direction: np.ndarray) -> np.ndarray:
        return (here.slope.gradient - here.shifted(step * direction).slope.gradient) / step

    def movement(direction: np.ndarray) -> np.ndarray:
        change = listing.coordinates(unknowns, here.values_at(step * direction)) - centre
        return (change - 2 * np.pi * np.round(change / (2 * np.pi)) * listing.circular) / step

    information = _changes(curvature, basis, coupled := apart.coupled[sites]) @ basis
    jacobian = _changes(movement, basis, tied := apart.tied[sites])
    jacobian *= tied[:, None] == apart.tied[listing.sites]
    for label in np.unique(coupled):
        own, listed = coupled == label, apart.coupled[listing.sites] == label
        errors[listed] = _propagated(information[np.ix_(own, own)], jacobian[np.ix_(own, listed)])
    return errors


def _propagated(information: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    shares, axes = np.linalg.eigh((information + information.T) / 2)
    parts = np.square(axes.T @ jacobian) / np.maximum(shares, LEAST_INFORMATION)[:, None]
    variances = parts.sum(0)
    return np.where(
        parts[shares < LEAST_INFORMATION].sum(0) < variances / 2, np.sqrt(variances), np.inf
    )


def _summary(kind: Range, values: np.ndarray, errors: np.ndarray, prior: float) -> Any:
    """Standard errors, and the ends of 95% intervals, on the parameters' own scale."""
    known = np.isfinite(errors)
    errors = np.where(known, errors, 1)
    if kind in (PROBABILITY, RATE):
        spread, low, high = _jeffreys(kind, values, 0.25 / errors**2, max(1 - prior, 0) / 2)
    else:
        centre, reach = kind.coordinate(values), np.where(known, -ndtri(_TAIL) * errors, np.inf)
        if kind is UP_TO_INFINITY:  # the likelihood is regular in the square of the coordinate
            near = 2 * reach > centre
            low = kind.value(centre + reach)
            spread = np.where(known & (values < LARGEST / 2), 2 * errors * values**1.5, np.inf)
            return spread, low, kind.value(np.where(near, 0, centre - reach))
        reach = reach.clip(max=np.pi) if kind.circular else reach
        with np.errstate(over="ignore"):
            ends = kind.value(np.clip([centre - reach, centre + reach], kind.low, kind.high))
        spread = errors * (values if kind is POSITIVE else 1)
        return np.where(known, spread, np.inf), ends.min(0), ends.max(0)
    top = 1 if kind is PROBABILITY else np.inf
    return np.where(known, spread, np.inf), low * known, np.where(known, high, top)


def _jeffreys(kind: Range, values: np.ndarray, cases: np.ndarray, added: float) -> Any:
    """As if counted in as many `cases` as would give the same error. This holds at 0 too."""
    hits = cases * values
    if kind is RATE:
        low, high = gammaincinv(hits + added + 1e-9, [[_TAIL], [1 - _TAIL]]) / cases
        return np.sqrt(hits.clip(0.5)) / cases, low * (hits > 0.5), high
    misses = cases * (1 - values).clip(0)
    low, high = betaincinv(hits + added + 1e-9, misses + added + 1e-9, [[_TAIL], [1 - _TAIL]])
    spread = np.sqrt(hits.clip(0.5) * misses.clip(0.5) / (hits.clip(0.5) + misses.clip(0.5)) ** 3)
    return spread, np.where(hits > 0.5, low, 0), np.where(misses > 0.5, high, 1)
