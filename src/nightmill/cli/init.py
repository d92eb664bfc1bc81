"""`nightmill init`: write a config for a user's exports, and say what was guessed."""

import os
import shlex
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from nightmill.flows.engine.project import Project, load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.ingest.infer.config_text import config_text, printable, remarks, some_of
from nightmill.lib.ingest.infer.proposal import Proposal, propose
from nightmill.lib.ingest.infer.totals import is_quick, trial_totals
from nightmill.lib.store.atomic import write_text

MOST_LISTED = 20


def write_config(paths: Sequence[str], file: Path | None, *, force: bool) -> None:
    target = Path(os.path.normpath(Path(file or "nightmill.yaml").expanduser().absolute()))
    if not paths:
        raise ConfigError("Name the exports to look at, as in `nightmill init exports/`.")
    if target.is_dir():
        raise ConfigError(f"{target} is a folder. Give -c a file, such as {target / 'nightmill.yaml'}.")
    if target.exists() and not force:
        raise ConfigError(f"{target} exists. Add --force to replace it, or name another file with -c.")
    proposal = propose(paths, target.parent)
    left_out = [f"Left out {some_of(files, target.parent)}: {cause}." for files, cause in proposal.left_out]
    if len(left_out) > MOST_LISTED:
        left_out[MOST_LISTED:] = [f"Left out {len(left_out) - MOST_LISTED:,} more."]
    if not proposal.guesses:
        advice = "Write `sources` by hand, with `columns` to say which column is which."
        raise ConfigError("\n".join(["No table was recognised.", *map(printable, left_out), advice]))
    write_text(target, config_text(proposal, target.parent))
    project = load_project(target)
    option = f" -c {shlex.quote(str(file or target.name))}" if file or os.environ.get("NIGHTMILL_CONFIG") else ""
    wrote = f"Wrote {file or target.name}, with the flows {', '.join(project.flows)}."
    report = chain(_guesses(proposal), left_out, ["", wrote], _totals(project, option), [""], _edits(proposal))
    for line in chain(report, [f"Next: nightmill run{option}"]):
        print(printable(line), flush=True)


def _guesses(proposal: Proposal) -> Iterator[str]:
    for guess in proposal.guesses:
        count = f"{len(guess.files):,} file{'s' * (len(guess.files) > 1)}"
        sheets = [one.settings["sheet"] for one in guess.inputs.values() if "sheet" in one.settings]
        yield f"{guess.table}: {', '.join(guess.paths)} ({', '.join([count, *sheets])})"
        if roles := [role if role == name else f"{role} = {name}" for role, name in guess.match.roles.items()]:
            yield f"  Columns: {', '.join(roles)}."
        yield from (f"  {remark}" for remark in remarks(guess))


def _totals(project: Project, option: str) -> Iterator[str]:
    config = project.config
    if not is_quick(config.sources, config.folder):
        yield f"The exports may take long to read. `nightmill run ingest{option}` loads them and prints their totals."
        return
    yield "Compare what it yields with your books:"
    yield from (f"  {line}" for line in trial_totals(config.sources, config.folder, config.timezone))


def _edits(proposal: Proposal) -> Iterator[str]:
    if any("time" in guess.match.roles for guess in proposal.guesses):
        yield "Times without an offset are taken as UTC. If they are local, set `timezone` before the first run."
    for guess in proposal.guesses:
        for question in guess.questions:
            yield f"Edit needed: set `{question.setting}` for {', '.join(guess.paths)}. {question.why}."
        for doubt in guess.doubts:
            yield f"Edit needed: check {guess.table}, and then delete its `unconfirmed` line: {doubt}."
