"""From a user's paths to the sources that they hold, with what was guessed and what must be asked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.column_names import NORMAL_RUNNING, hinted_table, mentions
from nightmill.lib.ingest.formats.dialect import comma_signs
from nightmill.lib.ingest.infer.file_groups import FileGroup, exports_at, group_files, source_paths
from nightmill.lib.ingest.infer.roles import MEASUREMENTS, Match, match_table, name_columns
from nightmill.lib.ingest.infer.sample import Values, pool
from nightmill.lib.ingest.normalize.date_order import check_order, shown_order
from nightmill.lib.ingest.normalize.numbers import UNIT, decimal_mark, define_numbers, mark_signs
from nightmill.lib.ingest.normalize.times import define_times, parse_written_times
from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.tables import BadFile, plain, schema_of


@dataclass(frozen=True)
class Question:
    """A setting that the data leaves open, and without which ingest refuses the files."""

    setting: str
    example: str
    why: str


@dataclass
class Guess:
    match: Match
    files: list[Path]
    columns: dict[str, Values]
    delimiter: str | None
    header: tuple[str, ...] | None
    normal: bool
    """Whether these are measurements whose name says that they show normal running."""
    table: str = ""
    paths: list[str] = field(default_factory=list)
    date_order: DateOrder | None = None
    questions: list[Question] = field(default_factory=list)
    fit_on: str | None = None

    @property
    def mapping(self) -> dict[str, str]:
        """The source's `columns`. A feature that has a reserved name, but not its kind of values, is renamed."""
        roles, schema = self.match.roles, schema_of(self.table)
        clashes = [name for name in self.unused if plain(name) in schema.columns and plain(name) not in roles]
        renamed = {f"own_{plain(name)}": name for name in clashes if schema.features and self.columns[name].filled}
        return {role: name for role, name in roles.items() if plain(name) != role} | renamed

    @property
    def unused(self) -> list[str]:
        return [name for name in self.columns if name not in self.match.roles.values()]


@dataclass(frozen=True)
class Proposal:
    guesses: list[Guess]
    left_out: list[tuple[list[Path], str]]
    """Files that feed no table, with the cause."""


def propose(paths: Sequence[str], home: Path) -> Proposal:
    """Relative `paths` start at the current folder, and those of the result at `home`, the config's folder."""
    given = [os.path.normpath(Path(path).expanduser().absolute()) for path in paths]
    exports: dict[Path, Export] = {}
    for path, whole in zip(paths, given, strict=True):
        if not (found := exports_at(whole, home)):
            raise ConfigError(f"No export is at {path}. Name files, folders, or globs such as 'exports/*.csv'.")
        exports |= {export.path: export for export in found}
    groups, unread = group_files(list(exports.values()))
    guesses: list[Guess] = []
    left_out = [([file], cause) for file, cause in unread.items()]
    for group in groups:
        try:
            guess = _guess(group)
        except BadFile as error:
            left_out.append((group.files, str(error)))
            continue
        if same := next((other for other in guesses if _one_source(other, guess)), None):
            same.files += guess.files
            for name in same.columns.keys() & guess.columns.keys():
                same.columns[name] = Values(same.columns[name].cells + guess.columns[name].cells)
        else:
            guesses.append(guess)
    _name_tables(guesses)
    with sql.connect() as db:
        define_times(db, "UTC")
        define_numbers(db)
        for guess in guesses:
            guess.paths = source_paths(guess.files, given, unread, home)
            _check_dates(db, guess)
            _check_numbers(db, guess)
    return Proposal(guesses, left_out)


def _guess(group: FileGroup) -> Guess:
    first, columns = group.samples[0], pool(group.samples)
    hint, own = hinted_table(first.file), first.columns
    header = None if first.headed else name_columns(columns, hint)
    if header:
        columns, own = (dict(zip(header, one.values(), strict=True)) for one in (columns, own))
    match = match_table(columns, hint, one_per_row=lambda name: own[name].distinct >= 0.9 * len(own[name].cells))
    normal = match.table == MEASUREMENTS and mentions(first.file, NORMAL_RUNNING)
    return Guess(match, group.files, columns, first.delimiter, header, normal, match.table)


def _one_source(one: Guess, other: Guess) -> bool:
    """An export that has gained a column is still the same export."""
    return _alike(one, other) and (one.mapping, one.header, one.normal) == (other.mapping, other.header, other.normal)


def _alike(one: Guess, other: Guess) -> bool:
    ours, theirs = (set(map(plain, guess.match.numbers)) for guess in (one, other))
    same_numbers = one.match.table != MEASUREMENTS or ours <= theirs or theirs <= ours
    return same_numbers and (one.match.table, one.match.entity) == (other.match.table, other.match.entity)


def _name_tables(guesses: Sequence[Guess]) -> None:
    """Each kind of measurements gets a table of its own. Detectors are fitted on the normal running of their kind."""
    measured = [guess for guess in guesses if guess.match.table == MEASUREMENTS]
    live = [guess for guess in measured if not guess.normal]
    for guess in measured:
        served = [other for other in live if guess.normal and _alike(guess, other)]
        guess.normal = bool(served)
        stem = re.match(r"[a-z]*", guess.files[0].name.lower())
        name = "reference" if served else MEASUREMENTS
        if len(live) > 1 and stem and stem[0]:
            name = f"{name}_{stem[0][:40]}"
        taken = {other.table for other in measured[: measured.index(guess)]}
        guess.table = f"{name}_{len(taken) + 1}" if name in taken else name
        for other in served:
            other.fit_on = guess.table


def _check_dates(db: sql.Connection, guess: Guess) -> None:
    """Set the order of day, month and year that ingest would find, or ask for it."""
    if "time" not in guess.match.roles or not (times := guess.columns[guess.match.roles["time"]]).dated:
        return
    _stage(db, {"time": times.filled})
    dates = parse_written_times(db, "cells").get(0, [])
    try:
        if not (order := shown_order([dates])):
            check_order(dates, None)
        guess.date_order = order
    except BadFile:
        why = f"'{dates[0].text}' may have the day first (dmy), the month (mdy) or the year (ymd)"
        guess.questions.append(Question("date_order", "dmy", why))


def _check_numbers(db: sql.Connection, guess: Guess) -> None:
    """Ask for the decimal mark if ingest would, as for 1,200 when no other number shows the mark."""
    kinds = schema_of(guess.table).columns
    names = [*guess.match.numbers, *(name for role, name in guess.match.roles.items() if kinds[role] == "number")]
    if not (guess.delimiter and names):
        return
    _stage(db, columns := {f"number_{place}": guess.columns[name].filled for place, name in enumerate(names)})
    signs = mark_signs(db, "cells", [f"regexp_replace({name}, {sql.literal(UNIT)}, '\\1')" for name in columns]).get(0)
    if signs and signs.doubtful:
        try:
            decimal_mark(signs, comma_signs([values.filled for values in guess.columns.values()], guess.delimiter), {})
        except BadFile:
            why = f'\'{signs.doubtful[1]}\' may have decimals or thousands: the decimal mark is "." or ","'
            guess.questions.append(Question("decimal", '"."', why))


def _stage(db: sql.Connection, columns: Mapping[str, Sequence[str]]) -> None:
    """Make the view `cells`, which looks like the staged rows of the file number 0."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]
    cells = pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(columns, pa.string())))
    db.from_arrow(cells).project("*, 0 as _delivery, row_number() over () as _line").create_view("cells")
