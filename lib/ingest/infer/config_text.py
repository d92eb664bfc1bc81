"""A proposal as a commented `nightmill.yaml`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

import yaml

from nightmill.lib.core.secrets import VARIABLE
from nightmill.lib.ingest.formats.column_names import words
from nightmill.lib.ingest.infer.guess import Guess
from nightmill.lib.ingest.infer.inputs import Input
from nightmill.lib.ingest.infer.proposal import Proposal
from nightmill.lib.ingest.infer.roles import MEASUREMENTS
from nightmill.lib.ingest.tables import MONEY, schema_of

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
    yield from guess.notes
    for variable in {name for one in guess.inputs.values() for name in VARIABLE.findall(one.settings.get("url", ""))}:
        yield f"Each run needs the environment variable {variable}."
    if any(one.header for one in guess.inputs.values()):
        yield "There is no header line, so the columns are named by their values and order."
    if guess.date_order:
        yield f"Dates have the {FIRST[guess.date_order]} first."
    if guess.unused and not guess.match.metric:
        kept = "Features" if schema_of(guess.table).features else "Not used"
        yield f"{kept}: {_some(guess.unused)}."
    if guess.personal:
        yield f"Left out as personal: {_some(guess.personal)}."
    if guess.mode == "snapshot":
        yield "As a snapshot, the newest catalogue replaces the last, and an item that it lacks is not offered."
    if guess.match.metric:
        yield f"This is long format: each value of {guess.match.metric} is a metric, and counters become rates."
    if guess.match.entity:
        yield f"Each value of {guess.match.entity} gets a baseline of its own."
    elif guess.match.table == MEASUREMENTS:
        yield "No column seems to tell machines apart. If one does, make it the detector's `entity`."
    if guess.normal:
        yield "By its name this is normal running, so the detector is fitted on it."


def printable(text: str) -> str:
    """One line, with line breaks and control characters spelled out."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _source(guess: Guess) -> Iterator[str]:
    """An input whose files no single path finds makes a source for each of its paths."""
    yield from map(_comment, remarks(guess))
    for paths in product(*(one.paths for one in guess.inputs.values())):
        yield f"- table: {guess.table}"
        yield from (f"  {line}" for line in _settings(guess, paths))


def _settings(guess: Guess, paths: Sequence[str]) -> Iterator[str]:
    origins = {name: _origin(one, path) for (name, one), path in zip(guess.inputs.items(), paths, strict=True)}
    if len(origins) == 1 and not (guess.query and "url" in origins["rows"]):
        yield from (f"{setting}: {value}" for setting, value in origins["rows"].items())
    else:
        yield "files:"
        for name, origin in origins.items():
            settings = ", ".join(f"{setting}: {value}" for setting, value in origin.items())
            yield f"  {_scalar(name)}: " + (origin["path"] if len(origin) == 1 else f"{{{settings}}}")
    if guess.query and guess.query.replace("\n", "").isprintable():
        yield "query: |"
        yield from (f"  {line}" for line in guess.query.splitlines())
    elif guess.query:
        yield f"query: {_scalar(guess.query)}"
    if guess.mapping:
        yield "columns:  # nightmill's name: the file's"
        yield from (f"  {_scalar(role)}: {_scalar(name) if name else 'null'}" for role, name in guess.mapping.items())
    if guess.mode:
        yield f"mode: {guess.mode}"
    if guess.date_order:
        yield f"date_order: {guess.date_order}"
    for question in guess.questions:
        yield _comment(f"EDIT: set the next line, and remove its #. {question.why}.")
        yield f"# {question.setting}: {question.example}"
    if guess.doubts:
        yield _comment("EDIT: correct this source if need be, and then delete the next line.")
        yield f"unconfirmed: {_scalar(printable('; '.join(guess.doubts)))}"


def _origin(one: Input, path: str) -> dict[str, str]:
    """The settings that say where an input is and how it is laid out, as YAML."""
    origin = {
        key: _scalar(text) for key, text in (({} if "url" in one.settings else {"path": path}) | one.settings).items()
    }
    return origin | ({"delimiter": _scalar(one.delimiter or ","), "header": _list(one.header)} if one.header else {})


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
    if any(guess.table in ("events", "ratings") and not guess.payments for guess in guesses):
        yield from ("", "# Lists of n items for each user, which should be right for horizon_days.")
        yield "recommend: {n: 20, horizon_days: 14}"
    if any(map(_has_priced_orders, guesses)):
        yield from ("", "# Forecasts what each customer will spend in horizon_days, and who is about to leave.")
        yield "value: {horizon_days: 90}"
    yield from ("", "# `nightmill up` starts the flows on this schedule.", 'schedules: {nightly: "0 2 * * *"}')


def _has_priced_orders(guess: Guess) -> bool:
    return guess.table == "events" and not guess.payments and bool({"price", "amount"} & guess.match.roles.keys())


def _detector(guess: Guess) -> tuple[str, str] | None:
    if guess.table == "events" and set(MONEY) & set(guess.match.roles):
        return "payments" if guess.payments else "orders", "table: events"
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
