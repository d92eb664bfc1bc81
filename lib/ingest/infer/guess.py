"""A source that `init` proposes, with what it noticed and what it must ask."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nightmill.lib.ingest.infer.inputs import Input
from nightmill.lib.ingest.infer.query_text import Select
from nightmill.lib.ingest.infer.roles import Match
from nightmill.lib.ingest.infer.sample import Values
from nightmill.lib.ingest.settings import DateOrder, Mode
from nightmill.lib.ingest.tables import plain, schema_of


@dataclass(frozen=True)
class Question:
    """A setting that the data leaves open, and without which ingest refuses the files."""

    setting: str
    example: str
    why: str


@dataclass(eq=False)
class Guess:
    match: Match
    inputs: dict[str, Input]
    """By their names in the query. A single one is `rows`."""
    columns: dict[str, Values]
    table: str
    query: str | None = None
    unused: list[str] = field(default_factory=list)
    personal: list[str] = field(default_factory=list)
    """Columns that are kept out of the lake."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Any of these stops the first run."""
    mode: Mode | None = None
    normal: bool = False
    """Whether these are measurements whose name says that they show normal running."""
    date_order: DateOrder | None = None
    questions: list[Question] = field(default_factory=list)
    fit_on: str | None = None
    payments: bool = False
    """Whether its items are places to pay, and no products."""

    @property
    def main(self) -> Input:
        return next(iter(self.inputs.values()))

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for one in self.inputs.values() for file in one.files))

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for one in self.inputs.values() for path in one.paths))

    @property
    def mapping(self) -> dict[str, str | None]:
        """The source's `columns`. An unused column with one of the table's names is renamed, or else left out."""
        if self.query:
            return {}
        roles, schema = self.match.roles, schema_of(self.table)
        clashes = [name for name in self.unused if plain(name) in schema.columns and plain(name) not in roles]
        clashes = [name for name in clashes if self.columns[name].filled]
        mapping: dict[str, str | None] = {
            role: name for role, name in roles.items() if plain(name) != role or role not in schema.columns
        }
        mapping |= (
            {f"own_{plain(name)}": name for name in clashes} if schema.features else dict.fromkeys(map(plain, clashes))
        )
        return mapping | dict.fromkeys(name for name in self.personal if plain(name) not in mapping)


def plain_guess(one: Input, match: Match, personal: Sequence[str] = ()) -> Guess:
    unused = [name for name in one.columns if name not in (*match.roles.values(), *personal)]
    return Guess(match, {"rows": one}, dict(one.columns), match.table, unused=unused, personal=list(personal))


def query_guess(table: str, select: Select) -> Guess:
    """With no query if `columns` does the job."""
    schema = schema_of(table)
    formulas = {role: select.values[role] for role in schema.columns if role in select.values}
    plainly = ("first_value(", "nullif(")  # Filling down and emptying change no value.
    roles = {
        role: one.columns[0].shown if one.template.startswith(plainly) else one.shown for role, one in formulas.items()
    }
    if select.plain and not schema.features:
        return plain_guess(select.start, Match(table, roles))
    used = {
        one.shown: one.values for formula in [*select.values.values(), *select.conditions] for one in formula.columns
    }
    computed = [
        one.shown
        for role in formulas
        if schema.columns[role] == "number"
        for one in formulas[role].columns
        if one.values.numeric
    ]
    unused = [name for name in select.start.columns if name not in used and not name.startswith("_")]
    features = [name for name in select.values if name not in roles]
    match = Match(table, roles, tuple(computed))
    return Guess(match, select.inputs, used, table, select.text, features if schema.features else unused)
