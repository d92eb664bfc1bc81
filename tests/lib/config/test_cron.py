import asyncio
import random
from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim, CronSimError
from prefect.server.schemas.schedules import CronSchedule
from pydantic import TypeAdapter, ValidationError

from nightmill.lib.config.cron import CronLine, explicit_cron

START = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)
FIELDS = (
    ["0", "*/20", "5/25", "10-12,59"],
    ["2", "*", "*/7", "22-23"],
    ["*", "*", "1-7", "1-31", "*/10", "15", "L", "1,L", "31", "2/9"],
    ["*", "*/5", "jan-mar", "2", "1-12"],
    ["*", "*", "*/7", "*/2", "0-7", "7", "5-7", "mon-fri", "5L", "7L", "sun#2", "1,5L", "3/2"],
)


def prefect_runs(line):
    cron = explicit_cron(line)
    return asyncio.run(CronSchedule(cron=cron.line, day_or=cron.day_or).get_dates(n=6, start=START))


@pytest.mark.parametrize(("line", "days"), [("0 2 * * 5L", ["01-29", "02-26"]), ("0 2 1-7 * */7", ["01-03", "02-07"])])
def test_prefect_runs_on_the_last_friday_and_the_first_sunday(line, days):
    assert [f"{run:%m-%d}" for run in prefect_runs(line)[:2]] == days


def test_prefect_runs_every_accepted_line_when_cron_would():
    draw, accepted = random.Random(0), 0
    for line in (" ".join(map(draw.choice, FIELDS)) for _ in range(300)):
        try:
            runs = prefect_runs(line)
        except CronSimError:
            continue
        accepted += 1
        assert runs == list(islice(CronSim(line, START), 6)), line
    assert accepted > 200


@pytest.mark.parametrize("line", ["0 2 LW * *", "0 2 * * 1,5L", "0 2 1 * 5#2", "0 2 31 2 *", "@daily", "0 0 2 * * *"])
def test_a_line_that_prefect_cannot_run_is_refused(line):
    with pytest.raises(ValidationError, match="is not a cron line"):
        TypeAdapter(CronLine).validate_python(line)
