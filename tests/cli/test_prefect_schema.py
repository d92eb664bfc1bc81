import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

from nightmill.cli.prefect_schema import REVISION, create_database

MIGRATE = f"""
import asyncio
from prefect.server.database.alembic_commands import alembic_upgrade
from prefect.utilities.asyncutils import run_sync_in_worker_thread
asyncio.run(run_sync_in_worker_thread(alembic_upgrade, "{REVISION}"))
"""


def content(file):
    """The order of a table's constraints is left to chance."""
    with closing(sqlite3.connect(file)) as db:
        return sorted(sorted(re.findall(r"\w+", statement)) for statement in db.iterdump())


def test_a_new_database_is_the_one_that_prefects_migrations_make(tmp_path):
    url = f"sqlite+aiosqlite:///{tmp_path / 'migrated.db'}"
    env = os.environ | {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_DATABASE_CONNECTION_URL": url}
    subprocess.run([sys.executable, "-c", MIGRATE], env=env, check=True)
    create_database(tmp_path / "made.db")
    assert content(tmp_path / "made.db") == content(tmp_path / "migrated.db")
