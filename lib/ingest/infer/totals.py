"""What a config yields, in totals that a user can compare with their books."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import MONEYLESS, Kind
from nightmill.lib.core.events import IS_GUEST, LINES
from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.extract.files import find_exports
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.workspace import Workspace

MOST_BYTES = 40_000_000
PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".parquet", ".xlsx", ".xlsm", ".ods")
UNPACKS_TO = 5
"""About how many bytes of text one byte of a packed file stands for."""
_UNIT = "if(max(time) - min(time) > interval 90 days, '%B %Y', '%-d %B %Y')"
_FIRST, _LAST = (f"strftime({end}(time), {_UNIT})" for end in ("min", "max"))
PERIOD = f"concat_ws(' to ', {_FIRST}, nullif({_LAST}, {_FIRST}))"
"""An aggregate for the time that rows span: in months, or in days if it is short."""
SQLITE_URL = re.compile(r"sqlite[\w+]*:///(?!file:|\$)([^?]+)")


def is_quick(sources: Sequence[Source], folder: Path) -> bool:
    """Whether all of the sources can be read in some seconds. The size of a server's answer is unknown."""
    sizes: dict[Path, int] = {}
    for one in (one for source in sources for one in source.inputs.values() or [source]):
        sqlite = SQLITE_URL.match(one.url or "")
        if not (sqlite or one.spec.local):
            return False
        sizes |= {file.path: file.size for file in find_exports(sqlite[1] if sqlite else str(one.path), folder)}
    return (
        sum(size * (UNPACKS_TO if path.suffix.lower() in PACKED else 1) for path, size in sizes.items()) <= MOST_BYTES
    )


def trial_totals(sources: Sequence[Source], folder: Path, timezone: str) -> list[str]:
    """Ingest into a temporary workspace, and give each table's totals and all that was not taken."""
    with tempfile.TemporaryDirectory(prefix="nightmill-init-") as root:
        workspace = Workspace(Path(root))
        summary = ingest_sources(sources, workspace, folder, timezone)
        return [
            *table_totals(workspace.lake, list(summary.tables), timezone),
            *_rejected(workspace.lake),
            *map(str, summary.waiting),
            *summary.notes,
            *summary.warnings,
            *(f"Refused {' '.join(refusal.split())}" for refusal in summary.refused),
        ]


def table_totals(lake: Lake, tables: Sequence[str], timezone: str) -> list[str]:
    """A sentence for each table, such as `users: 91 users.`"""
    if not tables:
        return []
    versions = lake.versions()
    with lake.connect(versions) as db:
        db.execute(f"set timezone = {sql.literal(timezone)}")
        return [f"{table}: {_totals(db, table) if table in versions else 'no rows'}." for table in tables]


def _totals(db: sql.Connection, table: str) -> str:
    if table == "events":
        return _event_totals(db)
    rows, columns = sql.name(table), db.table(sql.name(table)).columns
    counts = {
        "ratings": {"rating": "count(*)", "user": _distinct("user_id"), "item": _distinct("item_id")},
        "users": {"user": "count(*)"},
        "items": {"item": "count(*)"},
    }.get(table, {"row": "count(*)"})
    [found] = db.sql(f"select {', '.join(counts.values())} from {rows}").fetchall()
    parts = _counted(dict(zip(counts, found, strict=True)))
    if parts and table == "ratings":
        parts += sql.column(db, "select format('rated {:g} to {:g}', min(rating), max(rating)) from ratings")
    if parts and table == "items" and sql.has_rows(db, "from duckdb_views() where view_name = 'events'"):
        unknown = sql.count(db, "select distinct item_id from events anti join items using (item_id)")
        parts += [f"without {unknown:,} of those in events"] if unknown else []
    timed = "time" in columns and table not in ("users", "items")
    parts += sql.column(db, f"select {PERIOD} from {rows} having count(time) > 0") if timed else []
    return ", ".join(parts) or "no rows"


def _event_totals(db: sql.Connection) -> str:
    """Order lines are told from views, carts and other events that move neither money nor goods."""
    groups = db.sql(f"""
        select
            kind not in {sql.one_of((*MONEYLESS, Kind.OTHER))} as is_line, count(*),
            {_distinct(f"if(kind = '{Kind.PURCHASE}', order_id, null)")},
            {_distinct("user_id")}, {_distinct("item_id")},
            sum(amount), {PERIOD}, count(*) filter {IS_GUEST}
        from {LINES} group by is_line order by is_line desc
    """).fetchall()
    parts: list[list[str]] = []
    for is_line, rows, orders, users, items, revenue, period, _ in groups:
        if is_line:
            part = _counted({"order": orders, "line": rows, "customer": users, "item": items})
            part += [] if revenue is None else [f"{revenue:,.{0 if abs(revenue) >= 1000 else 2}f} in revenue"]
        else:
            part = _counted({"other event" if parts else "event": rows, "user": users, "item": items})
        parts.append([*part, period])
    parts.append(_counted({"guest row": sum(guests for *_, guests in groups)}))
    return "; ".join(", ".join(part) for part in parts if part) or "no rows"


def _distinct(text: str) -> str:
    """Hashes are counted in less time and memory than text."""
    return f"count(distinct if({text} is null, null, hash({text})))"


def _counted(counts: Mapping[str, int]) -> list[str]:
    """Those that are 0 are left out."""
    return [f"{count:,} {thing}{'s' * (count > 1)}" for thing, count in counts.items() if count]


def _rejected(lake: Lake) -> Iterator[str]:
    if (version := lake.version(rejects.TABLE)) is None:
        return
    with lake.connect({rejects.TABLE: version}) as db:
        found = db.sql(f"""
            select table_name, count(*), min((file, line, reason)) from {rejects.TABLE} group by all order by all
        """).fetchall()
    for table, count, (file, line, reason) in found:
        yield f"Rejected {count:,} row{'s' * (count > 1)} of {table}, such as line {line} of {file}: {reason}."
