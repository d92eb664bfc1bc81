"""An input as `events`: who took what and when, from its own columns or from the inputs that its keys lead to."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nightmill.lib.core.event_types import Kind, kinds_of
from nightmill.lib.ingest.formats.column_names import ITEM, ORDER, name_rank, named, words
from nightmill.lib.ingest.infer.inputs import Input
from nightmill.lib.ingest.infer.line_columns import Lines
from nightmill.lib.ingest.infer.links import OWN_KEY, Column, Link, Links, columns_at
from nightmill.lib.ingest.infer.money import line_money
from nightmill.lib.ingest.infer.query_text import Formula, Select
from nightmill.lib.ingest.infer.roles import FITS, find_roles, is_time, partner
from nightmill.lib.ingest.infer.sample import MOST, Values
from nightmill.lib.ingest.infer.statuses import sale_conditions
from nightmill.lib.ingest.tables import BadFile

NOT_WHEN_ORDERED = (
    r"ship|deliver|\bdue|requir|modif|updat|return|refund|estimat|birth|cancel|approv|expir|sign ?up|regist"
)
HALF = 0.5
GUEST = r"(?i)guest|gast|anonym(ous)?|unknown|walk.?in( customer)?|cash (sale|customer)|laufkunde|barverkauf"
CLOCK = r"^([01]?\d|2[0-3]):\d\d(:\d\d)?$"


@dataclass(eq=False)
class OrderLines:
    select: Select
    user: Column
    item: Column
    orders: Input
    """The input with the orders' own cells, which may be the lines'."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def timed_by_orders(self) -> bool:
        """False if its time is only that of a last change, a delivery or the like."""
        return not re.search(NOT_WHEN_ORDERED, words(self.select.values["time"].columns[0].name))


def order_lines(lines: Input, links: Links) -> OrderLines | None:
    """None if a user or an item cannot be reached. Raises a `BadFile` if only a time cannot."""
    header, own = _header(lines, links), columns_at(lines)
    near = own + (columns_at(lines, (header,)) if header else [])
    order = _order(own, header)
    order_of_line = lines.columns[header.column] if header else order.values if order else None

    def filled_down(column: Column) -> Formula:
        if header or not order or column.route or not _on_first_line(column.values, order.values):
            return Formula.of(column)
        return Formula("first_value({0} ignore nulls) over (partition by {1} order by _line)", (column, order))

    user, item, time = _user(near, order_of_line, links), _item(lines, header, links), best_time(near)
    doubts: list[str] = []
    if not header and bool(user) != bool(item):
        other, doubts = _last_id(lines, user or item, has_order=bool(order))
        user, item = user or other, item or other
    if not (user and item) or user == item:
        return None
    if not time:
        raise BadFile(f"it has users ({user.shown}) and items ({item.shown}), but neither times nor ratings")
    user = _person(user, links)
    found = {"user_id": user, "item_id": item, "time": time, "order_id": order}
    found |= {
        "country": best_column("country", "text", near),
        "type": best_column("type", "text", own) or _document_type(near),
    }
    found |= {"event_id": best_column("event_id", "id", own), "label": best_column("fraud", "label", near)}
    values = {role: filled_down(column) for role, column in found.items() if column}
    values["user_id"], values["time"] = without_guests(values["user_id"]), with_clock(values["time"], near)

    catalogue = next((link for link in links.of(item.input, item.name) if link.joinable), None)
    beside = columns_at(lines, (*item.route, catalogue)) if catalogue and "type" not in values else []
    item_of_line = lines.columns[item.route[0].column if item.route else item.name]
    money = line_money(Lines(own, near[len(own) :], beside, order, item_of_line, order_of_line))
    numbers = [formula.columns[0].values for formula in money.values.values() if not formula.columns[0].route]
    marks, notes = sale_conditions(near, numbers, links)
    conditions = [filled_down(column).inside(text) for column, text in marks]
    select = Select(lines, values | money.values, conditions, needed=[*user.route, *item.route, *time.route])
    doubts += [*_gaps(select), *money.doubts, *_currencies(near)]
    return OrderLines(select, user, item, header.parent if header else lines, money.notes + notes, doubts)


def _document_type(columns: Sequence[Column]) -> Column | None:
    """The column that tells credit notes from invoices."""
    typed = (one for one in columns if re.search(r"type$|kind$|(beleg|vorgangs|dokument)art", words(one.name)))
    return next((one for one in typed if Kind.RETURN in kinds_of(set(one.values.filled)).values()), None)


def without_guests(user: Formula) -> Formula:
    """A till books all unknown customers under one name."""
    counts = Counter(user.columns[0].values.filled)
    for value, rows in counts.most_common(1):
        if re.fullmatch(GUEST, value) or (value in ("0", "-1") and rows > 5 * counts.total() / len(counts)):
            return user.inside(f"nullif({{}}, '{value}')")
    return user


def with_clock(date: Formula, columns: Sequence[Column]) -> Formula:
    """Where the time of day has a column of its own."""
    clocks = [one for one in columns if re.search("time|zeit", words(one.name)) and one.values.share(CLOCK) == 1]
    if not (clocks and date.bare and date.columns[0].values.dated) or date.columns[0].values.share(
        r"[1-9]\d?:|:\d?[1-9]"
    ):
        return date
    return Formula("{0}::date + coalesce({1}::time, time '00:00')", (*date.columns, clocks[0]))


def _currencies(columns: Sequence[Column]) -> Iterator[str]:
    for column in columns:
        if re.fullmatch(r"(order )?(currency|wahrung)( code)?", words(column.name)) and column.values.distinct > 1:
            yield f"{column.shown} has several currencies, and their money is added up without conversion"


def _gaps(select: Select) -> Iterator[str]:
    """Ids that are often empty, and joins that lose many rows. Guests have no id."""
    for role, least in (("user_id", HALF), ("item_id", MOST)):
        if select.values[role].bare and (column := select.values[role].columns[0]).values.coverage < least:
            yield f"{column.shown} is taken as {role}, but {1 - column.values.coverage:.0%} of it is empty"
    for link in dict.fromkeys(select.needed):
        if link.share < MOST:
            values = f"the values of {link.column} in {link.child.label}"
            yield f"only {link.share:.0%} of {values} are in {link.parent.label}"


def _last_id(lines: Input, known: Column | None, *, has_order: bool) -> tuple[Column | None, list[str]]:
    """The only further id beside a user or an item. It is doubtful with few values, or in a mere list of orders."""
    found = partner(lines.columns, find_roles("events", lines.columns))
    if not found or not known or known.route or lines.one_per_row(known.name):
        return None, []
    [(role, name)] = found.items()
    priced = named("price", lines.columns) or named("amount", lines.columns)
    doubtful = (has_order and not priced) or lines.columns[name].distinct < 10
    return Column(lines, name), [f"{name} is taken as {role} only because no other column is an id"] * doubtful


def _ranked(role: str, kind: str, columns: Sequence[Column]) -> list[Column]:
    found = [one for one in columns if name_rank(role, one.name) < math.inf and FITS[kind](one.values)]
    return sorted(found, key=lambda one: name_rank(role, one.name))


def best_column(role: str, kind: str, columns: Sequence[Column]) -> Column | None:
    return next(iter(_ranked(role, kind, columns)), None)


def _header(lines: Input, links: Links) -> Link | None:
    """The link to an input whose rows are orders, and not customers, products or shops."""
    partial = []
    for link in links.joins(lines):
        if link.nested:
            return link
        if link.parent.hint or named("user_id", [link.column]) or named("item_id", [link.column]):
            continue
        user, time = _user(columns_at(link.parent), None, links), best_time(columns_at(link.parent))
        if user and time:
            return link
        if (user or time) and (named("order_id", [link.column]) or re.search(ORDER, link.parent.name)):
            partial.append(link)
    return next(iter(partial), None)


def _order(own: Sequence[Column], header: Link | None) -> Column | None:
    if header and not header.nested:
        return Column(header.child, header.column)
    columns = columns_at(header.child, (header,)) if header else own
    rows_own = [one for one in columns if header and re.fullmatch(OWN_KEY, words(one.name))]
    return next((one for one in [*_ranked("order_id", "id", columns), *rows_own] if one.values.coverage >= HALF), None)


def _on_first_line(values: Values, order: Values) -> bool:
    """Whether only the first line of each order has the value."""
    first = {cell: row for row, cell in reversed(list(enumerate(order.cells)))}
    later = [values.cells[row] for row, cell in enumerate(order.cells) if cell and first[cell] != row]
    return bool(later) and not any(later)


def _user(columns: Sequence[Column], order: Values | None, links: Links) -> Column | None:
    def sparse(column: Column) -> bool:
        spread = order and not column.route and _on_first_line(column.values, order)
        return column.values.coverage < (0.1 if spread else HALF)

    keyed = [one for one in columns if any(link.to_users for link in links.of(one.input, one.name))]
    found = [one for one in _ranked("user_id", "id", columns) or keyed if one.values.ids]
    return min(found, key=lambda one: (sparse(one), one not in keyed), default=None)


def _person(user: Column, links: Links) -> Column:
    """Where each order has a customer id of its own, another input may say which of them are one person."""
    if user.route and user.input.one_per_row(user.name):
        for link in filter(lambda link: link.joinable, links.of(user.input, user.name)):
            for one in _ranked("user_id", "id", columns_at(user.input, (*user.route, link))):
                repeats = one.input.uniqueness(one.name) < 1 and re.search(r"\bid$", words(one.name))
                if one.name != link.key and one.values.coverage == 1 and (repeats or "unique" in words(one.name)):
                    return one
    return user


def _item(lines: Input, header: Link | None, links: Links) -> Column | None:
    """An id of the catalogue comes first, and an id of the line itself last."""

    def catalogued(column: Column) -> bool:
        parents = [link.parent for link in links.of(column.input, column.name)]
        return any(
            one.hint == "items" and {"title", "categories"} & set(find_roles("items", one.columns)) for one in parents
        )

    def numbers_lines(column: Column) -> bool:
        """An `item_id` may be the line's own, or its place in the order."""
        placed = header and column.values.between(1, 20) and column.values.share("^1$") > 0.2
        return words(column.name) == "item id" and bool(placed or column.input.uniqueness(column.name) == 1)

    def best(columns: Sequence[Column]) -> Column | None:
        others = [one for one in columns if not (one.route and one.name == one.route[-1].key)]
        found = _ranked("item_id", "id", others) or [one for one in others if catalogued(one)]
        if lines.within and not columns[0].route:
            found += [one for one in others if words(one.name) == "id" and not lines.one_per_row(one.name)]
        found += [
            one for one in others if re.fullmatch(f"(line ?)?({ITEM}) ?(name|title|description)", words(one.name))
        ]
        return min(
            (one for one in found if one.values.ids),
            key=lambda one: (one.values.coverage < 0.95, numbers_lines(one), not catalogued(one)),
            default=None,
        )

    if own := best(columns_at(lines)):
        return own
    routes = (route for route in links.routes(lines) if not any(link.parent.hint == "users" for link in route))
    return next((one for route in routes if (one := best(columns_at(lines, route))) and catalogued(one)), None)


def best_time(columns: Sequence[Column]) -> Column | None:
    def rank(column: Column) -> tuple[bool, bool, float]:
        late = bool(re.search(NOT_WHEN_ORDERED, words(column.name)))
        return late, column.values.coverage < 0.1, name_rank("time", column.name)

    return min((one for one in columns if is_time(one.name, one.values)), key=rank, default=None)
