"""Which input table a file feeds, and which of its columns is which."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nightmill.lib.core.metric_columns import HOST, METRIC, called, value_columns
from nightmill.lib.ingest.formats.column_names import NAMES_A_THING, named
from nightmill.lib.ingest.infer.sample import NUMBER, Values
from nightmill.lib.ingest.tables import BadFile, plain, schema_of

MEASUREMENTS = "telemetry"
NO_HOST = ("unit", "units", "namespace", "statistic", "stat", "mode")
"""In long format, these describe the metric."""
FITS: Mapping[str, Callable[[Values], bool]] = {
    "id": lambda values: bool(values.ids) and values.identifying,
    "text": lambda values: not values.dated,
    "list": lambda values: not values.dated,
    "number": lambda values: values.numeric,
    "time": lambda values: values.dated,
    "flag": lambda values: values.binary,
    "label": lambda values: values.binary,
}


@dataclass(frozen=True)
class Match:
    table: str
    roles: dict[str, str]
    """The table's column names, each with the file's own."""
    numbers: tuple[str, ...] = ()
    """The other columns of numbers, in a table that keeps them."""
    entity: str | None = None
    metric: str | None = None
    """In long format, the column that names the metric."""


def match_table(columns: Mapping[str, Values], hint: str | None, *, one_per_row: Callable[[str], bool]) -> Match:
    """`hint` is the table that the file's name suggests. Raises a `BadFile` that says why no table fits."""
    events, ratings = find_roles("events", columns), find_roles("ratings", columns)
    known = events.get("user_id") or events.get("item_id")
    if known and ("rating" in ratings or "time" in events) and not one_per_row(known):
        other = partner(columns, events)
        events, ratings = events | other, ratings | other
    user, item = events.get("user_id"), events.get("item_id")
    if user and item:
        rated = "rating" in ratings and 2 * len(columns[ratings["rating"]].filled) > len(columns[user].cells)
        if rated and not ("time" in events and "quantity" in events):
            return Match("ratings", ratings)
        if "time" not in events:
            raise BadFile(f"it has users ({user}) and items ({item}), but neither times nor ratings")
        if len(events) == 3 and named("remark", columns):
            raise BadFile("it holds tags or comments, which are neither events nor ratings")
        return Match("events", events)
    own = next(filter(one_per_row, named("own_id", columns)), None)
    described = "items" if {"title", "categories"} <= set(find_roles("items", columns)) else None
    for table, role, key in (("users", "user_id", user), ("items", "item_id", item)):
        if own and (hint or described) == table and not (key and NAMES_A_THING.search(key)):
            key = own
        if key and one_per_row(key) and (hint == table or not {"order_id", "quantity"} & set(events) or described):
            if all(name == key or NAMES_A_THING.search(name) for name in columns) and len(columns) > 1:
                raise BadFile("it holds nothing but ids")
            return keyed_match(table, role, key, columns)
    # A bare `user` with numbers may be a share of processor time.
    if known and (NAMES_A_THING.search(known) or not columns[known].numeric or len(events) > 2):
        lacking = "item" if user else "user"
        raise BadFile(f"it has '{known}', but no column was recognised as the {lacking} of an event or rating")
    return _measurements(columns)


def keyed_match(table: str, role: str, key: str, columns: Mapping[str, Values]) -> Match:
    """For `users` or `items`, whose id `role` is the column `key`."""
    roles = find_roles(table, {name: one for name, one in columns.items() if name != key}) | {role: key}
    return Match(table, {role: key} | roles, _numbers(columns, roles))


def find_roles(table: str, columns: Mapping[str, Values]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for role, kind in schema_of(table).columns.items():
        if (table, role) == ("events", "label"):  # It is no sign of events, since measurements have one too.
            continue
        free = [name for name in columns if name not in roles.values()]
        alike = named(role, free) if role != "row_id" else [name for name in free if plain(name) == role]
        found = [name for name in alike if FITS[kind](columns[name])]
        if role == "time":
            found = [name for name in (*alike, *free) if is_time(name, columns[name])]
        if found:
            roles[role] = found[0]
    return roles


def partner(columns: Mapping[str, Values], roles: Mapping[str, str]) -> dict[str, str]:
    """Beside a user or an item, the only further id is the other of the two, whatever it is called."""
    lacking = [role for role in ("user_id", "item_id") if role not in roles]
    spoken_for = {*roles.values(), *named("own_id", columns), *named("context", columns)}
    ids = [name for name in columns if NAMES_A_THING.search(name) and name not in spoken_for]
    # An id that no two rows share, such as a return's, is the row's own.
    ids = [name for name in ids if columns[name].ids and not 10 <= columns[name].distinct == len(columns[name].cells)]
    return {lacking[0]: ids[0]} if lacking and len(ids) == 1 else {}


def is_time(name: str, values: Values) -> bool:
    """Small numbers are days only under a name that a duration, such as `response_time`, would not have."""
    lasting = plain(name).endswith("time") and plain(name) not in ("time", "event_time") and "date" not in plain(name)
    return values.dated or (bool(named("time", [name])) and (values.since_1970 or (not lasting and values.counts_days)))


def _numbers(columns: Mapping[str, Values], roles: Mapping[str, str]) -> tuple[str, ...]:
    free = [name for name in columns if name not in roles.values() and not NAMES_A_THING.search(name)]
    return tuple(name for name in free if columns[name].numeric and not columns[name].share(r"^0\d+$"))


def _measurements(columns: Mapping[str, Values]) -> Match:
    roles = find_roles(MEASUREMENTS, columns)
    free = {name: one for name, one in columns.items() if name not in roles.values()}
    if metric := _metric(free, roles):
        hosts = [name for name in called(HOST, free) if free[name].filled]
        others = {name: one for name, one in free.items() if name != metric and plain(name) not in NO_HOST}
        others = {name: one for name, one in others.items() if name not in value_columns(free)}
        entity = hosts[0] if hosts else _entity(others, columns, roles)
    else:
        entity = _entity(free, columns, roles)
    numbers = tuple(name for name in _numbers(columns, roles) if name != entity)
    if not numbers and not metric:
        raise BadFile("it has no users, no items and no measured numbers")
    if "time" not in roles and (len(numbers) < 2 or 2 * len(numbers) < len(columns) - len(roles)):
        raise BadFile("it has no users, no items and no times, and few columns of numbers")
    return Match(MEASUREMENTS, roles, numbers, entity, metric)


def _metric(free: Mapping[str, Values], roles: Mapping[str, str]) -> str | None:
    numbers = [*_numbers(free, roles), *(name for name in value_columns(free) if free[name].share(NUMBER))]
    if "time" not in roles or not (value_columns(numbers) or len(numbers) == 1):
        return None
    return next(iter(called(METRIC, [name for name in free if not free[name].numeric])), None)


def _entity(free: Mapping[str, Values], columns: Mapping[str, Values], roles: Mapping[str, str]) -> str | None:
    """A column that is named like a machine, or else the text that best tells rows of the same time apart."""
    repeating = [name for name, one in free.items() if one.identifying and 0 < 2 * one.distinct <= len(one.cells)]
    if machines := named("entity", repeating):
        return max(machines, key=lambda name: free[name].distinct > 1)
    if "time" not in roles:
        return None
    times = columns[roles["time"]]
    labels = [name for name in repeating if not free[name].numeric or NAMES_A_THING.search(name)]
    pairs = {name: len(set(zip(times.cells, free[name].cells, strict=True))) for name in labels}
    best = max(pairs, key=pairs.__getitem__, default=None)
    return best if best and pairs[best] >= 1.5 * times.distinct else None


def name_columns(columns: Mapping[str, Values], hint: str | None) -> tuple[str, ...]:
    """`hint` is the table that the file's name suggests. A column that is not recognised keeps its name."""
    times = [name for name, one in columns.items() if one.dated]
    times += [name for name, one in list(columns.items())[2:] if one.since_1970][::-1]
    times += [name for name, one in list(columns.items())[:1] if one.since_1970]
    others = {name: values for name, values in columns.items() if name not in times[:1]}
    roles = _interactions(others, timed=bool(times)) if times or not hint else {}
    roles = roles or _catalogue(columns, hint) or _interactions(others, timed=bool(times))
    if times and ("user_id" in roles.values()) == ("item_id" in roles.values()):
        roles[times[0]] = "time"
    return tuple(roles.get(name, name) for name in columns)


def _interactions(columns: Mapping[str, Values], *, timed: bool) -> dict[str, str]:
    """Who, then what, then a rating or the kind of event."""
    ids, rest = list(columns)[:2], list(columns)[2:]
    if len(ids) < 2 or len(rest) > 3:
        return {}
    if not all(columns[name].identifying and columns[name].share(r"[\s|]") < 0.2 for name in ids):
        return {}
    roles = dict(zip(ids, ("user_id", "item_id"), strict=True))
    if len(rest) == 1 and columns[rest[0]].between(-1, 10) and columns[rest[0]].distinct <= 21:
        return roles | {rest[0]: "rating"}
    kinds = [name for name in rest if not columns[name].numeric and columns[name].distinct <= 10]
    return roles | dict.fromkeys(kinds[:1], "type") if timed else {}


def _catalogue(columns: Mapping[str, Values], hint: str | None) -> dict[str, str]:
    """An id, then what describes it."""
    key, *rest = columns
    if not columns[key].identifying or (not hint and columns[key].distinct < 0.9 * len(columns[key].cells)):
        return {}
    if hint == "users":
        return {key: "user_id"}
    texts = [name for name in rest if not columns[name].numeric and not columns[name].dated]
    lists = [name for name in texts if columns[name].share(r"\|") > 0.05]
    titles = [name for name in texts if name not in lists and (hint or columns[name].share(" ") > 0.3)]
    roles = dict.fromkeys(titles[:1], "title") | dict.fromkeys((lists + titles[1:])[:1], "categories")
    return {key: "item_id"} | roles if roles or hint else {}
