"""What is known about users and items, as named tags: categories, title words and the values of other columns."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nightmill.lib.recommend.arrays import Floats, Texts, positions, unit_rows

NUMBER_BINS = 10


@dataclass(frozen=True)
class Tags:
    matrix: sparse.csr_array
    """Owners × tags, 1 where the owner has the tag."""
    names: Texts

    @classmethod
    def of(cls, owners: Texts, pairs: pd.Series) -> "Tags":
        """`pairs` holds a tag per entry, and is indexed by the id of its owner."""
        pairs = pairs.dropna().astype("str")
        rows = positions(owners, pairs.index)
        columns, names = pd.factorize(pairs[rows >= 0], sort=True)
        ones = np.ones(len(columns), np.float32)
        matrix = sparse.csr_array((ones, (rows[rows >= 0], columns)), shape=(len(owners), len(names)))
        matrix.data[:] = 1
        return cls(matrix, names.to_numpy(object))

    def head(self, owners: int) -> "Tags":
        """The first owners, with no trace of the tags that only later ones have."""
        matrix = self.matrix[:owners]
        used = np.unique(matrix.indices)
        return Tags(matrix[:, used], self.names[used])

    def counts(self) -> Floats:
        return np.bincount(self.matrix.indices, minlength=len(self.names)).astype(np.float32)

    def shared(self, most: int) -> "Tags":
        """The commonest tags among those that two owners or more have: a unique tag cannot generalise."""
        counts = self.counts()
        common = np.argsort(-counts, kind="stable")[:most]
        kept = np.sort(common[counts[common] >= 2])
        return Tags(self.matrix[:, kept], self.names[kept])

    def profiles(self) -> sparse.csr_array:
        """Rows of length 1, in which rare tags weigh more."""
        return unit_rows(self.matrix * np.log1p(self.matrix.shape[0] / np.maximum(self.counts(), 1)))


def categories_of(items: pd.DataFrame) -> pd.Series:
    return items["categories"].explode() if "categories" in items else pd.Series(dtype="str")


def describe(table: pd.DataFrame) -> pd.Series:
    """The tags of each row of `users` or `items`, which is indexed by id. A number becomes its decile."""
    tags = [pd.Series(dtype="str")]
    for name, column in table.items():
        values = column.dropna()
        if name == "available" or values.empty:
            continue
        if name == "title":
            values = values.astype("str").str.lower().map(_words).explode()
        elif name == "categories":
            values = values.explode()
        elif values.dtype.kind in "fiuM":
            values = (values.rank(method="min") - 1) * NUMBER_BINS // len(values)
        tags.append(f"{name}=" + values.dropna().astype("str"))
    return pd.concat(tags)


def _words(title: str) -> list[str]:
    return re.findall(r"\w\w+", title)
