"""A proposal as a commented `nightmill.yaml`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import yaml

from nightmill.lib.ingest.formats.column_names import words
from nightmill.lib.ingest.infer.proposal import Guess, Proposal
from nightmill.lib.ingest.infer.roles import MEASUREMENTS
from nightmill.lib.ingest.tables import schema_of

FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}


def config_text(proposal: Proposal, home: Path) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", words(home.name)))[:60] or "nightmill"
    lines = [
        "# Written by `nightmill init` from a sample of the files. Check its guesses, then start `nightmill run`.",
        f"name: {_scalar(name)}",
        "timezone: UTC  # of times without an offset, and of schedules; for example Europe/London",
        "",
        "sources:",
    ]
    for guess in proposal.guesses:
        lines += [f"  {line}" for line in _source(guess)]
    for files, cause in proposal.left_out:
        lines.append(f"  {_comment(f'Left out {some_of(files, home)}: {cause}.')}")
    return "\n".join([*lines, *_flows(proposal.guesses), ""])


def some_of(files: Sequence[Path], home: Path) -> str:
    first = files[0].relative_to(home) if files[0].is_relative_to(home) else files[0]
    return f"{first} and {len(files) - 1:,} more" if len(files) > 1 else str(first)


def remarks(guess: Guess) -> Iterator[str]:
    """What a user should check or know about a source, beyond its columns."""
    if guess.header:
        yield "There is no header line, so the columns are named by their values and order."
    if guess.date_order:
        yield f"Dates have the {FIRST[guess.date_order]} first."
    if guess.unused:
        kept = "Features" if schema_of(guess.table).features else "Not used"
        more = f" and {len(guess.unused) - 8:,} more" if len(guess.unused) > 8 else ""
        yield f"{kept}: {', '.join(guess.unused[:8])}{more}."
    if guess.match.entity:
        yield f"Each value of {guess.match.entity} gets a baseline of its own."
    elif guess.match.table == MEASUREMENTS:
        yield "No column seems to tell machines apart. If one does, make it the detector's `entity`."
    if guess.normal:
        yield "By its name this is normal running, so the detector is fitted on it."


def printable(text: str) -> str:
    """One line, with line breaks and control characters spelled out."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _source(guess: Guess) -> Iterator[str]:
    yield from map(_comment, remarks(guess))
    for path in guess.paths:
        yield f"- table: {guess.table}"
        yield f"  path: {_scalar(path)}"
        if guess.header:
            yield f"  delimiter: {_scalar(guess.delimiter or ',')}"
            yield f"  header: {_list(guess.header)}"
        if guess.mapping:
            yield "  columns:  # nightmill's name: the file's"
            yield from (f"    {role}: {_scalar(name)}" for role, name in guess.mapping.items())
        if guess.date_order:
            yield f"  date_order: {guess.date_order}"
        for question in guess.questions:
            yield f"  {_comment(f'EDIT: set the next line, and remove its #. {question.why}.')}"
            yield f"  # {question.setting}: {question.example}"


def _flows(guesses: Sequence[Guess]) -> Iterator[str]:
    behaviour = any(guess.table in ("events", "ratings") for guess in guesses)
    features = [name for guess in guesses if guess.table == "users" for name in guess.match.numbers]
    if behaviour:
        yield from ("", "# Groups users by their behaviour.", "segment: {k: auto}")
    elif features:
        yield from ("", "# Groups users by these columns.", f"segment: {{k: auto, features: {_list(features)}}}")
    if detectors := dict(filter(None, map(_detector, guesses))):
        yield from ("", "# Flags unusual rows, and groups them into incidents.", "detect:")
        yield from (f"  {name}: {{{settings}}}" for name, settings in detectors.items())
    if behaviour:
        yield from ("", "# Lists of n items for each user, which should be right for horizon_days.")
        yield "recommend: {n: 20, horizon_days: 14}"
    yield from ("", "# `nightmill up` starts the flows on this schedule.", 'schedules: {nightly: "0 2 * * *"}')


def _detector(guess: Guess) -> tuple[str, str] | None:
    if guess.table == "events" and {"quantity", "price"} & set(guess.match.roles):
        return "orders", "table: events"
    if guess.match.table != MEASUREMENTS or guess.normal:
        return None
    settings = {"table": guess.table, "entity": guess.match.entity, "fit_on": guess.fit_on}
    return guess.table, ", ".join(f"{key}: {_scalar(value)}" for key, value in settings.items() if value)


def _scalar(text: str) -> str:
    if re.fullmatch(r"[A-Za-z/][\w./*-]*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def _list(names: Iterable[str]) -> str:
    return f"[{', '.join(map(_scalar, dict.fromkeys(names)))}]"


def _comment(text: str) -> str:
    return f"# {printable(text)}"
