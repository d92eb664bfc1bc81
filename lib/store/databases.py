"""Working on a user's SQL database, as a source or a destination, without ever waiting for it for good."""

import math
import re
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

import sqlalchemy as sa

from nightmill.lib.core.errors import TransientError, UserError

T = TypeVar("T")

ANSWER_SECONDS = 1800
MYSQL = ("mysql", "mariadb")
DRIVERS = {
    "postgresql": ("psycopg",),
    **dict.fromkeys(MYSQL, ("mysqldb", "pymysql", "mysqlconnector", "mariadbconnector")),
}
LIBPQ = {"keepalives_idle": "5", "keepalives_interval": "2", "keepalives_count": "3"}

# Each set has PostgreSQL's SQLSTATEs, MySQL's error numbers and SQLite's names.
LOCKED = {"55P03", "40P01", 1205, 1213, "SQLITE_BUSY", "SQLITE_LOCKED"}
INTERRUPTED = {"57014", "40001", "57P01", 1040, 1317, 1969, 2006, 2013, 3024}
RAISED_BY_TRIGGER = {"P0001", 1644}
QUOTED = re.compile(r"""(?<!\w)(['"`])(?:\w+\.)?(.*?)(?:\1(?!\w)|$)""")


@dataclass
class _Deadline:
    seconds: float
    since: float
    abandoned: bool = False

    @property
    def left(self) -> float:
        return self.since + self.seconds - time.monotonic()


def with_database(
    address: str,
    work: Callable[[sa.Connection], T],
    *,
    lock_seconds: float,
    answer_seconds: float = ANSWER_SECONDS,
    base: Path = Path(),
) -> T:
    """Run `work` in a transaction that only it can commit. Errors quote no row, but may hold parts of `address`.

    `lock_seconds` limits the wait for a login or a lock, and `answer_seconds` that for one statement or batch of rows.
    The server enforces them where it can. For a silent server, and for any driver, `work` runs in a thread that is
    abandoned a little later.
    """
    deadline, result = _Deadline(2 * lock_seconds, time.monotonic()), futures.Future[T]()

    def run() -> None:
        db = None
        try:
            with _engine(address, base, lock_seconds).connect() as db:
                deadline.seconds, db.info["deadline"] = answer_seconds + lock_seconds, deadline
                for event in ("before_cursor_execute", "commit"):
                    sa.event.listen(db, event, keep_alive)
                _limit_waits(db, lock_seconds, answer_seconds)
                value = work(db)
            result.set_result(value)
        except BaseException as error:
            result.set_exception(_explained(error, logged_in=db is not None))

    Thread(target=run, daemon=True).start()
    try:
        while not futures.wait([result], deadline.left).done:
            if deadline.left <= 0:
                raise TransientError(f"the database gave no answer for {deadline.seconds:g} s")
        return result.result()
    finally:
        deadline.abandoned = True


def keep_alive(db: sa.Connection, *_: object) -> None:
    """Start the wait for an answer anew. Work that was abandoned ends here, so it never commits late."""
    if db.info["deadline"].abandoned:
        raise TimeoutError
    db.info["deadline"].since = time.monotonic()


def _engine(address: str, base: Path, login_seconds: float) -> sa.Engine:
    url = _with_driver(sa.make_url(re.sub(r"^postgres\b", "postgresql", address.strip())))
    if url.get_driver_name() in ("psycopg", "psycopg2"):
        url = url.set(query={"connect_timeout": str(math.ceil(login_seconds)), **LIBPQ, **url.query})
    elif url.get_driver_name() in ("mysqldb", "pymysql"):
        url = url.set(query={"charset": "utf8mb4", **url.query})
    elif url.get_backend_name() == "sqlite" and url.database and not url.database.startswith(("file:", ":memory:")):
        url = url.set(database=str(base / url.database))
    return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)


def _with_driver(url: sa.URL) -> sa.URL:
    """The URL's own driver if that is installed, and else any other for the same database."""
    backend = url.get_backend_name()
    for name in (url.drivername, *(f"{backend}+{driver}" for driver in DRIVERS.get(backend, ()))):
        with suppress(ImportError):
            dialect = url.set(drivername=name).get_dialect()
            if not dialect.is_async and dialect.import_dbapi():
                return url.set(drivername=name)
    package = "pymysql" if backend in MYSQL else url.get_driver_name()
    raise UserError(f"no driver for {backend} is installed; install the package {package} beside nightmill")


def _limit_waits(db: sa.Connection, lock_seconds: float, answer_seconds: float) -> None:
    if db.dialect.name == "postgresql":
        db.exec_driver_sql(f"set local lock_timeout = {math.ceil(lock_seconds * 1000)}")
        # Each batch of a fetch is a statement of its own. A limit that the database's owner has set stays.
        if db.exec_driver_sql("show statement_timeout").scalar() == "0":
            seconds = answer_seconds + lock_seconds / 2  # So that a lock is reported as such.
            db.exec_driver_sql(f"set local statement_timeout = {math.ceil(seconds * 1000)}")
    elif db.dialect.name in MYSQL:
        # Its limit on a statement would count the whole of a long, healthy fetch.
        seconds = math.ceil(lock_seconds)
        db.exec_driver_sql(f"set lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
    elif db.dialect.driver == "pysqlite":
        db.exec_driver_sql(f"pragma busy_timeout = {math.ceil(lock_seconds * 1000)}")
        driver: Any = db.connection.driver_connection
        deadline = db.info["deadline"]
        driver.set_progress_handler(lambda: deadline.abandoned, 1_000_000)


def _explained(error: BaseException, logged_in: bool) -> BaseException:
    fault = getattr(error, "orig", None) or error
    kinds = {kind.__name__ for kind in type(fault).__mro__}
    if not isinstance(error, sa.exc.SQLAlchemyError | ValueError) and "DatabaseError" not in kinds:
        return error
    code, text = getattr(fault, "sqlite_errorname", None) or getattr(fault, "sqlstate", None), str(fault)
    if len(fault.args) > 1 and isinstance(fault.args[1], str):
        code, text = fault.args[:2]
    if code in LOCKED:
        return TransientError("another session held a lock on the table for too long")
    if not logged_in:
        away = "OperationalError" in kinds and "connect" in text and "authentication" not in text
    elif kinds & {"DataError", "IntegrityError"} or code in RAISED_BY_TRIGGER:
        return UserError(f"the database refused a value: {type(fault).__name__}, code {code}; its log may say which")
    else:
        away = getattr(error, "connection_invalidated", False)
        text = _without_values(text.partition("\n")[0], getattr(error, "statement", None) or "")
    return (TransientError if away or code in INTERRUPTED else UserError)(text)


def _without_values(message: str, statement: str) -> str:
    """Up to the first quotation that is not from the statement, and so may be from a row."""
    foreign = (found for found in QUOTED.finditer(message) if found[2].lower() not in statement.lower())
    return next((message[: found.start()] + "…" for found in foreign), message)
