"""A plan for one question on one pattern of holes. It does not depend on the model's numbers."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from plait.arrays import filled
from plait.data.coded import Coded, measured_rows
from plait.graph.paths import reached
from plait.kernels.exact.steps import MESSAGE
from plait.kernels.layout import DROPPED, GIVEN, HIDDEN, OBSERVED, READOUT, Cells
from plait.kernels.patterns import count_hidden
from plait.model import checks
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.blocks import TIME_BUDGET, HiddenBlocks, plan_blocks
from plait.plan.effort import EFFORTS, METHODS
from plait.plan.matrix_form import MatrixBlock, matrix_block
from plait.plan.memory import memory_limit, require_room
from plait.plan.outline import Outline, Pattern, outline
from plait.plan.verbs import Verb
from plait.ragged import starts_of
from plait.text import listing

_MANY_GROUPS, _LONG = 64, 2000  # many groups over few rows run quicker in one kernel call


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(eq=False)
class Plan:
    verb: Verb
    reported: np.ndarray  # mask of the variables that have marginals
    columns: np.ndarray  # by variable: where its marginals start, or -1
    width: int  # of a row of marginals
    hidden_counts: np.ndarray  # by variable
    chains: list[MatrixBlock]
    roles: np.ndarray | None = None  # None when the chains cover everything
    scored: np.ndarray = field(default_factory=_nothing)  # variables scored where parents are known
    blocks: HiddenBlocks | None = None
    exact: np.ndarray = field(default_factory=_nothing)  # blocks
    approximate: np.ndarray = field(default_factory=_nothing)  # blocks
    drops: bool = False  # some reported cell is in no block
    carries: bool = False
    # What it was made from, besides the model and the data. See make_plan.
    method: str = "auto"
    only: np.ndarray | None = None
    forced: np.ndarray | None = None
    budget: float = TIME_BUDGET

    @property
    def effort(self) -> float:
        return EFFORTS[self.method]

    @cached_property
    def approximated(self) -> np.ndarray:
        """A (rows, variables) mask of the cells whose rules count in an approximate block."""
        assert self.blocks is not None
        chosen = np.zeros(len(self.blocks) + 1, bool)
        chosen[self.approximate] = True
        return np.asarray(chosen[self.blocks.of_cell])


def make_plan(
    spec: Spec,
    coded: Coded,
    verb: Verb,
    method: str = "auto",
    *,
    reported: np.ndarray | None = None,
    only: np.ndarray | None = None,
    forced: np.ndarray | None = None,
    matrices: bool = True,
    budget: float = TIME_BUDGET,
    demanded: np.ndarray | None = None,
) -> Plan:
    """Plan `verb` on the data.

    Args:
        reported: A mask of the variables whose marginals are wanted; by default the sites.
        only: A mask of variables. All their hidden cells go into blocks, and only the blocks that
            touch them are run.
        forced: A mask of the known cells whose rules do not apply.
        matrices: Whether the matrix form may be used.
        budget: The nanoseconds that "auto" may spend on blocks that are dear for their size.
        demanded: A mask of variables whose hidden cells go into blocks even if they are barren.
    """
    checks.one_of(method, "method", METHODS)
    hidden_counts = np.zeros(spec.variables, np.int64)
    count_hidden(coded.codes, hidden_counts)
    pattern = _pattern(spec, coded, verb, hidden_counts, reported, only, forced)
    if demanded is not None:
        pattern = pattern._replace(demanded=pattern.demanded | demanded)
    shape = outline(spec, verb, pattern)
    groups = shape.groups if matrices and method != "approximate" else []
    if len(groups) > _MANY_GROUPS and coded.rows < _LONG:
        groups = []
    blocks = (matrix_block(g, coded, hidden_counts, verb == Verb.FILTER) for g in groups)
    chains = [block for block in blocks if block]
    starts = starts_of(spec.rules.sizes * pattern.reported)
    columns = np.where(pattern.reported, starts[:-1], -1)
    plan = Plan(verb, pattern.reported, columns, int(starts[-1]), hidden_counts, chains)
    plan.method, plan.only, plan.forced, plan.budget = method, only, forced, budget

    rest = np.ones(spec.variables, bool)
    for group in (chain.group for chain in chains):
        rest[group.factors] = False
        if group.timer:
            rest[[group.timer.ended, group.timer.age]] = False
    if only is not None:
        plan.chains = [chain for chain in chains if only[chain.group.factors].any()]
    if rest.any():
        _plan_cells(plan, spec, coded, shape, pattern, rest, forced)
        plan.scored = plan.scored if only is None else plan.scored[only[plan.scored]]
        if plan.blocks is not None:
            _choose(plan, plan.blocks, spec)
    if plan.carries and len(plan.approximate) and demanded is None:
        # Only an exact block can carry its barren descendants through filtering.
        source, target, _ = structure.links(spec)
        barren = ~shape.needed & pattern.reported
        touched = np.asarray(plan.approximated.any(0))
        below = reached(source[barren[target]], target[barren[target]], touched)
        if (below & barren).any():
            return make_plan(
                spec, coded, verb, method, reported=reported, only=only, forced=forced,
                matrices=matrices, budget=budget, demanded=below & barren,
            )  # fmt: skip
    return plan


def _pattern(
    spec: Spec,
    coded: Coded,
    verb: Verb,
    hidden_counts: np.ndarray,
    reported: np.ndarray | None,
    only: np.ndarray | None,
    forced: np.ndarray | None,
) -> Pattern:
    none = np.zeros(spec.variables, bool)
    measured = none.copy()
    for channel, values in zip(spec.channels, coded.measurements, strict=True):
        # The first rows usually settle it.
        measured[channel.site] |= any(measured_rows(v).any() for v in (values[:8], values))
    if reported is None:
        marginals = verb in (Verb.FILTER, Verb.SMOOTH) or (verb == Verb.COUNTS and spec.channels)
        reported = structure.site_mask(spec) if marginals else none
    demanded = only if only is not None else ~none if verb == Verb.DECODE else none
    is_forced = none if forced is None else np.asarray(forced.any(0))
    known = hidden_counts < coded.rows
    return Pattern(hidden_counts > 0, known, measured, is_forced, reported, demanded)


def bare_cells(coded: Coded, roles: np.ndarray) -> Cells:
    """The data for kernels that do not look at measurements."""
    unmeasured = filled(coded.codes.shape[1], -1, np.int64)
    nowhere = np.zeros((coded.rows, 0), np.int64)
    return Cells(
        coded.codes, roles, coded.starts, coded.covariates, unmeasured, nowhere, np.zeros(0)
    )


def starting_roles(
    spec: Spec, coded: Coded, hidden_roles: np.ndarray, known_roles: np.ndarray
) -> np.ndarray:
    """Each cell's role by its variable; a DROPPED cell that was measured is HIDDEN."""
    roles = (coded.codes < 0).view(np.int8) * (hidden_roles - known_roles) + known_roles
    for channel, values in zip(spec.channels, coded.measurements, strict=True):
        column = roles[:, channel.site]
        column[(column == DROPPED) & measured_rows(values)] = HIDDEN
    return roles


def _plan_cells(
    plan: Plan,
    spec: Spec,
    coded: Coded,
    shape: Outline,
    pattern: Pattern,
    rest: np.ndarray,
    forced: np.ndarray | None,
) -> None:
    inert = np.int8(GIVEN)
    hidden_roles = np.where(rest, shape.hidden_roles, inert)
    known_roles = np.where(rest, shape.known_roles, inert)
    roles = plan.roles = starting_roles(spec, coded, hidden_roles, known_roles)
    if forced is not None:
        roles[forced] = GIVEN
    readouts = hidden_roles == READOUT
    plan.scored = np.flatnonzero(readouts | (pattern.known & (known_roles == OBSERVED)))
    if (rest & pattern.hidden & shape.needed & ~readouts).any():
        plan.blocks = plan_blocks(spec, bare_cells(coded, roles), plan.verb, pattern.reported)
    if plan.verb in (Verb.FILTER, Verb.SMOOTH) and plan.width:
        plan.drops = bool(((roles == DROPPED) & pattern.reported).any())
    plan.carries = plan.drops and shape.carries


def _choose(plan: Plan, blocks: HiddenBlocks, spec: Spec) -> None:
    method, only, budget = plan.method, plan.only, plan.budget
    run = np.ones(len(blocks), bool)
    if only is not None:
        run = np.isin(np.arange(len(blocks)), blocks.of_cell[:, only])
    costs, sizes = blocks.costs, blocks.bytes
    if plan.carries:
        vectors = plan.width * (spec.longest_lag + 1)
        costs = costs * (1 + vectors / 20)
        sizes = sizes + 8 * vectors * blocks.needs[:, MESSAGE]
    if method == "exact" and (over := run & (sizes > memory_limit())).any():
        _refuse(spec, blocks, int(over.argmax()), sizes[over.argmax()])
    exact = run & (method == "exact")
    if method not in ("exact", "approximate"):
        exact = blocks.affordable(costs * run, sizes * run, budget, plan.effort)
    plan.exact, plan.approximate = np.flatnonzero(run & exact), np.flatnonzero(run & ~exact)


def _refuse(spec: Spec, blocks: HiddenBlocks, block: int, size: float) -> None:
    inside = (blocks.of_cell == block).any(0)[: len(spec.sites)]
    sites = [spec.sites[site] for site in np.flatnonzero(inside)]
    what = f"an exact answer for the block that couples {len(sites):,} sites ({listing(sites, 6)})"
    require_room(size, what, 'method="auto" approximates such blocks')
