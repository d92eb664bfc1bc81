"""What one detector's run is given, and the views through which it reads earlier scores and the user's verdicts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa

from nightmill.lib.core.partitions import Map
from nightmill.lib.detect.features.shape import Shape
from nightmill.lib.detect.settings import HISTORY, DetectorSettings
from nightmill.lib.detect.tables import SCORES


@dataclass(frozen=True)
class DetectorRun:
    db: duckdb.DuckDBPyConnection
    """It has the detector's tables, and what `define_history` adds."""
    name: str
    settings: DetectorSettings
    timezone: str
    seed: int
    release: int
    as_of: datetime | None
    now: datetime | None
    """The time of the table's newest rows, strays aside."""
    map: Map
    """Fits the entities' baselines."""
    scratch: Path
    """A folder for rows that stay out of memory. It lasts as long as the run."""
    shape: Shape = field(default_factory=Shape)
    """How the tables in `db` were prepared."""
    checkpoint: Path | None = None
    """The file in which a detector on order lines keeps their past for its next run."""


def define_history(db: duckdb.DuckDBPyConnection, releases: Collection[int], verdicts: Mapping[str, str]) -> None:
    """`_published` gets the scores that these releases made, and `_verdicts` the verdict on each labelled incident."""
    if (HISTORY,) in db.sql("show tables").fetchall():
        in_service = f"list_contains({sorted(releases)}::bigint[], release)"
        lacking = "" if "probability" in db.table(HISTORY).columns else ", null::double as probability"
        db.execute(f"create view _published as select *{lacking} from {HISTORY} where {in_service}")
    else:
        db.from_arrow(SCORES.empty_table()).create("_published")
    columns = {"incident_id": list(verdicts), "verdict": list(verdicts.values())}
    db.from_arrow(pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))).create("_verdicts")
