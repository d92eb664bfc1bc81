"""The past of all order lines before some day, saved so that the next run need not read them.

A checkpoint holds only while its digest matches the lake. So a late, changed or retracted line before that day makes a
run start from the first line, and whoever deletes the file loses only time.
"""

from dataclasses import dataclass
from hashlib import sha256
from inspect import getsource
from math import ceil
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.detect.features import expressions, matrix, past, transactions
from nightmill.lib.detect.features.matrix import FeatureSpec
from nightmill.lib.detect.features.past import Past
from nightmill.lib.detect.run import spool
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import DAY_SECONDS, earlier_scores
from nightmill.lib.detect.run.rows import SHORTEST_WINDOW


@dataclass(frozen=True)
class Checkpoint:
    day: int
    """Since 1970. It is the first day that `past` lacks."""
    past: Past
    harmless: pa.Table
    """The earlier lines that suppress alerts, with their features."""


def checkpoint_day(run: DetectorRun) -> int | None:
    """The latest day with lines that lies before tonight's window, and so before that of any later night.

    None where a run needs lines of any age: for the windows of entities, as its `fit_on`, or to learn from labels.
    """
    settings = run.settings
    if not (run.checkpoint and run.now) or settings.entity or settings.fit_on == settings.table:
        return None
    if sql.has_rows(run.db, "from _days where frauds"):
        return None
    today = int(run.now.timestamp() // DAY_SECONDS)
    query = f"""
        select max(day) from (
            select day, sum(rows) over (order by day desc) as since from _days where day > 0 and day < {today}
        )
        where since > {SHORTEST_WINDOW} and day < {today - ceil(settings.window_days)}
    """
    day: int | None = sql.column(run.db, query)[0]
    return day


def load_checkpoint(run: DetectorRun, spec: FeatureSpec, empty: Past) -> Checkpoint | None:
    """None unless the lines before its day are as they were, and all have a score."""
    try:
        with np.load(str(run.checkpoint), allow_pickle=False) as stored:
            day = int(stored["day"])
            if stored["digest"] != _digest(run, spec, empty, day):
                return None
            if sql.has_rows(run.db, f"from _days where day < {day} and not scored"):
                return None
            arrays = {name: stored[name] for name in stored.keys() - {"day", "digest", "harmless"}}
            return Checkpoint(day, Past(empty.kinds, arrays), pa.ipc.open_stream(stored["harmless"].data).read_all())
    except (OSError, EOFError, ValueError, KeyError, BadZipFile):
        return None


def save_checkpoint(run: DetectorRun, spec: FeatureSpec, checkpoint: Checkpoint) -> None:
    """A file that a crash cut short fails its checksums, and counts as none."""
    assert run.checkpoint
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), checkpoint.harmless.schema) as stream:
        stream.write_table(checkpoint.harmless)
    run.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    np.savez(
        run.checkpoint,
        allow_pickle=False,
        day=checkpoint.day,
        digest=_digest(run, spec, checkpoint.past, checkpoint.day),
        harmless=np.frombuffer(sink.getvalue(), np.uint8),
        **checkpoint.past.arrays,
    )


def _digest(run: DetectorRun, spec: FeatureSpec, known: Past, day: int) -> str:
    """Of all that a checkpoint at `day` follows from."""
    days = run.db.sql(f"select day, rows, hashes, amounts from _days where day < {day} order by day").fetchall()
    query = f"with {earlier_scores(run.name)} select _key from labelled where _harmless and _day < {day} order by _key"
    harmless = sql.column(run.db, query)
    code = [getsource(module) for module in (expressions, matrix, past, transactions, spool)]
    return sha256(repr((days, harmless, spec, known.kinds, code)).encode()).hexdigest()
