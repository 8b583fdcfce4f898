"""A semi-Markov chain whose first visit is already under way, for a driver that starts at age 0.

Each state gets a twin, used by the first visit alone, whose duration is the time that is left.
"""

import numpy as np

from plait.infer.chain.run import ChainAnswer
from plait.infer.chain.scaling import Chain
from plait.model import durations
from plait.model.durations import CONTINUES, ENDS
from plait.model.emissions import Evidence
from plait.model.stationary import survival


def with_twins(chain: Chain) -> Chain:
    assert chain.hazards is not None
    count, states = chain.log_matrices.shape[:2]
    matrices = np.full((count, 2 * states, 2 * states), -np.inf)
    matrices[:, :, :states] = np.tile(chain.log_matrices, (1, 2, 1))
    firsts = np.unique(chain.steps[chain.starts[:-1]])
    matrices[firsts] = np.roll(matrices[firsts], states, 2)
    left = durations.hazards(survival(chain.hazards))
    evidence = chain.evidence and Evidence(
        chain.evidence.index, np.tile(chain.evidence.log_rows, 2)
    )
    hazards = np.concatenate([chain.hazards, left])
    return chain._replace(log_matrices=matrices, evidence=evidence, hazards=hazards, memo=None)


def without_twins(found: ChainAnswer, chain: Chain) -> ChainAnswer:
    """The answer for `chain`, from that for its twinned form."""
    assert chain.hazards is not None
    states = len(chain.hazards)
    if found.marginals is not None:
        found = found._replace(marginals=found.marginals.reshape(-1, 2, states).sum(1))
    if found.paths is not None:
        found = found._replace(paths=found.paths % states)
    if found.matrix_counts is None:
        return found
    starting = found.matrix_counts[:, 0, states:].sum(0)
    counts, first = found.hazard_counts[:states].copy(), found.hazard_counts[states:]
    # A first visit seen to end after r steps has probability S(r) / mean, and an unfinished one
    # the sum of those from r on. S(r) is r hazards that continue, so those are what is counted.
    # The mean belongs to the table of first ages, which EM differentiates itself.
    reaching = survival(chain.hazards)
    tails = np.maximum(reaching[:, ::-1].cumsum(1)[:, ::-1], 1e-300)
    reached = np.column_stack([starting, first[:, :-1, CONTINUES]])
    unfinished = reached - first.sum(2)
    unfinished *= unfinished > 1e-9 * reached  # the rest is rounding
    lengths = first[..., ENDS] + reaching * (unfinished / tails).cumsum(1)
    counts[:, :-1, CONTINUES] += lengths[:, :0:-1].cumsum(1)[:, ::-1]
    matrix_counts = found.matrix_counts.reshape(-1, 2, states, 2, states).sum((1, 3))
    return found._replace(matrix_counts=matrix_counts, hazard_counts=counts)
