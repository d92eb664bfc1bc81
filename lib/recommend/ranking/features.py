"""The ranker's features of a candidate. All come from one history, so none can leak what happened later."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Columns, Floats, Ints, find, unit_length
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.scorers import Pairs, VectorScorer
from nightmill.lib.recommend.ranking.candidates import Candidates
from nightmill.lib.recommend.ranking.history_features import item_features, pair_features, user_features, visits_of
from nightmill.lib.recommend.ranking.retrieval import Retrievers, Sources
from nightmill.lib.recommend.sources import FALLBACK

UNRANKED = 500
SVD_RANKS = (12, 32, 96)


@dataclass(frozen=True)
class Features:
    items: Columns
    users: Columns
    own: Columns
    """By position in `pair_keys`, and a last value for a pair that is not there."""
    pair_keys: Ints
    cosines: dict[str, VectorScorer]
    content: tuple[sparse.csr_array, sparse.csr_array] | None

    def of_users(self, users: range) -> "Features":
        """For these users alone, numbered from 0."""
        part, width = slice(users.start, users.stop), len(self.items["age"])
        pairs = slice(*np.searchsorted(self.pair_keys, [users.start * width, users.stop * width]))
        return replace(
            self,
            users={name: values[part] for name, values in self.users.items()},
            own={name: np.append(values[pairs], values[-1]) for name, values in self.own.items()},
            pair_keys=self.pair_keys[pairs] - users.start * width,
            cosines={name: scorer.of_users(part) for name, scorer in self.cosines.items()},
            content=self.content and (self.content[0][part], self.content[1]),
        )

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
        # Whether the user was away while the item came out or did well, and so has not yet passed it over.
        for name in ("age", "heyday"):
            columns[f"missed_{name}"] = np.tanh(columns["user_idle"] - columns[f"item_{name}"])
        columns |= {f"angle_{name}": scorer.score(pairs) for name, scorer in self.cosines.items()}
        if self.content:
            tastes, tags = self.content
            columns["content_fit"] = top_k.sparse_products(
                top_k.csr(tastes[pairs.users]), top_k.csr(tags), tags.shape[1], pairs.starts, pairs.items
            )
        return columns


def build_features(sources: Sources) -> Features:
    history = sources.history
    visits = visits_of(history)
    with thread_pool() as threads:
        own, items = threads.submit(pair_features, history, visits), threads.submit(item_features, history)
        cosines = threads.submit(_cosines, sources)
        users = threads.submit(user_features, history, items.result(), visits)
    return Features(
        items=items.result(),
        users=users.result(),
        own=own.result(),
        pair_keys=history.pair_keys,
        cosines=cosines.result(),
        content=history.content if history.data.item_tags.matrix.nnz else None,
    )


def _cosines(sources: Sources) -> dict[str, VectorScorer]:
    """Cosines between users and items, which say how well they fit and nothing of popularity."""
    history, svd, cosines = sources.history, sources.svd, {}
    for name, scorer in sources.by_name.items():
        if sources.specs[name].cosine_feature and isinstance(scorer, VectorScorer):
            cosines[name] = VectorScorer(unit_length(scorer.user_vectors), unit_length(scorer.item_vectors))
    if svd is not None and len(history.pair_item):
        tastes = {
            "ever": history.matrix(np.ones(len(history.pair_keys))),
            "lately": history.taste(history.target.horizon),
        }
        # What all users share does not tell them apart, so the vectors are centred on the mean interaction.
        touches = np.bincount(history.pair_item, minlength=history.items)
        centred = (svd - np.average(svd, 0, touches).astype(np.float32)) * svd.any(1, keepdims=True)
        for rank in SVD_RANKS:
            items = unit_length(centred[:, :rank])
            for name, taste in tastes.items():
                cosines[f"{name}_{rank}"] = VectorScorer(unit_length(taste @ items), items)
    return cosines


def _of_best(scores: Floats, pairs: Pairs) -> Floats:
    """Each score as a share of the user's best."""
    counts = np.diff(pairs.starts)
    best = np.maximum(np.maximum.reduceat(scores, pairs.starts[:-1][counts > 0]), 1e-9)
    return np.asarray(np.maximum(scores / best.repeat(counts[counts > 0]), -1))
