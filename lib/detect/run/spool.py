"""Order lines and their features, in blocks on disk for the length of a run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features, customers_of, group_by_entity


class Spool:
    """A table that grows by blocks. A block is mapped into memory only while something refers to it."""

    def __init__(self, scratch: Path) -> None:
        self._folder, self.starts = Path(mkdtemp(dir=scratch)), [0]

    def append(self, block: pa.Table) -> None:
        with pa.ipc.new_file(str(self._folder / str(len(self.starts) - 1)), block.schema) as file:
            file.write_table(block)
        self.starts.append(self.starts[-1] + len(block))

    def block(self, number: int, columns: Collection[str] | None = None) -> pa.Table:
        """With those of the `columns` that there are."""
        with pa.memory_map(str(self._folder / str(number))) as file:
            block = pa.ipc.open_file(file).read_all()
        return block.select([name for name in block.column_names if columns is None or name in columns])

    def read(self, columns: Collection[str]) -> pd.DataFrame:
        """Whole columns, one at a time, since each is mapped while it is copied."""
        numbers = range(len(self.starts) - 1)
        whole = {
            name: pa.concat_tables(self.block(number, [name]) for number in numbers)[name].to_pandas()
            for name in self.block(0, columns).column_names
        }
        return pd.DataFrame(whole, copy=False)

    def take(self, places: NDArray[np.intp], columns: Collection[str]) -> pa.Table:
        """`places` are ascending."""
        parts = []
        for number, mine in enumerate(np.split(places, places.searchsorted(self.starts[1:-1]))):
            if len(mine) or not (number or len(places)):
                block = self.block(number, columns)
                parts.append(block if len(mine) == len(block) else block.take(mine - self.starts[number]))
        return pa.concat_tables(parts)


@dataclass(frozen=True)
class StoredLines:
    """It stands in for `Features`. The lines are in time order."""

    spool: Spool
    names: tuple[str, ...]
    entities: NDArray[np.object_]
    has_value: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.has_value)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Features:
        places = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
        found = self.spool.take(places, ["user_id", "_values", "_observed", "_seconds", "_clock"])
        owners, entities = customers_of(found.select(["user_id"]).to_pandas()), self.entities
        entities = entities[: len(places)] if entities.strides == (0,) else entities[places]
        seconds, clock = found["_seconds"].to_numpy(), found["_clock"].to_numpy()
        values, observed = _as_matrix(found["_values"]), _as_matrix(found["_observed"])
        return Features(self.names, entities, owners, values, seconds, clock, observed)

    def by_entity(self, chosen: NDArray[np.bool_]) -> dict[str, NDArray[np.intp]]:
        return group_by_entity(self.entities, np.flatnonzero(chosen))

    def batches(self, chosen: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
        """The places of the `chosen` lines, a block at a time."""
        for start, end in pairwise(self.spool.starts):
            if chosen[start:end].any():
                yield start + np.flatnonzero(chosen[start:end])


def with_features(lines: pa.Table, features: Features) -> pa.Table:
    """A block as `StoredLines` reads it."""
    assert features.observed is not None
    for name, matrix in {"_values": features.values, "_observed": features.observed}.items():
        lines = lines.append_column(name, pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]))
    for name, values in {"_seconds": features.seconds, "_clock": features.clock, "_finite": features.has_value}.items():
        lines = lines.append_column(name, pa.array(values))
    return lines


def _as_matrix(column: pa.ChunkedArray) -> Floats:
    rows = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.asarray(rows.flatten().to_numpy().reshape(len(column), column.type.list_size))
