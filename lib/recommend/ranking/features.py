"""The ranker's features of a candidate: those of its item, its user and the pair, and what the sources make of it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Columns, Floats, Ints, find, unit_length
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.scorers import Pairs, VectorScorer
from nightmill.lib.recommend.ranking.candidates import Candidates
from nightmill.lib.recommend.ranking.history_features import pair_features, user_features, visits_of
from nightmill.lib.recommend.ranking.retrieval import Retrievers, SharedFeatures, Sources
from nightmill.lib.recommend.sources import FALLBACK

UNRANKED = 500


@dataclass(frozen=True)
class Features:
    items: Columns
    users: Columns
    own: Columns
    """By position in `pair_keys`, and a last value for a pair that is not there."""
    pair_keys: Ints
    cosines: dict[str, VectorScorer]
    content: tuple[sparse.csr_array, sparse.csr_array] | None

    def of(self, retrievers: Retrievers, candidates: Candidates) -> Columns:
        pairs = candidates.pairs
        items, counts = pairs.items.astype(np.intp), np.diff(pairs.starts)
        columns = {f"item_{name}": values.take(items) for name, values in self.items.items()}
        columns |= {f"user_{name}": values[pairs.users].repeat(counts) for name, values in self.users.items()}
        if self.own:
            known = find(self.pair_keys, pairs.users.astype(np.int64).repeat(counts) * len(self.items["age"]) + items)
            columns |= {f"own_{name}": values.take(known) for name, values in self.own.items()}
        for name, source in retrievers.by_name.items():
            columns[f"{name}_rank"] = np.log1p(np.fmin(candidates.ranks[name], UNRANKED))
            if name != FALLBACK:
                scores = source.score(pairs)
                columns[f"{name}_score"] = scores if isinstance(source, VectorScorer) else np.arcsinh(1000 * scores)
                columns[f"{name}_of_best"] = _of_best(scores, pairs)
        for name in ("price", "age", "popular_season"):
            columns[f"{name}_against_usual"] = columns[f"item_{name}"] - columns[f"user_usual_{name}"]
        # Whether the user was inactive while the item came out or peaked, and so may not have seen it.
        for name in ("age", "heyday"):
            columns[f"missed_{name}"] = np.tanh(columns["user_idle"] - columns[f"item_{name}"])
        columns |= {f"angle_{name}": scorer.score(pairs) for name, scorer in self.cosines.items()}
        if self.content:
            tastes, tags = self.content
            columns["content_fit"] = top_k.sparse_products(
                top_k.csr_rows(tastes, pairs.users), top_k.csr(tags), tags.shape[1], pairs.starts, pairs.items
            )
        return columns


def build_features(sources: Sources) -> Features:
    return features_of(sources.history, sources, sources.shared_features)


def features_of(history: History, retrievers: Retrievers, shared: SharedFeatures) -> Features:
    """For the users of `history`, who are also those of `retrievers`."""
    visits = visits_of(history)
    return Features(
        items=shared.items,
        users=user_features(history, shared.items, visits, shared.means),
        own=pair_features(history, visits),
        pair_keys=history.pair_keys,
        cosines=_cosines(history, retrievers, shared.directions),
        content=history.content if history.data.item_tags.matrix.nnz else None,
    )


def _cosines(history: History, sources: Retrievers, directions: dict[str, Floats]) -> dict[str, VectorScorer]:
    """Cosines between users and items, which say how well they fit and nothing of popularity."""
    tastes = {"ever": history.matrix(np.ones(history.pair_count)), "lately": history.taste(history.target.horizon)}
    cosines = {}
    for name, items in directions.items():
        if name in sources.by_name:
            cosines[name] = VectorScorer(unit_length(sources.by_name[name].keys), items)
        else:
            for span, taste in tastes.items():
                cosines[f"{span}_{name}"] = VectorScorer(unit_length(taste @ items), items)
    return cosines


def _of_best(scores: Floats, pairs: Pairs) -> Floats:
    """Each score as a share of the user's best."""
    counts = np.diff(pairs.starts)
    best = np.maximum(np.maximum.reduceat(scores, pairs.starts[:-1][counts > 0]), 1e-9)
    return np.asarray(np.maximum(scores / best.repeat(counts[counts > 0]), -1))
