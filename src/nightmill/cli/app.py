"""The commands and their options. Each imports what it needs when it is called, so that the quick ones stay quick."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from nightmill import __version__
from nightmill.cli.memory import collect_seldom, share_freed_memory
from nightmill.lib.core.errors import ConfigError, UserError

app = App(
    name="nightmill",
    help="Nightly segments, anomaly alerts, recommendations and policies from your exports.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

ConfigFile = Annotated[
    Path | None, Parameter(name=["--config", "-c"], help="The config; else $NIGHTMILL_CONFIG, else ./nightmill.yaml.")
]
Raw = Annotated[bool, Parameter(help="Leave text that a spreadsheet would run as a formula as it is.")]


@app.command(sort_key=0)
def demo(folder: Path = Path("nightmill-demo"), /, *, nights: int = 1) -> int:
    """Write a simulated shop and server fleet with a config, run every flow and show the results.

    Parameters
    ----------
    nights
        Play up to 7 nights, each with a day's new rows, so that there are trends and movement to see.
    """
    from nightmill.cli.demo import play_demo

    return play_demo(folder, nights)


@app.command(sort_key=0.5)
def init(*paths: str, config: ConfigFile = None, force: bool = False) -> None:
    """Look at your exports, and write a commented nightmill.yaml for them.

    Parameters
    ----------
    paths
        Files, folders or globs.
    force
        Overwrite a config that is there.
    """
    from nightmill.cli.init import write_config

    write_config(paths, config, force=force)


@app.command(sort_key=1)
def run(
    *flows: str,
    config: ConfigFile = None,
    overrides: Annotated[list[str] | None, Parameter(name="--set", json_list=False)] = None,
    as_of: str | None = None,
    force: bool = False,
    trial: bool = False,
) -> int:
    """Run the named flows, or all configured ones, in dependency order.

    Parameters
    ----------
    flows
        Any of ingest, segment, detect, train, refresh and policy, or a plug-in's flow. nightly is all of them.
    overrides
        Change a setting for this run, as dotted.key=value. May be repeated.
    as_of
        Hide the rows after this time, such as 2024-03-01 or 2024-03-01T18:00.
    force
        Release even if nothing changed, the result is no better or a check fails.
    trial
        Fit, evaluate and track, but release nothing.
    """
    from nightmill.cli.run import run_now

    return run_now(config, flows, overrides or [], as_of, force=force, trial=trial)


@app.command(sort_key=2)
def up(*, config: ConfigFile = None) -> int:
    """Start Prefect, MLflow and the schedules, until Ctrl-C."""
    from nightmill.cli.up import serve

    return serve(config)


@app.command(sort_key=3)
def status(*, config: ConfigFile = None, json: bool = False, check: bool = False, grace_hours: float = 3) -> int:
    """Show each flow's release in service, its age, its headline figure and the last outcome.

    Parameters
    ----------
    json
        Print JSON.
    check
        For monitors: list what needs attention, as the report does, and exit with 1 if anything does.
    grace_hours
        With --check, how long after its slot a flow may take to end.
    """
    from nightmill.cli.status import check_health, show_status

    if check:
        return check_health(config, grace_hours)
    show_status(config, as_json=json)
    return 0


@app.command(sort_key=3.5)
def show(kind: Literal["user", "item", "incident"], id: str, /, *, config: ConfigFile = None) -> None:
    """Explain one thing: a user's segment, history and list, an item's neighbours, or an incident."""
    from nightmill.cli.incident import show_incident
    from nightmill.cli.show import show_one

    if kind == "incident":
        show_incident(config, id)
    else:
        show_one(config, kind, id)


@app.command(sort_key=10)
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    from nightmill.flows.engine.project import config_model

    print(json.dumps(config_model().model_json_schema(), indent=2))


@app.command(sort_key=7.5)
def label(incident_id: str, verdict: Literal["real", "harmless"], /, *, config: ConfigFile = None) -> None:
    """Say whether an incident was real or harmless. The next detect uses it."""
    from nightmill.cli.incident import label_incident

    label_incident(config, incident_id, verdict)


@app.command(sort_key=4)
def query(
    sql: str, /, *, config: ConfigFile = None, format: Literal["csv", "json", "table"] | None = None, raw: Raw = False
) -> None:
    """Run read-only DuckDB SQL over the lake and the output tables, by name.

    Parameters
    ----------
    format
        By default a table on a terminal, and CSV when piped.
    """
    from nightmill.cli.query import show_query

    show_query(config, sql, format or ("table" if sys.stdout.isatty() else "csv"), raw=raw)


@app.command(sort_key=5)
def predict(pairs: Path, /, *, config: ConfigFile = None, raw: Raw = False) -> None:
    """Add predicted_rating to a CSV file's user_id,item_id rows, and print them in their order."""
    from nightmill.cli.predict import show_predictions

    show_predictions(config, pairs, raw=raw)


@app.command(sort_key=5.5)
def audience(item_id: str, /, *, config: ConfigFile = None, size: int = 100, raw: Raw = False) -> None:
    """Print the users who are most likely to take an item, best first, as CSV.

    Parameters
    ----------
    size
        How many users.
    """
    from nightmill.cli.audience import show_audience

    show_audience(config, item_id, size, raw=raw)


@app.command(sort_key=6)
def rollback(flow: str, /, *, config: ConfigFile = None, to: int | None = None) -> None:
    """Put an earlier release back in service, and pin it there.

    Parameters
    ----------
    to
        The release's number; by default the one that was in service before.
    """
    from nightmill.flows.engine.project import load_project
    from nightmill.flows.engine.release import rollback

    release = rollback(load_project(config), flow, to)
    print(f"{flow} release {release.number} is in service: {release.headline}")
    print(f"It is pinned: runs of {flow} are trials until `nightmill resume {flow}`.")


@app.command(sort_key=7)
def resume(flow: str, /, *, config: ConfigFile = None) -> None:
    """Lift the pin that rollback set, so that the flow releases again."""
    from nightmill.flows.engine.project import load_project
    from nightmill.flows.engine.release import resume

    print(
        f"{flow} releases again from its next run." if resume(load_project(config), flow) else f"{flow} is not pinned."
    )


@app.command(sort_key=8)
def retract(file: str, /, *, config: ConfigFile = None, version: int | None = None) -> None:
    """Take a wrong file's rows out of the lake. Rows that other files also brought stay.

    Parameters
    ----------
    version
        For a file that was ingested in several versions, which one, from 1. By default the latest.
    """
    from nightmill.cli.terminal import output, text
    from nightmill.flows.engine.project import load_project
    from nightmill.lib.ingest.retraction import retract

    project = load_project(config)
    for line in retract(project.workspace, project.config.sources, project.config.folder, file, version):
        output().print(text(line), soft_wrap=True)
    print("The next `nightmill run` brings the results in line.")


@app.command(sort_key=9)
def forget(user_id: str, /, *, config: ConfigFile = None) -> int:
    """Erase a person from the lake, the releases, the models and the deliveries, and keep them out of later exports."""
    from nightmill.cli.forget import forget_user

    return forget_user(config, user_id)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    if words is None:
        collect_seldom()
        share_freed_memory()
    words = list(sys.argv[1:] if words is None else words)
    if words[:1] in (["-c"], ["--config"]):
        words = words[2:3] + words[:2] + words[3:]
    try:
        code = app(words, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        return 2
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would report the pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        print(f"nightmill: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return code or 0
