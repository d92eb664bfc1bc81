"""Numbering the ids of a log that comes in batches."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.int32]


class Numbering:
    """Ids are numbered from 0, in the order in which they first come."""

    def __init__(self) -> None:
        self.ids = pa.array([], pa.large_string())

    def add(self, ids: pa.Array) -> Numbers:
        """A null gets -1. `ids` may be dictionary-encoded already, which is most of the work."""
        own = ids.dictionary_encode()
        texts = own.dictionary.cast(pa.large_string())
        # Only the batch's own ids are hashed into a table, however many are known by now.
        places = pc.index_in(self.ids, texts).fill_null(-1).to_numpy()
        numbers = np.full(len(texts) + 1, -1, np.int32)
        numbers[places[places >= 0]] = np.flatnonzero(places >= 0)
        new = np.flatnonzero(numbers[:-1] < 0)
        numbers[new] = len(self.ids) + np.arange(len(new))
        self.ids = pa.concat_arrays([self.ids, texts.take(new)])
        return np.asarray(numbers[own.indices.fill_null(-1).to_numpy()])
