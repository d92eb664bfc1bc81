"""Posting alerts in the form of Slack's incoming webhooks."""

import html
import logging
from pathlib import Path
from typing import Any

from filelock import FileLock

from nightmill.lib.deliver.alerts import Alert
from nightmill.lib.deliver.outbox import editing
from nightmill.lib.errors import UserError

TIMEOUT_SECONDS = 5
LONGEST_TEXT = 3000
MOST_IDS = 100
MOST_AT_ONCE = 20
"""What is left of a backlog goes with the next call."""


class Rejected(UserError):
    """The receiver is up and objects to this one message, so it may take the next."""


def payload(alert: Alert) -> dict[str, Any]:
    text = alert.text if len(alert.text) <= LONGEST_TEXT else alert.text[:LONGEST_TEXT] + "…"
    return alert.model_dump() | {
        # Slack reads &, < and > as mentions and links even where its markup is off.
        "text": html.escape(text, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "incident_ids": alert.incident_ids[:MOST_IDS],
    }


def post(url: str, alert: Alert) -> None:
    import httpx

    def omits_url(record: logging.LogRecord) -> bool:
        return str(httpx.URL(url)) not in record.getMessage()

    # httpx logs the URL of every request.
    (log := logging.getLogger("httpx")).addFilter(omits_url)
    try:
        with httpx.stream("POST", url, json=payload(alert), timeout=TIMEOUT_SECONDS) as response:
            if not response.is_success:
                fault = Rejected if response.status_code in (400, 413, 422) else UserError
                raise fault(f"it answered with status {response.status_code}")
    except httpx.InvalidURL:
        raise UserError("its URL is not valid") from None
    except httpx.HTTPError as error:
        raise UserError(f"it did not answer ({type(error).__name__})") from None
    finally:
        log.removeFilter(omits_url)


def drain(file: Path, url: str) -> None:
    """Send what waits in an outbox, oldest first. One process sends at a time, while others can still add."""
    with FileLock(file.with_suffix(".sending")):
        with editing(file) as outbox:
            waiting, rejection = outbox.waiting[:MOST_AT_ONCE], None
        for alert in waiting:
            last = []
            try:
                post(url, alert)
            except Rejected as error:
                rejection, last = error, [alert]
            with editing(file) as outbox:
                if alert in outbox.waiting:
                    outbox.waiting = [other for other in outbox.waiting if other != alert] + last
        if rejection:
            raise rejection
