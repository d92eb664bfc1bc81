"""What is remembered of earlier order lines: a few sums for each customer and item, found by a hash of the id."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from nightmill.lib.core.event_types import Kind
from nightmill.lib.core.jit import compiled

Keys = NDArray[np.int64]
Codes = NDArray[np.int32]
MISSING = 0
"""The key and the code of a missing value. Guests have it. It has no past of its own, only the shop's."""
STIR = 0x2545F4914F6CDD1D
"""An odd multiplier that spreads each bit over the higher ones."""


class Past:
    """`compare_with_past` reads it, and adds its lines to it. `arrays` is all that needs saving."""

    def __init__(self, kinds: Mapping[str, Kind], arrays: Mapping[str, NDArray[Any]] | None = None) -> None:
        """`kinds` has each type of the whole log, since one type's meaning can depend on the others."""
        self.kinds, self.arrays = kinds, dict(arrays or {})
        self._slots: dict[str, Codes] = {}

    def codes(self, name: str, keys: Keys) -> Codes:
        """Each key's number among the owners called `name`, which are counted from 1 as they first appear."""
        count = self.sums(f"{name} count", 1, 1, np.int64)[0]
        known = self.sums(f"{name} keys", int(count[0]) + len(keys) + 1, 1, np.int64).reshape(-1)
        if len(self._slots.get(name, ())) < 1.5 * (count[0] + len(keys) + 1):
            self._slots[name] = np.zeros(1 << int(1.5 * (count[0] + len(keys) + 1)).bit_length(), np.int32)
            earlier, count[0] = known[1 : count[0] + 1], 0
            _look_up(earlier, known, self._slots[name], count, np.zeros(len(earlier), np.int32))
        codes = np.zeros(len(keys), np.int32)
        _look_up(keys, known, self._slots[name], count, codes)
        return codes

    def sums(self, name: str, owners: Codes | int, width: int, dtype: DTypeLike = float) -> NDArray[Any]:
        """A row of `width` numbers for each code, or so many rows, to be changed in place. A new row holds zeros."""
        rows = owners if isinstance(owners, int) else int(owners.max(initial=0)) + 1
        held = self.arrays.setdefault(name, np.zeros((0, width), dtype))
        if len(held) < rows:
            self.arrays[name] = np.zeros((rows + rows // 4, width), dtype)
            self.arrays[name][: len(held)] = held
        return self.arrays[name]


def keys_of(lines: pd.DataFrame, column: str) -> Keys:
    """A 64-bit hash of each value's text. Among 100 million values, two are the same with odds of 1 in 4,000."""
    keys = np.zeros(len(lines), np.int64)
    if column in lines and lines[column].notna().any():
        texts = pa.chunked_array(pa.array(lines[column].astype("str"), pa.large_string())).combine_chunks()
        ends = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :].copy()
        _hash(np.frombuffer(texts.buffers()[2], np.uint8).copy(), ends, keys)
        keys[lines[column].isna()] = MISSING
    return keys


def pairs(first: Keys, second: NDArray[np.integer]) -> Keys:
    """A key for each combination. `first` must be hashes."""
    return np.asarray((first ^ (first >> 32)) * STIR + second)


@compiled()
def _hash(text: NDArray[np.uint8], ends: NDArray[np.int64], keys: Keys) -> None:
    for row in range(len(keys)):
        key = STIR
        for place in range(ends[row], ends[row + 1]):
            key = (key ^ text[place]) * STIR
            key ^= (key >> 32) & 0xFFFFFFFF
        keys[row] = key


@compiled()
def _look_up(keys: Keys, known: Keys, slots: Codes, count: NDArray[np.int64], codes: Codes) -> None:
    """A hash table with linear probing. pandas has none that grows, and DuckDB's would take a join for each block."""
    for row in range(len(keys)):
        if keys[row] != MISSING:
            slot = (keys[row] * STIR >> 32) & (len(slots) - 1)
            while slots[slot] and known[slots[slot]] != keys[row]:
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot]:
                count[0] += 1
                slots[slot], known[count[0]] = count[0], keys[row]
            codes[row] = slots[slot]
