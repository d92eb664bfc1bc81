"""Keys between inputs. Names say where to look, and values decide."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nightmill.lib.ingest.formats.column_names import KEY, named, words
from nightmill.lib.ingest.infer.inputs import PARENT_ROW, Input
from nightmill.lib.ingest.infer.sample import Values

OWN_KEY = f"(entity )?({KEY})"
UNIQUE = 0.99


@dataclass(frozen=True)
class Link:
    """Each row of `child` belongs to a row of `parent`."""

    child: Input
    column: str
    parent: Input
    key: str
    share: float
    """Of the column's values, those that the parent has."""

    @property
    def nested(self) -> bool:
        return self.column == PARENT_ROW

    @property
    def to_users(self) -> bool:
        """Whether it leads to the ids in a list of users, and not to another of its columns."""
        own = re.fullmatch(OWN_KEY, words(self.key)) or self.key == next(iter(self.parent.columns))
        return self.parent.hint == "users" and bool(own or named("user_id", [self.key]))

    @property
    def joinable(self) -> bool:
        """Whether a join would repeat no row."""
        return self.nested or self.parent.uniqueness(self.key) >= UNIQUE


@dataclass(frozen=True)
class Column:
    """A column of an input, or of one that `route` leads to from there."""

    input: Input
    name: str
    route: tuple[Link, ...] = ()

    @property
    def values(self) -> Values:
        return self.input.columns[self.name]

    @property
    def shown(self) -> str:
        return f"{self.input.label}.{self.name}" if self.route else self.name


def nesting(lines: Input) -> list[Link]:
    """The link of nested lines to the rows that they stand in."""
    return [Link(lines, PARENT_ROW, *lines.within, share=1)] if lines.within else []


def columns_at(start: Input, route: tuple[Link, ...] = ()) -> list[Column]:
    end = route[-1].parent if route else start
    return [Column(end, name, route) for name in end.columns if name != PARENT_ROW]


@dataclass
class Links:
    """Found when asked for, since that may read whole files."""

    inputs: Sequence[Input]
    _found: dict[tuple[Input, str], list[Link]] = field(default_factory=dict)

    def of(self, child: Input, column: str) -> list[Link]:
        """The best first, and one for each parent."""
        if (child, column) not in self._found:
            others = [one for one in self.inputs if one is not child and not one.within]
            links = [link for parent in others if (link := _link(child, column, parent))]
            # `TrackId` means `Track`, even if the numbers of `Artist` fit too.
            links = [link for link in links if _same_thing(column, link.parent, link.key)] or links
            ranked = sorted(links, key=lambda link: (not _names_rows(link), -link.share, -len(link.parent.columns)))
            self._found[child, column] = ranked
        return self._found[child, column]

    def joins(self, child: Input) -> list[Link]:
        names = [name for name in child.columns if name != PARENT_ROW]
        return nesting(child) + [link for name in names for link in self.of(child, name) if link.joinable]

    def routes(self, start: Input) -> Iterator[tuple[Link, ...]]:
        """Of one join, and then of two."""
        near = self.joins(start)
        yield from ((link,) for link in near)
        yield from ((link, far) for link in near for far in self.joins(link.parent) if far.parent is not start)


def _link(child: Input, column: str, parent: Input) -> Link | None:
    values = child.columns[column]
    if not (values.ids and values.identifying):
        return None
    # Small numbers, such as quantities, are among the ids of any table.
    telling = len(values.ids) >= 10 and values.coded and not values.between(-1e4, 1e4)
    telling &= not re.fullmatch(OWN_KEY, words(column))
    links = []
    for key, keys in parent.columns.items():
        if not (parent.one_per_row(key) and keys.identifying):
            continue
        alike = _same_thing(column, parent, key) or _same_role(child, column, parent, key)
        if alike or (telling and values.ids & keys.ids):
            # A key that repeats may be a long log's, which would be read to its end for the last few ids.
            share = len(parent.find(key, values.ids, 1 if parent.uniqueness(key) >= UNIQUE else 0.9)) / len(values.ids)
            links += [Link(child, column, parent, key, share)] if share >= (0.5 if alike else 0.9) else []
    return max(links, key=lambda link: (link.share, _thing(link.key) == _thing(column)), default=None)


def _same_thing(column: str, parent: Input, key: str) -> bool:
    """As `order_id` is with `OrderNo`, and with the `id` of `orders`."""
    if re.fullmatch(OWN_KEY, words(key)):
        return _thing(column) in map(_thing, [parent.name, *parent.name.split()])
    keyed = any(re.search(f"({KEY})$", words(name)) for name in (column, key)) or named("item_id", [column])
    return _thing(column) == _thing(key) and bool(keyed or _thing(column) == _thing(parent.name))


def _same_role(child: Input, column: str, parent: Input, key: str) -> bool:
    """As `sku` is with the `id` or `product_code` of `products`."""
    role = {"users": "user_id", "items": "item_id"}.get(parent.hint or "")
    if not role or not (re.fullmatch(OWN_KEY, words(key)) or named(role, [key])):
        return False
    if child.within:
        return bool(named(role, [column])) or (words(column) == "id" and child.hint == parent.hint)
    return bool(named(role, [column])) and not (child.hint == parent.hint and child.one_per_row(column))


def _names_rows(link: Link) -> bool:
    """Whether the parent is named for the key, as `orders` is for `order_id`, and `order_reviews` is not."""
    return _thing(link.parent.name).endswith(_thing(link.column))


def _thing(name: str) -> str:
    """The same for `CategoryID` and `categories`, and for `status_id` and `statuses`."""
    bare = re.sub(f"^id | ({KEY})$|(?<=\\w\\w\\w)id$", "", words(name)).replace(" ", "")
    return re.sub(r"ies$", "y", bare).rstrip("es")
