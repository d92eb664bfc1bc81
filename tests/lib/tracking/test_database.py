"""The workspace's MLflow database under another version of MLflow."""

import sqlite3
from contextlib import closing

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

from nightmill.lib.core.errors import UserError
from nightmill.lib.tracking.database import BACKUP, database, store_uri
from nightmill.lib.tracking.experiment import open_experiment

REVISION = "select version_num from alembic_version"


def execute(file, query):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(query).fetchall()


def test_an_older_schema_is_backed_up_and_migrated(project):
    file = database(project.workspace)
    newest = execute(file, REVISION)
    execute(file, "insert into experiments (experiment_id, name, lifecycle_stage) values (7, 'test', 'active')")
    command.downgrade(_get_alembic_config(store_uri(project.workspace)), "-1")
    execute(file, "pragma user_version = 0")
    older = execute(file, REVISION)
    file.with_name("migrating.db").write_text("what a kill left")

    assert open_experiment(project.workspace, "test").experiment_id == "7"
    assert execute(file, REVISION) == newest != older == execute(file.with_name(BACKUP), REVISION)


def test_a_newer_schema_is_named_and_left_alone(project):
    file = database(project.workspace)
    execute(file, "update alembic_version set version_num = 'future'")
    execute(file, "pragma user_version = 9000")
    before = file.read_bytes()
    with pytest.raises(UserError, match="If a newer MLflow wrote it, install that version"):
        open_experiment(project.workspace, "test")
    assert file.read_bytes() == before
