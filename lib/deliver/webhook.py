"""Posting alerts in the form of Slack's incoming webhooks, and for Teams with an Adaptive Card."""

import html
import logging
import re
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock

from nightmill.lib.core.errors import UserError
from nightmill.lib.deliver.alerts import Alert
from nightmill.lib.deliver.outbox import editing
from nightmill.lib.deliver.settings import Format

TIMEOUT_SECONDS = 5
LONGEST_TEXT = 3000
MOST_IDS = 100
MOST_AT_ONCE = 20
"""What is left of a backlog goes with the next call."""
MOST_CARD_LINES = 50
"""Teams drops a card of more than 28 kB."""
TEAMS_HOST = re.compile(r"\.(logic\.azure|api(\.\w+)?\.powerplatform(\.\w+)?)\.(com|us|cn)\.?$")


class Rejected(UserError):
    """The receiver is up and objects to this one message, so it may take the next."""


def payload(alert: Alert, host: str, form: Format) -> dict[str, Any]:
    text = alert.text if len(alert.text) <= LONGEST_TEXT else alert.text[:LONGEST_TEXT] + "…"
    message = alert.model_dump() | {
        # Slack reads &, < and > as mentions and links even where its markup is off.
        "text": html.escape(text, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "incident_ids": alert.incident_ids[:MOST_IDS],
    }
    return message | _card(text) if form == "teams" or (form == "auto" and TEAMS_HOST.search(host)) else message


def _card(text: str) -> dict[str, Any]:
    """A TextRun reads no Markdown, unlike a TextBlock. It does read {{DATE(…)}}, which an invisible joiner prevents."""
    lines = re.sub(r"\{(?=\{)", "{\u2060", text).split("\n", MOST_CARD_LINES)
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines if line],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def post(url: str, form: Format, alert: Alert) -> None:
    def omits_url(record: logging.LogRecord) -> bool:
        return str(httpx.URL(url)) not in record.getMessage()

    # httpx logs the URL of every request.
    (log := logging.getLogger("httpx")).addFilter(omits_url)
    try:
        message = payload(alert, httpx.URL(url).host, form)
        with httpx.stream("POST", url, json=message, timeout=TIMEOUT_SECONDS) as response:
            if not response.is_success:
                fault = Rejected if response.status_code in (400, 413, 422) else UserError
                raise fault(f"it answered with status {response.status_code}")
    except httpx.InvalidURL:
        raise UserError("its URL is not valid") from None
    except httpx.HTTPError as error:
        raise UserError(f"it did not answer ({type(error).__name__})") from None
    finally:
        log.removeFilter(omits_url)


def drain(file: Path, url: str, form: Format) -> None:
    """Send what waits in an outbox, oldest first. One process sends at a time, while others can still add."""
    with FileLock(file.with_suffix(".sending")):
        with editing(file) as outbox:
            waiting, rejection = outbox.waiting[:MOST_AT_ONCE], None
        for alert in waiting:
            last = []
            try:
                post(url, form, alert)
            except Rejected as error:
                rejection, last = error, [alert]
            with editing(file) as outbox:
                if alert in outbox.waiting:
                    outbox.waiting = [other for other in outbox.waiting if other != alert] + last
        if rejection:
            raise rejection
