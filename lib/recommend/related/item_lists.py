"""Lists for items as a table of ids, and back."""

import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill.lib.recommend.arrays import Floats, Ints, Texts, positions


def as_table(item_ids: Texts, lists: Ints, values: Floats, names: tuple[str, str]) -> pa.Table:
    """`lists` is items × n, padded with -1. `names` are the columns for the listed items and their values."""
    ids, (items, places) = pa.array(item_ids, pa.string()), np.nonzero(lists >= 0)
    listed = ids.take(lists[items, places]), values[items, places].astype(np.float32)
    return pa.table([ids.take(items), (places + 1).astype(np.int32), *listed], names=["item_id", "rank", *names])


def from_table(item_ids: Texts, rows: pd.DataFrame, listed: str, n: int) -> Ints:
    items, lists = positions(item_ids, rows.item_id), np.full((len(item_ids), n), -1)
    kept = (items >= 0) & (rows["rank"] <= n).to_numpy()
    lists[items[kept], rows["rank"][kept] - 1] = positions(item_ids, rows[listed][kept])
    return lists
