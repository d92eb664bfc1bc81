"""Which items each user chose, gathered from batches of lines. SQL takes several times as long for distinct pairs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nightmill.lib.core import sql

Numbers = NDArray[np.int32]
BATCH = 2_000_000
WIDTH = 2**31 - 1


class Numbering:
    """Numbers ids from 0, in the order in which they first come."""

    def __init__(self) -> None:
        self.ids = pa.array([], pa.string())

    def add(self, ids: pa.Array) -> Numbers:
        encoded = pa.chunked_array([self.ids, ids.cast(pa.string())]).dictionary_encode().combine_chunks()
        known, self.ids = len(self.ids), encoded.dictionary
        return np.asarray(encoded.indices[known:])


class PairSums:
    """A sum for each pair of a user's number and another number below `WIDTH`."""

    def __init__(self) -> None:
        self.matrix = csr_array((0, WIDTH), dtype=np.float32)

    def add(self, user_count: int, users: Numbers, others: Numbers, amounts: NDArray[Any], where: NDArray[Any]) -> None:
        self.matrix.resize(user_count, WIDTH)
        added = csr_array((amounts[where].astype(np.float32), (users[where], others[where])), self.matrix.shape)
        self.matrix = self.matrix + added

    def counts(self) -> Numbers:
        """Each user's number of pairs."""
        return np.diff(self.matrix.indptr)


class Chosen:
    def __init__(self) -> None:
        self.users, self.items, self.taken, self.returned = Numbering(), Numbering(), PairSums(), PairSums()

    def add(self, lines: pa.RecordBatch) -> Numbers:
        """Take in `user_id`, `item_id` and `units`, and give each line's user as a number."""
        users, items = self.users.add(lines["user_id"]), self.items.add(lines["item_id"].fill_null(""))
        units = np.where(lines["item_id"].is_valid(), lines["units"], 0)
        self.taken.add(len(self.users.ids), users, items, units, where=units > 0)
        self.returned.add(len(self.users.ids), users, items, -units, where=units < 0)
        return users

    def takers(self, segment_ids: pd.Series) -> pd.DataFrame:
        """By `segment_id` and `item_id`, the `users` who did not give it all back. `segment_ids` is by user id."""
        kept, items, counts = self.taken.matrix > self.returned.matrix, self.items.ids.to_pandas(), []
        places = pc.index_in(pa.array(segment_ids.index, pa.string()), self.users.ids).fill_null(-1).to_numpy()
        for segment_id, rows in pd.Series(places).groupby(segment_ids.to_numpy()):
            users = np.bincount(kept[rows[rows >= 0].to_numpy()].indices, minlength=len(items))
            figures = {"segment_id": segment_id, "size": len(rows), "item_id": items, "users": users}
            counts.append(pd.DataFrame(figures)[users > 0])
        return pd.concat(counts)


def batches(db: sql.Connection, query: str, **values: object) -> Iterator[pa.RecordBatch]:
    """The query's rows. DuckDB reads the next batch while the caller works on this one."""
    with db.sql(query, params=values).to_arrow_reader(BATCH) as reader, ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, reader, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, reader, None)
            yield batch
