"""Laying out the query that `init` writes, with the joins that its columns need."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from nightmill.lib.core import sql
from nightmill.lib.ingest.infer.inputs import Input
from nightmill.lib.ingest.infer.links import Column, Link, nesting


@dataclass(frozen=True)
class Formula:
    """SQL in which `{0}`, `{1}` and so on stand for columns."""

    template: str
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, column: Column) -> "Formula":
        return cls("{0}", (column,))

    @property
    def bare(self) -> bool:
        return self.template == "{0}"

    @property
    def shown(self) -> str:
        return self.template.format(*(column.shown for column in self.columns))

    def inside(self, template: str) -> "Formula":
        """`template` has `{}` where this formula goes."""
        return Formula(template.replace("{}", self.template), self.columns)


@dataclass
class Select:
    start: Input
    values: Mapping[str, Formula]
    conditions: Sequence[Formula] = ()
    needed: Sequence[Link] = ()
    """A row waits until these joins find its partner. All others are left joins."""
    aliases: dict[Input, str] = field(init=False)

    def __post_init__(self) -> None:
        self.aliases = {}
        for one in dict.fromkeys([self.start, *(link.parent for link in self.links)]):
            initials = "".join(word[0] for word in one.label.split("_") if word[0].isalpha())[-2:]
            self.aliases[one] = _unused("line" if one.within else initials, [*self.aliases.values()])

    @property
    def links(self) -> list[Link]:
        formulas = [*self.values.values(), *self.conditions]
        used = [link for formula in formulas for column in formula.columns for link in column.route]
        return list(dict.fromkeys([*nesting(self.start), *used]))

    @property
    def plain(self) -> bool:
        """Whether a source's `columns` can say the same."""
        return not (self.links or self.conditions) and all(formula.bare for formula in self.values.values())

    @property
    def inputs(self) -> dict[str, Input]:
        """By the names that the query gives them."""
        read, names = [one for one in self.aliases if not one.within], list[str]()
        for one in read:
            names.append(_unused(one.label, names))
        return dict(zip(names, read, strict=True)) if len(read) > 1 else {"rows": read[0]}

    @property
    def text(self) -> str:
        listed = (
            text if (text := self._sql(formula)).split(".")[-1] == _name(name) else f"{text} as {_name(name)}"
            for name, formula in self.values.items()
        )
        lines = ["select", ",\n".join(f"  {value}" for value in listed), *self._from()]
        for keyword, windowed in (("where", False), ("qualify", True)):
            if chosen := [self._sql(one) for one in self.conditions if (" over (" in one.template) == windowed]:
                lines.append(f"{keyword} " + "\n  and ".join(chosen))
        return "\n".join(lines)

    def _from(self) -> list[str]:
        if not self.links:
            return ["from rows"]
        tables = {one: f"{name} as {self.aliases[one]}" for name, one in self.inputs.items()}
        lines = [] if self.start.within else [f"from {tables[self.start]}"]
        for link in self.links:
            key = self._column(link.parent, link.key)
            if link.nested:
                lines += [f"from {tables[link.parent]}", f"cross join unnest({key}) as nested(line)"]
            else:
                join = "join" if link in self.needed else "left join"
                lines.append(f"{join} {tables[link.parent]} on {key} = {self._column(link.child, link.column)}")
        return lines

    def _sql(self, formula: Formula) -> str:
        return formula.template.format(*(self._column(column.input, column.name) for column in formula.columns))

    def _column(self, owner: Input, name: str) -> str:
        path = ".".join(map(_name, name.split("."))) if owner.within else _name(name)
        return f"{self.aliases[owner]}.{path}" if self.links else path


def _unused(name: str, taken: Sequence[str]) -> str:
    numbered = (f"{name}{number if number > 1 else ''}" for number in count(1))
    return next(one for one in numbered if one not in taken and one not in _keywords())


def _name(name: str) -> str:
    """Quoted only where it must be."""
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in _keywords() else sql.name(name)


@cache
def _keywords() -> set[str]:
    with sql.connect() as db:
        reserved = "select keyword_name from duckdb_keywords() where keyword_category in ('reserved', 'type_function')"
        return set(sql.column(db, reserved))
