"""The moments at which the config's schedules fire."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from nightmill.lib.config.model import Config


def last_slots(config: Config, before: datetime) -> dict[str, datetime]:
    """By scheduled flow, its latest slot before that moment."""
    local = before.astimezone(ZoneInfo(config.timezone))
    found = {str(flow): next(CronSim(line, local, reverse=True), None) for flow, line in config.schedules.items()}
    return {flow: slot for flow, slot in found.items() if slot}
