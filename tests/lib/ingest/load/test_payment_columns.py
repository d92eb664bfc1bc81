"""The label and the further columns of `events`."""

import pytest
from pydantic import ValidationError

from nightmill.lib.ingest.settings import Source

HEADER = "id,user_id,item_id,time,amount,channel,phone"
ROWS = [f"{n},u{n},t{n},2024-03-01 10:0{n}:00,{n + 5},web,555-010{n}" for n in range(6)]
PAYMENTS = "\n".join([HEADER, *ROWS, ""])


def labelled(*labels):
    return "\n".join([f"{HEADER},label", *(f"{row},{label}" for row, label in zip(ROWS, labels, strict=True)), ""])


@pytest.mark.parametrize("columns", [{}, {"event_id": "id"}])
def test_a_label_in_a_later_export_reaches_its_payment(inbox, columns):
    inbox.take({"1.csv": labelled(*[""] * 6)}, columns=columns)
    assert not inbox.take({"2.csv": labelled(0, 1, 0, "no", "yes", "")}, columns=columns).refused
    assert not inbox.take({"3.csv": labelled(0, *[""] * 5)}, columns=columns).refused
    assert inbox.rows("select list(label order by time) from events") == [([0, 1, 0, 0, 1, None],)]


def test_a_later_chargeback_reaches_its_payment(inbox):
    query = """select p.id as event_id, p.user_id, p.item_id, p.time, p.amount, p.channel, c.id is not null as label
        from payments p left join chargebacks c on c.id = p.id"""
    source = {"table": "events", "files": {"payments": "in/p.csv", "chargebacks": "in/c*.csv"}, "query": query}
    inbox.ingest_sources({"p.csv": PAYMENTS, "c1.csv": "id,reason\n1,stolen\n"}, [source])
    inbox.ingest_sources({"c2.csv": "id,reason\n4,stolen\n"}, [source])
    assert inbox.rows("select list(label order by time), min(channel) from events") == [([0, 1, 0, 0, 1, 0], "web")]


def test_only_the_further_columns_that_are_named_are_kept(inbox):
    inbox.take({"1.csv": PAYMENTS}, columns={"sales channel": "channel"})
    assert inbox.rows('select distinct "sales channel" from events') == [("web",)]
    assert not inbox.holding("555-0101")
    with pytest.raises(ValidationError, match=r"no column 'prise'.*price"):
        Source(table="events", path="in", columns={"prise": "amount"})


def test_a_label_that_means_something_else_is_left_out_unless_it_is_named(inbox):
    summary = inbox.take({"1.csv": labelled(*["Buy now"] * 6)})
    assert any("`label` is left out" in note for note in summary.notes)
    assert inbox.rows("select count(*) from events") == [(6,)]
    assert "is not 1 or 0" in inbox.take({"2.csv": labelled(*["Close"] * 6)}, columns={"label": "label"}).refused[0]
