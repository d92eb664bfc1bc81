"""The workspace's own MLflow database: creating it, migrating it, and mending its paths after a move.

MLflow is imported only when there is a schema to build, so `status` stays quick.
"""

import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from nightmill.lib.core.errors import UserError, one_line
from nightmill.lib.store.atomic import replacing, write_text
from nightmill.lib.store.workspace import Workspace

BACKUP = "before-upgrade.db"
ABSOLUTE_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def database(workspace: Workspace) -> Path:
    return workspace.mlflow / "mlflow.db"


def store_uri(workspace: Workspace) -> str:
    return f"sqlite:///{database(workspace)}"


def artifact_root(workspace: Workspace) -> str:
    return (workspace.mlflow / "artifacts").as_uri()


def prepare_database(workspace: Workspace) -> None:
    """Make the database ready for the installed MLflow, whose version is kept in SQLite's `user_version`."""
    file, record, root = database(workspace), workspace.mlflow / "artifact_root.txt", artifact_root(workspace)
    installed = int("".join(part.zfill(3) for part in version("mlflow").split(".")[:2]))
    if not file.exists() or _value(file, "pragma user_version") != installed:
        with workspace.lock("mlflow"):
            if not file.exists() or _value(file, "pragma user_version") != installed:
                _migrate(file, installed)
    if not record.exists() or record.read_text() != root:
        with workspace.lock("mlflow"):
            _move_paths(file, record.read_text() if record.exists() else root, root)
            write_text(record, root)


def logged_model_names(workspace: Workspace) -> dict[str, str]:
    """By id, the deleted ones too, which MLflow's client does not list."""
    if not database(workspace).exists():
        return {}
    with closing(sqlite3.connect(database(workspace), timeout=60)) as db:
        return dict(db.execute("select model_id, name from logged_models"))


def _migrate(file: Path, installed: int) -> None:
    """On a copy, because a database whose migration was killed halfway never opens again."""
    draft = file.with_name("migrating.db")
    file.parent.mkdir(parents=True, exist_ok=True)
    for leftover in file.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    if file.exists():
        _copy(file, draft)
    _upgrade_schema(draft, file)
    _value(draft, f"pragma user_version = {installed}")
    if not file.exists():
        draft.rename(file)
        return
    revision = "select version_num from alembic_version"
    if _value(draft, revision) == _value(file, revision):
        _value(file, f"pragma user_version = {installed}")
    else:
        with replacing(file.with_name(BACKUP)) as backup:
            _copy(file, backup)
        _copy(draft, file)
    draft.unlink()


def _upgrade_schema(draft: Path, file: Path) -> None:
    from mlflow.db import commands

    try:
        commands.main(["upgrade", f"sqlite:///{draft}"], standalone_mode=False)
    except Exception as error:
        draft.unlink(missing_ok=True)
        if not file.exists():
            raise
        raise UserError(
            f"MLflow {version('mlflow')} cannot migrate {file}, which is unchanged ({one_line(error)}). "
            "If a newer MLflow wrote it, install that version again."
        ) from error


def _move_paths(file: Path, old: str, root: str) -> None:
    """MLflow stores artifact paths as absolute ones, and has no call that changes them."""
    with closing(sqlite3.connect(file, timeout=60)) as db, db:
        for table, column in ABSOLUTE_PATHS:
            db.execute(
                f"update {table} set {column} = :root || substr({column}, length(:old) + 1)"
                f" where substr({column}, 1, length(:old)) = :old",
                {"old": old, "root": root},
            )


def _copy(source: Path, target: Path) -> None:
    """One transaction in the target, so a process that has it open sees the old content or the new."""
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
        old.backup(new)


def _value(file: Path, query: str) -> object:
    with closing(sqlite3.connect(file, timeout=60)) as db:
        return next((row[0] for row in db.execute(query)), None)
