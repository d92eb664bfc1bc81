import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightmill.cli.servers import free_port
from nightmill.flows.engine.delivery import deliver_tables, send_alerts
from nightmill.lib.deliver.alerts import outcome_alert
from nightmill.lib.deliver.webhook import payload
from nightmill.lib.detect.tables import INCIDENTS
from nightmill.lib.store.releases import Outcome

NIGHT = datetime(2026, 1, 2, 3, tzinfo=UTC)


@pytest.fixture
def config(shop, receiver):
    return shop.config({"to": "${HOOK}", "notify": ["incident", "failure", "held"]})


def incidents(names, **columns):
    usual = {"detector": "fleet", "start": NIGHT, "reason": "cpu is high", "hindsight": False, "release": 1}
    rows = [usual | {"incident_id": name, "entity": f"host {name}", "peak_score": n} for n, name in enumerate(names)]
    return pa.Table.from_pylist([row | columns for row in rows], INCIDENTS)


def outcome(status, headline="it broke", hours=0):
    return Outcome(flow="train", status=status, headline=headline, ended=NIGHT + timedelta(hours=hours))


def ids(messages):
    return [message["id"] for message in messages]


def test_each_live_incident_is_told_once_even_across_a_rollback(shop, config, receiver):
    shop.release("detect", incidents=pa.concat_tables([incidents("a"), incidents("h", hindsight=True)]))
    send_alerts(config)
    shop.release("detect", incidents=incidents("ab", entity="<!channel> & <http://x|y>"))
    for number in (2, 1, 2):
        shop.roll_back("detect", number)
        assert send_alerts(config) == []
    assert ids(receiver.took) == ["a", "b"]
    assert "&lt;!channel&gt; &amp; &lt;http://x|y&gt; from 2026-01-02 03:00 UTC" in receiver.took[1]["text"]
    assert receiver.took[1]["mrkdwn"] is False


def test_a_new_webhook_gets_no_history_and_a_large_batch_is_one_message(shop, config, receiver):
    shop.release("detect", incidents=incidents("a"))
    shop.release("detect", incidents=pa.concat_tables([incidents("a"), incidents(map(str, range(500)), release=2)]))
    send_alerts(config)
    [summary] = receiver.took
    assert "500 new incidents (fleet 500). The strangest:\n499 on host 499" in summary["text"]


def test_a_fault_on_many_machines_is_one_alert_even_if_more_join_later(shop, config, receiver):
    for names in ("abcdefghijkl", "abcdefghijklmn"):
        shop.release("detect", incidents=pa.concat_tables([incidents(names, fault_id="a"), incidents("z")]))
        send_alerts(config)
    shared, alone = receiver.took
    assert (shared["incident_ids"], alone["id"]) == (list("abcdefghijkl"), "z")
    assert "cpu is high. At the same time on host b, host c" in shared["text"]


def test_only_the_chosen_troubles_are_told(shop, receiver):
    config = shop.config({"to": "${HOOK}", "notify": ["failure"]})
    shop.release("detect", incidents=incidents("a"))
    for hours, status in enumerate(["released", "held", "failed", "not run", "refused", "no better"]):
        send_alerts(config, outcome(status, hours=hours))
    texts = [message["text"] for message in receiver.took]
    assert texts == [f"shop: train {verb}. it broke\nnightmill run" for verb in ("failed", "refused some input")]


def test_a_lasting_trouble_is_repeated_only_after_a_while_or_a_success(config, receiver):
    told = []
    for hours, status in [(0, "held"), (1, "held"), (13, "held"), (14, "released"), (15, "held")]:
        send_alerts(config, outcome(status, hours=hours))
        told.append(len(set(ids(receiver.took))))
    assert told == [1, 1, 2, 2, 3]


def test_an_alert_keeps_its_id_until_it_is_taken_and_the_url_shows_nowhere(shop, config, receiver, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with monkeypatch.context() as patch:
        patch.setenv("HOOK", f"http://127.0.0.1:{free_port()}/hunter2")
        problems = send_alerts(config, outcome("failed"))
    receiver.answers = [500, 429, 302]
    for _ in range(5):
        problems += send_alerts(config)
    assert (len(problems), len(receiver.saw), len(set(ids(receiver.saw))), len(receiver.took)) == (4, 4, 1, 1)
    assert "hunter2" not in f"{problems} {caplog.text} {shop.written()}"


def test_a_rejected_alert_holds_up_no_other(shop, config, receiver):
    shop.release("detect", incidents=incidents("ab"))
    receiver.answers = [400]
    assert "status 400" in send_alerts(config)[0]
    send_alerts(config)
    assert ids(receiver.took) == ["b", "a"]


def test_callers_at_the_same_time_lose_and_repeat_nothing(config, receiver):
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda n: send_alerts(config, outcome("failed", str(n), n)), range(8)))
    assert len(receiver.took) == len(set(ids(receiver.took))) == 8


def test_a_failure_is_told_although_the_workspace_takes_no_file(shop, config, receiver):
    shop.workspace.root.write_text("in the way")
    assert send_alerts(config, outcome("failed"))
    assert len(receiver.took) == 1


def test_an_incident_that_is_erased_leaves_the_outbox(shop, config, receiver):
    shop.release("detect", incidents=incidents("ab"))
    receiver.answers = [503]
    send_alerts(config)
    pq.write_table(incidents("b"), shop.workspace.releases("detect").folder(1).table("incidents"))
    deliver_tables(config, "detect", force=True)
    assert b"host a" not in shop.written()
    send_alerts(config)
    assert ids(receiver.took) == ["b"]


def test_teams_gets_an_adaptive_card_in_which_text_stays_text(shop, receiver):
    config = shop.config({"to": "${HOOK}", "notify": ["failure"], "format": "teams"})
    marked_up = "[a](b) **c** <at>d</at> & {{DATE(2026-01-02T03:00:00Z)}}"
    assert send_alerts(config, outcome("failed", f"it broke\n{marked_up}" + "\né" * 5000)) == []
    [message] = receiver.took
    [attachment] = message["attachments"]
    card = attachment.pop("content")
    assert attachment == {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    assert (message["type"], card["type"], card["version"]) == ("message", "AdaptiveCard", "1.2")
    runs = [(block["type"], run["type"], run["text"]) for block in card["body"] for run in block["inlines"]]
    assert runs[1] == ("RichTextBlock", "TextRun", marked_up.replace("{{", "{\u2060{"))
    assert len(json.dumps(card)) < 28_000


@pytest.mark.parametrize(
    ("host", "form", "has_card"),
    [
        ("prod-00.westus.logic.azure.com", "auto", True),
        ("default0.00.environment.api.powerplatform.com", "auto", True),
        ("prod-00.westus.logic.azure.com", "slack", False),
        ("hooks.slack.com", "auto", False),
    ],
)
def test_a_teams_workflow_is_told_by_its_host(host, form, has_card):
    assert ("attachments" in payload(outcome_alert("shop", outcome("failed")), host, form)) is has_card
