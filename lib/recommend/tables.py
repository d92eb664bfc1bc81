"""The output tables of `refresh`, from positions back to ids."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, positions, rank_within
from nightmill.lib.recommend.holdout import HOLDOUT, PERSONAL
from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.ranking.reasons import explain
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.ranking.shards import RankedShard, ShardLists
from nightmill.lib.recommend.ratings.model import RatingModel

FILLER = "popular"
"""The source of the items that fill up a list for which the candidates were too few."""


class Tables:
    def __init__(self, sources: Sources, ratings: RatingModel | None) -> None:
        data = sources.data
        self._sources, self._ratings = sources, ratings
        self._users, self._items = pa.array(data.user_ids, pa.string()), pa.array(data.item_ids, pa.string())
        if ratings:
            self._rated = positions(ratings.user_ids, data.user_ids), positions(ratings.item_ids, data.item_ids)

    def candidates(self, shard: RankedShard) -> pa.Table:
        """Its text is dictionary-encoded, which Parquet takes over without a look at each row."""
        pairs, names = shard.pairs, [*shard.places, FILLER]
        filled = (shard.lists.items >= 0) & (shard.lists.pairs < 0)
        found_by = np.append(shard.found_by, np.full(filled.sum(), len(names) - 1, np.int32))
        offsets = np.concatenate([[0], shard.source_counts, np.ones(filled.sum(), np.int32)]).cumsum(dtype=np.int32)
        rows, items = np.append(pairs.rows, np.nonzero(filled)[0]), np.append(pairs.items, shard.lists.items[filled])
        # The whole dictionary is stored, and `forget` would not look for someone who is in it but has no row.
        present = np.bincount(rows, minlength=len(pairs.users)) > 0
        encoded = pa.DictionaryArray.from_arrays
        return pa.table(
            {
                "user_id": encoded(
                    np.cumsum(present, dtype=np.int32)[rows] - 1, self._users.take(pairs.users[present])
                ),
                "item_id": encoded(items, self._items),
                "sources": pa.ListArray.from_arrays(offsets, encoded(found_by, names)),
                "score": np.append(shard.scores, _list_scores(shard)[filled]).astype(np.float32),
            }
        )

    def recommendations(self, shard: ShardLists, held: Flags | None = None) -> pa.Table:
        """With a hold-out, `held` has a flag for each of the shard's users."""
        rows, places = np.nonzero(shard.lists.items >= 0)
        users, items = shard.pairs.users[rows], shard.lists.items[rows, places]
        columns = {
            "user_id": self._users.take(users),
            "rank": (places + 1).astype(np.int32),
            "item_id": self._items.take(items),
            "score": _list_scores(shard)[rows, places].astype(np.float32),
            "reason": pa.array(explain(shard), pa.string()),
        }
        if self._ratings:
            columns["predicted_rating"] = self._ratings.predict_at(self._rated[0][users], self._rated[1][items])
        if held is not None:
            columns["group"] = pa.array([PERSONAL, HOLDOUT]).take(held[rows].astype(np.int8))
        return pa.table(columns)

    def popular_items(self, n: int) -> pa.Table:
        popular, data = self._sources.popular, self._sources.history.data
        overall = np.zeros((1, len(popular.overall)))
        overall[0, popular.order] = np.arange(len(popular.order), 0, -1)
        scopes = {
            "all": (sparse.csr_array(overall), [None]),
            "country": (popular.by_country, data.countries),
            "category": (popular.by_category, data.categories.names),
        }
        parts = []
        for scope, (shares, values) in scopes.items():
            best = largest_per_row(shares, n).tocoo()
            order = np.lexsort((best.col, -best.data, best.row))
            part = {
                "scope": pa.repeat(scope, len(order)),
                "value": pa.array(values, pa.string()).take(best.row[order]),
                "rank": (rank_within(best.row[order]) + 1).astype(np.int32),
                "item_id": self._items.take(best.col[order]),
            }
            parts.append(pa.table(part))
        return pa.concat_tables(parts)


def parquet_writer(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Without Arrow's schema in the file, dictionary-encoded columns are read back as plain text."""
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        store_schema=False,
        use_dictionary=["user_id", "rank", "item_id", "reason", "group", "sources.list.element"],
        write_statistics=["user_id", "rank"],
    )


def _list_scores(shard: RankedShard) -> Floats:
    """Users × n. What fills a list up scores no higher than any candidate."""
    return np.append(shard.scores, shard.scores.min(initial=0))[shard.lists.pairs]
