"""The sources of `users` and `items`: inputs with a row for each, or what order lines say about their items."""

import re
from collections.abc import Mapping
from dataclasses import replace

from nightmill.lib.ingest.formats.column_names import KEY, named, words
from nightmill.lib.ingest.infer.guess import Guess, plain_guess, query_guess
from nightmill.lib.ingest.infer.inputs import Input
from nightmill.lib.ingest.infer.links import Column, Links, columns_at
from nightmill.lib.ingest.infer.personal import personal_columns
from nightmill.lib.ingest.infer.query_text import Formula, Select
from nightmill.lib.ingest.infer.roles import Match, keyed_match
from nightmill.lib.ingest.infer.sample import MOST, Values
from nightmill.lib.ingest.tables import ITEMS, plain

CATEGORIES = r"categor|kategor|genre|department|aisle|product ?(type|line|group)|collection"

Ids = Mapping[Guess, Column]
"""Each source of events or ratings, with its column of users, or of items."""


def user_guesses(ids: Ids, free: Mapping[Input, Match], links: Links) -> list[Guess]:
    """`free` has what the other inputs would be on their own. A list may cover only some of the users."""
    keys = {
        one: match.roles["user_id"]
        for one, match in free.items()
        if match.table == "users"
        and (not ids or any(one.find(match.roles["user_id"], column.values.ids) for column in ids.values()))
    }
    for column in ids.values():
        keys |= {link.parent: link.key for link in links.of(column.input, column.name) if link.parent.hint == "users"}
        keys |= {column.input: column.name} if column.route and column.input.hint == "users" else {}
    return [_keyed_guess("users", "user_id", one, key) for one, key in keys.items()]


def catalogue_guesses(ids: Ids, free: Mapping[Input, Match], links: Links) -> list[Guess]:
    """A source whose items are mostly not in the catalogue gets a doubt."""
    keys = _catalogues(ids, free, links)
    guesses = [_with_categories(_keyed_guess("items", "item_id", one, key), links) for one, key in keys.items()]
    if not guesses:
        return []
    complete = True
    for source, column in ids.items():
        wanted = column.values.ids
        found = {value for one, key in keys.items() for value in one.find(key, wanted)}
        complete &= len(found) >= 0.9 * len(wanted)
        if 2 * len(found) < len(wanted):
            known = f"only {len(found):,} of {len(wanted):,} of its values are in {guesses[0].main.label}"
            source.doubts.append(f"{column.shown} is taken as item_id, but {known}")
    # A snapshot would keep the items that it lacks out of all lists.
    guesses[0].snapshot = complete and len(guesses) == 1 and guesses[0].main.is_one_file
    return guesses


def _catalogues(ids: Ids, free: Mapping[Input, Match], links: Links) -> dict[Input, str]:
    """With their keys. Where the items' ids lead to a catalogue, lists of other things, such as artists, are none."""
    alone = {one: match.roles["item_id"] for one, match in free.items() if match.table == "items"}
    found = [link for column in ids.values() for link in links.of(column.input, column.name)]
    titled = [link for link in found if named("title", link.parent.columns) and not named("time", link.parent.columns)]
    fitting = [link for link in found if link.parent in alone or link.parent.hint == "items" or link in titled]
    if not fitting:
        return alone
    best = min(fitting, key=lambda link: not named("title", link.parent.columns))
    same_export = {one: key for one, key in alone.items() if one.name == best.parent.name}
    return same_export | {best.parent: best.key}


def _keyed_guess(table: str, role: str, one: Input, key: str) -> Guess:
    personal = personal_columns(table, one.columns, keyed_match(table, role, key, one.columns).roles.values())
    kept = {name: values for name, values in one.columns.items() if name not in personal}
    return plain_guess(one, keyed_match(table, role, key, kept), personal)


def _with_categories(guess: Guess, links: Links) -> Guess:
    """Join the categories' names, if the catalogue has only their ids."""
    items, roles = guess.main, guess.match.roles
    if "categories" in roles and not items.columns[roles["categories"]].coded:
        return guess
    routes = (route for route in links.routes(items) if re.search(CATEGORIES, route[-1].parent.name))
    if not (names := next((one for route in routes for one in columns_at(items, route) if _is_label(one)), None)):
        return guess
    columns = {role: Column(items, name) for role, name in roles.items()} | {"categories": names}
    columns |= {name: Column(items, name) for name in guess.unused if plain(name) not in ITEMS.columns}
    select = Select(items, {name: Formula.of(column) for name, column in columns.items()})
    return replace(query_guess("items", select), personal=guess.personal)


def _is_label(column: Column) -> bool:
    name, values = words(column.name), column.values
    called = re.search(f"name$|title$|{CATEGORIES}", name) and not re.search(rf"\b({KEY})$", name)
    return bool(called and values.filled and not values.numeric and column.name != column.route[-1].key)


def items_in_lines(item: Column) -> Guess | None:
    """The title and the category that stand beside an item. Each must be the same wherever the item is."""
    lines, names = item.input, {"item_id": item.name}
    for role in ("title", "categories"):
        if found := [name for name in named(role, lines.columns) if _describes(lines.columns[name], item.values)]:
            names[role] = found[0]
    if "title" not in names and item.values.share(" ") > 1 - MOST:
        names["title"] = item.name
    if len(names) == 1:
        return None
    values = {role: Formula.of(Column(lines, name)) for role, name in names.items()}
    # The last row of an item wins, so it must not be one that leaves the title empty.
    described = values.get("title") or values["categories"]
    return query_guess("items", Select(lines, values, [described.inside("{} is not null")]))


def _describes(values: Values, item: Values) -> bool:
    seen: dict[str, str] = {}
    pairs = [(key, cell) for key, cell in zip(item.cells, values.cells, strict=True) if key and cell]
    agree = sum(seen.setdefault(key, cell) == cell for key, cell in pairs) - len(seen)
    return bool(pairs) and not (values.numeric or values.dated) and agree >= MOST * (len(pairs) - len(seen))
