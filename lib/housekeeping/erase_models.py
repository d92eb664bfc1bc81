"""Erasing a person from saved models. What the models answer for everybody else stays the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.store.atomic import replacing

VOCABULARY = "user_ids"
BY_USER = (VOCABULARY, "user_vectors", "lists")
"""The arrays beside a vocabulary that have a row for each of its users."""


def erase_from_recommender(folder: Path, user_id: str) -> bool:
    return sum(_erase_from_vocabularies(file, user_id) for file in sorted(folder.glob("[!.]*.npz"))) > 0


def _erase_from_vocabularies(file: Path, user_id: str) -> bool:
    with np.load(file, allow_pickle=False) as stored:
        places = {
            name.removesuffix(VOCABULARY): np.flatnonzero(stored[name] == user_id)
            for name in stored
            if name.endswith(VOCABULARY)
        }
    if not any(map(len, places.values())):
        return False
    arrays = load_arrays(file)
    for prefix, rows in places.items():
        for name in arrays.keys() & {prefix + name for name in BY_USER}:
            arrays[name] = np.delete(arrays[name], rows, axis=0)
    with _replacing_npz(file) as draft:
        save_arrays(draft, arrays)
    return True


@contextmanager
def _replacing_npz(file: Path) -> Iterator[Path]:
    """NumPy writes only to a name that ends in `.npz`."""
    with replacing(file) as draft:
        yield draft.with_suffix(".npz")
        draft.with_suffix(".npz").replace(draft)
