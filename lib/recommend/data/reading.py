"""From the tables to a `Dataset`. The logs stream, so that no text is held for each row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.event_types import GOES_BACK, Kind, spelling
from nightmill.lib.core.events import LINES, lines_of
from nightmill.lib.core.masking import masked
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import day_of
from nightmill.lib.core.numbering import Numbering
from nightmill.lib.core.parallel import map_ahead
from nightmill.lib.recommend.arrays import Arrays, Flags, Floats, Ints, Texts, constant, positions
from nightmill.lib.recommend.data.dataset import UNTIMED_DAYS, Dataset, Rows
from nightmill.lib.recommend.data.tags import Tags, categories_of, describe
from nightmill.lib.recommend.data.time_order import reorder, sort_log

WEIGHTS: Mapping[str, float] = {Kind.PURCHASE: 1, Kind.OTHER: 1, Kind.REACTION: 1, Kind.CART: 0.5, Kind.VIEW: 0.2}
"""An event of any other kind is no like."""

LOG_COLUMNS = ("time", "user_id", "item_id", "rating", "type", "kind", "units", "price", "country")
LOGS, TEXTS, BATCH_ROWS = ("events", "ratings"), ("user_id", "item_id", "country"), 500_000
Table: TypeAlias = pd.DataFrame | Iterable[pa.RecordBatch]
"""A log may come in batches."""


def read_table(db: duckdb.DuckDBPyConnection, table: str) -> Table:
    rows = db.sql(f"from {LINES if table == 'events' else sql.name(table)}")
    if table not in LOGS:
        return rows.to_arrow_table().to_pandas()

    def batches() -> Iterator[pa.RecordBatch]:
        yield from sql.batches(db, rows.select(*(name for name in LOG_COLUMNS if name in rows.columns)), BATCH_ROWS)

    return batches()


def build_dataset(
    tables: Mapping[str, Table], weights: Mapping[str, float], now: datetime | None, *, whole_catalogue: bool = False
) -> Dataset:
    """`tables` holds any of events, ratings, users and items.

    A row that is dated after `now` counts as one without a time. With `whole_catalogue`, only `items` are on sale.
    """
    log, texts = _coded(map_ahead(partial(_columns, weights), _batches(tables)))
    if not log:
        raise UserError("There are no events or ratings to recommend from. Check the sources, and --as-of.")
    if now:
        log["day"][log["day"] > day_of(now)] = np.nan
    timed = not np.isnan(log["day"]).all()
    sort_log(log, texts)
    _spread_untimed(log, texts)

    users, items = _by_id(tables.get("users"), "user_id"), _by_id(tables.get("items"), "item_id")
    user, user_ids, users_first = _numbered(log.pop("user_id"), texts["user_id"], users.index)
    item, item_ids, items_first = _numbered(log.pop("item_id"), texts["item_id"], items.index)
    # The first row's country, unlike the latest's, is the same at whatever moment the log is cut.
    first = pd.Series(
        np.array([*texts["country"], None], object)[log["country"][users_first]], user_ids[: len(users_first)], "str"
    )
    home = _column(users, "country", "str").reindex(user_ids).fillna(first)
    countries = np.union1d(home.dropna().unique().to_numpy(object), texts["country"].to_numpy(object))
    user_country = positions(countries, home)
    small = np.min_scalar_type(-len(countries) - 1)
    row_country = np.append(positions(countries, texts["country"]), -1).astype(small)[log.pop("country")]
    np.copyto(row_country, np.append(user_country, -1).astype(small)[user], where=row_country < 0)

    release_memory()
    rows = Rows(user=user, item=item, country=row_country, **log)
    listed = items.reindex(item_ids)
    available = _column(listed, "available", "boolean").fillna(True).to_numpy(bool)
    if whole_catalogue:
        available = available & _in_catalogue(item_ids, len(items_first), items.index)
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
        first_day=np.append(rows.day[items_first], np.full(len(item_ids) - len(items_first), np.nan)),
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


def _batches(tables: Mapping[str, Table]) -> Iterator[tuple[str, pd.DataFrame | pa.RecordBatch]]:
    for name in LOGS:
        table = tables.get(name, ())
        yield from ((name, batch) for batch in ([table] if isinstance(table, pd.DataFrame) else table) if len(batch))


def _columns(weights: Mapping[str, float], named: tuple[str, pd.DataFrame | pa.RecordBatch]) -> dict[str, Any]:
    """A batch as arrays, with its texts dictionary-encoded."""
    table, batch = named
    frame = batch if isinstance(batch, pd.DataFrame) else batch.to_pandas(use_threads=False)
    frame, columns = _events(frame, weights) if table == "events" else _ratings(frame), {}
    for name in frame:
        if name in TEXTS:
            texts = pa.chunked_array([pa.array(frame[name], pa.large_string())])
            columns[name] = texts.combine_chunks().dictionary_encode()
        else:
            columns[name] = _joined([frame[name].to_numpy(float if name == "day" else np.float32)])
    return columns


def _coded(batches: Iterable[dict[str, Any]]) -> tuple[Arrays, dict[str, pd.Index]]:
    """The log's columns, in which a text is its position in that column's vocabulary, or -1."""
    parts, numberings = defaultdict[str, list[Any]](list), {name: Numbering() for name in TEXTS}
    for batch in batches:
        for name, values in batch.items():
            parts[name].append(numberings[name].add(values) if name in TEXTS else values)
    log = {}
    for name in list(parts):
        log[name] = np.concatenate(parts.pop(name)) if name == "day" or name in TEXTS else _joined(parts.pop(name))
        release_memory()
    return log, {name: pd.Index(one.ids.to_pandas(), dtype="str") for name, one in numberings.items()}


def _joined(parts: list[Floats]) -> Floats:
    first = parts[0][:1].copy()
    if all(np.array_equal(part, constant(first, len(part)), equal_nan=True) for part in parts):
        return constant(first, sum(map(len, parts)))
    return np.concatenate(parts)


def _spread_untimed(log: Arrays, texts: Mapping[str, pd.Index]) -> None:
    """Give rows without a time an order before all others. A cut in time then splits each user's ratings alike."""
    if not (lacking := np.isnan(log["day"])).any():
        return
    ids = {name: pd.Categorical.from_codes(log[name][lacking], texts[name]) for name in ("user_id", "item_id")}
    shuffled = pd.util.hash_pandas_object(pd.DataFrame(ids), index=False).groupby(log["user_id"][lacking])
    share = (shuffled.rank(method="first") - 1) / shuffled.transform("size")
    log["day"][lacking] = share * UNTIMED_DAYS if lacking.all() else np.nanmin(log["day"]) - 1 + share
    reorder(log, np.argsort(log["day"], kind="stable"))


def _by_id(table: Any, key: str) -> pd.DataFrame:
    return (pd.DataFrame({key: []}) if table is None else table).astype({key: "str"}).set_index(key).sort_index()


def _numbered(codes: Ints, texts: pd.Index, listed: pd.Index) -> tuple[Ints, Texts, Ints]:
    """Each row's number, the vocabulary, which ends with listed ids without a row, and the others' first rows."""
    firsts = np.full(len(texts) + 1, len(codes), np.int32)
    np.minimum.at(firsts, codes, np.arange(len(codes), dtype=np.int32))
    order, numbers = np.argsort(firsts[:-1]), np.full(len(texts) + 1, -1, np.int32)
    numbers[order], seen = np.arange(len(order)), texts[order]
    return numbers[codes], seen.append(listed[seen.get_indexer(listed) < 0]).to_numpy(object), firsts[order]
