"""Training the ranker to pick, from a user's candidates at a cut in time, those that they went on to like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from nightmill.lib.recommend.adam import Adam
from nightmill.lib.recommend.arrays import Columns, Floats, Ints
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.metrics import DISCOUNT, K, ideal_gain, relevance
from nightmill.lib.recommend.ranking.ranker import UNTOUCHED, Ranker, standardised
from nightmill.lib.recommend.ranking.untouched import UntouchedExamples, fit_untouched

NETWORKS, FIRST, SECOND = 4, 64, 32
BATCH, NEGATIVES = 64, 63
"""Each step sets this many liked candidates, each against so many others of the same user."""
DROPOUT = 0.1
WINDOW_DECAY = 0.65
"""What a window counts for against the next later one."""
EPOCHS, FEWEST_STEPS = 6, 100
FEWEST_HITS = 100


@dataclass(frozen=True)
class Examples:
    """One window's candidates, for the users who liked any of theirs."""

    names: list[str]
    values: Floats
    """Candidates × features, in half precision."""
    hits: Ints
    """The rows that were liked."""
    starts: Ints
    ends: Ints
    """For each hit, the rows of its user."""
    weights: Floats
    """A user's hits share what they can add to that user's nDCG."""
    untouched: UntouchedExamples | None = None

    @classmethod
    def of(cls, pairs: Pairs, columns: Columns, relevant: sparse.csr_array) -> "Examples":
        columns = {name: column for name, column in columns.items() if name != UNTOUCHED}
        gains = relevance(relevant, pairs.rows, pairs.items)
        counts = np.bincount(pairs.rows[gains > 0], minlength=len(pairs.users))
        kept = counts[pairs.rows] > 0
        rows, hits = pairs.rows[kept], np.flatnonzero(gains[kept])
        users, by_feature = rows[hits], torch.empty(len(columns), len(rows), dtype=torch.float16)
        for place, column in enumerate(columns.values()):
            by_feature[place] = torch.from_numpy(np.clip(column[kept], -1e4, 1e4))
        values = by_feature.T.contiguous().numpy()
        reachable = np.cumsum(DISCOUNT)[np.minimum(counts[users], K) - 1] / ideal_gain(relevant)[users]
        bounds = np.searchsorted(rows, users), np.searchsorted(rows, users, "right")
        return cls(list(columns), values, hits, *bounds, gains[kept][hits] * reachable / counts[users])


def fit_ranker(windows: Sequence[Examples], most_steps: int, seed: int, start: Ranker | None = None) -> Ranker | None:
    """`windows` run from the latest back. None where they hold too few hits to learn from.

    Given a ranker of the same features to `start` from, it takes half of the steps.
    """
    if sum(len(window.hits) for window in windows) < FEWEST_HITS:
        return None
    # A window from before a source could be fed lacks its features, and is left out.
    names = next(window.names for window in windows if len(window.hits))
    windows = [window for window in windows if set(names) <= set(window.names)]
    offsets = np.cumsum([0, *(len(window.values) for window in windows)])
    values = np.empty((offsets[-1], len(names)), np.float16)
    for window, part in zip(windows, np.split(values, offsets[1:-1]), strict=True):
        window.values.take([window.names.index(name) for name in names], axis=1, out=part, mode="clip")
    hits, starts, ends = (
        np.concatenate([getattr(window, part) + offset for window, offset in zip(windows, offsets, strict=False)])
        for part in ("hits", "starts", "ends")
    )
    chance = np.concatenate([window.weights * WINDOW_DECAY**age for age, window in enumerate(windows)])
    sample = values[:: len(values) // 100_000 + 1].astype(np.float64)
    # An infinite spread turns off a feature that never varied, whatever it does later.
    spread = np.where(sample.std(0) > 1e-4, sample.std(0), np.inf).astype(np.float32)
    mean = sample.mean(0).astype(np.float32)
    weights, generator = None, torch.Generator().manual_seed(seed)
    steps = min(most_steps, max(FEWEST_STEPS, EPOCHS * len(hits) // BATCH))
    if start and start.names.tolist() == names:
        _, mean, spread, *learned, _ = start.to_arrays().values()
        weights, steps = [torch.tensor(layer, requires_grad=True) for layer in learned], -(-steps // 2)
    table, random = torch.from_numpy(values), np.random.default_rng(seed)
    for part in table.split(20_000):  # torch converts half precision many times as fast as NumPy.
        part.copy_(torch.from_numpy(standardised(part.float().numpy(), mean, spread)))

    weights = weights or _initial_weights(len(names), generator)
    optimiser = Adam(weights, weight_decay=0.1)
    for step, batch in enumerate(random.choice(len(hits), (steps, NETWORKS * BATCH), p=chance / chance.sum())):
        negatives = random.integers(starts[batch, None], ends[batch, None], (len(batch), NEGATIVES))
        inputs = functional.embedding(torch.from_numpy(np.column_stack([hits[batch], negatives])), table).float()
        inputs *= (torch.rand(len(batch), 1, len(names), generator=generator) > DROPOUT) / (1 - DROPOUT)
        scores = forward(weights, inputs.view(NETWORKS, -1, len(names))).view(len(batch), -1)
        optimiser.step(-scores.log_softmax(dim=1)[:, 0].mean(), 0.004 * min((step + 1) / 20, 1 - step / steps))
    ranker = Ranker(np.array(names), mean, spread, *(weight.detach().numpy() for weight in weights))
    return replace(ranker, untouched=fit_untouched([window.untouched for window in windows if window.untouched]))


def forward(weights: Sequence[torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    """Each network's scores for its own rows. `weights` are in the order of `Ranker`'s fields."""
    shortcut, first, first_bias, second, second_bias, last = weights
    hidden = torch.baddbmm(second_bias, torch.baddbmm(first_bias, inputs, first).relu_(), second).relu_()
    return hidden @ last + inputs @ shortcut


def _initial_weights(features: int, generator: torch.Generator) -> list[torch.Tensor]:
    def uniform(rows: int, columns: int, bound: float) -> torch.Tensor:
        return (bound * (2 * torch.rand(NETWORKS, rows, columns, generator=generator) - 1)).requires_grad_()

    return [
        uniform(features, 1, 0),
        uniform(features, FIRST, features**-0.5),
        uniform(1, FIRST, features**-0.5),
        uniform(FIRST, SECOND, FIRST**-0.5),
        uniform(1, SECOND, FIRST**-0.5),
        uniform(SECOND, 1, SECOND**-0.5),
    ]
