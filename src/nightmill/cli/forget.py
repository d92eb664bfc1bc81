"""`nightmill forget`: erase a person, and say what was done and what is out of reach."""

from pathlib import Path

from nightmill.flows.engine.forget import forget
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.progress import console

OUT_OF_REACH = """\
Not reached:
  - your own exports, and backups or copies of the workspace and of delivered tables
  - on S3, old versions in a versioned bucket, and what other machines have cached
  - ids in columns other than user_id that no flow declares, in the names of columns, or in a query's cursor
  - alerts, messages on existing Prefect and MLflow servers, and the pixels of plots
  - their share in totals and in what models learned from everybody, until the next `nightmill run` replaces those"""


def forget_user(config_file: Path | None, user_id: str) -> int:
    project = load_project(config_file)
    erased = forget(project, user_id)
    found = {f"rows of the lake's {table}": rows for table, rows in erased.lake_rows.items()}
    found |= {
        "rows of releases": erased.release_rows,
        "rows of tables logged in MLflow": erased.logged_rows,
        "entries in saved models": erased.models,
    }
    if any(found.values()):
        print("Erased:", *(f"  {count:>7,} {what}" for what, count in found.items() if count), sep="\n")
    else:
        print("The workspace has no row with this id. Letter case and leading zeros count.")
    print("Old versions of the lake's tables about people are gone, and ingest keeps this id out from now on.")
    print(OUT_OF_REACH)
    if project.config.servers.mlflow_url:
        print("  - in MLflow: backups, other workspaces' and names' runs, and files of models deleted there by hand")
    for fault in erased.faults:
        console.print(fault, markup=False)
    if erased.faults:
        console.print("These places may still hold the person. Mend the cause, and run this command again.")
    return 1 if erased.faults else 0
