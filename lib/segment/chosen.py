"""Which items each user chose, gathered from batches of lines. SQL takes several times as long for distinct pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nightmill.lib.core.numbering import Numbering, Numbers
from nightmill.lib.core.parallel import ahead

WIDTH = 2**31 - 1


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
        return np.asarray(np.diff(self.matrix.indptr))


class Chosen:
    def __init__(self) -> None:
        self.users, self.items, self.taken, self.returned = Numbering(), Numbering(), PairSums(), PairSums()

    def read(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Numbers, int]]:
        """Take in lines with `user_id`, `item_id` and `units`.

        Each batch is passed on, with its lines' users as numbers, and the count of users so far.
        """
        for lines, users, items, count in ahead(map(self._numbered, ahead(batches))):
            units = np.where(lines["item_id"].is_valid(), lines["units"], 0)
            self.taken.add(count, users, items, units, where=units > 0)
            self.returned.add(count, users, items, -units, where=units < 0)
            yield lines, users, count

    def _numbered(self, lines: pa.RecordBatch) -> tuple[pa.RecordBatch, Numbers, Numbers, int]:
        users, items = self.users.add(lines["user_id"]), self.items.add(lines["item_id"].fill_null(""))
        return lines, users, items, len(self.users.ids)

    def takers(self, segment_ids: pd.Series) -> pd.DataFrame:
        """By `segment_id` and `item_id`, the `users` who did not give it all back. `segment_ids` is by user id."""
        kept, items, counts = self.taken.matrix > self.returned.matrix, self.items.ids.to_pandas(), []
        places = pc.index_in(pa.array(segment_ids.index, pa.large_string()), self.users.ids).fill_null(-1).to_numpy()
        for segment_id, rows in pd.Series(places).groupby(segment_ids.to_numpy()):
            users = np.bincount(kept[rows[rows >= 0].to_numpy()].indices, minlength=len(items))
            figures = {"segment_id": segment_id, "size": len(rows), "item_id": items, "users": users}
            counts.append(pd.DataFrame(figures)[users > 0])
        return pd.concat(counts)
