"""Events and ratings as one log of arrays in time order, with what is known about its users and items."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.event_types import GOES_BACK, Kind, spelling
from nightmill.lib.core.events import LINES, lines_of
from nightmill.lib.core.masking import masked
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Flags, Floats, Ints, Texts, positions
from nightmill.lib.recommend.data.tags import Tags, categories_of, describe

WEIGHTS: Mapping[str, float] = {Kind.PURCHASE: 1, Kind.OTHER: 1, Kind.REACTION: 1, Kind.CART: 0.5, Kind.VIEW: 0.2}
"""An event of any other kind is no like."""

LOG_COLUMNS = ("time", "user_id", "item_id", "rating", "type", "kind", "units", "price", "country")
UNTIMED_DAYS = 100.0
"""Where no row has a time, each user's ratings are spread over this many made-up days, in a shuffled order."""


@dataclass(frozen=True)
class Rows:
    user: Ints
    """-1 for a guest."""
    item: Ints
    day: Floats
    """Days since 1970, ascending."""
    weight: Floats
    """An event's weight by its type. 0 for a return, and 1 for a rating."""
    rating: Floats
    """NaN for an event."""
    units: Floats
    """How many were bought; negative for a return, and 0 for anything else."""
    price: Floats
    country: Ints
    """A position in `Dataset.countries`, or -1."""

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(*(getattr(self, field.name)[which] for field in fields(self)))


@dataclass(frozen=True)
class Dataset:
    """Users and items are numbered as they first appear, so an earlier moment's vocabularies are a prefix of these."""

    rows: Rows
    now: float
    timed: bool
    user_ids: Texts
    item_ids: Texts
    countries: Texts
    user_country: Ints
    user_tags: Tags
    item_tags: Tags
    categories: Tags
    titles: Texts
    """The item's id where it has no title."""
    available: Flags

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def before(self, day: float) -> "Dataset":
        """The data as it stood then. Catalogues have no dates, so only items with a row by then are known."""
        rows = self.rows[: np.searchsorted(self.rows.day, day)]
        users, items = int(rows.user.max(initial=-1)) + 1, int(rows.item.max(initial=-1)) + 1
        return replace(
            self,
            rows=rows,
            now=day,
            user_ids=self.user_ids[:users],
            item_ids=self.item_ids[:items],
            user_country=self.user_country[:users],
            user_tags=self.user_tags.head(users),
            item_tags=self.item_tags.head(items),
            categories=self.categories.head(items),
            titles=self.titles[:items],
            available=np.ones(items, bool),
        )


def day_of(moment: datetime) -> float:
    return round(moment.timestamp() * 1e6) / 86_400e6


def read_table(db: duckdb.DuckDBPyConnection, table: str) -> pd.DataFrame:
    """Logs are sorted by all their columns, so that the order in which files arrived changes no result."""
    rows = db.sql(f"from {LINES if table == 'events' else sql.name(table)}")
    if table in ("events", "ratings"):
        columns = ", ".join(sql.name(column) for column in LOG_COLUMNS if column in rows.columns)
        rows = rows.project(columns).order(columns)
    return rows.to_arrow_table().to_pandas()


def build_dataset(
    tables: Mapping[str, pd.DataFrame],
    weights: Mapping[str, float],
    now: datetime | None,
    *,
    whole_catalogue: bool = False,
) -> Dataset:
    """`tables` holds any of events, ratings, users and items. Rows of the same time keep the order that they have.

    A row that is dated after `now` counts as one without a time. With `whole_catalogue`, only `items` are on sale.
    """
    parts = [_events(tables["events"], weights)] if "events" in tables else []
    parts += [_ratings(tables["ratings"])] if "ratings" in tables else []
    if not any(len(part) for part in parts):
        raise UserError("There are no events or ratings to recommend from. Check the sources, and --as-of.")
    log = _joined([part for part in parts if len(part)])
    if now:
        log["day"] = log.day.where(log.day <= day_of(now))
    timed = bool(log.day.notna().any())
    log = _spread_untimed(log)
    if not log.day.is_monotonic_increasing:
        log = log.sort_values("day", kind="stable", ignore_index=True)

    users, items = _by_id(tables.get("users"), "user_id"), _by_id(tables.get("items"), "item_id")
    user, user_ids = _numbered(log.user_id, users.index)
    item, item_ids = _numbered(log.item_id, items.index)
    # The first row's country, unlike the latest's, is the same at whatever moment the log is cut.
    first = log.loc[log.user_id.notna() & ~log.user_id.duplicated(), ["user_id", "country"]]
    first = first.astype("str").set_index("user_id").country
    stated = _column(users, "country", "str").dropna()
    home = pd.concat([stated, first[~first.index.isin(stated.index)]]).reindex(user_ids)
    countries = np.sort(pd.concat([home, log.country.cat.categories.to_series()]).dropna().unique().to_numpy(object))
    user_country = positions(countries, home)
    row_country = np.append(positions(countries, log.country.cat.categories), -1)[log.country.cat.codes]
    row_country = np.where(row_country >= 0, row_country, np.append(user_country, -1)[user])

    measures = (log[name].to_numpy(np.float32) for name in ("weight", "rating", "units", "price"))
    rows = Rows(user, item, log.day.to_numpy(np.float64), *measures, row_country.astype(np.int32))  # type: ignore[call-arg]
    listed = items.reindex(item_ids)
    available = _column(listed, "available", "boolean").fillna(True).to_numpy(bool)
    if whole_catalogue:
        available = available & _in_catalogue(item_ids, int(item.max()) + 1, items.index)
    profile = pd.concat([describe(users.drop(columns="country", errors="ignore")), "country=" + home.dropna()])
    return Dataset(
        rows=rows,
        now=day_of(now) if now and timed else float(rows.day[-1]),
        timed=timed,
        user_ids=user_ids,
        item_ids=item_ids,
        countries=countries,
        user_country=user_country,
        user_tags=Tags.of(user_ids, profile),
        item_tags=Tags.of(item_ids, describe(items)),
        categories=Tags.of(item_ids, categories_of(items)),
        titles=_column(listed, "title", "str").fillna(listed.index.to_series()).to_numpy(object),
        available=available,
    )


def _in_catalogue(item_ids: Texts, logged: int, catalogue: pd.Index) -> Flags:
    """The first `logged` of `item_ids` are those with a row."""
    found: Flags = catalogue.get_indexer(item_ids) >= 0
    if not found[:logged].any():
        has = f"has ids such as '{masked(catalogue[0])}'" if len(catalogue) else "is empty"
        raise UserError(
            f"No item of the events or ratings, such as '{masked(item_ids[0])}', is in the table items, which {has}. "
            "With `mode: snapshot`, only its items are recommended. Check the export and its `item_id` column."
        )
    return found


def _column(table: pd.DataFrame, name: str, dtype: str) -> pd.Series:
    if name in table:
        return table[name].astype(dtype)
    return pd.Series(pd.array([None], dtype).repeat(len(table)), table.index)


def _days(table: pd.DataFrame) -> pd.Series:
    times = _column(table, "time", "datetime64[us, UTC]")
    return (times.array.asi8 / 86_400e6 * pd.Series(1.0, table.index)).where(times.notna())


def _events(events: pd.DataFrame, weights: Mapping[str, float]) -> pd.DataFrame:
    if "kind" not in events:
        events = lines_of(events)
    codes, kinds = pd.factorize(events["kind"])
    weight = np.array([WEIGHTS.get(kind, 0) for kind in kinds], np.float32)[codes]
    units = events["units"].to_numpy(np.float32)
    if weights:
        # The last entry stands for rows without a type.
        typed, types = pd.factorize(_column(events, "type", "str"))
        spelled = {spelling(text): value for text, value in weights.items()}
        stated = np.array([*(spelled.get(spelling(text), np.nan) for text in types), np.nan], np.float32)[typed]
        weight = np.where(np.isnan(stated), weight, stated)
    weight[units <= 0] = 0
    return (
        events[["user_id", "item_id"]]
        .astype("str")
        .assign(
            day=_days(events),
            weight=weight,
            rating=np.float32("nan"),
            units=units * kinds.isin([Kind.PURCHASE, *GOES_BACK])[codes],
            price=events["price"].to_numpy(np.float32),
            country=_column(events, "country", "str"),
        )
    )


def _ratings(ratings: pd.DataFrame) -> pd.DataFrame:
    nowhere = pd.Series(None, ratings.index, dtype="str")
    return (
        ratings[["user_id", "item_id"]]
        .astype("str")
        .assign(
            day=_days(ratings),
            weight=1.0,
            rating=ratings.rating.astype(float),
            units=0.0,
            price=np.nan,
            country=nowhere,
        )
    )


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """One log whose text is categories, so that each id is hashed once."""
    log, texts = pd.concat(parts, ignore_index=True), ["user_id", "item_id", "country"]
    with thread_pool() as threads:
        coded = threads.map(lambda name: pd.Categorical.from_codes(*pd.factorize(log[name])), texts)
        return log.assign(**dict(zip(texts, coded, strict=True)))


def _spread_untimed(log: pd.DataFrame) -> pd.DataFrame:
    """Give rows without a time an order before all others. A cut in time then splits each user's ratings alike."""
    untimed = log.loc[log.day.isna(), ["user_id", "item_id"]].astype("str")
    if untimed.empty:
        return log
    shuffled = pd.util.hash_pandas_object(untimed, index=False).groupby(untimed.user_id, dropna=False)
    share = (shuffled.rank(method="first") - 1) / shuffled.transform("size")
    days = share * UNTIMED_DAYS if len(untimed) == len(log) else log.day.min() - 1 + share
    return log.assign(day=log.day.fillna(days))


def _by_id(table: pd.DataFrame | None, key: str) -> pd.DataFrame:
    return (pd.DataFrame({key: []}) if table is None else table).astype({key: "str"}).set_index(key).sort_index()


def _numbered(ids: pd.Series, listed: pd.Index) -> tuple[Ints, Texts]:
    """Each id's number, and the vocabulary, which ends with the listed ids that have no row."""
    codes = ids.cat.codes.to_numpy()
    first_seen = pd.unique(codes[codes >= 0])
    numbers, seen = np.full(len(first_seen) + 1, -1, np.int32), ids.cat.categories[first_seen].astype("str")
    numbers[first_seen] = np.arange(len(first_seen))
    return numbers[codes], seen.append(listed[seen.get_indexer(listed) < 0]).to_numpy(object)
