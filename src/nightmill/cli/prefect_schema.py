"""A new workspace's Prefect database. Replaying Prefect's migrations would take longer than all the rest of a start."""

import sqlite3
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path

SCHEMA = Path(__file__).with_suffix(".sql")
REVISION = "80b8c25269b8"


def create_database(file: Path) -> None:
    """It is left to a Prefect that does not know the revision."""
    migrations = Path(str(distribution("prefect").locate_file("prefect/server/database/_migrations/versions/sqlite")))
    if any(migrations.glob(f"*_{REVISION}_*.py")):
        with closing(sqlite3.connect(file)) as db:
            db.executescript(f"begin;\n{SCHEMA.read_text()}commit")
