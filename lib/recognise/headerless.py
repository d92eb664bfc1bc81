"""Naming the columns of a file without a header line, from their values and their usual order."""

from collections.abc import Mapping

from nightmill.lib.recognise.values import Values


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
