"""The array types of this package. Users and items are positions in a dataset's vocabularies, and -1 is unknown."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nightmill.lib.core.errors import UserError

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Texts = NDArray[Any]
Columns = dict[str, Floats]
Arrays = dict[str, NDArray[Any]]


def positions(vocabulary: Texts, ids: Any) -> Ints:
    """Where each id stands in the vocabulary, or -1."""
    return np.asarray(pd.Index(vocabulary, dtype="str").get_indexer(pd.Index(ids, dtype="str")))


def find(ascending: Ints, keys: Ints) -> Ints:
    """Where each key stands, or -1."""
    if not len(ascending):
        return np.full(len(keys), -1)
    found = np.minimum(np.searchsorted(ascending, keys), len(ascending) - 1)
    return np.where(ascending[found] == keys, found, -1)


def constant(value: NDArray[Any], count: int) -> NDArray[Any]:
    """A column that has one value throughout, and takes no memory."""
    return np.broadcast_to(value, count)


def taken(values: NDArray[Any], which: Any) -> NDArray[Any]:
    """`values[which]`, for a slice, flags or positions. A `constant` column stays one."""
    if isinstance(which, slice):
        return values[which]
    if values.strides == (0,) and len(values):
        which = np.asarray(which)
        return constant(values[:1], int(np.count_nonzero(which)) if which.dtype == bool else len(which))
    return np.asarray(values[which])


def shares(totals: Floats) -> Floats:
    return np.asarray(totals / max(totals.sum(), 1e-300))


def rows_at(matrix: Floats, where: Ints) -> Floats:
    """The matrix's rows at these positions, and zeros for -1."""
    return np.concatenate([matrix, np.zeros((1, *matrix.shape[1:]), matrix.dtype)])[where]


def unit_length(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20))


def row_totals(matrix: sparse.csr_array, values: Floats) -> Floats:
    """For each stored entry, the sum of `values` over its row."""
    counts = np.diff(matrix.indptr)
    return np.asarray(np.add.reduceat(values, matrix.indptr[:-1][counts > 0]).repeat(counts[counts > 0]))


def unit_rows(matrix: sparse.sparray) -> sparse.csr_array:
    rows = sparse.csr_array(matrix, dtype=np.float32, copy=True)
    rows.sum_duplicates()
    rows.data /= np.sqrt(np.maximum(row_totals(rows, np.square(rows.data)), 1e-20))
    return rows


def rank_within(groups: Ints) -> Ints:
    """0, 1, 2… along each run of equal values in a sorted array."""
    places = np.arange(len(groups))
    return np.asarray(places - np.maximum.accumulate(places * (np.diff(groups, prepend=groups[:1]) != 0)))


def reduced(ufunc: np.ufunc, owners: Ints, values: Floats, count: int, start: float = np.nan) -> Floats:
    """Each owner's values combined by `ufunc`, such as `np.fmax`. An owner without values keeps `start`."""
    result = np.full(count, start)
    ufunc.at(result, owners, values)
    return result


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Arrays:
    """Nested dicts as arrays named `outer/inner`, which can be saved without pickle."""
    arrays: Arrays = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            arrays |= flattened(value, f"{prefix}{name}/")
        elif (array := np.asarray(value)).dtype != object:
            arrays[prefix + name] = array
        elif pd.api.types.infer_dtype(array.ravel(), skipna=False) in ("string", "empty"):
            arrays[prefix + name] = array.astype(str)
        else:
            raise UserError(f"Cannot save {prefix}{name}: a {type(value).__name__} is no array of numbers or text.")
    return arrays


def nested(arrays: Arrays) -> dict[str, Any]:
    """The inverse of `flattened`."""
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        reduce(lambda branch, parent: branch.setdefault(parent, {}), parents, tree)[name] = array
    return tree
