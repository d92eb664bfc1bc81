"""A database's tables as inputs."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import sqlalchemy as sa

from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.core.secrets import IN_ADDRESS, VARIABLE, bare_url, expand, scrubbed
from nightmill.lib.ingest.extract.database.query import LOCK_SECONDS
from nightmill.lib.ingest.infer.inputs import MOST_KEYS, Input, input_name
from nightmill.lib.ingest.infer.sample import ROWS, Values, cell_text
from nightmill.lib.store.databases import with_database

T = TypeVar("T")


def without_password(url: str, variable: str) -> str:
    """The password moves into the environment variable, so that this process can still log in."""

    def hide(found: re.Match[str]) -> str:
        group = found.lastindex or 0
        if not found[group] or VARIABLE.search(found[group]):
            return found[0]
        os.environ[variable] = found[group]
        return f"{url[found.start() : found.start(group)]}${{{variable}}}{url[found.end(group) : found.end()]}"

    return IN_ADDRESS.sub(hide, url)


def database_inputs(url: str) -> list[Input]:
    """The tables of the default schema that have rows. `url` holds no password."""
    if re.match(r"https?://", url, re.IGNORECASE):
        raise ConfigError(f"init cannot look at {bare_url(url)}. Download the file, or add it to `sources` by hand.")
    url = re.sub(r"^(sqlite[\w+]*:///)(?!file:|\$)(.+)", lambda found: f"{found[1]}{Path(found[2]).absolute()}", url)
    if url.startswith("sqlite:////") and not Path(file := url.removeprefix("sqlite:///").split("?")[0]).is_file():
        raise ConfigError(f"No SQLite file is at {file}.")
    return _ask(url, lambda db: [one for table in sa.inspect(db).get_table_names() if (one := _sample(db, url, table))])


def _sample(db: sa.Connection, url: str, table: str) -> Input | None:
    result = db.execute(sa.select(sa.text("*")).select_from(sa.table(table)).limit(2 * ROWS))
    names, rows = list(result.keys()), result.all()
    if not rows:
        return None
    columns = {name: Values([cell_text(row[place]) for row in rows]) for place, name in enumerate(names)}
    settings = {"url": url, "query": f"select * from {db.dialect.identifier_preparer.quote(table)}"}
    whole = partial(_whole_column, url, table)
    return Input(input_name(table), [Path(table)], columns, columns, whole, settings, paths=[table])


def _whole_column(url: str, table: str, name: str) -> Iterator[pa.ChunkedArray]:
    cells = _ask(url, lambda db: db.scalars(sa.select(sa.table(table, sa.column(name))).limit(MOST_KEYS)).all())
    yield pa.chunked_array([list(map(cell_text, cells))], pa.string())


def _ask(url: str, work: Callable[[sa.Connection], T]) -> T:
    try:
        return with_database(expand(url), work, lock_seconds=LOCK_SECONDS)
    except UserError as error:
        raise ConfigError(f"{bare_url(url)} cannot be read: {scrubbed(str(error), [url])}.") from None
