"""From `segment.features` to a row per user: behaviour, columns of `users`, or both."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches

import duckdb
import pandas as pd

from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.segment.behaviour import Backtest, backtest, behaviour, liked_items
from nightmill.lib.segment.chosen import Chosen
from nightmill.lib.segment.settings import ALL_BEHAVIOUR, log_table


@dataclass(frozen=True)
class UserFeatures:
    rows: pd.DataFrame
    """Indexed by sorted user id."""
    backtest: Backtest | None
    spend: pd.Series | None
    """By user id, where `events` has money, whether or not it is a feature."""
    chosen: Chosen | None
    """With events or ratings."""
    notes: tuple[str, ...] = ()


def user_features(
    db: duckdb.DuckDBPyConnection, tables: Collection[str], wanted: Sequence[str], now: datetime | None, zone: str
) -> UserFeatures:
    """A name is a column of `users` if there is one, in any letter case, and otherwise behaviour.

    Behaviour is known only for the users in the log, so it limits the rows to them.
    """
    log = log_table(tables)
    columns = [name for name in db.table("users").columns if name != "user_id"] if "users" in tables else []
    present = {column.lower(): column for column in columns}
    if not wanted and not log:
        offer = _offer(present, [])
        raise ConfigError(f"With no events or ratings, segment.features must name columns of users; {offer}.")
    listed = list(dict.fromkeys(present[name.lower()] for name in wanted if name.lower() in present))
    others = [name for name in wanted if name.lower() not in present] if wanted else ALL_BEHAVIOUR
    # Revenue shares and typical items need `events` in any case.
    known, chosen = behaviour(db, log, now, zone) if log and (others or log == "events") else (pd.DataFrame(), None)
    users = _user_columns(db, listed) if listed else known[[]]
    if log == "ratings":
        chosen = liked_items(db)
    if not others:
        return UserFeatures(users, None, known.get("spend"), chosen)
    if log and known.empty:
        return UserFeatures(known, None, None, chosen)
    _require_known(others, present, [*ALL_BEHAVIOUR, *known] if log else [])
    assert log
    named, shadowed = {name.lower() for name in others}, {column.lower() for column in listed}

    def mixed(rows: pd.DataFrame) -> pd.DataFrame:
        kept = [name for name in rows if name not in shadowed and named & {name, *ALL_BEHAVIOUR}]
        return rows[kept].join(users)

    if past := backtest(db, log, known, now, zone):
        past = replace(past, features=mixed(past.features).dropna(axis="columns", how="all"))
    notes = [
        f"The feature '{present[name]}' is the column of users, not behaviour." for name in known if name in shadowed
    ]
    notes += _unmatched(known.index, users.index, log)
    past = None if not past or past.features.empty else past
    return UserFeatures(mixed(known), past, known.get("spend"), chosen, (*notes,))


def _user_columns(db: duckdb.DuckDBPyConnection, columns: Sequence[str]) -> pd.DataFrame:
    return (
        db.table("users")
        .order("user_id")
        .to_arrow_table()
        .select(["user_id", *columns])
        .to_pandas()
        .set_index("user_id")
    )


def _require_known(names: Sequence[str], columns: Mapping[str, str], behaviours: Sequence[str]) -> None:
    """`columns` holds those of `users`, by their names in lower case."""
    choices = {name: name for name in behaviours} | dict(columns)
    for name in names:
        if name.lower() not in choices:
            near = get_close_matches(name.lower(), choices, n=1)
            hint = f"did you mean '{choices[near[0]]}'?" if near else f"{_offer(columns, behaviours)}."
            raise ConfigError(f"segment.features names '{name}', which is not a feature in the data; {hint}")


def _offer(columns: Mapping[str, str], behaviours: Sequence[str]) -> str:
    users = f"the columns of users are {', '.join(columns.values())}" if columns else "no source gives columns of users"
    single = ", ".join(name for name in behaviours if name not in ALL_BEHAVIOUR)
    return f"{users}, and {f'behaviour is {single}' if single else 'behaviour needs events or ratings'}"


def _unmatched(active: pd.Index, listed: pd.Index, log: str) -> list[str]:
    """Notes on those who are only in the log (`active`), or only in `users` (`listed`)."""
    shared = len(active.intersection(listed))
    if not shared:
        raise UserError(
            f"segment.features mixes behaviour with columns of users, but none of the {len(active):,} users in {log} "
            f"is among the {len(listed):,} in users. Both tables must have the same ids in user_id."
        )
    counts = {
        f"Users in {log} who have no row in users, and are segmented with its columns missing": len(active) - shared,
        f"Users who have no {log}, and so no behaviour and no segment": len(listed) - shared,
    }
    return [f"{who}: {count:,}." for who, count in counts.items() if count]
