"""Which table each input feeds, given how the inputs are linked."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nightmill.lib.ingest.formats.column_names import NORMAL_RUNNING, mentions, named
from nightmill.lib.ingest.infer.catalogues import Ids, catalogue_guesses, items_in_lines, user_guesses
from nightmill.lib.ingest.infer.guess import Guess, plain_guess, query_guess
from nightmill.lib.ingest.infer.inputs import Input, nested_inputs
from nightmill.lib.ingest.infer.links import Column, Links
from nightmill.lib.ingest.infer.order_lines import OrderLines, order_lines
from nightmill.lib.ingest.infer.payments import payment_guesses
from nightmill.lib.ingest.infer.platforms import platform_sources
from nightmill.lib.ingest.infer.query_text import Formula
from nightmill.lib.ingest.infer.roles import MEASUREMENTS, Match, match_table
from nightmill.lib.ingest.tables import MONEY, BadFile, schema_of

RETURNS = r"\b(return|refund)s?\b"
NO_SALES = rf"{RETURNS}|\b(cart|wish ?list|coupon|redemption|review|cancell?ed|cancellation|voided|test)s?\b"


def assign_tables(inputs: Sequence[Input]) -> tuple[list[Guess], dict[Input, str]]:
    """The sources, and for each input that none of them reads the cause."""
    known, items_in_known = _platform_guesses(inputs)
    known += [] if known else payment_guesses(inputs)
    inputs = [one for one in inputs if all(one not in guess.inputs.values() for guess in known)]
    causes = dict.fromkeys(inputs, "it adds nothing to the orders, customers or items")
    matches: dict[Input, Match] = {}
    for one in inputs:
        try:
            matches[one] = match_table(one.columns, one.hint, one_per_row=one.one_per_row)
        except BadFile as error:
            causes[one] = str(error)
    links = Links(inputs)
    rated = {one: plain_guess(one, match) for one, match in matches.items() if match.table == "ratings"}
    sales = _sales([one for one in inputs if one not in rated and not _is_remarks(one)], links, causes)
    sold = {lines: _events_guess(lines, alone=len(sales) + len(known) == 1) for lines in sales}
    spent = {*rated, *(one for lines in sales for one in (lines.select.start, lines.orders))}
    free = {one: match for one, match in matches.items() if one not in spent}

    def ids(role: str) -> Ids:
        in_ratings = {guess: Column(one, guess.match.roles[role]) for one, guess in rated.items()}
        return {guess: lines.user if role == "user_id" else lines.item for lines, guess in sold.items()} | in_ratings

    guesses = [*known, *sold.values(), *rated.values()]
    guesses += user_guesses(ids("user_id"), free, links) + catalogue_guesses(ids("item_id"), free, links)
    if all(guess.table != "items" for guess in guesses):
        guesses += items_in_known + [guess for lines in sales if (guess := items_in_lines(lines.item))]
    # Among a shop's tables, numbers such as payments or coordinates are no measurements to watch.
    relational = any(lines.select.links for lines in sales)
    looked_up = {link.parent for lines in sales for link in links.joins(lines.select.start)}
    for one, match in free.items():
        if match.table != MEASUREMENTS or one in looked_up or (sales and links.joins(one)):
            continue
        if not relational or named("entity", [match.entity or ""]):
            guesses.append(replace(plain_guess(one, match), normal=mentions(one.files[0], NORMAL_RUNNING)))
    read = {one for guess in guesses for one in guess.inputs.values()}
    for one in inputs:
        returned = re.search(RETURNS, one.name) and named("item_id", one.columns) and named("quantity", one.columns)
        for guess in list(sold.values())[:1] if returned and one not in read else ():
            guess.doubts.append(f"the rows of {one.label} name no customer, and are not taken off the sales")
    return guesses, {one: causes[one] for one in inputs if one not in read}


def _platform_guesses(inputs: Sequence[Input]) -> tuple[list[Guess], list[Guess]]:
    """The sources for known layouts, and apart from them what their orders say about items."""
    guesses, items_in_orders = list[Guess](), list[Guess]()
    for one in inputs:
        others = [list(other.columns) for other in inputs if other is not one]
        if not (export := platform_sources(list(one.columns), others)):
            continue
        of_orders = "events" in export.queries
        for table, query in export.queries.items():
            roles = {role: role for role in schema_of(table).columns if re.search(rf"\bas {role}\b", query)}
            guess = Guess(Match(table, roles), {"rows": one}, {}, table, query, notes=[f"This is {export.name}."])
            guess.mode = "snapshot" if table == "items" and not of_orders and one.is_one_file else None
            (items_in_orders if table == "items" and of_orders else guesses).append(guess)
    return guesses, items_in_orders


def _is_remarks(one: Input) -> bool:
    return bool(named("remark", one.columns)) and len(one.columns) <= 4


def _sales(inputs: Sequence[Input], links: Links, causes: dict[Input, str]) -> list[OrderLines]:
    """Of several ways to read the same orders, such as by their lines and by their payments, the fullest."""

    def fullness(lines: OrderLines) -> tuple[bool, bool, bool, int, int]:
        money = set(MONEY) & set(lines.select.values)
        sales = not re.search(NO_SALES, lines.select.start.name)
        return sales, bool(money - {"quantity"}), not lines.item.route, len(money), len(lines.item.values.cells)

    def catalogued(lines: OrderLines) -> bool:
        return any(link.parent.hint == "items" for link in links.of(lines.item.input, lines.item.name))

    starts = [start for one in inputs for start in (*nested_inputs(one), one)]
    if not any(named("user_id", one.columns) or named("item_id", one.columns) for one in starts):
        return []
    found, chosen = list[OrderLines](), list[OrderLines]()
    for start in starts:
        try:
            found += filter(None, [order_lines(start, links)])
        except BadFile as error:
            causes[start.within[0] if start.within else start] = str(error)
    for lines in sorted(found, key=fullness, reverse=True):
        start = lines.select.start
        # Under the same name, it is the same export with other columns.
        others = [other for other in chosen if other.select.start.name != start.name]
        if rival := next((other for other in others if _overlap(lines, other, links)), None):
            causes[start] = f"it is about the same orders as {rival.select.start.label}"
        elif any(other.timed_by_orders for other in others) and not (lines.timed_by_orders or _is_returns(lines)):
            causes[start] = f"its {lines.select.values['time'].columns[0].shown} is not the time of a sale"
        elif any(map(catalogued, others)) and not catalogued(lines):
            causes[start] = f"the values of {lines.item.shown} are not those of the catalogue"
        else:
            chosen.append(lines)
    return chosen


def _is_returns(lines: OrderLines) -> bool:
    return bool(re.search(RETURNS, lines.select.start.name))


def _overlap(lines: OrderLines, other: OrderLines, links: Links) -> bool:
    """Whether `lines` reads orders that `other` reads too, or is the list of its users or items."""
    start = lines.select.start
    described = [link.parent for one in (other.user, other.item) for link in links.of(one.input, one.name)]
    described = [] if _is_returns(lines) else described
    return start in described or bool({start, lines.orders} & {other.select.start, other.orders})


def _events_guess(lines: OrderLines, *, alone: bool) -> Guess:
    select, doubts = lines.select, list(lines.doubts)
    if not alone and "type" not in select.values:
        if _is_returns(lines):
            select = replace(select, values={**select.values, "type": Formula("'return'", ())}, conditions=())
        elif re.search(NO_SALES, select.start.name):
            doubts.append(f"the rows of {select.start.label} would count as sales, which their name speaks against")
    return replace(query_guess("events", select), notes=lines.notes, doubts=doubts)
