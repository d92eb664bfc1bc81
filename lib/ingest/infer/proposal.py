"""From a user's paths to the sources that they hold, with what was guessed and what must be asked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.secrets import is_url
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.dialect import comma_signs
from nightmill.lib.ingest.infer.assignment import assign_tables
from nightmill.lib.ingest.infer.file_groups import exports_at, group_files, source_paths
from nightmill.lib.ingest.infer.guess import Guess, Question
from nightmill.lib.ingest.infer.inputs import Input, file_input
from nightmill.lib.ingest.infer.roles import MEASUREMENTS
from nightmill.lib.ingest.infer.sample import Values
from nightmill.lib.ingest.normalize.date_order import check_order, shown_order
from nightmill.lib.ingest.normalize.numbers import UNIT, decimal_mark, define_numbers, mark_signs
from nightmill.lib.ingest.normalize.times import define_times, parse_written_times
from nightmill.lib.ingest.tables import BadFile, plain, schema_of


@dataclass(frozen=True)
class Proposal:
    guesses: list[Guess]
    left_out: list[tuple[list[Path], str]]
    """Files that feed no table, with the cause."""


def propose(paths: Sequence[str], home: Path) -> Proposal:
    """`paths` may hold database URLs.

    Relative ones start at the current folder, and those of the result at `home`, the config's folder.
    """
    given = {path: os.path.normpath(Path(path).expanduser().absolute()) for path in paths if not is_url(path)}
    exports: dict[Path, Export] = {}
    for path, whole in given.items():
        if not (found := exports_at(whole, home)):
            raise ConfigError(f"No export is at {path}. Name files, folders, or globs such as 'exports/*.csv'.")
        exports |= {export.path: export for export in found}
    groups, unread = group_files(list(exports.values()))
    guesses, causes = assign_tables([*map(file_input, groups), *_database_inputs(list(filter(is_url, paths)))])
    _name_tables(guesses := _merged(guesses))
    with sql.connect() as db:
        define_times(db, "UTC")
        define_numbers(db)
        for guess in guesses:
            for one in guess.inputs.values():
                one.paths = one.paths or source_paths(one.files, list(given.values()), unread, home)
            _check_dates(db, guess)
            _check_numbers(db, guess)
    left_out = [([file], cause) for file, cause in unread.items()]
    for one, cause in causes.items():
        left_out.append((one.files, f"in '{one.settings['sheet']}', {cause}" if "sheet" in one.settings else cause))
    return Proposal(guesses, left_out)


def _database_inputs(urls: Sequence[str]) -> list[Input]:
    if not urls:
        return []
    from nightmill.lib.ingest.infer.database_tables import database_inputs, without_password  # Slow to load.

    variables = (f"DATABASE_PASSWORD{f'_{place + 1}' if place else ''}" for place in range(len(urls)))
    return [one for url in map(without_password, urls, variables) for one in database_inputs(url)]


def _merged(found: Sequence[Guess]) -> list[Guess]:
    guesses: list[Guess] = []
    for guess in found:
        if same := next((other for other in guesses if _one_source(other, guess)), None):
            same.inputs = {"rows": replace(same.main, files=same.files + guess.files)}
            same.doubts = list(dict.fromkeys(same.doubts + guess.doubts))
            for name in same.columns.keys() & guess.columns.keys():
                same.columns[name] = Values(same.columns[name].cells + guess.columns[name].cells)
        else:
            guesses.append(guess)
    return guesses


def _one_source(one: Guess, other: Guess) -> bool:
    """An export that has gained a column is still the same export."""
    ours, theirs = (
        (guess.mapping, guess.query, guess.normal, guess.main.header, guess.main.settings) for guess in (one, other)
    )
    return len(one.inputs) == len(other.inputs) == 1 and _alike(one, other) and ours == theirs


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
    if not (times := guess.columns.get(guess.match.roles.get("time", ""))) or not times.dated:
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
    names = [*guess.match.numbers, *(name for role, name in guess.match.roles.items() if kinds.get(role) == "number")]
    names, delimiter = [name for name in names if name in guess.columns], guess.main.delimiter
    if not (delimiter and names):
        return
    _stage(db, columns := {f"number_{place}": guess.columns[name].filled for place, name in enumerate(names)})
    signs = mark_signs(
        db, "cells", [f"regexp_replace({name}, {sql.literal(UNIT)}, '\\1')" for name in columns], {}
    ).get(0)
    if signs and signs.doubtful:
        try:
            decimal_mark(signs, comma_signs([values.filled for values in guess.columns.values()], delimiter), {})
        except BadFile:
            why = f'\'{signs.doubtful[1]}\' may have decimals or thousands: the decimal mark is "." or ","'
            guess.questions.append(Question("decimal", '"."', why))


def _stage(db: sql.Connection, columns: Mapping[str, Sequence[str]]) -> None:
    """Make the view `cells`, which looks like the staged rows of the file number 0."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]
    cells = pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(columns, pa.string())))
    db.from_arrow(cells).project("*, 0 as _delivery, row_number() over () as _line").create_view("cells")
