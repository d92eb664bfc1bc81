"""Real processes, killed at seeded moments or run at once, on one log that was cut into overlapping files."""

import multiprocessing
import random
import signal
from collections import Counter

import pytest

# It counts the calls into the storage layer and their returns, and kills itself at the given one.
INGEST = """
import os, signal, sys
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.workspace import Workspace

def count(frame, event, _):
    global left
    if event in ("call", "return") and frame.f_code.co_filename.endswith(("atomic.py", "lake_writer.py")):
        left -= frame.f_code.co_name in ("replacing", "append_rows", "replace_rows_of_files")
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

if left:
    sys.setprofile(count)
ingest_sources([Source(table="events", path="in")], Workspace(folder / "workspace"), folder)
"""


def start(inbox, dies_at=0):
    """Imports take longer than a run, so the runs are forked from one process that has made them."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["nightmill.lib.ingest.pipeline", "pandas", "pyarrow.dataset", "pytest"])
    run = processes.Process(target=exec, args=(INGEST, {"folder": inbox.folder, "left": dies_at}))
    run.start()
    return run


@pytest.mark.parametrize("seed", range(2))
def test_kills_and_rival_runs_end_with_the_logs_rows(inbox, seed):
    rng = random.Random(seed)
    days = [[(f"u{rng.randrange(2)}", f"2024-03-{day:02}") for _ in range(rng.randrange(1, 5))] for day in range(1, 29)]
    cuts = [days[max(0, first - rng.randrange(1, 8)) : first + 4] for first in range(0, 28, 4)]
    rng.shuffle(cuts)
    codes = []
    for night, cut in enumerate(cuts):
        lines = [f"{user},x,{day}\n" for rows in cut for user, day in rows]
        inbox.put({f"{night}.csv": "user_id,item_id,time\n" + "".join(lines)})
        runs = [start(inbox), start(inbox)] if night in (0, 4) else [start(inbox, rng.randrange(1, 15))]
        for run in runs:
            run.join()
            codes.append(run.exitcode)
    assert set(codes) == {0, -signal.SIGKILL}

    def rows():
        return Counter(inbox.rows("select user_id, strftime(time, '%Y-%m-%d') from events"))

    inbox.take()
    assert rows() == Counter(row for rows in days for row in rows)
    inbox.retract("2.csv")
    assert rows() == Counter(row for day in days if any(day in cut for cut in cuts[:2] + cuts[3:]) for row in day)
